"""Operators and pure functions on constants.

A result is Python's. Where that is an error, or leaves int64, the operation is left for run time.
"""

import contextlib
import enum
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numba_ext._numba.api import types
from numba_ext._numba.constant_type import dtype_name

UNKNOWN: Any = object()
"""Stands for a value that is known only at run time."""

_INT64 = range(-(2**63), 2**63)
_LONGEST = 4096
_EQUALITIES = {
    operator.eq: True,
    operator.is_: True,
    operator.ne: False,
    operator.is_not: False,
}
_TESTS = {operator.lt, operator.le, operator.gt, operator.ge, operator.not_, operator.truth, bool}
_BUILTINS = (abs, all, any, bool, divmod, float, int, len, max, min, pow, range, round, sum, slice)
_PURE = {id(each) for each in (*_BUILTINS, *filter(callable, vars(math).values()))}


def is_dtype(value: object) -> bool:
    is_scalar_class = isinstance(value, type) and issubclass(value, np.generic)
    return is_scalar_class or isinstance(value, np.dtype | types.Number | types.Boolean)


def is_plain(value: object) -> bool:
    """Whether it is a value that constants are made of: not a module, a function or an array."""
    if isinstance(value, tuple):
        return all(map(is_plain, value))
    kinds = int | float | complex | str | enum.Enum | np.bool_ | np.integer | np.floating
    return value is None or isinstance(value, kinds) or is_dtype(value)


def is_pure(function: object) -> bool:
    return id(function) in _PURE or function is np.dtype


def item_size(dtype: Any) -> int:
    if isinstance(dtype, types.Type):
        return int(getattr(dtype, "bitwidth", 8)) // 8
    return np.dtype(dtype).itemsize


def apply(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """Return what an operator or a pure function gives for these constants, or `UNKNOWN`."""
    if not all(is_plain(each) or isinstance(each, range | slice) for each in operands):
        return UNKNOWN
    with contextlib.suppress(ArithmeticError, LookupError, TypeError, ValueError):
        return _apply(function, operands)
    return UNKNOWN


def _apply(function: Any, operands: Sequence[Any]) -> Any:
    if function is operator.getitem:
        container, index = operands
        return container[index] if isinstance(container, tuple | range) else UNKNOWN
    if function is len:
        return len(*operands)
    if function is np.dtype:
        return operands[0] if isinstance(operands[0], types.Type) else np.dtype(*operands)
    if function in _EQUALITIES or function is operator.contains:
        return _compare(function, *map(_for_comparing, operands))
    if function in _TESTS:
        return function(*map(_for_comparing, operands))
    numbers = [_as_pythons(each) for each in operands]
    if not _is_within_reach(function, numbers):
        return UNKNOWN
    result = function(*numbers)
    if function in (min, max) and float in map(type, _leaves(numbers)):
        # As at run time, where they have one type, and NaN has rules of its own.
        return UNKNOWN if any(map(math.isnan, _leaves(numbers))) else float(result)
    if type(result) is complex and complex not in map(type, numbers):
        return UNKNOWN  # The root of a negative number, which is NaN at run time.
    return result if _fits(result) else UNKNOWN


def _compare(function: Any, left: Any, right: Any) -> Any:
    if function is operator.contains:
        # Python would search a range item by item for anything but an int.
        return right in left if isinstance(right, int) or type(left) is not range else UNKNOWN
    is_identity = function in (operator.is_, operator.is_not)
    if is_identity and type(left) is not type(right):
        return not _EQUALITIES[function]
    return (left == right) is _EQUALITIES[function]


def _for_comparing(value: Any) -> Any:
    """Return a form in which NumPy's and Numba's names for one dtype are equal."""
    if isinstance(value, tuple):
        return tuple(map(_for_comparing, value))
    if is_dtype(value):
        return "dtype", value.name if isinstance(value, np.dtype) else dtype_name(value)
    return value.item() if isinstance(value, np.generic) else value


def _as_pythons(value: Any) -> Any:
    """Return a value whose arithmetic is Python's. Raises TypeError for one that has its own."""
    if isinstance(value, np.signedinteger | np.bool_):
        return value.item()
    if isinstance(value, np.generic | enum.Enum) or not _fits(value):
        raise TypeError
    return value


def _leaves(values: Sequence[Any]) -> list[Any]:
    return [x for each in values for x in (_leaves(each) if isinstance(each, tuple) else [each])]


def _fits(value: Any) -> bool:
    kinds = (bool, float, complex, str, range, slice, type(None))
    return all(
        each in _INT64 if type(each) is int else type(each) in kinds or is_dtype(each)
        for each in _leaves([value])
    )


def _is_within_reach(function: Any, numbers: Sequence[Any]) -> bool:
    """Whether Python is quick to give a result, of the type that Numba would give."""
    are_whole = all(isinstance(each, int) for each in numbers)
    if function in (operator.pow, pow, operator.lshift):
        return not are_whole or 0 <= numbers[1] < 64
    if function in (math.factorial, math.comb, math.perm) or (
        function is operator.mul and any(isinstance(each, tuple | str) for each in numbers)
    ):
        return all(abs(each) <= _LONGEST for each in numbers if isinstance(each, int))
    if function not in (range, slice) and any(isinstance(each, range) for each in numbers):
        return all(len(each) <= _LONGEST for each in numbers if isinstance(each, range))
    return not (function is operator.invert and type(numbers[0]) is bool)
