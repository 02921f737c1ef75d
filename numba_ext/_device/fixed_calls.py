"""Calls through a fixed signature, as linked functions and inline PTX have."""

import functools
import importlib
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numba_ext._device.emitter import Emitter
from numba_ext._numba.api import Type, TypingError, Value, types
from numba_ext._numba.signatures import is_signature, parse_signature
from numba_ext._numba.type_kinds import is_pointer, spell


def parse_prototype(name: str, signature: Any) -> tuple[tuple[Type, ...], Type]:
    """Return the argument types and the return type, which the signature of `name` must have."""
    problem = f"{name} needs a signature such as 'float32(float32, int32)', got {signature!r}"
    try:
        arguments, returns = parse_signature(signature)
    except TypeError as error:
        raise TypeError(f"{problem}: {error}" if is_signature(signature) else problem) from None
    if returns is None:
        raise TypeError(problem)
    return arguments, returns


def _accepts(given: Type, wanted: Type) -> bool:
    # A record that C returned is a tuple which knows its record.
    if isinstance(wanted, types.Record):
        return wanted in (given, getattr(given, "record", None))
    given = types.unliteral(given)
    if is_pointer(wanted):
        if given == types.none:
            return True
        if isinstance(given, types.Record):
            return wanted == types.voidptr or given == wanted.dtype
        # A pointer carries no strides, so the callee would read the wrong items of a view.
        points = isinstance(given, types.CPointer) or (
            isinstance(given, types.Array) and given.layout != "A"
        )
        return given == wanted == types.voidptr or (
            points and (wanted == types.voidptr or given.dtype == wanted.dtype)
        )
    if isinstance(given, types.BaseTuple) and isinstance(wanted, types.BaseTuple):
        return len(given) == len(wanted) and all(map(_accepts, given, wanted))
    if given == wanted:
        return True
    if isinstance(given, types.Boolean | types.Integer):
        return isinstance(wanted, types.Boolean | types.Integer | types.Float | types.Complex)
    if isinstance(given, types.Float):
        return isinstance(wanted, types.Float | types.Complex)
    return isinstance(given, types.Complex) and isinstance(wanted, types.Complex)


def check_arguments(given: Sequence[Type], wanted: Sequence[Type]) -> None:
    for number, (have, want) in enumerate(zip(given, wanted, strict=True), 1):
        if not _accepts(have, want):
            strided = isinstance(have, types.Array) and have.layout == "A"
            hint = "; only a contiguous array can stand for a pointer" if strided else ""
            raise TypingError(f"argument {number} is {have}, expected {want}{hint}")
        if _is_transposed(have, want):
            warnings.warn(
                f"argument {number} is {spell(have)}, but is declared as {spell(want)}. The "
                "function gets only its address, so it sees the array transposed. If the order "
                f"does not matter, declare CPointer({want.dtype}).",
                stacklevel=2,
            )


def _is_transposed(given: Type, wanted: Type) -> bool:
    orders = {x.layout for x in (given, wanted) if isinstance(x, types.Array) and x.ndim > 1}
    return orders == {"C", "F"}


def convert(
    emit: Emitter, values: Sequence[Value], given: Sequence[Type], wanted: Sequence[Type]
) -> tuple[Value, ...]:
    """Cast arguments that `check_arguments` has passed."""

    def one(value: Value, have: Type, want: Type) -> Value:
        if have == types.none:
            return emit.context.get_constant_null(want)
        if isinstance(have, types.Array):
            value = emit.context.make_array(have)(emit.context, emit.builder, value).data
        elif not isinstance(have, types.CPointer | types.Record):
            return emit.cast(value, have, want)
        return emit.builder.bitcast(value, emit.context.get_value_type(want))

    return tuple(map(one, values, given, wanted))


@functools.cache
def _dtype_of(number: Type) -> np.dtype:
    if number == types.bfloat16:
        return np.dtype(importlib.import_module("ml_dtypes").bfloat16)
    return np.dtype(number.name)


def cast_number(value: Any, numba_type: Type | None) -> Any:
    """Cast a number or a tuple in the simulator, rounding and wrapping as a call would."""
    if isinstance(numba_type, types.Boolean | types.Number):
        from numba_ext._device.simulator.arrays import cast

        return cast(value, _dtype_of(numba_type))
    if isinstance(numba_type, types.BaseTuple):
        items = map(cast_number, value, numba_type)
        return getattr(numba_type, "instance_class", lambda *parts: parts)(*items)
    return value


def simulate(
    name: str,
    stand_in: Callable[..., Any],
    arguments: Sequence[Any],
    wanted: Sequence[Type],
    returns: Type,
) -> Any:
    """Call a Python stand-in, casting its arguments and its result to the declared types."""
    if len(arguments) != len(wanted):
        raise TypeError(f"{name} takes {len(wanted)} arguments, got {len(arguments)}")
    return cast_number(stand_in(*map(cast_number, arguments, wanted)), returns)
