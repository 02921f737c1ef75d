"""Checking the arguments of `memory` and `atomic`, by their Numba types."""

from collections.abc import Collection
from typing import Any

from numba_ext._device import values
from numba_ext._numba.api import Type, TypingError, types
from numba_ext._numba.type_kinds import is_number

_CONSTANTS = {
    int: "a constant integer",
    bool: "True or False, as a constant",
    str: "a constant str",
}


def spell_ranks(ranks: Collection[int]) -> str:
    return "a " + " or ".join(f"{rank}-D" for rank in ranks) if ranks else "an"


def check_array(name: str, array: Type, ranks: Collection[int] = ()) -> None:
    """Raise unless it is an array of numbers, with one of these `ranks` if any are given."""
    is_array = isinstance(array, types.Array) and is_number(array.dtype)
    if not is_array or (ranks and array.ndim not in ranks):
        wanted = f"{spell_ranks(ranks)} array of numbers"
        raise TypingError(f"'{name}' must be {wanted}, got {types.unliteral(array)}")


def check_writable(name: str, array: Type) -> None:
    if not array.mutable:
        raise TypingError(f"'{name}' is read-only")


def check_number(name: str, number: Type, dtype: Type) -> None:
    """Raise unless it becomes a `dtype` without losing a fraction or an imaginary part."""
    number = types.unliteral(number)
    if not (is_number(number) and (number == dtype or values.converts(number, dtype))):
        raise TypingError(f"'{name}' is {number}, expected {dtype}")


def constant(name: str, numba_type: Type, kind: type) -> Any:
    """Return the value of an argument that must be known while compiling."""
    value = getattr(numba_type, "literal_value", None)
    if isinstance(numba_type, types.Omitted):  # A device function's own default
        value = numba_type.value
    if type(value) is not kind:
        raise TypingError(f"'{name}' must be {_CONSTANTS[kind]}, got {types.unliteral(numba_type)}")
    return value
