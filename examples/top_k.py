"""The eight largest numbers in each row of 256, and their columns, with `warp.max` on pairs.

A warp takes a row. Each lane sorts its own few numbers, and offers the best that it has left.
The rows must hold no NaN. Runs on a GPU, or with NUMBA_ENABLE_CUDASIM=1. An argument sets the
number of rows.
"""

import sys

import numpy as np
from numba import cuda

import numba_ext as nx
from numba_ext import warp

K, WIDTH, THREADS = 8, 256, 128
HELD, ROWS_IN_BLOCK = WIDTH // 32, THREADS // 32
# The fewest comparisons that sort eight numbers: two lots of four, and then a merge.
FOUR = (0, 1), (2, 3), (0, 2), (1, 3), (1, 2)
MERGE = (0, 4), (1, 5), (2, 6), (3, 7), (2, 4), (3, 5), (1, 2), (3, 4), (5, 6)
NETWORK = (*FOUR, *((i + 4, j + 4) for i, j in FOUR), *MERGE)


@nx.jit
def top_k(x, values, columns):
    row, lane = cuda.grid(1) // 32, cuda.laneid
    if row >= len(x):
        return
    held, places = cuda.local.array(HELD, x.dtype), cuda.local.array(HELD, np.int32)
    for i in range(HELD):
        held[i], places[i] = x[row, 32 * i + lane], 32 * i + lane
    for i, j in NETWORK:
        if held[j] > held[i]:
            held[i], held[j], places[i], places[j] = held[j], held[i], places[j], places[i]
    kept = held[0], places[0]
    for rank in range(K):
        best = warp.max((held[0], places[0]))
        if lane == rank:
            kept = best
        if best[1] == places[0]:
            for i in range(HELD - 1):
                held[i], places[i] = held[i + 1], places[i + 1]
    if lane < K:
        values[row, lane], columns[row, lane] = kept


def main(rows=10_001):
    x = np.random.default_rng(0).standard_normal((rows, WIDTH), np.float32).round(1)
    values, columns = (cuda.device_array((rows, K), dtype) for dtype in (x.dtype, np.int32))
    top_k[-(-rows // ROWS_IN_BLOCK), THREADS](cuda.to_device(x), values, columns)
    values, columns = values.copy_to_host(), columns.copy_to_host()
    np.testing.assert_array_equal(values, -np.sort(-x)[:, :K])
    # Among equal numbers, any columns will do, if each is there once.
    np.testing.assert_array_equal(np.take_along_axis(x, columns, 1), values)
    assert np.diff(np.sort(columns)).all()
    print(f"top {K} of {rows:,} rows of {WIDTH}: matches NumPy")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
