"""Matrix products on tensor cores, which a block computes inside a kernel."""

from numba_ext.mma._tile import Tile

__all__ = ["Tile"]
