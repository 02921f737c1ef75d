"""`memory`'s functions in the simulator. A copy lands only when it is waited for."""

import threading
from typing import Any

import numpy as np

from numba_ext._device import async_copies, vectors
from numba_ext._device.simulator import arrays, scheduler
from numba_ext._device.simulator.shared_arrays import Copy, SharedArray, check_use, in_flight
from numba_ext._errors import Error
from numba_ext._numba.api import TypingError
from numba_ext._numba.simulated_arrays import as_numpy

_LOCK = threading.Lock()


def _check_streaming(streaming: Any) -> None:
    if not isinstance(streaming, bool):
        raise TypingError(f"'streaming' must be True or False, got {arrays.describe(streaming)}")


def load(array: Any, index: Any, count: Any, fill: Any, streaming: Any) -> tuple[Any, ...]:
    with arrays.checking("memory.load"):
        items, start = arrays.array("array", array, [1]), arrays.integer("index", index)
        vectors.check_count(arrays.integer("count", count))
        spare = arrays.number("fill", fill, items.dtype)
        _check_streaming(streaming)
    places = range(start, start + int(count))
    return tuple(items[at] if 0 <= at < items.size else spare for at in places)


def store(array: Any, index: Any, values: Any, streaming: Any) -> None:
    with arrays.checking("memory.store"):
        items = arrays.array("array", array, [1], is_written=True)
        start, values = arrays.integer("index", index), as_numpy(values)
        is_array = isinstance(values, np.ndarray) and values.ndim == 1
        if not (is_array or (isinstance(values, tuple) and values)) or not all(
            map(arrays.is_number, values)
        ):
            raise TypingError(f"'values' must be {vectors.STORED}, got {arrays.describe(values)}")
        if items.dtype.kind != "c" and any(map(np.iscomplexobj, values)):
            raise TypingError(f"'values' holds complex numbers, expected {items.dtype}")
        _check_streaming(streaming)
    for at, value in enumerate(values, start):
        if 0 <= at < items.size:
            items[at] = arrays.cast(value, items.dtype)


def copy_async(source: Any, target: Any) -> None:
    with arrays.checking("memory.copy_async"):
        source = arrays.array("source", source, [1, 2])
        target = arrays.array("target", target, [1, 2], is_written=True)
        async_copies.check_alike((source.ndim, source.dtype), (target.ndim, target.dtype))
    if not isinstance(target, SharedArray):
        raise ValueError(async_copies.NOT_SHARED)
    thread, line = scheduler.thread_index(), scheduler.source_line()
    with _LOCK:
        copy = next((each for each in in_flight if thread not in each.callers), None)
        if copy is None:
            check_use(source, "read")
            check_use(target, "written")
            views = np.asarray(source), np.asarray(target)
            in_flight.append(copy := Copy(*views, line, views[0][_common(*views)].tobytes()))
        elif arrays.places_of(source, target) != arrays.places_of(copy.source, copy.target):
            raise Error(
                f"memory.copy_async at {line} has other views than thread {min(copy.callers)} gave "
                f"it at {copy.line}; every thread of the block must make the same call"
            )
        copy.callers.add(thread)


def wait(pending: Any) -> None:
    with arrays.checking("memory.wait"):
        async_copies.check_pending(arrays.integer("pending", pending))
    present = scheduler.meet_block("memory.wait", pending)
    if scheduler.thread_index() == min(present):
        while len(in_flight) > max(present.values()):
            _land(in_flight.pop(0))
    scheduler.meet_block("memory.wait", None)


def _common(source: np.ndarray, target: np.ndarray) -> tuple[slice, ...]:
    return tuple(map(slice, map(min, source.shape, target.shape)))


def _land(copy: Copy) -> None:
    if absent := set(range(scheduler.block_size())) - copy.callers:
        raise Error(
            f"memory.copy_async at {copy.line} needs {scheduler.spell_lanes(absent, 'thread')}; "
            "every thread of the block must call it"
        )
    common = _common(copy.source, copy.target)
    if copy.source[common].tobytes() != copy.at_first:
        raise Error(f"the source of memory.copy_async at {copy.line} was changed before its wait")
    copy.target[...] = 0
    copy.target[common] = copy.source[common]
