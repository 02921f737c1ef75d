"""Running a host function so that it leaves the GPU's arrays as they were, and timing that."""

import contextlib
import functools
import sys
import time
from collections.abc import Callable
from types import CodeType
from typing import Any

import numpy as np
from cuda.bindings import driver
from cuda.core import Event, EventOptions, LaunchConfig, ObjectCode, launch

from numba_ext._errors import Error, LaunchError
from numba_ext._numba.dispatch import before_plain_launches
from numba_ext.runtime import contexts, streams, watching
from numba_ext.runtime.arguments import readers
from numba_ext.runtime.arguments.arrays import Array
from numba_ext.runtime.contexts import call
from numba_ext.runtime.watching import Launched

_LONGEST_DELAY = 0.02
_DELAY = b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry numba_ext_tuning_delay(.param .u64 nanoseconds) {
    .reg .b64 now, until; .reg .pred is_early;
    ld.param.u64 until, [nanoseconds]; mov.u64 now, %globaltimer; add.u64 until, until, now;
    WAIT: mov.u64 now, %globaltimer; setp.lt.u64 is_early, now, until; @is_early bra WAIT;
    ret;
}\0"""


class Trials:
    """The runs of one tuning. All their work is put in order on the stream of the first launch."""

    def __init__(self) -> None:
        before_plain_launches(_tell_of_plain_launch)
        self.launched: set[CodeType | None] = set()
        self.is_captured = False
        self._first: Launched | None = None
        self._others: dict[int, Launched] = {}
        """A launch of this run on each other stream. Holding it keeps the stream alive."""
        self._saved: dict[object, tuple[Array, Any]] = {}
        """Each array that this run may have written, with a copy from before."""
        self._buffers: list[tuple[int, int]] = []
        """The size and address of each place on the GPU for those copies, in the order of use."""
        self._used_buffers = 0
        self._events: list[Event] = []
        """Those that start and end each timed stretch, in turn. Copies fall between stretches."""
        self._host_seconds = 0.0
        """How long the host took to queue the latest run."""

    def close(self) -> None:
        for _, address in self._buffers:
            driver.cuMemFree(address)  # It fails only in a dead context, which has been reported.

    def try_out(self, action: Callable[[], Any]) -> Any:
        """Run it with no timing. Under a capture, that is the real call, and nothing is undone."""
        try:
            with watching.watched_by(self._before_launch):
                return action()
        finally:
            self._undo()

    def seconds(self, action: Callable[[], Any]) -> float:
        """Run it once more, and return the time that it took on the GPU, less the copies."""
        if self._first is None:
            # XLA launches on a stream of its own, and JAX's arrays never change.
            start = time.perf_counter()
            sys.modules["jax"].block_until_ready(action())
            return time.perf_counter() - start

        def timed() -> None:
            self._delay(min(1.5 * self._host_seconds + 2e-4, _LONGEST_DELAY))
            start = time.perf_counter()
            self._mark()
            action()
            self._join()
            self._mark()
            self._host_seconds = time.perf_counter() - start

        try:
            self.try_out(timed)
            stretches = zip(self._events[::2], self._events[1::2], strict=True)
            return sum(end - start for start, end in stretches) / 1000
        finally:
            self._events.clear()

    def _delay(self, seconds: float) -> None:
        """Keep the GPU busy while the host queues a run, whose launches all take the slow path."""
        stream, config = contexts.current().stream(self._stream), LaunchConfig(1, block=1)
        launch(stream, config, _delay_kernel(), np.uint64(seconds * 1e9))

    def _mark(self) -> None:
        stream = contexts.current().stream(self._stream)
        self._events.append(stream.record(options=EventOptions(timing_enabled=True)))

    @property
    def _stream(self) -> int:
        assert self._first
        return _handle_of(self._first)

    def _join(self) -> None:
        """Have the first launch's stream wait for the others."""
        for other in self._others.values():
            streams.make_wait(self._stream, _handle_of(other))

    def _before_launch(self, launched: Launched) -> None:
        self.launched.add(launched.code)
        self.is_captured |= streams.capture_id(launched.stream) is not None
        if self.is_captured:
            return
        self._first = self._first or launched._replace(written=[])
        if is_elsewhere := launched.stream != self._stream:
            self._others[launched.stream] = launched
        written = (x for x in launched.written if x.size and not x.readonly)
        places = {(x.address, x.shape, x.strides, x.itemsize): x for x in written}
        if new := {place: x for place, x in places.items() if place not in self._saved}:
            self._join()
            is_timed = bool(self._events)
            if is_timed:
                self._mark()
            for place, array in new.items():
                self._saved[place] = array, self._copy_of(array, *array.byte_bounds())
            if is_timed:
                self._mark()
        if is_elsewhere:
            streams.make_wait(launched.stream, self._stream)

    def _copy_of(self, array: Array, start: int, end: int) -> Any:
        if array.host is not None:
            return array.host.copy()
        if self._used_buffers == len(self._buffers):
            self._buffers.append((0, 0))
        size, address = self._buffers[self._used_buffers]
        if size < end - start:
            self._buffers[self._used_buffers] = 0, 0
            driver.cuMemFree(address)
            address = _allocate(end - start)
            self._buffers[self._used_buffers] = end - start, address
        self._used_buffers += 1
        call(driver.cuMemcpyAsync, address, start, end - start, self._stream)
        return address

    def _undo(self) -> None:
        saved, self._saved, self._used_buffers = self._saved, {}, 0
        if self.is_captured or self._first is None:
            return
        # The function may have left work on any stream, and closed that since.
        call(driver.cuCtxSynchronize)
        self._others.clear()
        for array, copy in reversed(saved.values()):  # The latest first, since they may overlap.
            if array.host is None:
                start, end = array.byte_bounds()
                call(driver.cuMemcpyAsync, start, copy, end - start, streams.LEGACY)
            elif array.host.flags.writeable:
                array.host[...] = copy
        call(driver.cuCtxSynchronize)  # Only then may a temporary array go.


def _handle_of(launched: Launched) -> int:
    """Raises ValueError if the function has closed its stream."""
    return streams.handle_of(launched.named_stream) or launched.stream


def _allocate(size: int) -> int:
    """Not from cuda.core's pool, which would keep the memory from PyTorch afterwards."""
    try:
        return int(call(driver.cuMemAlloc, size))
    except LaunchError as error:
        raise Error(
            f"autotune needs {size:,} B for a copy of an array that is written, and {error}. "
            "Pass the parameters by hand, or tune with smaller arrays and a key= that they share."
        ) from None


@functools.cache
def _delay_kernel() -> Any:
    return ObjectCode.from_ptx(_DELAY).get_kernel("numba_ext_tuning_delay")


def _tell_of_plain_launch(code: CodeType | None, stream: Any, args: tuple[Any, ...]) -> None:
    """What a kernel of numba-cuda's writes is not known, so every array counts."""
    if watcher := watching.watcher.get():
        arrays = []
        for value in args:
            with contextlib.suppress(TypeError, OverflowError):  # Its own launch will judge it.
                arrays += readers.arrays_among([readers.resolve(value)])
        watcher(Launched(code, streams.handle_of(stream) or streams.DEFAULT, stream, arrays))
