"""`Value`: an argument as a caller outside Python holds it, and where its fields go."""

from collections.abc import Iterator
from typing import NamedTuple

from numba_ext import _abi
from numba_ext._numba.api import Type, types
from numba_ext._numba.constant_type import ConstantType
from numba_ext._numba.float8 import Float8
from numba_ext.linking.abi.c_types import c_type

_WITHOUT_DATA = ("none", "constant", "tuple")


class Part(NamedTuple):
    """One of a value's fields, with what a caller puts in it."""

    field: _abi.Field
    suffix: str
    """What follows the value's own name in the field's, such as ".shape[0]"."""
    role: str
    """That of an array's field, or "zero", "value", "real" or "imag"."""
    axis: int | None = None


class Value(NamedTuple):
    kind: str
    """One of array, tuple, number, pointer, none and constant."""
    type: Type
    """Of an array or pointer, that of its items. An enum has given way to its values' type."""
    parts: tuple[Part, ...] = ()
    items: tuple["Value", ...] = ()
    whole: Type = None
    """The type of the array or tuple."""

    @property
    def is_empty(self) -> bool:
        """Whether a caller has nothing to give for it."""
        return self.kind in _WITHOUT_DATA and all(item.is_empty for item in self.items)


def of_parameter(parameter: _abi.Parameter) -> Value:
    try:
        return _value(parameter.type, iter(parameter.fields))
    except TypeError:
        raise TypeError(
            f"'{parameter.name}' is {parameter.type}, which C cannot pass. Use numbers, arrays, "
            "records, pointers, and tuples of those."
        ) from None


def _value(numba_type: Type, fields: Iterator[_abi.Field]) -> Value:
    if isinstance(numba_type, ConstantType):
        return Value("constant", numba_type)
    if isinstance(numba_type, types.EnumMember):
        return _value(numba_type.dtype, fields)
    if isinstance(numba_type, types.BaseTuple):
        items = tuple(_value(item, fields) for item in numba_type)
        return Value("tuple", None, (), items, numba_type)
    own = tuple(_parts(numba_type, fields))
    if numba_type == types.none:
        return Value("none", None, own)
    if isinstance(numba_type, types.Array):
        if isinstance(numba_type.dtype, types.EnumMember):
            numba_type = numba_type.copy(dtype=numba_type.dtype.dtype)
        item_size(numba_type.dtype)  # Raises TypeError for items that C cannot hold.
        return Value("array", numba_type.dtype, own, (), numba_type)
    if isinstance(numba_type, types.Record):
        return Value("pointer", numba_type, own)
    if isinstance(numba_type, types.CPointer) or numba_type == types.voidptr:
        return Value("pointer", getattr(numba_type, "dtype", types.void), own)
    if number_name(numba_type) is None or isinstance(numba_type, types.Literal):
        raise TypeError(numba_type)
    return Value("number", numba_type, own)


def _parts(numba_type: Type, fields: Iterator[_abi.Field]) -> Iterator[Part]:
    if isinstance(numba_type, types.Array):
        for each in _abi.array_fields(numba_type.ndim):
            yield Part(next(fields), each.suffix, "zero" if each.is_zero else each.role, each.axis)
        return
    for suffix, _ in _abi.flatten("", numba_type):
        role = "zero" if numba_type == types.none else suffix.removeprefix(".") or "value"
        yield Part(next(fields), suffix, role)


def number_name(numba_type: Type) -> str | None:
    """Return NumPy's name for a type that C can hold by value, or None for any other."""
    if numba_type == types.bfloat16:
        return "bfloat16"
    if isinstance(numba_type, types.NPDatetime | types.NPTimedelta):
        return "int64"
    if isinstance(numba_type, types.Float):
        return f"float{numba_type.bitwidth}"  # A Python float's type has another name.
    return numba_type.name if isinstance(numba_type, types.Boolean | types.Number) else None


def item_size(numba_type: Type) -> tuple[int, int]:
    """Return the size of an array's item, and the alignment that a kernel relies on."""
    if isinstance(numba_type, types.UnicodeCharSeq):
        return 4 * numba_type.count, 4
    if isinstance(numba_type, Float8):
        return 1, 1
    if isinstance(numba_type, types.Complex):
        return numba_type.bitwidth // 8, numba_type.bitwidth // 16
    if isinstance(numba_type, types.NestedArray):
        size, alignment = item_size(numba_type.dtype)
        return size * numba_type.nitems, alignment
    if isinstance(numba_type, types.Record):
        # A kernel can use only those fields that are aligned.
        alignments = (item_size(field)[1] for _, field in numba_type.members)
        size = numba_type.size
        return size, max((x for x in alignments if size % x == 0), default=1)
    return c_type(numba_type).size, c_type(numba_type).alignment
