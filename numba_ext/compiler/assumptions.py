"""What optimised code may take for granted of a launch, and what it does with its arguments.

Arguments are numbered as `_abi.items_of` lists them: each array or number counts, tuples do not.
"""

import enum
from typing import NamedTuple

SMALL = 2**30
"""The limit for a small size, integer or number of threads. The sum of two still fits an index."""
MOST_BLOCKS = 2**22
"""Along x, in a small grid. The hardware keeps the other axes smaller."""
MOST_BYTES = 2**31 - 1
WARP = 32


def smallest_size(ndim: int) -> int:
    """Return the size that a small array has at least. Then no product of extents is above it."""
    return int(ndim > 1)


class Variant(enum.IntEnum):
    """The builds that a kernel can have for one signature. A launch takes the first that fits."""

    ALIGNED = enum.auto()
    """For a launch that suits the next variant, and whose vectors are all whole and aligned."""
    DISJOINT = enum.auto()
    """For small arguments, where the arrays that may be written overlap no others."""
    SMALL = enum.auto()
    GENERAL = enum.auto()
    """For any arguments."""
    UNOPTIMISED = enum.auto()
    """For a block that the others have too many registers for."""


BEST = min(Variant)


class Assumptions(NamedTuple):
    is_small: bool = False
    """Whether every array's size, the grid, and `small_integers` are small."""
    small_integers: tuple[int, ...] = ()
    """The integers that are from 0 to SMALL."""
    compact: tuple[int, ...] = ()
    """The arrays, of those that are indexed by their strides, that lie within MOST_BYTES."""
    apart: tuple[int, ...] = ()
    """The arrays that overlap none of `written` but themselves."""
    written: tuple[int, ...] = ()
    factors: tuple[tuple[int, int], ...] = ()
    """The numbers of some fields, each with a power of two that divides it."""
    has_whole_warps: bool = False
    """Whether the block has one axis, and a multiple of WARP threads."""

    def nearest_variant(self, wanted: Variant = BEST) -> Variant:
        """Return the first variant from `wanted` on that a kernel with these assumptions has."""
        if not self.is_small:
            return Variant.GENERAL
        if wanted is Variant.ALIGNED and self.factors:
            return wanted
        return max(wanted, Variant.DISJOINT if self.apart else Variant.SMALL)

    def for_variant(self, variant: Variant) -> "Assumptions":
        """Return those of them that a variant keeps."""
        if variant is Variant.ALIGNED:
            return self
        unaligned = self._replace(factors=(), has_whole_warps=False)
        if variant is Variant.SMALL:
            return unaligned._replace(apart=(), written=())
        return unaligned if variant is Variant.DISJOINT else Assumptions()


class Writes(NamedTuple):
    """The arrays, records and pointers that a kernel writes through."""

    certain: tuple[int, ...]
    """Those that it has a store or an atomic for."""
    possible: tuple[int, ...]
    """Those, and any whose address goes to linked code, to inline PTX or into memory."""
