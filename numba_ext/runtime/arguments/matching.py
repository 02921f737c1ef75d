"""Typing arguments, and matching them with a signature, on the GPU and in the simulator alike.

Arrays are given as descriptions, and constants as their types. Errors say what is wrong with a
value; `blame` adds the kernel and the parameter.
"""

import ctypes
import enum
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from numba_ext._numba.api import NumbaError, Type, typeof, types
from numba_ext._numba.constant_type import ConstantType
from numba_ext._numba.signatures import blame as blame
from numba_ext._numba.type_kinds import is_address, is_real, spell
from numba_ext.runtime.arguments.arrays import ArrayDescription

_Candidate = TypeVar("_Candidate")

_INT64_MIN, _INT64_END, _UINT64_END = -(2**63), 2**63, 2**64
_SIMPLE_TYPES = {
    bool: types.boolean,
    float: types.float64,
    complex: types.complex128,
    type(None): types.none,
}


def type_of(resolved: Any, keeps_float32: bool = False) -> Type:
    if isinstance(resolved, ArrayDescription):
        return resolved.numba_type
    if isinstance(resolved, ConstantType):
        return resolved
    if keeps_float32 and is_python_float(resolved):
        from numba_ext._numba.weak_float import weak_float

        return weak_float
    if type(resolved) in _SIMPLE_TYPES:
        return _SIMPLE_TYPES[type(resolved)]
    if isinstance(resolved, int) and not isinstance(resolved, enum.Enum):
        if not _INT64_MIN <= resolved < _UINT64_END:
            raise OverflowError(f"is {resolved}, which fits neither int64 nor uint64")
        return types.int64 if resolved < _INT64_END else types.uint64
    if isinstance(resolved, tuple):
        items = [type_of(item, keeps_float32) for item in resolved]
        return types.BaseTuple.from_types(items, type(resolved))
    try:
        return typeof(resolved)
    except (ValueError, NumbaError):
        raise TypeError(f"is a {type(resolved).__name__}, which kernels cannot take") from None


def is_python_float(value: object) -> bool:
    return isinstance(value, float) and not isinstance(value, np.generic | enum.Enum)


def fits(resolved: Any, wanted: Type) -> bool:
    """Whether a value can be passed for a declared type. Its range is checked later."""
    if isinstance(resolved, ArrayDescription):
        if resolved.is_record or not isinstance(wanted, types.Array):
            return resolved.is_record and resolved.element == wanted
        return (
            resolved.element == wanted.dtype
            and len(resolved.shape) == wanted.ndim
            and (wanted.layout == "A" or resolved.is_contiguous(wanted.layout))
        )
    if isinstance(wanted, types.BaseTuple):
        return (
            isinstance(resolved, tuple)
            and len(resolved) == len(wanted)
            and all(map(fits, resolved, wanted))
        )
    if is_address(wanted) and isinstance(resolved, ctypes.c_void_p):
        return True
    given = type_of(resolved)
    if given == wanted:
        return True
    if isinstance(given, types.Array):
        # A hint that does its own copying. It is looked at again afterwards.
        return isinstance(wanted, types.Array)
    if isinstance(given, types.Boolean | types.Integer | types.IntEnumMember):
        return isinstance(wanted, types.Boolean) or is_address(wanted) or _is_number(wanted)
    if is_real(given):
        return _is_number(wanted) and not isinstance(wanted, types.Integer)
    return isinstance(given, types.Complex) and isinstance(wanted, types.Complex)


def require_fit(resolved: Any, wanted: Type) -> None:
    if not fits(resolved, wanted):
        raise TypeError(f"is {spell(type_of(resolved))}, expected {spell(wanted)}")


def _is_number(numba_type: Type) -> bool:
    return isinstance(numba_type, types.Number) or numba_type == types.bfloat16


def those_that_fit(
    candidates: Sequence[_Candidate], require: Callable[[_Candidate], object]
) -> list[_Candidate]:
    """Return the candidates for which `require` raises no TypeError.

    If there are none, raise a TypeError that explains each refusal.
    """
    fitting, problems = [], []
    for candidate in candidates:
        try:
            require(candidate)
            fitting.append(candidate)
        except TypeError as error:
            problems.append(error)
    if fitting:
        return fitting
    if len(candidates) == 1:
        raise problems[0]
    heading = f"No matching definition among the {len(candidates)} signatures:"
    raise TypeError("\n  ".join([heading, *map(str, problems)]))
