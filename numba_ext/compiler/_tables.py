"""The last step of every link that has debug or line information."""

from typing import Any

from numba_ext.debug._frames import repair_frames
from numba_ext.debug._paths import repair_paths
from numba_ext.linking._elf import read_elf
from numba_ext.linking._target import Target


def with_sound_tables(title: str, cubin: bytes, target: Target) -> bytes:
    if not (target.debug or target.lineinfo):
        return cubin
    mended: Any = bytearray(cubin)
    for section in read_elf(title, mended).sections:
        if section.name == ".debug_frame":
            repair_frames(section.data)
        elif section.name == ".debug_line":
            repair_paths(section.data)
    return bytes(mended)
