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
        return _compare(function, *operands)
    if function in _TESTS:
        return function(*_comparable(operands))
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
    if function is not operator.contains:
        are_alike = type(left) is type(right) or (is_dtype(left) and is_dtype(right))
        can_match = are_alike or function in (operator.eq, operator.ne)
        return (can_match and _are_equal(left, right)) is _EQUALITIES[function]
    if isinstance(left, tuple):
        return any(_are_equal(each, right) for each in left)
    # Python would search a range item by item for anything but an int.
    return right in left if isinstance(right, int | str) else UNKNOWN


def _are_equal(left: Any, right: Any) -> bool:
    if isinstance(left, tuple) and isinstance(right, tuple):
        return len(left) == len(right) and all(map(_are_equal, left, right))
    if is_dtype(left) or is_dtype(right):
        return _name_as_dtype(left) == _name_as_dtype(right)
    return bool(operator.eq(*_comparable([left, right])))


def _name_as_dtype(value: Any) -> str | None:
    """Return one name for Numba's, NumPy's and the textual spellings of a dtype."""
    if isinstance(value, str):
        with contextlib.suppress(TypeError):  # NumPy alone lacks bfloat16 and float8.
            return np.dtype(value).name
        return value
    return value.name if isinstance(value, np.dtype) else dtype_name(value)


def _comparable(values: Sequence[Any]) -> list[Any]:
    """Return Python's numbers for NumPy's. Raises TypeError if `keep_float32` could matter."""
    leaves = _leaves(values)
    if any(isinstance(each, np.float16 | np.float32) for each in leaves):
        numbers = (each for each in leaves if isinstance(each, int | float))
        with np.errstate(over="ignore"):
            if any(float(np.float32(each)) != each for each in numbers):
                raise TypeError
    return [each.item() if isinstance(each, np.generic) else each for each in values]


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
