"""Counting and finding the lanes in a mask, and the caller's own lane.

Masks are int64 on the device, so arithmetic on them never meets a sign bit.
"""

from collections.abc import Callable
from typing import Any

from numba_ext._device import values
from numba_ext._device.emitter import Emitter
from numba_ext._device.intrinsics import Generator, Typer, on_device
from numba_ext._device.simulator import lane_values, scheduler
from numba_ext._device.values import BIT, LONG, WORD
from numba_ext._numba.api import Type, Value, types

FULL_MASK = 0xFFFFFFFF


def _reading_mask(compute: Callable[[Emitter, Value], Value]) -> Typer:
    def typer(mask: Type) -> tuple[Type, Generator]:
        values.check_integer("mask", mask)

        def generate(emit: Emitter, value: Value) -> Value:
            return emit.builder.sext(compute(emit, values.low_word(emit, mask, value)), LONG)

        return types.int64, generate

    return typer


def _highest(emit: Emitter, word: Value) -> Value:
    return emit.builder.sub(WORD(31), emit.builder.ctlz(word, BIT(0)))


def _lowest(emit: Emitter, word: Value) -> Value:
    return _highest(emit, emit.builder.and_(word, emit.builder.neg(word)))


def _count_below(emit: Emitter, word: Value) -> Value:
    below = emit.asm("mov.u32 $0, %lanemask_lt;", "=r", WORD, pure=True)
    return emit.builder.ctpop(emit.builder.and_(word, below))


def low_bits(function: str, mask: Any) -> int:
    """Return the low 32 bits of a mask that `function` was given in the simulator."""
    return lane_values.integer(function, "mask", mask) & FULL_MASK


type_popc = _reading_mask(lambda emit, word: emit.builder.ctpop(word))
type_first = _reading_mask(_lowest)
type_rank = _reading_mask(_count_below)


@on_device(_reading_mask(_highest))
def last(mask: int) -> int:
    """The highest lane in `mask`, or -1 if there is none."""
    return (int(mask) & FULL_MASK).bit_length() - 1


def _read_lane(emit: Emitter) -> Value:
    return emit.builder.zext(emit.special_register("laneid"), LONG)


@on_device(lambda: (types.int64, _read_lane))
def lane_id() -> int:
    return scheduler.thread_index() % 32
