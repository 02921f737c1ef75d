"""The memory that holds a Python variable. The program and the debugger both use it.

Every slot has a byte, `held`, after its value: 0 while the variable is unbound, and then the
number of the type that it has, from 1. The extension reads the layouts described here.
"""

import re
from collections.abc import Callable
from typing import Any

from llvmlite import ir

from numba_ext._numba import data_models
from numba_ext._numba.api import Type, Value, cgutils, types
from numba_ext.debug._metadata import DebugType, Member, Metadata, keep_in_memory
from numba_ext.debug._types import SPACE_FIELD, SPACES, Types, is_array

_I8, _I64 = ir.IntType(8), ir.IntType(64)
_IS_IN_SPACE = ir.FunctionType(ir.IntType(1), [_I8.as_pointer()])
# The last that matches wins: constant memory is part of global memory's window.
_SPACE_TESTS = {
    "global": "in_global",
    "const": "in_constant",
    "local": "in_local",
    "shared": "in_shared",
}
_PLAIN_NUMBERS = {types.boolean, types.float32, types.float64, *types.integer_domain}


class Slot:
    """One variable's memory: a value for each of its types, side by side."""

    def __init__(self, context: Any, builder: Any, debug_types: Types, kinds: list[Type]) -> None:
        self._context, self._builder, self._types = context, builder, debug_types
        # Literals, and arrays that differ in layout alone, are one kind to a debugger.
        keys = {kind: self._key(kind) for kind in kinds}
        distinct = {keys[kind]: kind for kind in kinds}
        self._kinds = list(distinct.values())
        self._numbers = {kind: list(distinct).index(key) for kind, key in keys.items()}
        self.address = cgutils.alloca_once(builder, self._llvm_type(), name="variable")  # Zeroed.
        keep_in_memory(builder, self.address)

    @staticmethod
    def create(context: Any, builder: Any, debug_types: Types, kinds: list[Type]) -> "Slot":
        plain = {types.unliteral(kind) for kind in kinds}
        is_number = len(plain) > 1 and plain <= _PLAIN_NUMBERS
        return (NumberSlot if is_number else Slot)(context, builder, debug_types, kinds)

    def _key(self, kind: Type) -> tuple[int, str]:
        return id(self._types.of(kind).node), str(data_models.value_type(kind))

    def _llvm_type(self) -> ir.Type:
        return ir.LiteralStructType([*map(data_models.value_type, self._kinds), _I8])

    @property
    def _held(self) -> int:
        return len(self._kinds)

    def _member(self, position: int) -> Value:
        return cgutils.gep_inbounds(self._builder, self.address, 0, position)

    def describe(self, metadata: Metadata, is_parameter: bool) -> DebugType:
        kinds = [self._types.of(kind) for kind in self._kinds]
        if len(kinds) == 1:
            # Not a struct, so that gdb's own arithmetic, conditions and `set var` work.
            name = f"py_local<{kinds[0].name}>"
            return kinds[0] if is_parameter else metadata.typedef(name, kinds[0])
        labels = ["_".join(re.findall(r"\w+", kind.name)).removeprefix("py_") for kind in kinds]
        labels = [f"{x}_{n}" if labels.count(x) > 1 else x for n, x in enumerate(labels, 1)]
        members = map(
            Member,
            [*(f"as_{label}" for label in labels), "held"],
            [*kinds, self._types.of(types.uint8)],
            data_models.offsets_in(self._llvm_type()),
        )
        name = f"py_variant<{', '.join(kind.name for kind in kinds)}>"
        return metadata.struct(name, members, data_models.size_of(self._llvm_type()))

    def read(self, kind: Type) -> Value:
        value = self._builder.load(self._member(self._numbers[kind]))
        return self._with_spaces(kind, value, lambda data: _I64(0))

    def is_bound(self) -> Value:
        return cgutils.is_not_null(self._builder, self._builder.load(self._member(self._held)))

    def write(self, kind: Type, value: Value, is_assignment: bool) -> None:
        builder, number = self._builder, self._numbers[kind]
        self._store(number, kind, value)
        held = _I8(number + 1)
        if not is_assignment:
            held = builder.select(self.is_bound(), held, _I8(0))
        builder.store(held, self._member(self._held))

    def _store(self, number: int, kind: Type, value: Value) -> None:
        self._release(number)
        self._builder.store(self._with_spaces(kind, value, self._space), self._member(number))

    def clear(self) -> None:
        self.release()
        self._builder.store(self.address.type.pointee(None), self.address)

    def release(self) -> None:
        """Drop the slot's references to arrays that the kernel allocated."""
        for number in range(len(self._kinds)):
            self._release(number)

    def _release(self, number: int) -> None:
        if self._context.enable_nrt:
            kind = self._kinds[number]
            self._context.nrt.decref(self._builder, kind, self.read(kind))

    def _with_spaces(self, kind: Type, value: Value, space: Callable[[Value], Value]) -> Value:
        builder, fields = self._builder, data_models.fields_of(kind)
        if is_array(kind):
            positions = {field.name: field.position for field in fields}
            code = space(builder.extract_value(value, positions["data"]))
            place = positions[SPACE_FIELD]
            return builder.insert_value(
                value, builder.inttoptr(code, value.type.elements[place]), place
            )
        for _, inner, position, _ in filter(lambda x: _has_array(x.numba_type), fields):
            marked = self._with_spaces(inner, builder.extract_value(value, position), space)
            value = builder.insert_value(value, marked, position)
        return value

    def _space(self, data: Value) -> Value:
        """Return the memory space that `data` points into, as one of `SPACES`, found at run time.

        Only the GPU can tell which window a generic address is in.
        """
        builder = self._builder
        address = builder.bitcast(data, _I8.as_pointer())
        space = _I64(int(SPACES["in_cluster"]))
        for test, name in _SPACE_TESTS.items():
            intrinsic = f"llvm.nvvm.isspacep.{test}"
            function = cgutils.get_or_insert_function(builder.module, _IS_IN_SPACE, intrinsic)
            space = builder.select(
                builder.call(function, [address]), _I64(int(SPACES[name])), space
            )
        return space


class NumberSlot(Slot):
    """A slot that gdb sees as one wide number, for a variable such as `total = 0; total += 0.5`.

    The slot is that number, `held`, and the exact bits, which count until the number is changed.
    """

    def _llvm_type(self) -> ir.Type:
        return ir.LiteralStructType([data_models.value_type(self._wide), _I8, _I64])

    @property
    def _held(self) -> int:
        return 1

    @property
    def _wide(self) -> Type:
        if any(isinstance(kind, types.Float) for kind in self._kinds):
            return types.float64
        is_signed = any(getattr(kind, "signed", False) for kind in self._kinds)
        return types.int64 if is_signed else types.uint64

    def describe(self, metadata: Metadata, is_parameter: bool) -> DebugType:
        names = ", ".join(self._types.of(kind).name for kind in self._kinds)
        return metadata.typedef(f"py_number<{names}>", self._types.of(self._wide))

    def _exact(self, kind: Type) -> Value:
        return self._builder.bitcast(self._member(2), data_models.value_type(kind).as_pointer())

    def _widen(self, kind: Type, value: Value) -> Value:
        return self._context.cast(self._builder, value, types.unliteral(kind), self._wide)

    def read(self, kind: Type) -> Value:
        builder = self._builder
        exact, wide = builder.load(self._exact(kind)), builder.load(self._member(0))
        bits = [builder.bitcast(each, _I64) for each in (wide, self._widen(kind, exact))]
        changed = self._context.cast(builder, wide, self._wide, types.unliteral(kind))
        return builder.select(builder.icmp_unsigned("==", *bits), exact, changed)

    def _store(self, number: int, kind: Type, value: Value) -> None:
        self._builder.store(value, self._exact(kind))
        self._builder.store(self._widen(kind, value), self._member(0))

    def release(self) -> None:
        """Do nothing, since numbers own nothing."""


def _has_array(kind: Type) -> bool:
    return is_array(kind) or any(_has_array(x.numba_type) for x in data_models.fields_of(kind))
