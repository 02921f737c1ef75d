"""Converting gdb's values to Python's.

`debug/_types.py` and `debug/_variable_slots.py` write what this reads.
"""

from __future__ import annotations

import ast
import math
import struct
from typing import Any

import gdb

from .arrays import Array
from .numbers import FLOATS, PARTS, Complex, Real, rounded

# gdb would print the last three as C does: as characters, and as true or false.
_NUMBERS = (*FLOATS, *PARTS, "int8", "uint8", "boolean")
_FORMATS = dict(zip(["int8", "int16", "int32", "int64", "float32", "float64"], "bhiqfd"))
_FORMATS.update(zip(["uint8", "uint16", "uint32", "uint64", "boolean"], "BHIQ?"))
_SPACES = {"cluster": "shared (of another block)"}


class Text(str):
    """A string that is shown with no quotes."""

    __repr__ = str.__str__


UNBOUND = Text("<unbound>")


class Fields(tuple):
    """A named tuple or a record."""

    _title: str
    _names: list[str]

    def __new__(cls, title: str, items: dict[str, Any]) -> Fields:
        self = super().__new__(cls, items.values())
        self._title, self._names = title, list(items)
        return self

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str) and key not in self._names:
            raise KeyError(f"no field {key!r}; there are {', '.join(self._names)}")
        return super().__getitem__(self._names.index(key) if isinstance(key, str) else key)

    def __getattribute__(self, name: str) -> Any:
        # A field may be called `count` or `index`.
        is_field = not name.startswith("_") and name in self._names
        return self[name] if is_field else super().__getattribute__(name)

    def __repr__(self) -> str:
        return f"{self._title}({', '.join(f'{x}={y!r}' for x, y in zip(self._names, self))})"


def name_of(kind: gdb.Type) -> str:
    """Return a type's name, without the address class that `str` would add."""
    return kind.name or kind.tag or ""


def _family(kind: gdb.Type) -> tuple[str, str]:
    """Split a type's name: ("py_array", "float32, 2") for py_array<float32, 2>."""
    head, _, rest = name_of(kind).partition("<")
    return head, rest[:-1].strip()


def is_ours(kind: gdb.Type) -> bool:
    if kind.code == gdb.TYPE_CODE_PTR:
        return _family(kind.target())[0] == "py_record"
    return _family(kind)[0] in _READERS or name_of(kind) in _NUMBERS


def holds_array(kind: gdb.Type) -> bool:
    """Whether a variable of this type is an array, or can be one."""
    kind = kind.strip_typedefs()
    head, _ = _family(kind)
    if head in ("py_variant", "py_optional"):
        return any(holds_array(field.type) for field in kind.fields())
    return head == "py_array"


def to_python(value: gdb.Value) -> Any:
    """Return a gdb value as a Python one. Whatever has no counterpart is wrapped in `Raw`."""
    kind = value.type
    head, inner = _family(kind)
    if head in _READERS:
        return _READERS[head](value, inner)
    if head in FLOATS:
        return Real(float(value), head)
    if head in PARTS and kind.code == gdb.TYPE_CODE_STRUCT:
        return Complex(complex(float(value["real"]), float(value["imag"])), head)
    if kind.code == gdb.TYPE_CODE_TYPEDEF:
        return to_python(value.cast(kind.target()))
    if kind.code == gdb.TYPE_CODE_PTR and is_ours(kind):
        return to_python(value.dereference())
    if kind.code == gdb.TYPE_CODE_ARRAY:
        return _inline_array(value)
    if kind.code == gdb.TYPE_CODE_ENUM:
        return Member(int(value), _enumerator(value))
    convert = {gdb.TYPE_CODE_BOOL: bool, gdb.TYPE_CODE_INT: int, gdb.TYPE_CODE_FLT: float}
    return convert[kind.code](value) if kind.code in convert else Raw(value)


def _enumerator(value: gdb.Value) -> str:
    names = (field.name for field in value.type.fields() if field.enumval == int(value))
    return next(names, str(int(value)))


class Member(int):
    """A member of an enumeration: an int that is shown by its name."""

    name: str

    def __new__(cls, value: int, name: str) -> Member:
        self = super().__new__(cls, value)
        self.name = name
        return self

    def __repr__(self) -> str:
        return self.name


class Raw:
    """A value that Python has no type for, such as `threadIdx` or a pointer."""

    def __init__(self, value: gdb.Value) -> None:
        self._value = value

    def __getattr__(self, name: str) -> Any:
        return to_python(self._value[name])

    def __getitem__(self, index: int) -> Any:
        return to_python(self._value[index])

    def __repr__(self) -> str:
        return self._value.format_string(raw=True)


def _slot_bytes(value: gdb.Value, offset: int, count: int) -> bytes | None:
    """Return `count` bytes of a variable's slot, from `offset`.

    None for a copy, which has no slot.
    """
    if value.address is None:
        return None
    start = value.address.cast(gdb.parse_and_eval("(@local unsigned char *) 0").type)
    return bytes(int(start[offset + index]) & 0xFF for index in range(count))


def _local(value: gdb.Value, _: str) -> Any:
    kind = value.type.target()
    flag = _slot_bytes(value, kind.sizeof, 1)
    if flag == b"\0" and not any(_slot_bytes(value, 0, kind.sizeof) or ()):
        return UNBOUND
    return to_python(value.cast(kind))


def _number(value: gdb.Value, names: str) -> Any:
    kind = value.type.target()
    wide = to_python(value.cast(kind))
    rest = _slot_bytes(value, 8, 16)
    if rest is None or not rest[0]:
        return UNBOUND if rest and not wide else wide
    dtype = names.split(",")[rest[0] - 1].strip()
    (exact,) = struct.unpack_from(f"<{_FORMATS[dtype]}", rest, 8)
    widened = float(exact) if isinstance(wide, float) else _wrapped(exact, name_of(kind))
    held = exact if widened == wide else wide
    if dtype in FLOATS:
        return Real(rounded(held, dtype), dtype)
    return bool(held) if dtype == "boolean" else _wrapped(int(held), dtype)


def _wrapped(number: int, dtype: str) -> int:
    size = struct.calcsize(f"<{_FORMATS[dtype]}")
    return struct.unpack(f"<{_FORMATS[dtype]}", (number % 256**size).to_bytes(size, "little"))[0]


def _variant(value: gdb.Value, _: str) -> Any:
    member = held_member(value)
    return UNBOUND if member is None else to_python(member)


def held_member(variant: gdb.Value) -> gdb.Value | None:
    held = int(variant["held"])
    return variant[variant.type.fields()[held - 1]] if held else None


def unwrapped(value: gdb.Value) -> gdb.Value:
    """What a variable that can have several types, or be None, now holds."""
    head, _ = _family(value.type.strip_typedefs())
    if head == "py_optional":
        return value["data"]
    member = held_member(value) if head == "py_variant" else None
    return value if member is None else unwrapped(member)


def _optional(value: gdb.Value, _: str) -> Any:
    return to_python(value["data"]) if value["valid"] else None


def _members(value: gdb.Value) -> dict[str, Any]:
    return {field.name: to_python(value[field]) for field in value.type.fields()}


def _inline_array(value: gdb.Value) -> Any:
    low, high = value.type.range()
    if name_of(value.type.target()) == "char":
        return bytes(int(value[index]) & 0xFF for index in range(low, high + 1)).rstrip(b"\0")
    return [to_python(value[index]) for index in range(low, high + 1)]


def element_at(pointer: gdb.Type, address: int) -> gdb.Value:
    """Return the value at `address`, read through a pointer of the type `pointer`.

    `Inferior.read_memory` gives zeros for the GPU's memory.
    """
    return gdb.Value(address).cast(gdb.lookup_type("long")).cast(pointer).dereference()


def _array(value: gdb.Value, _: str) -> Array:
    pointer, names = value["data"].type, [field.name for field in value.type.fields()]
    shape, strides = (
        tuple(_inline_array(value[name])) if name in names else () for name in ("shape", "strides")
    )
    space = _enumerator(value["space"]).partition("in_")[2] or "unknown"
    return Array(
        int(value["data"]),
        shape,
        strides,
        _dtype(pointer.target()),
        _SPACES.get(space, space),
        lambda address: to_python(element_at(pointer, address)),
        gdb.parameter("print elements") or math.inf,
    )


def _dtype(kind: gdb.Type) -> str:
    if kind.code == gdb.TYPE_CODE_ARRAY:
        return f"{_dtype(kind.target())}[{kind.range()[1] + 1}]"
    if _family(kind)[0] == "py_record":
        return f"record({', '.join(f'{x.name}: {_dtype(x.type)}' for x in kind.fields())})"
    return "bool" if name_of(kind) == "boolean" else name_of(kind)


def _constant(value: gdb.Value, _: str) -> Any:
    text = value.type.fields()[0].name
    try:
        return ast.literal_eval(text)
    except (SyntaxError, ValueError):
        return Text(text)


_READERS: dict[str, Any] = {
    "py_array": _array,
    "py_constant": _constant,
    "py_local": _local,
    "py_namedtuple": lambda value, title: Fields(title, _members(value)),
    "py_number": _number,
    "py_optional": _optional,
    "py_record": lambda value, _: Fields("record", _members(value)),
    "py_tuple": lambda value, _: tuple(_members(value).values()),
    "py_variant": _variant,
}
