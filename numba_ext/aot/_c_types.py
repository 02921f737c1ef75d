"""`CTypes`: the C types of an export's parameters, each defined once."""

from numba_ext._binary.names import unique
from numba_ext._numba.api import Type, types
from numba_ext.aot import _names
from numba_ext.aot._values import Value, item_size, number_name
from numba_ext.linking.abi.c_types import name_of

_BUILT_IN = {"bool": "bool", "float32": "float", "float64": "double"}


class CTypes:
    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self.definitions: dict[str, str] = {}
        """By name, each after those that it uses."""
        self._numbered: dict[Type, str] = {}

    def declare(self, value: Value, name: str, hint: str) -> str:
        """Return a C declaration of `name`. A tuple's struct is named after `hint`."""
        if value.kind == "array":
            return f"{self._array(value.whole)} {name}"
        if value.kind == "tuple":
            return f"{self._tuple(value, hint)} {name}"
        if value.kind == "pointer":
            return f"{self._pointer(value.type)}{name}"
        return f"{self._number(value.type)} {name}"

    def members(self, value: Value) -> list[tuple[str, Value]]:
        """Return the name and value of each member of a tuple's struct."""
        names = getattr(value.whole, "fields", None) or [
            f"item{n}" for n in range(len(value.items))
        ]
        named = zip(_names.local_names(names, self._prefix), value.items, strict=True)
        return [(name, item) for name, item in named if not item.is_empty]

    def _define(self, name: str, members: list[str], note: str = "", more: str = "") -> str:
        lines = [_names.comment(note)] * bool(note)
        lines += [f"typedef struct {name} {{", *(f"    {each};" for each in members), f"}} {name};"]
        self.definitions.setdefault(name, "\n".join(lines) + more)
        return name

    def _number(self, numba_type: Type) -> str:
        name = str(number_name(numba_type))
        if name.startswith("complex"):
            part = _BUILT_IN[numba_type.underlying_float.name]
            return self._define(f"{self._prefix}_{name}", [f"{part} real, imag"])
        if name.endswith("float16"):
            return self._define(f"{self._prefix}_{name}", ["uint16_t bits"])
        if name.startswith("float8"):
            return self._define(f"{self._prefix}_{name}", ["uint8_t bits"])
        return _BUILT_IN.get(name, f"{name}_t")

    def _pointer(self, target: Type) -> str:
        if isinstance(target, types.CPointer) or target == types.voidptr:
            return self._pointer(getattr(target, "dtype", types.void)) + "*"
        return f"{self._number(target) if number_name(target) else 'void'} *"

    def _array(self, array: Type) -> str:
        item, ndim = array.dtype, array.ndim
        size, _ = item_size(item)
        if not number_name(item) and item not in self._numbered:
            self._numbered[item] = f"record{len(self._numbered)}"
        const = "" if array.mutable else "const"
        words = (self._prefix, const, number_name(item) or self._numbered[item], f"{ndim}d")
        name, pointer = "_".join(filter(None, words)), f"{const} {self._pointer(item)}".lstrip()
        members = [f"{pointer}data"]
        if ndim:
            members += [f"int64_t shape[{ndim}]", f"int64_t strides[{ndim}] /* in bytes */"]
        orders = {"contiguous": range(ndim)[::-1]}
        if ndim > 1:
            orders["fortran"] = range(ndim)
        constructors = "".join(
            _constructor(name, label, pointer, size, axes) for label, axes in orders.items()
        )
        note = "" if number_name(item) else f"Each item is {name_of(item)}."
        return self._define(name, members, note, constructors)

    def _tuple(self, value: Value, hint: str) -> str:
        members = [self.declare(item, x, f"{hint}_{x}") for x, item in self.members(value)]
        (name,) = unique([f"{self._prefix}_tuple_{hint}"], self.definitions)
        return self._define(name, members)


def _constructor(name: str, label: str, pointer: str, size: int, axes: range) -> str:
    """Return a C function that makes a contiguous array. `axes` go from the fastest on."""
    sizes = "".join(f", int64_t size{axis}" for axis in sorted(axes))
    lines = [f"{name} array;", "array.data = data;"]
    stride = str(size)
    for axis in axes:
        lines += [f"array.shape[{axis}] = size{axis};", f"array.strides[{axis}] = {stride};"]
        stride += f" * size{axis}"
    body = "".join(f"    {line}\n" for line in [*lines, "return array;"])
    return f"\n\nstatic inline {name} {name}_{label}({pointer}data{sizes})\n{{\n{body}}}"
