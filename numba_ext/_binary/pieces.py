"""`Piece`: one module of LTO-IR, PTX or machine code, for one architecture."""

import functools
import re
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from cuda.core import ObjectCode

from numba_ext._binary import formats
from numba_ext._binary.elf import Elf, read_elf
from numba_ext._binary.ptx import Ptx
from numba_ext._toolchain.targets import Arch

Form = Literal["ltoir", "cubin", "ptx"]

_LTOIR_HEADER = struct.Struct("<7xB4xH2xI")
_LTOIR_FIELD = struct.Struct("<HH")
_LTOIR_ARCH, _LTOIR_ACCELERATED = 1, 32
# LTO-IR records no toolkit version. These are what each toolkit's NVRTC writes: the minor version
# of the IR, and that of the container, which is all that a fatbin's entry shows.
_TOOLKIT_OF_IR = {
    **{51: (12, 0), 53: (12, 1), 58: (12, 2), 63: (12, 3), 71: (12, 4), 83: (12, 5), 84: (12, 6)},
    **{89: (12, 8), 93: (12, 9), 98: (13, 0), 107: (13, 1), 114: (13, 2), 115: (13, 3)},
    **{120: (13, 4), 131: (13, 5)},
}
_TOOLKIT_OF_CONTAINER = {
    **{57: (12, 0), 59: (12, 2), 60: (12, 3), 61: (12, 4), 62: (12, 6), 64: (12, 8)},
    **{65: (13, 0), 66: (13, 1), 67: (13, 3)},
}
_RELEASE = re.compile(rb"Cuda compilation tools, release (\d+)\.(\d+)")
_OLD_CUBIN_ACCELERATED = 0x800


class Toolkit(NamedTuple):
    version: tuple[int, int]
    or_later: bool = False

    def __str__(self) -> str:
        return "CUDA {}.{}".format(*self.version) + " or later" * self.or_later


@dataclass(eq=False)
class Piece:
    name: str
    form: Form
    arch: Arch
    read: Callable[[], bytes]
    """Returns the code. Called once at most, on need: a fatbin's other entries stay packed."""
    container_version: int = 0

    @classmethod
    def of(cls, name: str, form: Form, arch: str, data: bytes) -> "Piece":
        """Make a piece of code that is already in memory, such as what we have just built."""
        return cls(name, form, Arch.parse(arch), lambda: data)

    @functools.cached_property
    def data(self) -> bytes:
        return self.read()

    @functools.cached_property
    def elf(self) -> Elf:
        """A cubin's ELF header and sections."""
        return read_elf(self.name, self.data)

    @property
    def ptx(self) -> Ptx:
        return Ptx.from_bytes(self.data)

    @property
    def is_lto(self) -> bool:
        return self.form == "ltoir"

    @property
    def is_packed(self) -> bool:
        """Whether `data` is a fatbin around the code.

        Only nvJitLink can unpack compressed LTO-IR, so it stays in a fatbin of its own.
        """
        return self.data.startswith(formats.FATBIN_MAGIC)

    def object_code(self) -> ObjectCode:
        wrap = getattr(ObjectCode, f"from_{'fatbin' if self.is_packed else self.form}")
        return wrap(self.data, name=printable(self.name))

    @property
    def is_relocatable(self) -> bool:
        return self.form != "cubin" or self.elf.header.e_type == "ET_REL"

    @property
    def toolkit(self) -> Toolkit | None:
        if self.is_lto and self.is_packed:
            return _look_up(_TOOLKIT_OF_CONTAINER, self.container_version, is_exact=False)
        if self.is_lto:
            return _look_up(_TOOLKIT_OF_IR, _LTOIR_HEADER.unpack_from(self.data)[0], is_exact=True)
        if release := _RELEASE.search(self.data):
            return Toolkit((int(release[1]), int(release[2])))
        if self.form == "cubin":
            version = self.elf.header.e_version
            return Toolkit(divmod(version, 10)) if isinstance(version, int) else None
        isa = self.ptx.version
        return Toolkit((isa[0] + 4, isa[1]), or_later=True) if isa else None

    def serves(self, target: Arch) -> bool:
        """Whether it is sure to link for `target`."""
        if self.arch.suffix == "a":
            return self.arch == target
        is_tied = self.form == "cubin" or self.arch.suffix == "f"
        is_same_family = self.arch.capability // 10 == target.capability // 10
        return self.arch.capability <= target.capability and (is_same_family or not is_tied)


def printable(name: str) -> str:
    """Return `name` with "?" for each unprintable character, so that it is a safe C string."""
    return "".join(letter if letter.isprintable() else "?" for letter in name)


def _look_up(toolkits: dict[int, tuple[int, int]], key: int, is_exact: bool) -> Toolkit | None:
    known = max((each for each in toolkits if each <= key), default=None)
    if known is None:
        return None
    major, minor = toolkits[known]
    return Toolkit((major, minor + (known != key)), not is_exact or known != key)


def best(choices: Sequence[Piece], target: Arch, lto: bool) -> Piece | None:
    """Return the piece to link for `target`, or None if none will do.

    LTO-IR is preferred, then a cubin, then PTX. Without `lto`, LTO-IR comes last.
    """
    order = ("ptx", "cubin", "ltoir") if lto else ("ltoir", "ptx", "cubin")
    # The linker takes sm_90a's LTO-IR for later GPUs too, and fails only on what they lack.
    usable = (
        each
        for each in choices
        if each.serves(target) or (each.is_lto and each.arch.capability <= target.capability)
    )
    return max(usable, key=lambda x: (x.serves(target), order.index(x.form), x.arch), default=None)


def from_cubin(name: str, data: bytes) -> Piece:
    elf = read_elf(name, data)
    flags, is_old = elf.header.e_flags, elf.header.e_ident.EI_ABIVERSION < 8
    notes = b"".join(each.data for each in elf.sections if each.name == ".note.nv.tkinfo")
    recorded = re.search(rb"-arch[ =]sm_\d+([af])", notes)
    suffix = recorded[1].decode() if recorded else ""
    if is_old and flags & _OLD_CUBIN_ACCELERATED:
        suffix = "a"
    piece = Piece(
        name, "cubin", Arch((flags if is_old else flags >> 8) & 0xFF, suffix), lambda: data
    )
    piece.elf = elf
    return piece


def from_ptx(name: str, data: bytes) -> Piece:
    target = Ptx.from_bytes(data).target
    if target is None:
        raise formats.damaged(name, "it is PTX with no .target line")
    return Piece.of(name, "ptx", target, data)


def from_ltoir(name: str, data: bytes) -> Piece:
    """Check the header of LTO-IR, and return a piece for the architecture that it names.

    Only the header can be read. The rest has no recorded length.
    """
    formats.require_bytes(name, "its header", _LTOIR_HEADER.size, len(data))
    _, start, end = _LTOIR_HEADER.unpack_from(data)
    formats.require_bytes(name, "its header", end + 8, len(data))
    fields = {}
    while start + _LTOIR_FIELD.size <= end:
        tag, value = _LTOIR_FIELD.unpack_from(data, start)
        fields[tag] = value
        # This value says that the real one follows, in four bytes.
        start += 8 if value == 0xFFFF else 4
    if _LTOIR_ARCH not in fields:
        raise formats.damaged(name, "its header names no architecture")
    arch = Arch(fields[_LTOIR_ARCH] // 10, "a" if fields.get(_LTOIR_ACCELERATED) else "")
    return Piece(name, "ltoir", arch, lambda: data)
