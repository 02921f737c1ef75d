"""Reading the symbols of a cubin."""

import functools
import re
import struct
from collections.abc import Iterator
from typing import Any

from numba_ext._binary.elf import Elf, Section, string_at
from numba_ext._binary.symbols import Binding, Prototype, Slot, Symbol

_SYMBOL, _PROTOTYPE_ENTRY = struct.Struct("<IBBHQQ"), struct.Struct("<II")
_ELF_BINDINGS: dict[int, Binding] = {1: "global", 2: "weak"}
_FUNCTION_TYPE, _VARIABLE_TYPES, _KERNEL_FLAG = 2, (1, 13), 0x10


def cubin_symbols(elf: Elf) -> Iterator[Symbol]:
    numbered = elf.sections
    sections = {section.name: section for section in numbered}
    if ".symtab" not in sections:
        return

    def entries(name: str, layout: struct.Struct) -> Iterator[Any]:
        data = sections[name].data if name in sections else memoryview(b"")
        return layout.iter_unpack(data[: len(data) - len(data) % layout.size])

    strings = bytes(numbered[sections[".symtab"].link].data)
    prototypes = dict(entries(".nv.prototype", _PROTOTYPE_ENTRY))
    for index, (at, info, flags, home, start, size) in enumerate(entries(".symtab", _SYMBOL)):
        name, binding = string_at(strings, at), _ELF_BINDINGS.get(info >> 4, "local")
        if not home and binding == "weak":
            continue
        binding = binding if home else "undefined"
        if info & 0xF == _FUNCTION_TYPE:
            text = string_at(strings, prototypes[index]) if index in prototypes else ""
            body = _machine_code(sections, name) if binding == "weak" else None
            role: Any = "kernel" if flags & _KERNEL_FLAG else "function"
            yield Symbol(name, role, binding, _cubin_prototype(text), body)
        elif info & 0xF in _VARIABLE_TYPES and binding != "local":
            is_compared = binding == "weak" and home < len(numbered)
            value = bytes(numbered[home].data[start : start + size]) if is_compared else b""
            yield Symbol(name, "variable", binding, body=(size, value))


def variables_of(elf: Elf) -> Iterator[tuple[str, str]]:
    """Yield the name of each variable that a linked cubin defines, and that of its section."""
    for table in (section for section in elf.sections if section.name == ".symtab"):
        strings = bytes(elf.sections[table.link].data)
        for at, info, _, home, _, _ in _SYMBOL.iter_unpack(table.data):
            if info & 0xF in _VARIABLE_TYPES and home < len(elf.sections):
                yield string_at(strings, at), elf.sections[home].name


def symbol_number(elf: Elf, name: str) -> int:
    (table,) = (section for section in elf.sections if section.name == ".symtab")
    strings = bytes(elf.sections[table.link].data)
    return [string_at(strings, at) for at, *_ in _SYMBOL.iter_unpack(table.data)].index(name)


def _machine_code(sections: dict[str, Section], name: str) -> object:
    """Return a function's machine code, to compare with another definition's.

    Code that refers to other symbols equals no other, since those may differ.
    """
    code = sections.get(f".text.{name}")
    refers = any(f"{x}.{name}" in sections for x in (".rel.text", ".rela.text", ".nv.constant2"))
    return object() if refers or code is None else bytes(code.data)


@functools.lru_cache(1024)
def _cubin_prototype(text: str) -> Prototype | None:
    """Parse a prototype as a cubin records it, or return None if it has another form.

    "#vib8" means no result, then 32 bits and a struct of 8 bytes.
    """
    if not re.fullmatch(r"#(v|[ilfd]|b\d+)([ilfd]|b\d+)*", text):
        return None
    slots = [
        Slot(int(code[1:]), is_struct=True) if code[0] == "b" else Slot(8 if code in "ld" else 4)
        for code in re.findall(r"b\d+|[ilfd]", text)
    ]
    return Prototype(None if text[1] == "v" else slots.pop(0), tuple(slots))
