"""Reducing what a user gives for a constant to a plain value, the same from every library."""

import enum
import math
import sys
from typing import Any

import numpy as np

from numba_ext._numba.api import types
from numba_ext._numba.constant_type import ConstantType, dtype_name, is_float
from numba_ext._numba.dlpack import element_named
from numba_ext._numba.type_kinds import tuple_like

_FLOATS = ("float16", "bfloat16", "float32", "float64")
_KINDS = "an int, a bool, a float, a string, a dtype, a member of an enum, or a tuple of those"


def constant_type_of(value: Any) -> ConstantType:
    """Return the type that holds a value. Errors leave the parameter for the caller to name."""
    return value if isinstance(value, ConstantType) else ConstantType(plain_constant(value))


def plain_constant(value: Any, verb: str = "is") -> Any:
    """Return the value that is compiled in. Raises TypeError or OverflowError."""
    if isinstance(value, enum.Enum):
        plain_constant(value.value, "holds")
        return value
    if isinstance(value, tuple):
        return tuple_like(value, (plain_constant(item, "holds") for item in value))
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, int | np.integer) and not isinstance(value, np.timedelta64):
        if not -(2**63) <= int(value) < 2**64:
            raise OverflowError(f"{verb} {value}, which fits neither int64 nor uint64")
        return int(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, float) or (is_float(value) and value.dtype.name in _FLOATS):
        kind: Any = type(value) if isinstance(value, np.generic) else float
        return kind(math.nan if value != value else value)
    if (name := _name_if_dtype(value)) is None:
        raise TypeError(f"{verb} {_described(value)}, but a constant is {_KINDS}")
    if (dtype := dtype_named(name)) is None:
        raise TypeError(f"{verb} the dtype {value}, but a constant's dtype must be a number's")
    return dtype


def dtype_named(name: str) -> Any:
    """Return NumPy's class for a number or, if it has none, Numba's type. None if that lacks it."""
    if (element := element_named(name)) is None:
        return None
    is_numpys = isinstance(element[0], types.Boolean | types.Integer | types.Float | types.Complex)
    return np.dtype(name).type if is_numpys else element[0]


def _name_if_dtype(value: Any) -> str | None:
    if isinstance(value, np.dtype):
        return value.name if value.isnative else value.str
    if isinstance(value, getattr(sys.modules.get("torch"), "dtype", ())):
        return str(value).removeprefix("torch.")
    if isinstance(value, type) and isinstance(getattr(value, "dtype", None), np.dtype):
        return value.dtype.name  # type: ignore[attr-defined]  # JAX's
    # NumPy would take an abstract class, such as `floating`, for one of its kind.
    is_concrete = isinstance(value, type) and value in np.sctypeDict.values()
    is_numbas = isinstance(value, types.Number | types.Boolean) or value is types.bfloat16
    return dtype_name(value) if is_concrete or is_numbas else None


def _described(value: object) -> str:
    if value is None:
        return "None"
    if isinstance(value, type | types.Type):
        return f"the type {getattr(value, '__name__', value)}"
    return f"a {type(value).__name__}"
