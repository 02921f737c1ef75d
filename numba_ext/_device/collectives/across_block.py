"""Reduce and scan across a block, in one of two ways.

In general each warp combines its own lanes, and warp 0 combines the warps' totals. Small blocks of
plain numbers are raked instead, which takes far fewer shuffles: every thread stores its value, and
warp 0 combines them all.

Either way there are two barriers. Threads write before the first, warp 0 works between the two, and
threads read after the second, from slots that no other thread writes before the next call's first
barrier. So calls may follow each other directly.
"""

from typing import Any

import numpy as np

from numba_ext._device import values
from numba_ext._device.collectives import across_warp as warp
from numba_ext._device.collectives._redux import has_redux, redux
from numba_ext._device.collectives._shared_slots import get, get_four, put, put_four
from numba_ext._device.emitter import Emitter
from numba_ext._device.hints import is_known_multiple
from numba_ext._device.intrinsics import Generator, inlined, on_device
from numba_ext._device.masks import FULL_MASK, lane_id
from numba_ext._device.operators import combine, combine_if
from numba_ext._device.shuffles import shfl, shfl_up
from numba_ext._device.simulator import scheduler
from numba_ext._device.values import BIT, LONG, WORD
from numba_ext._numba.api import Type, Value, types

_RESULTS = 32
"""The first slot of the results. Those below it hold the warps' totals."""
_WARP_SLOTS = 2 * _RESULTS
_RAKED = 256
"""The largest block that one warp can rake, eight values to a lane; also the total's slot."""
_RAKE_SLOTS = _RAKED + 4


def read_thread(emit: Emitter, afresh: bool = False) -> Value:
    """Return the caller's index in its block, with x fastest. See `_thread_afresh`."""
    z, y = emit.special_register("tid.z"), emit.special_register("tid.y")
    x = emit.asm("mov.u32 $0, %tid.x;", "=r", WORD) if afresh else emit.special_register("tid.x")
    row = emit.builder.add(emit.builder.mul(z, emit.special_register("ntid.y")), y)
    index = emit.builder.add(emit.builder.mul(row, emit.special_register("ntid.x")), x)
    return emit.builder.zext(emit.builder.and_(index, WORD(1023)), LONG)


def read_size(emit: Emitter) -> Value:
    """Return the number of threads in the block."""
    x, y, z = (emit.special_register(f"ntid.{axis}") for axis in "xyz")
    size = emit.builder.mul(emit.builder.mul(x, y), z)
    # With the low bits cleared, NVVM drops the code for a short warp.
    bits = emit.builder.select(is_known_multiple(emit, size, 32), WORD(2047 & -32), WORD(2047))
    return emit.builder.zext(emit.builder.and_(size, bits), LONG)


@on_device(lambda: (types.int64, read_thread))
def _thread() -> int:
    return scheduler.thread_index()


@on_device(lambda: (types.int64, lambda emit: read_thread(emit, afresh=True)))
def _thread_afresh() -> int:
    """Return the thread's index, read so that nothing computed from it is hoisted out of a loop.

    Otherwise a scan would hold both ways' addresses in registers, and fewer blocks would fit.
    """
    return scheduler.thread_index()


@on_device(lambda: (types.int64, read_size))
def _size() -> int:
    return scheduler.block_size()


@on_device(lambda: (types.none, Emitter.barrier))
def _barrier() -> None:
    scheduler.meet_block("a block collective", None)


def _type_is_scalar(value: Type) -> tuple[Type, Generator]:
    return types.boolean, lambda *_: BIT(values.children(value) is None)


@on_device(_type_is_scalar)
def _is_scalar(value: Any) -> bool:
    return not isinstance(value, tuple | complex | np.complexfloating)


@inlined
def _suits_raking(size: int, value: Any) -> int:
    return 1 if _is_scalar(value) and size & 31 == 0 and 32 < size <= _RAKED else 0


@inlined
def _spread(slot: int) -> int:
    """Swaps some groups of four slots, so that the raking lanes read from different banks."""
    return slot ^ (slot >> 3 & 4)


@inlined
def _rake(value: Any, op: Any, is_reduction: bool) -> Any:
    """The total, or else all earlier threads combined, which means nothing in thread 0."""
    thread, segments = _thread(), _size() >> 3
    put(_RAKE_SLOTS, _spread(thread), value)
    _barrier()
    if thread < 32:
        low, high = _spread(8 * thread), _spread(8 * thread + 4)
        a = b = c = d = e = f = g = h = value
        if thread < segments:
            a, b, c, d = get_four(_RAKE_SLOTS, low, value)
            e, f, g, h = get_four(_RAKE_SLOTS, high, value)
        b, f = combine(op, a, b), combine(op, e, f)
        c, g = combine(op, b, c), combine(op, f, g)
        d, h = combine(op, c, d), combine(op, g, h)
        through = warp.inclusive_scan(combine(op, d, h), op, FULL_MASK, 32)
        if is_reduction:
            if thread == segments - 1:
                put(_RAKE_SLOTS, _RAKED, through)
        else:
            before, has_earlier = shfl_up(through, 1), thread > 0
            a, b = combine_if(has_earlier, op, before, a), combine_if(has_earlier, op, before, b)
            c, d = combine_if(has_earlier, op, before, c), combine_if(has_earlier, op, before, d)
            e, f, g = combine(op, d, e), combine(op, d, f), combine(op, d, g)
            if thread < segments:
                put_four(_RAKE_SLOTS, low, (before, a, b, c))
                put_four(_RAKE_SLOTS, high, (d, e, f, g))
    _barrier()
    return get(_RAKE_SLOTS, _RAKED if is_reduction else _spread(thread), value)


@inlined
def _scan_first_lanes(value: Any, op: Any, count: int, mask: int) -> Any:
    """Return the inclusive scan of a warp's first `count` lanes.

    It is a loop, to keep the code small: it is in every call, and few warps run it.
    """
    distance: Any = np.int32(1)
    while distance < np.int32(count):
        earlier = shfl_up(value, distance, mask)
        value = combine_if(lane_id() >= distance, op, earlier, value)
        distance = np.int32(distance << 1)
    return value


@inlined
def _is_in_short_warp(thread: int, size: int) -> int:
    """1 in the last warp of a block whose size is not a multiple of 32."""
    return 1 if size & 31 and thread >> 5 == size >> 5 else 0


@inlined
def _short_mask(size: int) -> int:
    return (1 << (size & 31)) - 1


@inlined
def _across_warps(total: Any, op: Any, thread: int, through: int, is_reduction: bool) -> Any:
    """The totals of warps 0 to `through`, combined. Each warp's last lane has its total."""
    warps = (_size() + 31) >> 5
    if thread & 31 == 31 or thread + 1 == _size():
        put(_WARP_SLOTS, thread >> 5, total)
    _barrier()
    if thread < 32:
        # Spare lanes repeat a total, so that `op` sees only real values.
        running = get(_WARP_SLOTS, thread if thread < warps else 0, total)
        if is_reduction and has_redux(op, total):
            running = redux(op, running, FULL_MASK, thread < warps)
        else:
            running = _scan_first_lanes(running, op, warps, FULL_MASK)
        put(_WARP_SLOTS, _RESULTS + thread, running)
    _barrier()
    return get(_WARP_SLOTS, _RESULTS + through, total)


@inlined
def _scan_warp(value: Any, op: Any, thread: int) -> Any:
    if _is_in_short_warp(thread, _size()):
        return _scan_first_lanes(value, op, _size() & 31, _short_mask(_size()))
    return warp.inclusive_scan(value, op, FULL_MASK, 32)


@inlined
def _warps_before(scanned: Any, op: Any, thread: int) -> Any:
    """All earlier warps, combined. It means nothing in warp 0."""
    return _across_warps(scanned, op, thread, ((thread >> 5) - 1) & 31, False)


def reduce(value: Any, op: Any) -> Any:
    thread, size = _thread(), _size()
    if _suits_raking(size, value) and not has_redux(op, value):
        return _rake(value, op, True)
    if _is_in_short_warp(thread, size):
        total = _scan_first_lanes(value, op, size & 31, _short_mask(size))
        if size < 32:
            return shfl(total, size - 1, _short_mask(size))
    else:
        total = warp.reduce(value, op, FULL_MASK, 32)
    return total if size == 32 else _across_warps(total, op, thread, (size - 1) >> 5, True)


def inclusive_scan(value: Any, op: Any) -> Any:
    if _suits_raking(_size(), value):
        return combine_if(_thread() > 0, op, _rake(value, op, False), value)
    thread = _thread_afresh()
    scanned = _scan_warp(value, op, thread)
    if _size() <= 32:
        return scanned
    return combine_if(thread >= 32, op, _warps_before(scanned, op, thread), scanned)


def exclusive_scan(value: Any, op: Any, initial: Any) -> Any:
    thread, size = _thread(), _size()
    if _suits_raking(size, value):
        earlier = _rake(value, op, False)
        return initial if thread == 0 else combine(op, initial, earlier)
    thread = _thread_afresh()
    scanned = _scan_warp(value, op, thread)
    if _is_in_short_warp(thread, size):
        earlier = shfl_up(scanned, 1, _short_mask(size))
    else:
        earlier = shfl_up(scanned, 1)
    if size > 32:
        before = _warps_before(scanned, op, thread)
        if thread >= 32:
            initial = combine(op, initial, before)
    return initial if thread & 31 == 0 else combine(op, initial, earlier)
