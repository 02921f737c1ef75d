"""Reading and validating an ELF file.

nvJitLink trusts its sizes, and reads past the end of a cut one.
"""

import functools
import io
import re
from typing import Any, NamedTuple

from numba_ext._binary import formats

_LITTLE_ENDIAN_64 = b"\x02\x01"
_HEADER_BYTES = 64
_NUMBER_IS_IN_SECTION_0 = 0xFFFF
# A relocatable cubin gives its zero-filled sections types of NVIDIA's own.
_ZERO_FILLED = re.compile(r"\.nv\.(global$|shared|local)|\.nv_debug\.shared")


class Section(NamedTuple):
    name: str
    data: memoryview
    """Empty if it is filled with zeros when loaded."""
    link: int
    size: int


class Elf(NamedTuple):
    header: Any
    sections: list[Section]


@functools.cache
def _layouts() -> Any:
    # pyelftools' ELFFile imports all of DWARF, which would add 5% to a first build.
    from elftools.elf.structs import ELFStructs

    layouts = ELFStructs(little_endian=True, elfclass=64)
    layouts.create_basic_structs()
    layouts.create_advanced_structs()
    return layouts


def string_at(table: bytes, start: int) -> str:
    return table[start : table.find(b"\0", start)].decode(errors="replace")


def read_elf(name: str, data: bytes) -> Elf:
    formats.require_bytes(name, "its header", _HEADER_BYTES, len(data))
    if not data.startswith(formats.ELF_MAGIC + _LITTLE_ENDIAN_64):
        raise formats.damaged(name, "it is not a 64-bit, little-endian ELF file")
    stream, layouts = io.BytesIO(data), _layouts()
    header = layouts.Elf_Ehdr.parse_stream(stream)
    if header.e_shentsize != layouts.Elf_Shdr.sizeof():
        raise formats.damaged(name, "it has no table of sections")

    def entries(count: int) -> list[Any]:
        end = max(
            header.e_shoff + header.e_shentsize * count,
            header.e_phoff + header.e_phentsize * header.e_phnum,
        )
        formats.require_bytes(name, "its table of contents", end, len(data))
        stream.seek(header.e_shoff)
        return [layouts.Elf_Shdr.parse_stream(stream) for _ in range(count)]

    def content(label: str, entry: Any) -> memoryview:
        if entry.sh_type in ("SHT_NULL", "SHT_NOBITS") or _ZERO_FILLED.search(label):
            return memoryview(b"")
        end = entry.sh_offset + entry.sh_size
        formats.require_bytes(name, f"its section {label}", end, len(data))
        return memoryview(data)[entry.sh_offset : end]

    table = entries(header.e_shnum or entries(1)[0].sh_size)
    index = header.e_shstrndx
    index = table[0].sh_link if table and index == _NUMBER_IS_IN_SECTION_0 else index
    if max([index, *(x.sh_link for x in table if x.sh_type == "SHT_SYMTAB")]) >= len(table):
        raise formats.damaged(name, "it refers to a section that it does not have")
    names = bytes(content("of names", table[index]))
    labels = (string_at(names, entry.sh_name) for entry in table)
    named = zip(labels, table, strict=True)
    return Elf(header, [Section(x, content(x, y), y.sh_link, y.sh_size) for x, y in named])
