"""Mending the paths in a cubin's line table."""

import re
import struct

QUOTE_STAND_IN = "\x01"
"""Takes the place of a quotation mark in a path, which ptxas cannot read however it is escaped."""

# Versions 2 to 4, in DWARF's 32-bit form: two lengths, with the version between them.
_HEAD = struct.Struct("<IHI")
_NUMBER = rb"[\x80-\xff]*[\x00-\x7f]"
_TABLES = re.compile(rb"((?:[^\0]+\0)*)\0((?:[^\0]+\0(?:%s){3})*)\0" % _NUMBER)
_FILE = re.compile(rb"([^\0]+)(\0(?:%s){3})" % _NUMBER)
# ptxas also takes a file name's last backslash for a separator, which cuts a character in two.
_CUT = re.compile(rb"/([^/]*(?:\\3[0-3]\d|\\3[45]\d\\2\d\d|\\36\d(?:\\2\d\d){2}))$")
_ESCAPE = re.compile(rb"\\(?:[0-3][0-7]{2}|[\\bfnrt])")


def repair_paths(section: memoryview) -> None:
    r"""Undo the escapes in the paths of `.debug_line`, in place.

    NVVM writes "é" in PTX as "\303\251", which ptxas copies as it stands. No tool finds that file.
    """
    start = 0
    while start + _HEAD.size <= len(section):
        length, version, header_length = _HEAD.unpack_from(section, start)
        if not 2 <= version <= 4:
            return
        header = section[start + _HEAD.size :][:header_length]
        opcode_base = 4 + (version == 4)
        _repair_tables(header[opcode_base + header[opcode_base] :])
        start += 4 + length


def _repair_tables(tables: memoryview) -> None:
    if not (found := _TABLES.fullmatch(tables)):
        return
    escaped = found[1].split(b"\0")[:-1]
    files = b""
    for name, numbers in _FILE.findall(found[2]):
        index = numbers[1]  # Of its folder, from 1.
        if 0 < index < 0x80 and (cut := _CUT.search(escaped[index - 1])):
            name = cut[1] + b"\\" + name
        files += unescaped(name) + numbers
    folders = b"".join(unescaped(_CUT.sub(b"", each) or b"/") + b"\0" for each in escaped)
    # Relocations point past the tables, so an unused folder takes up what is saved.
    saved = len(tables) - len(folders) - len(files) - 2
    if saved > 1:
        folders += b"/" * (saved - 1) + b"\0"
    elif saved and folders:
        folders = folders[:-1] + b"/\0"
    elif saved:
        return
    tables[:] = folders + b"\0" + files + b"\0"


def unescaped(text: bytes) -> bytes:
    """Return the real path for one that NVVM has written in PTX."""
    plain = _ESCAPE.sub(lambda x: bytes([ord(x[0].decode("unicode_escape"))]), text)
    return plain.replace(QUOTE_STAND_IN.encode(), b'"')
