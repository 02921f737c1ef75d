"""Reduce and scan over the primitives. The GPU and the simulator run this same code.

On the GPU it is inlined, so a constant mask and width leave only straight-line code. Values
combine in lane order and in a fixed tree, so `op` need not commute and results are repeatable.
"""

from typing import Any

import numpy as np

from numba_ext._device import values
from numba_ext._device.collectives._redux import has_redux, redux
from numba_ext._device.emitter import Emitter
from numba_ext._device.hints import as_picked
from numba_ext._device.intrinsics import Generator, inlined, on_device
from numba_ext._device.masks import FULL_MASK, lane_id, last
from numba_ext._device.operators import (
    builtin_name,
    combine,
    combine_if,
    commutes,
    is_ordered_pick,
    is_pick,
)
from numba_ext._device.ranks import Format, parts_in_simulator, parts_on_device, quick_rank
from numba_ext._device.shuffles import shfl, shfl_up, shfl_xor
from numba_ext._device.unsigned import split
from numba_ext._device.votes import ballot
from numba_ext._numba.api import Type, Value, types


@inlined
def _group(mask: int, width: int) -> int:
    """The lanes of `mask` that share the caller's group."""
    return mask & ((1 << width) - 1 << (lane_id() & -width))


@inlined
def _previous_lane(mask: int, width: int) -> int:
    return last(_group(mask, width) & (1 << lane_id()) - 1)


@inlined
def inclusive_scan(value: Any, op: Any, mask: int, width: int) -> Any:
    lane = lane_id()
    if mask & (mask + 1) == 0:
        # The lanes are consecutive from 0, so each partner is at a known distance.
        for step in range(5):
            distance = 1 << step
            if distance < width and mask >> distance:
                earlier = shfl_up(value, distance, mask, width)
                value = combine_if(lane & (width - 1) >= distance, op, earlier, value)
        return value
    # Pointer jumping: each round, a lane takes over its partner's partner.
    partner: Any = np.int32(_previous_lane(mask, width))
    for step in range(5):
        if 1 << step < width:
            earlier, next_partner = shfl((value, partner), partner if partner >= 0 else lane, mask)
            if partner >= 0:
                value, partner = combine(op, earlier, value), next_partner
    return value


@inlined
def exclusive_scan(value: Any, op: Any, initial: Any, mask: int, width: int) -> Any:
    inclusive = inclusive_scan(value, op, mask, width)
    if mask & (mask + 1) == 0:
        earlier = shfl_up(inclusive, 1, mask, width)
        is_first = lane_id() & (width - 1) == 0
    else:
        partner = _previous_lane(mask, width)
        is_first = partner < 0
        earlier = shfl(inclusive, lane_id() if is_first else partner, mask)
    return initial if is_first else combine(op, initial, earlier)


def _pick_by_ranks(value: Any, ranks: tuple[Any, ...], mask: int) -> Any:
    """Return the value of the first lane whose words of rank are the least.

    The first word nearly always decides. Then the others cost nothing, however long the tuple.
    """
    leads = ranks[0] == reduce(ranks[0], min, mask, 32)
    leaders = ballot(leads, mask)
    if np.uint32(leaders & leaders - 1):
        for n in range(1, len(ranks)):
            leads &= ranks[n] == reduce(ranks[n] if leads else np.uint32(FULL_MASK), min, mask, 32)
        leaders = ballot(leads, mask)
        leaders &= -leaders
    return shfl(value, last(leaders), mask)


def _type_pick(op: Type, value: Type, mask: Type) -> tuple[Type, Generator]:
    def generate(emit: Emitter, _: Value, own: Value, lanes: Value) -> Value:
        if not is_ordered_pick(op, value):
            return own
        words = _rank_words(parts_on_device(emit, value, own), builtin_name(op) == "max")
        kind = types.UniTuple(types.uint32, len(words))
        ranks = emit.context.make_tuple(emit.builder, kind, [word.value for word in words])
        best = emit.run_python(_pick_by_ranks, value, (value, own), (kind, ranks), (mask, lanes))
        pairs = zip(values.parts(emit, value, best), values.parts(emit, value, own), strict=True)
        marked = (as_picked(emit, picked, offered) for (_, picked), (_, offered) in pairs)
        return values.assemble(emit, value, lambda _: next(marked))

    return value, generate


def _rank_words(parts: list[tuple[Any, Format]], is_max: bool) -> list[Any]:
    return [x for bits, form in parts for x in split(quick_rank(bits, form, is_max), form.bits)]


@on_device(_type_pick)
def _pick(op: Any, value: Any, mask: int) -> Any:
    """Return the least or the greatest of the lanes' tuples."""
    words = _rank_words(parts_in_simulator(value), op is max)
    return _pick_by_ranks(value, tuple(map(np.uint32, words)), mask)


@inlined
def reduce(value: Any, op: Any, mask: int, width: int) -> Any:
    if width == 32 and has_redux(op, value):
        return redux(op, value, mask)
    if width == 32 and is_pick(op, value):
        return _pick(op, value, mask)
    if mask != FULL_MASK:
        return shfl(inclusive_scan(value, op, mask, width), last(_group(mask, width)), mask)
    for step in range(5):
        distance = 1 << step
        if distance < width:
            other = shfl_xor(value, distance)
            is_left = commutes(op, value) or not lane_id() & distance
            value = combine(op, value if is_left else other, other if is_left else value)
    return value
