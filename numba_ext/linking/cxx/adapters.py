"""C++ that passes structs to compiled code for Python, which only passes their addresses."""

import functools
from collections.abc import Iterator, Sequence

from numba_ext._binary.pieces import Piece
from numba_ext._binary.symbols import Prototype, Slot
from numba_ext._numba.api import Type, types
from numba_ext._numba.type_kinds import is_pointer
from numba_ext._toolchain.dumps import NO_DUMP, Dump
from numba_ext._toolchain.targets import Target
from numba_ext.linking.abi.c_types import c_type, has_c_offsets, members
from numba_ext.linking.abi.calls import Call
from numba_ext.linking.abi.prototypes import prototype_of
from numba_ext.linking.cxx.nvrtc import compile_source
from numba_ext.linking.source_settings import SourceSettings


def adapter(call: Call, real: Prototype | None, target: Target, dump: Dump) -> Piece:
    """Compile the wrapper for a call that passes or returns structs.

    Only the C++ compiler knows how it passes them.
    """
    declared = prototype_of(call, real)
    structs: list[str] = []

    def spell(numba_type: Type, slot: Slot | None, found: Slot | None) -> str:
        if slot and slot.is_struct:
            return _define_struct(numba_type, found.alignment if found else None, structs)
        return c_type(numba_type).scalar or "void *"

    found = real or declared
    returns = spell(call.returns, declared.returns, found.returns)
    parameters = list(map(spell, call.arguments, declared.parameters, found.parameters))
    arguments = (
        f"*({spelled} *)__nx_{index}" if slot.is_struct else f"__nx_{index}"
        for index, (spelled, slot) in enumerate(zip(parameters, declared.parameters, strict=True))
    )
    destination = f"*({returns} *)__nx_result =" if call.has_result_address else "return"
    lines = [
        *structs,
        f'extern "C" __device__ {returns} {call.name}({", ".join(parameters)});',
        f"{call.wrapper_head()} {{ {destination} {call.name}({', '.join(arguments)}); }}\n",
    ]
    name, text = f"<call of {call.name}>", "\n".join(lines).encode()
    target = target._replace(debug=False, lineinfo=False)
    if dump:
        return compile_source(name, text, SourceSettings(), target, dump).piece
    return _compile_adapter(name, text, target)


@functools.lru_cache(256)
def _compile_adapter(name: str, text: bytes, target: Target) -> Piece:
    return compile_source(name, text, SourceSettings(), target, NO_DUMP).piece


def _define_struct(numba_type: Type, alignment: int | None, structs: list[str]) -> str:
    """Add a C++ struct for a type to `structs`, and return its name.

    LTO inlines a call only if both sides' structs have the same members.
    """
    fields = " ".join(f"{each};" for each in list(_fields(numba_type, structs)))
    natural = c_type(numba_type).alignment
    if isinstance(numba_type, types.Complex):
        alignment, natural = alignment or natural, natural // 2
    aligned = f"alignas({alignment}) " if alignment and alignment > natural else ""
    if not has_c_offsets(numba_type) or (alignment or natural) < natural:
        size = c_type(numba_type).size
        aligned, fields = f"alignas({alignment or 1}) ", f"char bytes[{size}];"
    name = f"__nx_struct{len(structs)}"
    structs.append(f"struct {aligned}{name} {{ {fields} }};")
    return name


def _fields(numba_type: Type, structs: list[str]) -> Iterator[str]:
    # A 16-bit float has no members here, and is a struct of its bits in C++.
    items: Sequence[Type] = [item for _, item in members(numba_type) or ()] or [types.uint16]
    if isinstance(numba_type, types.Complex):
        items = [numba_type.underlying_float] * 2
    for index, item in enumerate(items):
        extents = ""
        if isinstance(item, types.NestedArray):
            item, extents = item.dtype, "".join(f"[{count}]" for count in item.shape)
        if isinstance(item, types.CharSeq):
            item, extents = types.int8, f"{extents}[{item.count}]"
        yield f"{_spell_member(item, structs)} m{index}{extents}"


def _spell_member(numba_type: Type, structs: list[str]) -> str:
    if is_pointer(numba_type) and numba_type != types.voidptr:
        return f"{_spell_member(numba_type.dtype, structs)} *"
    return c_type(numba_type).scalar or _define_struct(numba_type, None, structs)
