"""Checking a collective's arguments, for `warp` and `block` alike, and running its algorithm."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from numba_ext._device import operators, values
from numba_ext._device.emitter import Emitter
from numba_ext._device.intrinsics import Generator
from numba_ext._device.masks import FULL_MASK
from numba_ext._device.simulator import lane_values, scheduler
from numba_ext._device.values import LONG
from numba_ext._numba.api import Type, TypingError, Value, types
from numba_ext._numba.callables import typing_context
from numba_ext._numba.type_kinds import tuple_like


@dataclass(frozen=True)
class Collective:
    """One reduction or scan, with a typer for the device and a form for the simulator.

    Its arguments are `value`, then `op` unless that is fixed, then those named in `rest`.
    """

    name: str
    algorithm: Callable[..., Any]
    rest: tuple[str, ...]
    fixed_op: Any = None

    def typer(self, value: Type, *others: Type) -> tuple[Type, Generator]:
        result = values.check_value("value", value)
        if self.fixed_op is None:
            op, *rest = others
        else:
            op, rest = typing_context().resolve_value_type(self.fixed_op), list(others)
        operators.check(op, result)
        given = dict(zip(self.rest, rest, strict=True))
        if "initial" in given:
            values.check_value("initial", given["initial"])
        if "mask" in given:
            values.check_integer("mask", given["mask"])
            values.check_integer("width", given["width"])

        def normalise(emit: Emitter, name: str, argument: Value) -> tuple[Type, Value]:
            constant = values.constant_of(given[name], argument)
            if name == "width":
                values.check_width(self.name, constant)
            if name == "initial":
                self._check_initial(values.plain(given[name]), constant, result)
                return result, values.convert(emit, argument, given[name], result)
            return types.int64, emit.builder.zext(
                values.low_word(emit, given[name], argument), LONG
            )

        def generate(emit: Emitter, own: Value, *arguments: Value) -> Value:
            # Checks that depend on the exact type wait until here, when inference has settled.
            operators.check_result(self.name, op, result)
            tail = zip(self.rest, arguments[self.fixed_op is None :], strict=True)
            return emit.run_python(
                self.algorithm,
                result,
                (result, own),
                (op, emit.context.get_dummy_value()),
                *(normalise(emit, *each) for each in tail),
            )

        return result, generate

    def _check_initial(self, initial: Type, constant: int | None, value: Type) -> None:
        if not values.converts(initial, value, may_fill=True):
            raise TypingError(f"{self.name}: 'initial' is {initial}, expected {value}")
        for part in values.part_types(value):
            if (
                isinstance(part, types.Integer)
                and not part.minval <= (constant or 0) <= part.maxval
            ):
                raise TypingError(f"{self.name}: 'initial' is {constant}, outside {part}'s range")

    def simulate(self, value: Any, *others: Any) -> Any:
        name = self.name
        op, *rest = others if self.fixed_op is None else (self.fixed_op, *others)
        if not callable(op):
            raise TypingError(f"{name}: 'op' must be an operator or a device function, got {op!r}")
        given = dict(zip(self.rest, rest, strict=True))
        lane_values.check_value(name, "value", value)
        if "mask" in given:
            given["mask"] = lane_values.integer(name, "mask", given["mask"]) & FULL_MASK
            given["width"] = lane_values.width(name, given["width"])
            wanted = scheduler.lanes_of(given["mask"])
            present = scheduler.meet_warp(name, given["mask"], value)
        else:
            wanted = list(range(scheduler.block_size()))
            present = scheduler.meet_block(name, value)
        value = lane_values.join_collective(name, value, present, wanted)
        if "initial" in given:
            given["initial"] = _simulate_initial(name, given["initial"], value)
        return self.algorithm(value, op, *given.values())


def _keeps_fractions(number: Any, like: Any) -> bool:
    return lane_values.generality(number) <= lane_values.generality(like)


def _simulate_initial(name: str, initial: Any, value: Any) -> Any:
    """Return `initial` in the type of `value`, or raise as `Collective._check_initial` does."""
    lane_values.check_value(name, "initial", initial)
    if isinstance(value, tuple):
        items = initial if isinstance(initial, tuple) else (initial,) * len(value)
        if len(items) == len(value):
            pairs = zip(items, value, strict=True)
            return tuple_like(value, (_simulate_initial(name, *pair) for pair in pairs))
    elif not isinstance(initial, tuple) and _keeps_fractions(initial, value):
        converted = lane_values.convert(initial, value)
        if not isinstance(value, np.integer) or type(initial) is not int or converted == initial:
            return converted
    raise TypingError(f"{name}: 'initial' is {initial!r}, expected {type(value).__name__}")
