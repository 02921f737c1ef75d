"""Mending the table that a debugger unwinds the stack with."""

import struct

# In DWARF's 64-bit form: a mark, the length of the rest, and the offset of the entry's CIE.
_HEAD = struct.Struct("<IQq")
_IS_64_BIT = 0xFFFFFFFF
_IS_CIE = -1
_BEFORE_LENGTH_COUNTS = 12


def repair_frames(section: memoryview) -> None:
    """Point each entry of `.debug_frame` at a real CIE, in place.

    For helpers such as 64-bit division, the linker leaves the offset of the CIE a few bytes off.
    cuda-gdb then gives up on the whole table, and shows wrong callers and null arguments.
    """
    start, known = 0, []
    while start + _HEAD.size <= len(section):
        mark, length, cie = _HEAD.unpack_from(section, start)
        if mark != _IS_64_BIT:
            return
        if cie == _IS_CIE:
            known.append(start)
        elif known and cie not in known:
            _HEAD.pack_into(section, start, mark, length, known[-1])
        start += _BEFORE_LENGTH_COUNTS + length
