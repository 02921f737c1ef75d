"""Numba's types in DWARF. The cuda-gdb extension recognises the names that start with py_."""

import re
from collections.abc import Sequence

from llvmlite import ir

from numba_ext._numba import data_models
from numba_ext._numba.api import Type, types
from numba_ext.debug._address_classes import DwarfAddressClass
from numba_ext.debug._metadata import DebugType, Member, Metadata

SPACES = {
    "in_global": DwarfAddressClass.GLOBAL,
    "in_shared": DwarfAddressClass.SHARED,
    "in_local": DwarfAddressClass.LOCAL,
    "in_constant": DwarfAddressClass.CONSTANT,
    "in_cluster": DwarfAddressClass.GENERIC,
}
SPACE_FIELD = "parent"
"""The field of an array in which a variable keeps the memory space.

It is meant for the array's Python object, which is null on a GPU.
"""


def is_array(numba_type: Type) -> bool:
    names = [field.name for field in data_models.fields_of(numba_type)]
    return isinstance(numba_type, types.Array) and SPACE_FIELD in names


class Types:
    def __init__(self, metadata: Metadata) -> None:
        self._metadata = metadata
        self._known: dict[tuple[Type, bool], DebugType] = {}

    def of(self, numba_type: Type, as_data: bool = False) -> DebugType:
        """Return a type as a variable holds it or, with `as_data`, as an array or a record does."""
        if (numba_type, as_data) not in self._known:
            self._known[numba_type, as_data] = self._describe(numba_type, as_data)
        return self._known[numba_type, as_data]

    def _describe(self, numba_type: Type, as_data: bool) -> DebugType:
        metadata = self._metadata
        if isinstance(numba_type, types.NestedArray) and as_data:
            return metadata.array(self.of(numba_type.dtype, as_data=True), numba_type.shape)
        if isinstance(numba_type, types.Record):
            return self._record(numba_type) if as_data else self._pointer_to(numba_type)
        if isinstance(numba_type, types.CPointer):
            return self._pointer_to(numba_type.dtype)
        if is_array(numba_type):
            return self._array(numba_type)
        llvm_type = (
            data_models.data_type(numba_type) if as_data else data_models.value_type(numba_type)
        )
        size = data_models.size_of(llvm_type)
        if number := self._number(numba_type, size):
            return number
        if isinstance(numba_type, types.CharSeq):
            return metadata.array(metadata.basic("char", 1, "signed_char"), [size])
        if (fields := data_models.fields_of(numba_type, as_data)) or size == 0:
            return self._struct(numba_type, fields, as_data, size)
        if isinstance(numba_type, types.RawPointer):
            return self._pointer_to(types.uint8)
        if isinstance(llvm_type, ir.IntType):
            return metadata.basic(_spell(numba_type), size, "signed")
        # Functions, modules, dtypes, strings and None have only their type.
        only = Member(_spell(numba_type), metadata.basic("char", 1, "signed_char"), 0)
        return metadata.struct(f"py_constant<{only.name}>", [only], size)

    def _pointer_to(self, numba_type: Type) -> DebugType:
        return self._metadata.pointer(self.of(numba_type, as_data=True))

    def _number(self, numba_type: Type, size: int) -> DebugType | None:
        metadata = self._metadata
        if isinstance(numba_type, types.Boolean):
            return metadata.basic("boolean", size, "boolean")
        if isinstance(numba_type, types.Integer):
            name = str(types.unliteral(numba_type))
            return metadata.basic(name, size, "signed" if numba_type.signed else "unsigned")
        if numba_type == types.bfloat16:
            # gdb tells the two 16-bit formats apart by this name.
            return metadata.typedef("bfloat16", metadata.basic("__bf16", size, "float"))
        if isinstance(numba_type, types.Float):
            return metadata.basic(str(numba_type), size, "float")
        if isinstance(numba_type, types.EnumMember) and isinstance(numba_type.dtype, types.Integer):
            members = numba_type.instance_class
            values = {f"{members.__name__}.{each.name}": int(each.value) for each in members}
            return metadata.enumeration(members.__name__, self.of(numba_type.dtype), values)
        if isinstance(numba_type, types.EnumMember):
            return self.of(numba_type.dtype)
        return None

    def _array(self, array: Type) -> DebugType:
        metadata, item = self._metadata, self.of(array.dtype, as_data=True)
        offsets = {field.name: field.offset for field in data_models.fields_of(array)}
        index = self.of(types.int64)
        spaces = metadata.enumeration("py_space", index, {x: int(SPACES[x]) for x in SPACES})
        members = [
            Member("data", metadata.pointer(item), offsets["data"]),
            Member("space", spaces, offsets[SPACE_FIELD]),
        ]
        if array.ndim:
            extents = metadata.array(index, [array.ndim])
            members += [Member(name, extents, offsets[name]) for name in ("shape", "strides")]
        size = data_models.size_of(data_models.value_type(array))
        members.sort(key=lambda member: member.offset)
        return metadata.struct(f"py_array<{item.name}, {array.ndim}>", members, size)

    def _record(self, record: Type) -> DebugType:
        members = [
            Member(name, self.of(field.type, as_data=True), field.offset)
            for name, field in record.fields.items()
            if not record.is_title(name)
        ]
        name = f"py_record<{', '.join(member.type.name for member in members)}>"
        return self._metadata.struct(name, members, record.size)

    def _struct(
        self, numba_type: Type, fields: Sequence[data_models.Field], as_data: bool, size: int
    ) -> DebugType:
        labels = [field.name for field in fields]
        kinds = [self.of(field.numba_type, as_data) for field in fields]
        name = _spell(numba_type)
        if isinstance(numba_type, types.BaseNamedTuple):
            labels, name = numba_type.fields, f"py_namedtuple<{numba_type.instance_class.__name__}>"
        elif isinstance(numba_type, types.BaseTuple):
            name = f"py_tuple<{', '.join(kind.name for kind in kinds)}>"
        elif isinstance(numba_type, types.Optional):
            name = f"py_optional<{kinds[0].name}>"
        members = map(Member, labels, kinds, (field.offset for field in fields))
        return self._metadata.struct(name, members, size)


def _spell(numba_type: Type) -> str:
    if isinstance(numba_type, types.NoneType):
        return "None"
    if isinstance(numba_type, types.StringLiteral):
        return repr(numba_type.literal_value)
    # An address would make each build differ from the last.
    return re.sub(r" at 0x[0-9a-f]+", "", str(numba_type))
