"""`Layout`: which thread holds which item of a tile, and the shared memory that a tile takes.

It is wgmma's layout on every GPU. Each group of four warps takes whole slabs of 64 rows, and each
warp 16 rows of those. glue/tile.cuh says the same in C++.
"""

from typing import Any, NamedTuple

ROWS, COLUMNS = (64, 128, 256), (64, 128, 192, 256)
SLAB, GROUP = 64, 128
"""The rows of one wgmma, and its threads."""

_MOST_HELD = {128: 128, 256: 128, 512: 64}
"""For each block, how many sums leave a thread enough registers for the rest."""
_LINE_BYTES, _SWIZZLE_BYTES = 128, 1024
_STORE_BYTES_PER_THREAD, _MARK_BYTES = 96, 16


def blocks_for(m: int, n: int) -> list[int]:
    """Return the numbers of threads that can hold a tile."""
    return [x for x, most in _MOST_HELD.items() if x // GROUP <= m // SLAB and m * n <= x * most]


class Layout(NamedTuple):
    m: int
    n: int
    threads: int

    @property
    def held(self) -> int:
        return self.m * self.n // self.threads

    @property
    def stage_bytes(self) -> int:
        """The size of 64 columns of `a` and 64 rows of `b`."""
        return (self.m + self.n) * _LINE_BYTES

    def accumulate_bytes(self, stages: int) -> int:
        return stages * self.stage_bytes + _SWIZZLE_BYTES

    @property
    def store_bytes(self) -> int:
        return _MARK_BYTES + self.threads * _STORE_BYTES_PER_THREAD

    def position(self, thread: Any, i: Any) -> tuple[Any, Any]:
        """Return the row and the column of a thread's item, as ints, arrays or `Unsigned`s."""
        in_slab = self.n // 2
        slab = (thread >> 7) * (self.held // in_slab) + i // in_slab
        row = slab * SLAB + (thread >> 5 & 3) * 16 + (thread >> 2 & 7) + (i & 2) * 4
        column = (i % in_slab >> 2) * 8 + (thread & 3) * 2 + (i & 1)
        # The masks tell the optimiser that both are small.
        return row & max(ROWS) - 1, column & max(COLUMNS) - 1
