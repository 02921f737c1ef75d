"""`warp.sort`: a bitonic network of shuffles. The GPU and the simulator run this same code.

A lone number is sorted as its rank, for which a step is one shuffle and one minimum or maximum.
"""

from typing import Any

import numpy as np

from numba_ext._device import operators, ranks, values
from numba_ext._device.emitter import Emitter
from numba_ext._device.intrinsics import Generator, inlined, on_device
from numba_ext._device.masks import FULL_MASK, lane_id
from numba_ext._device.shuffles import shfl_xor
from numba_ext._device.simulator import lane_values, scheduler
from numba_ext._device.sorting import _arguments
from numba_ext._device.unsigned import Unsigned, resized, split
from numba_ext._device.values import LONG
from numba_ext._numba.api import Type, Value, types

_NAME = "warp.sort"


def _type_keep(value: Type, *_: Type) -> tuple[Type, Generator]:
    def generate(emit: Emitter, own: Value, other: Value, first: Value, descending: Value) -> Value:
        builder = emit.builder
        if values.children(value) is None:
            swaps = builder.xor(builder.icmp_unsigned("<", own, other), first)
            return builder.select(swaps, other, own)

        def is_out_of_order(earlier: Value, later: Value) -> Value:
            tests = (operators.takes_right(emit, x, value, earlier, later) for x in ("max", "min"))
            return builder.select(descending, *tests)

        swaps = builder.select(first, is_out_of_order(own, other), is_out_of_order(other, own))
        return builder.select(swaps, other, own)

    return value, generate


@on_device(_type_keep)
def _keep(own: Any, other: Any, first: bool, descending: bool) -> Any:
    """Return the first or the second of two ranks or tuples. In a tie, a lane keeps its own.

    `descending` is only for tuples: a rank has the direction in it already.
    """
    pair = (own, other) if first else (other, own)
    return other if operators.simulate_takes_right("max" if descending else "min", *pair) else own


@inlined
def _merge(value: Any, descending: bool, run: int) -> Any:
    """Merge each pair of sorted runs of this many lanes."""
    # Meeting the other run in reverse leaves two bitonic halves.
    value = _keep(value, shfl_xor(value, 2 * run - 1), lane_id() & run == 0, descending)
    for step in range(4):
        distance = 8 >> step
        if distance < run:
            value = _keep(value, shfl_xor(value, distance), lane_id() & distance == 0, descending)
    return value


def _sort(value: Any, descending: bool, width: int) -> Any:
    for step in range(5):
        if 1 << step < width:
            value = _merge(value, descending, 1 << step)
    return value


def typer(value: Type, descending: Type, width: Type) -> tuple[Type, Generator]:
    result = values.check_value("value", value)
    values.check_flag("descending", descending)
    values.check_integer("width", width)

    def generate(emit: Emitter, own: Value, direction: Value, size: Value) -> Value:
        values.check_width(_NAME, values.constant_of(width, size))
        builder, descends = emit.builder, values.truth(emit, descending, direction)
        rest = (types.boolean, descends), (types.int64, values.resize(emit, size, LONG))
        if values.children(result) is not None:
            return emit.run_python(_sort, result, (result, own), *rest)
        ((bits, form),) = ranks.parts_on_device(emit, result, own)
        kind, flag = types.uint64 if form.bits > 32 else types.uint32, Unsigned(builder, descends)
        rank = resized(ranks.unique_rank(bits, form, flag), kind.bitwidth)
        rank = Unsigned(builder, emit.run_python(_sort, kind, (kind, rank.value), *rest))
        words = split(ranks.from_unique_rank(resized(rank, form.bits), form, flag), form.bits)
        return values.from_words(emit, result, [word.value for word in reversed(words)])

    return result, generate


def simulate(value: Any, descending: Any, width: Any) -> Any:
    lane_values.check_value(_NAME, "value", value)
    descending = _arguments.flag(_NAME, "descending", descending)
    width = lane_values.width(_NAME, width)
    present = scheduler.meet_warp(_NAME, FULL_MASK, (value, descending))
    scheduler.require_present(_NAME, range(32), present)
    _arguments.require_one_direction(_NAME, descending, present[lane_id() & -width][1])
    value = lane_values.unify(value, [each for each, _ in present.values()])
    parts = ranks.parts_in_simulator(value)
    if isinstance(value, tuple) or len(parts) > 1:
        return _sort(value, descending, width)
    ((bits, form),) = parts
    rank = _sort(np.uint64(ranks.unique_rank(bits, form, descending)), False, width)
    stored = np.array(ranks.from_unique_rank(int(rank), form, descending), f"u{form.bits // 8}")
    result = stored.view(np.asarray(value).dtype)[()]
    return result if isinstance(value, np.generic) else result.item()
