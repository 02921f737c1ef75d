"""How many blocks of a kernel fit on a multiprocessor, with no GPU to ask."""

from typing import NamedTuple

from numba_ext._abi import round_up
from numba_ext.compiler.assumptions import WARP


class _Multiprocessor(NamedTuple):
    warps: int
    blocks: int
    shared_kib: int


# From the table of compute capabilities in NVIDIA's CUDA C++ Programming Guide.
_MULTIPROCESSORS = {
    **dict.fromkeys((50, 53, 60, 62), _Multiprocessor(64, 32, 64)),
    **dict.fromkeys((52, 61, 70, 72), _Multiprocessor(64, 32, 96)),
    75: _Multiprocessor(32, 16, 64),
    80: _Multiprocessor(64, 32, 164),
    **dict.fromkeys((86, 88), _Multiprocessor(48, 16, 100)),
    87: _Multiprocessor(48, 16, 164),
    **dict.fromkeys((89, 120, 121), _Multiprocessor(48, 24, 100)),
    **dict.fromkeys((90, 100, 103), _Multiprocessor(64, 32, 228)),
    **dict.fromkeys((101, 110), _Multiprocessor(48, 24, 228)),
}
_QUARTERS, _REGISTERS_IN_QUARTER, _REGISTER_UNIT = 4, 16_384, 256


class Occupancy(NamedTuple):
    blocks: int
    """How many fit on a multiprocessor. With none, such a block cannot be launched."""
    fraction: float
    """Their share of the threads that it can hold."""
    limit: str
    """What keeps out one more: "threads", "blocks", "registers" or "shared memory"."""


def occupancy(capability: int, threads: int, registers: int, shared: int) -> Occupancy | None:
    """Return that of blocks of `threads`, or None for a GPU that is newer than the table."""
    if (unit := _MULTIPROCESSORS.get(capability)) is None:
        return None
    warps = -(-threads // WARP)
    in_quarter = _REGISTERS_IN_QUARTER // round_up(max(registers, 1) * WARP, _REGISTER_UNIT)
    # From sm_80, the driver takes 1 KiB of each block's shared memory.
    taken = round_up(shared + 1024, 128) if capability >= 80 else round_up(shared, 256)
    room = {
        "threads": unit.warps // warps,
        "blocks": unit.blocks,
        "registers": in_quarter * _QUARTERS // warps,
        "shared memory": unit.shared_kib * 1024 // max(taken, 1),
    }
    limit = min(room, key=room.__getitem__)
    return Occupancy(room[limit], room[limit] * warps / unit.warps, limit)
