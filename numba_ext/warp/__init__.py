"""Operations across the 32 lanes of a warp, for ``@cuda.jit`` and ``@nx.jit`` kernels.

Every lane named in ``mask`` must make the same call, with the same mask. ``width``, a power of
two up to 32, splits the warp into independent groups of that many consecutive lanes.
"""

from numba_ext._device.masks import FULL_MASK
from numba_ext.warp._collectives import exclusive_scan, inclusive_scan, max, min, reduce, sum
from numba_ext.warp._masks import first, popc, rank
from numba_ext.warp._shuffles import shfl, shfl_down, shfl_up, shfl_xor
from numba_ext.warp._sorting import sort
from numba_ext.warp._votes import all, any, ballot, eq, match_all, match_any

__all__ = [
    "FULL_MASK",
    "all",
    "any",
    "ballot",
    "eq",
    "exclusive_scan",
    "first",
    "inclusive_scan",
    "match_all",
    "match_any",
    "max",
    "min",
    "popc",
    "rank",
    "reduce",
    "shfl",
    "shfl_down",
    "shfl_up",
    "shfl_xor",
    "sort",
    "sum",
]
