"""Reading lane masks. Stored pickles name this module."""

from numba_ext._device import masks
from numba_ext._device.intrinsics import public


@public("warp", masks.type_popc)
def popc(mask: int) -> int:
    """How many of the low 32 bits of `mask` are set."""
    return masks.low_bits("warp.popc", mask).bit_count()


@public("warp", masks.type_first)
def first(mask: int) -> int:
    """The lowest lane in the low 32 bits of `mask`, or -1 if there is none."""
    bits = masks.low_bits("warp.first", mask)
    return (bits & -bits).bit_length() - 1


@public("warp", masks.type_rank)
def rank(mask: int) -> int:
    """How many lanes of `mask` are below the caller's."""
    return (masks.low_bits("warp.rank", mask) & (1 << masks.lane_id()) - 1).bit_count()
