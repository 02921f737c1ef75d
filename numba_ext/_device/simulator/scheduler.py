"""Threads that can wait for each other in numba-cuda's simulator.

numba-cuda's block manager polls one barrier and cannot tell a deadlock from slow work. Ours knows
what every thread waits for, and replaces it when the simulator is on.
"""

import ctypes
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from numba_ext._device.simulator import shared_arrays
from numba_ext._device.simulator.frames import is_being_debugged, source_line
from numba_ext._errors import Error
from numba_ext._numba.patches import Patch
from numba_ext._numba.simulated_arrays import make_shared_arrays_as
from numba_ext._numba.simulator import ThreadBase

PATIENCE_SECONDS = 60.0
"""How long lanes wait for one that is still running, perhaps in an endless loop."""

_BARRIER = "cuda.syncthreads"


class _Aborted(BaseException):
    """Ends a thread whose block has failed."""


def lanes_of(mask: int) -> list[int]:
    return [lane for lane in range(mask.bit_length()) if mask >> lane & 1]


def spell_lanes(lanes: Iterable[int], noun: str = "lane") -> str:
    """Return lanes as a message names them, such as "lanes 0-3, 8"."""
    ordered = sorted(lanes)
    starts = [lane for lane in ordered if lane - 1 not in ordered]
    ends = [lane for lane in ordered if lane + 1 not in ordered]
    runs = (str(a) if a == b else f"{a}-{b}" for a, b in zip(starts, ends, strict=True))
    return f"{noun}{'s' * (len(ordered) != 1)} {', '.join(runs)}"


@dataclass
class _Meeting:
    name: str
    members: int
    first_lane: int | None
    """The thread that is lane 0, for a meeting within a warp."""
    line: str
    since: float = field(default_factory=time.monotonic)
    arrived: int = 0
    values: dict[int, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # Threads leave one by one. An event would wake a whole block at once, to fight for the GIL.
        self._turnstile = threading.Lock()
        self._turnstile.acquire()

    def wait(self) -> None:
        with self._turnstile:
            pass

    def end(self) -> None:
        self._turnstile.release()

    def describe(self, live: int) -> str:
        base, noun = self.first_lane or 0, "thread" if self.first_lane is None else "lane"
        present, missing = (
            spell_lanes(lanes_of(mask >> base), noun)
            for mask in (self.arrived, self.members & live & ~self.arrived)
        )
        warp = "" if self.first_lane is None else f" of warp {base // 32}"
        return f"{present}{warp} at {self.line}, in {self.name}, waiting for {missing}"


class _Thread(ThreadBase):
    def run(self) -> None:
        try:
            super().run()
        except _Aborted:
            pass
        finally:
            self._manager.leave(self)

    def syncthreads(self) -> None:
        meet_block(_BARRIER, None)


class _Block:
    """Runs a block's threads and their meetings, in place of numba-cuda's block manager.

    Sets of threads are bit masks.
    """

    def __init__(self, function: Any, grid: Any, shape: tuple[int, ...], debug: bool) -> None:
        self._function, self._debug = function, debug
        # numba-cuda's threads read these three.
        self._grid_dim, self._block_dim = grid, shape
        self.block_state = np.zeros(shape, np.bool_)
        self.size = self.block_state.size
        self.storage: dict[Any, Any] = {}
        self._live = (1 << self.size) - 1
        self._meetings: dict[tuple[str, int, str], _Meeting] = {}
        self._failure: BaseException | None = None
        self._changed = threading.Condition()

    def run(self, index: tuple[int, ...], *args: Any) -> None:
        self._index = list(index)
        make_shared_arrays_as(shared_arrays.SharedArray)
        shared_arrays.in_flight.clear()
        threads = [
            _Thread(lambda: self._function(*args), self, index, point, self._debug)
            for point in np.ndindex(*self._block_dim)
        ]
        try:
            for thread in threads:
                thread.start()
            with self._changed:
                while self._live and self._failure is None:
                    if not self._changed.wait(PATIENCE_SECONDS / 10):
                        self._check_patience()
        except BaseException as interruption:
            with self._changed:
                self._fail(interruption)
        if self._failure is not None:
            _stop(threads)
            raise self._failure

    def meet(
        self, thread: int, name: str, members: int, first_lane: int | None, value: Any
    ) -> dict[int, Any]:
        # Lanes may meet from different lines, but a block's collective must be one call.
        key = (name, members, source_line() if first_lane is None and name != _BARRIER else "")
        with self._changed:
            if self._failure is not None:
                raise _Aborted
            meeting = self._meetings.get(key)
            if meeting is None:
                meeting = _Meeting(name, members, first_lane, source_line())
                self._meetings[key] = meeting
            meeting.arrived |= 1 << thread
            meeting.values[thread - (first_lane or 0)] = value
            self._settle()
        meeting.wait()
        if self._failure is not None:
            raise _Aborted
        return meeting.values

    def leave(self, thread: _Thread) -> None:
        with self._changed:
            self._live &= ~(1 << thread.thread_id)
            if thread.exception:
                self._fail(thread.exception[0].with_traceback(thread.exception[1]))
            self._settle()
            if not self._live:
                self._changed.notify()

    def _settle(self) -> None:
        # As on the GPU, nobody waits for a thread that has exited.
        waiting = 0
        for key, meeting in list(self._meetings.items()):
            if meeting.members & self._live & ~meeting.arrived:
                waiting |= meeting.arrived
            else:
                self._meetings.pop(key).end()
        if waiting and waiting == self._live:
            self._report("deadlock")

    def _check_patience(self) -> None:
        now = time.monotonic()
        if is_being_debugged():
            for meeting in self._meetings.values():
                meeting.since = now
        elif any(
            meeting.name != _BARRIER and now - meeting.since > PATIENCE_SECONDS
            for meeting in self._meetings.values()
        ):
            self._report(f"gave up after {PATIENCE_SECONDS:g} s")

    def _report(self, what: str) -> None:
        waits = [meeting.describe(self._live) for meeting in self._meetings.values()]
        self._fail(Error("\n  ".join([f"{what} in block {self._index}:", *waits])))

    def _fail(self, failure: BaseException) -> None:
        self._failure = self._failure or failure
        for meeting in self._meetings.values():
            meeting.end()
        self._meetings.clear()
        self._changed.notify()


def _stop(threads: list[_Thread]) -> None:
    """End the threads of a failed block.

    Those that are waiting end by themselves. One that spins has to be interrupted.
    """
    deadline = time.monotonic() + 1
    for thread in threads:
        if thread.is_alive():
            thread.join(max(0, deadline - time.monotonic()))
        if thread.is_alive():
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(thread.ident), ctypes.py_object(_Aborted)
            )


def _thread() -> _Thread:
    thread = threading.current_thread()
    if not isinstance(thread, _Thread):
        raise TypeError("this is device code; call it from a kernel")
    return thread


def require_kernel() -> None:
    _thread()


def thread_index() -> int:
    return int(_thread().thread_id)


def block_size() -> int:
    return int(_thread()._manager.size)


def block_shape() -> tuple[int, ...]:
    return tuple(_thread()._manager.block_state.shape)


def block_storage() -> dict[Any, Any]:
    return _thread()._manager.storage


def meet_warp(name: str, mask: int, value: Any) -> dict[int, Any]:
    """Wait for the lanes in `mask`. Returns the value of each that has not exited, by lane."""
    thread = _thread()
    lane = thread.thread_id % 32
    mask &= 0xFFFFFFFF
    if not mask >> lane & 1:
        raise Error(f"lane {lane} calls {name} at {source_line()}, outside its mask {mask:#010x}")
    first = thread.thread_id - lane
    return thread._manager.meet(thread.thread_id, name, mask << first, first, value)


def meet_block(name: str, value: Any) -> dict[int, Any]:
    thread = _thread()
    everyone = (1 << thread._manager.size) - 1
    return thread._manager.meet(thread.thread_id, name, everyone, None, value)


def require_present(
    function: str, wanted: Iterable[int], present: Iterable[int], takes_mask: bool = False
) -> None:
    """Raise unless all those that a warp's or a block's function needs came to its meeting."""
    if absent := set(wanted).difference(present):
        noun, whole = ("lane", "warp") if function.startswith("warp") else ("thread", "block")
        everyone = f"every {noun} of the {whole} must call it"
        raise Error(
            f"{function} at {source_line()} needs {spell_lanes(absent, noun)}, which exited or "
            f"never existed; {'leave them out of mask=' if takes_mask else everyone}"
        )


def is_in_kernel() -> bool:
    return isinstance(threading.current_thread(), _Thread)


def take_over_blocks() -> None:
    """Have the simulator run every block with this scheduler."""
    Patch.SIMULATED_BLOCKS.assign({"BlockManager": _Block})
