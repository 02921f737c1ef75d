"""How C holds each Numba type that can cross to it."""

import functools
import math
from dataclasses import dataclass

from numba_ext._abi import round_up
from numba_ext._numba.api import Type, types
from numba_ext._numba.type_kinds import is_pointer

_INTEGERS = {8: "char", 16: "short", 32: "int", 64: "long long"}
_FLOATS = {
    "float16": ("__half", 2),
    "bfloat16": ("__nv_bfloat16", 2),
    "float32": ("float", 4),
    "float64": ("double", 8),
}
_BRIDGE = "__nx::nx_"


@dataclass(frozen=True)
class CType:
    size: int
    alignment: int
    description: str
    """The type as types.cuh describes it."""
    scalar: str | None = None
    """The C type, if a machine register holds it. All others travel by address."""


def members(numba_type: Type) -> list[tuple[int, Type]] | None:
    """The offset and type of each member of a tuple, record or array within a record."""
    if isinstance(numba_type, types.Record):
        fields = (numba_type.fields[name] for name, _ in numba_type.members)
        return [(field.offset, field.type) for field in fields]
    if isinstance(numba_type, types.NestedArray):
        count, *rest = numba_type.shape
        items = [types.NestedArray(numba_type.dtype, tuple(rest)) if rest else numba_type.dtype]
        items *= count
    elif isinstance(numba_type, types.BaseTuple):
        items = list(numba_type)
    else:
        return None
    placed, end = [], 0
    for item in items:
        offset = round_up(end, c_type(item).alignment)
        placed.append((offset, item))
        end = offset + c_type(item).size
    return placed


@functools.cache
def c_type(numba_type: Type) -> CType:
    """Return how C holds a Numba type. Raises TypeError if C has no such type."""
    if numba_type == types.void:
        return CType(0, 1, "void", "void")
    if isinstance(numba_type, types.Boolean):
        return CType(1, 1, "bool", "bool")
    if isinstance(numba_type, types.Integer):
        name = f"{'signed' if numba_type.signed else 'unsigned'} {_INTEGERS[numba_type.bitwidth]}"
        return CType(numba_type.bitwidth // 8, numba_type.bitwidth // 8, name, name)
    if isinstance(numba_type, types.NPDatetime | types.NPTimedelta):
        return c_type(types.int64)
    for known, (name, size) in _FLOATS.items():
        if numba_type == getattr(types, known, None):
            return CType(size, size, name, name if size > 2 else None)
    if isinstance(numba_type, types.Complex):
        part = c_type(numba_type.underlying_float)
        # CUDA's complex types are aligned to their whole size, unlike NumPy's.
        return CType(2 * part.size, 2 * part.size, f"{_BRIDGE}complex<{part.description}>")
    if is_pointer(numba_type):
        target = c_type(getattr(numba_type, "dtype", types.void)).description
        const = "const " if _is_read_only(numba_type) else ""
        return CType(8, 8, f"{_BRIDGE}pointer<{const}{target}>", "void *")
    if isinstance(numba_type, types.NestedArray):
        return _array(c_type(numba_type.dtype), math.prod(numba_type.shape))
    if isinstance(numba_type, types.CharSeq):
        return _array(CType(1, 1, "char"), numba_type.count)
    if (placed := members(numba_type)) and all(c_type(item).size for _, item in placed):
        parts = [(offset, c_type(item)) for offset, item in placed]
        alignment = max(part.alignment for _, part in parts)
        size = round_up(parts[-1][0] + parts[-1][1].size, alignment)
        size = numba_type.size if isinstance(numba_type, types.Record) else size
        fields = "".join(f", {_BRIDGE}field<{at}, {part.description}>" for at, part in parts)
        return CType(size, alignment, f"{_BRIDGE}struct<{size}{fields}>")
    raise TypeError(
        f"{numba_type} cannot cross to C. Use bool, a number, a tuple or record of those, "
        "voidptr or CPointer(...); a pointer parameter accepts an array."
    )


def _is_read_only(numba_type: Type) -> bool:
    return isinstance(numba_type, types.Array) and not numba_type.mutable


def _array(item: CType, count: int) -> CType:
    return CType(item.size * count, item.alignment, f"{_BRIDGE}array<{item.description}, {count}>")


def has_c_offsets(numba_type: Type) -> bool:
    """Whether every record in a type, or behind a pointer in it, is laid out as C would do it.

    False for a NumPy record made without align=True, where that matters.
    """
    is_typed_pointer = is_pointer(numba_type) and hasattr(numba_type, "dtype")
    if is_typed_pointer or isinstance(numba_type, types.NestedArray):
        return has_c_offsets(numba_type.dtype)
    placed = members(numba_type) or []
    if isinstance(numba_type, types.Record):
        natural = types.Tuple([item for _, item in placed])
        if placed != members(natural) or numba_type.size != c_type(natural).size:
            return False
    return all(has_c_offsets(item) for _, item in placed)


def name_of(numba_type: Type) -> str:
    """Return a type's name, short enough for a message."""
    if isinstance(numba_type, types.Record):
        fields = numba_type.members
        listed = (f"{name}: {name_of(item)} at {numba_type.offset(name)}" for name, item in fields)
        return f"record({', '.join(listed)}; {numba_type.size} B)"
    if isinstance(numba_type, types.NestedArray):
        return f"{name_of(numba_type.dtype)}{list(numba_type.shape)}"
    if is_pointer(numba_type) and numba_type != types.voidptr:
        const = "read-only " if _is_read_only(numba_type) else ""
        return f"{const}{name_of(numba_type.dtype)}*"
    if isinstance(numba_type, types.BaseTuple):
        return f"({', '.join(map(name_of, numba_type))})"
    names = {types.void: "void", getattr(types, "bfloat16", None): "bfloat16"}
    return names.get(numba_type, str(numba_type))
