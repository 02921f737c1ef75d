"""Turning arguments into the values of a kernel's fields, which checks the range of each number."""

import ctypes
import functools
import math
import operator
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from numba_ext import _abi
from numba_ext._numba.api import Type, types
from numba_ext._numba.constant_type import ConstantType
from numba_ext._numba.type_kinds import is_address, spell
from numba_ext.runtime.arguments.arrays import Array
from numba_ext.runtime.arguments.matching import blame

Leaf = tuple[str, Type, Any]
"""An array or scalar, with the parameter that it belongs to and its declared type."""

_BFLOAT16_INFINITY = 0x7F80
_PASSABLE = (
    *(types.Array, types.Record, types.BaseTuple, types.NoneType, ConstantType),
    *(types.Boolean, types.Number, type(types.bfloat16), types.NPDatetime, types.NPTimedelta),
)


def leaves_of(
    names: Iterable[str], declared: Iterable[Type], resolved: Iterable[Any]
) -> list[Leaf]:
    return [
        (name, *leaf)
        for name, numba_type, value in zip(names, declared, resolved, strict=True)
        for leaf in _leaves(numba_type, value)
    ]


def pack(kernel: str, leaves: Iterable[Leaf]) -> list[Any]:
    """Return the arguments for `cuda.core.launch`, one for each field of the parameters."""
    fields: list[Any] = []
    for name, numba_type, value in leaves:
        try:
            is_array = isinstance(value, Array)
            fields += _array_fields(value) if is_array else scalar_fields(numba_type, value)
        except (TypeError, OverflowError) as error:
            raise blame(error, kernel, name) from None
    return fields


def _leaves(numba_type: Type, resolved: Any) -> Iterator[tuple[Type, Any]]:
    """The arrays and scalars inside a value, each with its type."""
    if isinstance(resolved, tuple) and isinstance(numba_type, types.BaseTuple):
        for item_type, item in zip(numba_type, resolved, strict=True):
            yield from _leaves(item_type, item)
    else:
        yield numba_type, resolved


def _array_fields(array: Array) -> Sequence[int]:
    if array.is_record:
        return (array.address,)
    facts = 0, array.size, array.itemsize, array.address, *array.shape, *array.strides
    return _in_field_order(len(array.shape))(facts)


@functools.cache
def _in_field_order(ndim: int) -> Callable[[Sequence[int]], Sequence[int]]:
    """Return a function that puts the facts of `_array_fields` in the order that `_abi` states."""
    starts = {"size": 1, "itemsize": 2, "data": 3, "shape": 4, "strides": 4 + ndim}
    fields = _abi.array_fields(ndim)
    return operator.itemgetter(
        *(0 if x.is_zero else starts[x.role] + (x.axis or 0) for x in fields)
    )


def scalar_fields(numba_type: Type, value: Any) -> tuple[Any, ...]:
    """Return the fields of a value that is not an array, checking its range.

    Numbers become NumPy scalars, which `cuda.core.launch` passes at their own width.
    """
    if isinstance(numba_type, types.Integer):
        return (_integer(value, numba_type.minval, numba_type.maxval, numba_type.name),)
    if isinstance(numba_type, types.Boolean):
        return (_integer(value if isinstance(value, int) else int(value), 0, 1, "bool"),)
    if numba_type == types.bfloat16:
        return (_bfloat16_bits(value),)
    if isinstance(numba_type, types.Float):
        return (_real(value, f"float{numba_type.bitwidth}"),)
    if isinstance(numba_type, types.Complex):
        part = numba_type.underlying_float.name
        return _real(value.real, part), _real(value.imag, part)
    if is_address(numba_type):
        address = (value.value or 0) if isinstance(value, ctypes.c_void_p) else value
        return (_integer(address, 0, 2**64 - 1, "uint64"),)
    if isinstance(numba_type, types.NPDatetime | types.NPTimedelta):
        return (value.view(np.int64),)
    if isinstance(numba_type, types.EnumMember):
        inner = _leaves(numba_type.dtype, value.value)
        return tuple(field for leaf in inner for field in scalar_fields(*leaf))
    if numba_type == types.none:
        return (0,)
    if isinstance(numba_type, ConstantType):
        return ()
    raise TypeError(
        f"is a {type(value).__name__} ({spell(numba_type)}), which kernels cannot take "
        "without an argument handler in extensions="
    )


def require_passable(value: Any, numba_type: Type, verb: str = "is") -> None:
    """Raise TypeError if a value has no fields unless an argument handler gives it some.

    Compiling for such a type would fail with an error that does not name the argument.
    """
    if isinstance(value, tuple) and isinstance(numba_type, types.BaseTuple):
        for item, item_type in zip(value, numba_type, strict=True):
            require_passable(item, item_type, "holds")
    elif isinstance(numba_type, types.EnumMember):
        require_passable(value.value, numba_type.dtype, "holds")
    elif not (isinstance(numba_type, _PASSABLE) or is_address(numba_type)):
        raise TypeError(
            f"{verb} a {type(value).__name__}, which kernels cannot take without an argument "
            "handler in extensions=; pass a number, a tuple or an array"
        )


def _integer(value: Any, lowest: int, highest: int, dtype: str) -> Any:
    number = int(value) if isinstance(value, np.bool_) else operator.index(value)
    if not lowest <= number <= highest:
        raise OverflowError(f"is {number}, outside the range of {dtype} ({lowest} to {highest})")
    return getattr(np, "bool_" if dtype == "bool" else dtype)(number)


def _real(value: Any, dtype: str) -> Any:
    scalar_type = getattr(np, dtype)
    if type(value) is scalar_type:
        # cuda.core passes a float through a double, which changes a signalling NaN's bits.
        return value if value == value else value.view(f"u{value.itemsize}")
    number = float(value)
    if dtype != "float64":
        try:
            struct.pack("<e" if dtype == "float16" else "<f", number)
        except OverflowError:
            raise OverflowError(f"is {value}, outside the range of {dtype}") from None
    return scalar_type(number)


def _bfloat16_bits(value: Any) -> np.uint16:
    if type(value).__name__ == "bfloat16":
        return np.uint16(value.view(np.uint16))
    from numba_ext._numba.halves import bfloat16_bits

    bits = bfloat16_bits(number := float(value))
    if math.isfinite(number) and bits & 0x7FFF == _BFLOAT16_INFINITY:
        raise OverflowError(f"is {value}, outside the range of bfloat16")
    return np.uint16(bits)
