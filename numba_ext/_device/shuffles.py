"""The four shuffles, on the device and in the simulator, from one table."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

from numba_ext._device import values
from numba_ext._device.emitter import Emitter
from numba_ext._device.intrinsics import Generator, on_device
from numba_ext._device.masks import FULL_MASK, lane_id
from numba_ext._device.simulator import lane_values, scheduler
from numba_ext._device.values import BIT, LONG, WORD
from numba_ext._numba.api import Type, Value


@dataclass(frozen=True)
class Shuffle:
    name: str
    operand: str
    nvvm_mode: int
    source: Callable[[int, int, int], int]
    """Gives the lane to read, from the caller's lane, the operand and the width."""

    def typer(self, value: Type, operand: Type, mask: Type, width: Type) -> tuple[Type, Generator]:
        result = values.check_value("value", value)
        values.check_integer(self.operand, operand)
        values.check_integer("mask", mask)
        values.check_integer("width", width)

        def generate(emit: Emitter, sent: Value, amount: Value, lanes: Value, size: Value) -> Value:
            values.check_width(self.name, values.constant_of(width, size))
            builder = emit.builder
            selector = values.low_word(emit, operand, amount)
            if self is not INDEXED:
                # The hardware reads five bits, which would turn a delta of 33 into 1.
                in_warp = builder.icmp_unsigned("<", values.resize(emit, amount, LONG), LONG(32))
                selector = builder.select(in_warp, selector, WORD(0))
            segments = builder.sub(WORD(32), values.low_word(emit, width, size))
            control = builder.or_(builder.shl(segments, WORD(8)), WORD(0 if self is UP else 31))
            members = values.low_word(emit, mask, lanes)
            returns = ir.LiteralStructType([WORD, BIT])
            answers = [
                emit.call(
                    "llvm.nvvm.shfl.sync.i32",
                    returns,
                    members,
                    WORD(self.nvvm_mode),
                    word,
                    selector,
                    control,
                )
                for word in values.to_words(emit, result, sent)
            ]
            return values.from_words(emit, result, [builder.extract_value(x, 0) for x in answers])

        return result, generate

    def simulate(self, value: Any, operand: Any, mask: Any, width: Any) -> Any:
        name = self.name
        amount = lane_values.integer(name, self.operand, operand)
        size = lane_values.width(name, width)
        lane = lane_id()
        source = self.source(lane, amount, size) if self is INDEXED or 0 <= amount < 32 else lane
        present = lane_values.gather(name, mask, value)
        if source in present:
            return lane_values.unify(present[source], present.values())
        why = "has exited or never existed" if int(mask) >> source & 1 else "is outside the mask"
        place = f"{name} at {scheduler.source_line()}"
        origin = f"lane {lane} read it in {place} from lane {source}, which {why}"
        return lane_values.undefined_like(value, origin)


INDEXED = Shuffle("warp.shfl", "lane", 0, lambda lane, n, w: lane - lane % w + n % w)
UP = Shuffle("warp.shfl_up", "delta", 1, lambda lane, n, w: lane - n if lane % w >= n else lane)
DOWN = Shuffle(
    "warp.shfl_down", "delta", 2, lambda lane, n, w: lane + n if lane % w + n < w else lane
)
XOR = Shuffle(
    "warp.shfl_xor",
    "lane_mask",
    3,
    lambda lane, n, w: lane ^ n if lane ^ n <= lane | w - 1 else lane,
)


def _callable(shuffle: Shuffle) -> Callable[..., Any]:
    @on_device(shuffle.typer, shuffle.name)
    def call(value: Any, operand: int, mask: int = FULL_MASK, width: int = 32) -> Any:
        return shuffle.simulate(value, operand, mask, width)

    return call


# For our own algorithms, which lie below the public functions.
shfl, shfl_up, shfl_down, shfl_xor = map(_callable, (INDEXED, UP, DOWN, XOR))
