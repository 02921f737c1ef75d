"""Validating fatbins, host objects and archives, and taking their device code out."""

import functools
import re
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from numba_ext._binary import formats
from numba_ext._binary.elf import read_elf
from numba_ext._binary.pieces import Form, Piece, from_cubin, from_ltoir, from_ptx
from numba_ext._toolchain.targets import Arch

_FATBIN_HEADER = struct.Struct("<4sHHQ")
_ENTRY_HEADER = struct.Struct("<H2xIQI4xH2xI8xQ8xQ")
_ENTRY_FLAGS = slice(40, 48)
_FORMS: dict[int, Form] = {1: "ptx", 2: "cubin", 8: "ltoir"}
_READERS = {"cubin": from_cubin, "ltoir": from_ltoir, "ptx": from_ptx}
_CONCATENATED = 256
_LZ4, _ZSTD, _ACCELERATED, _FAMILY = 1 << 13, 1 << 15, 1 << 20, 1 << 21
_MEMBER_HEADER = struct.Struct("16s32x10s2s")


class _Entry(NamedTuple):
    kind: int
    start: int
    """The payload's offset, from the start of this header or of a concatenated payload."""
    size: int
    packed_size: int
    minor_version: int
    capability: int
    flags: int
    unpacked_size: int


@dataclass
class Compiled:
    """The device code in a compiled input."""

    modules: list[list[Piece]] = field(default_factory=list)
    """For each translation unit, the forms and architectures to choose from."""
    whole_programs: list[list[Piece]] = field(default_factory=list)
    """What a host object holds that was built without -rdc, and so cannot be linked."""

    @property
    def pieces(self) -> list[Piece]:
        return [piece for module in self.modules + self.whole_programs for piece in module]


def unpack(name: str, kind: formats.Kind, data: bytes) -> Compiled:
    found = Compiled()
    if kind == "fatbin":
        found.modules += _fatbins(name, memoryview(data))
    elif kind == "object":
        _add_object(found, name, data)
    elif kind == "archive":
        for member, content in _members(name, data):
            if content.startswith(formats.ELF_MAGIC):
                _add_object(found, f"{name}({member})", content)
    elif kind != "c++":
        found.modules.append([_READERS[kind](name, data)])
    return found


def _add_object(found: Compiled, name: str, data: bytes) -> None:
    if formats.binary_kind(name, data) == "cubin":
        found.modules.append([from_cubin(name, data)])
        return
    places = {"__nv_relfatbin": found.modules, ".nv_fatbin": found.whole_programs}
    for section in read_elf(name, data).sections:
        if section.name in places:
            places[section.name] += _fatbins(name, section.data)


def _members(name: str, data: bytes) -> Iterator[tuple[str, bytes]]:
    position, long_names = len(formats.ARCHIVE_MAGIC), b""
    while position < len(data):
        start = position + _MEMBER_HEADER.size
        formats.require_bytes(name, "the archive", start, len(data))
        label, size, ending = _MEMBER_HEADER.unpack_from(data, position)
        if ending != b"`\n" or not size.strip().isdigit():
            raise formats.damaged(name, f"there is no member's header at byte {position:,}")
        end = start + int(size)
        formats.require_bytes(name, "the archive", end, len(data))
        label, content = label.strip(), data[start:end]
        if label == b"//":
            long_names = content
        elif label == b"/" and len(content) >= 8 and (count := int.from_bytes(content[:4])):
            # The index of symbols shows a cut that falls between two members.
            last = int.from_bytes(content[4 * count : 4 * count + 4])
            formats.require_bytes(name, "the archive", last + _MEMBER_HEADER.size, len(data))
        elif re.fullmatch(rb"/\d+", label):
            label = long_names[int(label[1:]) :].partition(b"\n")[0]
        yield label.rstrip(b"/").decode(errors="replace"), content
        position = end + end % 2


def _fatbins(name: str, data: memoryview) -> Iterator[list[Piece]]:
    """Yield the pieces of each fatbin in `data`.

    A host linker puts several end to end, with padding.
    """
    position = 0
    while rest := re.compile(rb"[^\0]").search(data, position):
        position = rest.start()
        formats.require_bytes(name, "the fatbin", position + _FATBIN_HEADER.size, len(data))
        magic, _, header_size, size = _FATBIN_HEADER.unpack_from(data, position)
        if magic != formats.FATBIN_MAGIC or header_size < _FATBIN_HEADER.size:
            raise formats.damaged(name, f"there is no fatbin's header at byte {position:,}")
        start, position = position + header_size, position + header_size + size
        formats.require_bytes(name, "the fatbin", position, len(data))
        if pieces := list(_entries(name, data[start:position])):
            yield pieces


def _entries(name: str, data: memoryview) -> Iterator[Piece]:
    while len(data):
        formats.require_bytes(name, "an entry", _ENTRY_HEADER.size, len(data))
        entry = _Entry(*_ENTRY_HEADER.unpack_from(data))
        end = entry.start + entry.size
        formats.require_bytes(name, "an entry", end, len(data))
        if entry.start < _ENTRY_HEADER.size:
            raise formats.damaged(name, "an entry has no header")
        whole, data = data[:end], data[end:]
        payload = functools.partial(_payload, name, entry, whole)
        if entry.kind == _CONCATENATED:
            yield from _concatenated(name, whole[: entry.start], functools.cache(payload))
        elif entry.kind in _FORMS:
            yield _piece(name, entry, payload)


def _concatenated(name: str, header: memoryview, payload: Callable[[], bytes]) -> Iterator[Piece]:
    """Yield the pieces inside a concatenated entry.

    `nvcc --concat` compresses entries together, and lists their headers inside its own.
    """
    expected = 0
    for position in range(_ENTRY_HEADER.size + 8, len(header) - _ENTRY_HEADER.size + 1, 8):
        entry = _Entry(*_ENTRY_HEADER.unpack_from(header, position))
        if entry.kind in _FORMS and entry.start == expected and entry.size:
            part = slice(entry.start, expected := entry.start + entry.size)
            yield _piece(name, entry, functools.partial(_part, payload, part))


def _part(payload: Callable[[], bytes], part: slice) -> bytes:
    return payload()[part]


def _piece(name: str, entry: _Entry, payload: Callable[[], bytes]) -> Piece:
    form = _FORMS[entry.kind]

    def read() -> bytes:
        data = payload()
        if form == "ptx":
            return data.rstrip(b"\0")
        if form == "ltoir" and not data.startswith(formats.FATBIN_MAGIC):
            from_ltoir(name, data)  # Only to check its header.
        return data

    suffix = "a" if entry.flags & _ACCELERATED else "f" if entry.flags & _FAMILY else ""
    return Piece(name, form, Arch(entry.capability, suffix), read, entry.minor_version)


def _payload(name: str, entry: _Entry, whole: memoryview) -> bytes:
    if not entry.flags & (_LZ4 | _ZSTD):
        return bytes(whole[entry.start :])
    formats.check_size(f"an entry of {name}", entry.unpacked_size, formats.ELF_MAGIC)
    if _FORMS.get(entry.kind) == "ltoir":
        header = _FATBIN_HEADER.pack(formats.FATBIN_MAGIC, 1, _FATBIN_HEADER.size, len(whole))
        # nvJitLink would pass over an entry for one model or family, though it can link the code.
        alone, flags = bytearray(whole), entry.flags & ~(_ACCELERATED | _FAMILY)
        alone[_ENTRY_FLAGS] = flags.to_bytes(8, "little")
        return header + alone
    packed = whole[entry.start :][: entry.packed_size]
    import lz4.block
    import zstandard

    try:
        if entry.flags & _LZ4:
            return bytes(lz4.block.decompress(packed, uncompressed_size=entry.unpacked_size))
        return zstandard.ZstdDecompressor().stream_reader(bytes(packed)).read(entry.unpacked_size)
    except (lz4.block.LZ4BlockError, zstandard.ZstdError) as error:
        raise formats.damaged(name, f"an entry does not decompress ({error})") from None
