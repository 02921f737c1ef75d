"""A stable argsort of every row of a matrix, with `block.sort`: a block to a row.

Runs on a GPU, or with NUMBA_ENABLE_CUDASIM=1. An argument sets the number of rows.
"""

import sys

import numpy as np
from numba import cuda

import numba_ext as nx
from numba_ext import block

THREADS = 256


# Without the bound, the sort's shared memory would be sized for 1,024 threads.
@nx.jit(launch_bounds=THREADS)
def argsort_rows(x, ordered, order, items: nx.Constant):
    """A row has `THREADS * items` numbers."""
    row, first = cuda.blockIdx.x, cuda.threadIdx.x * items
    keys, columns = cuda.local.array(items, x.dtype), cuda.local.array(items, np.int32)
    for i in range(items):
        keys[i], columns[i] = x[row, first + i], first + i
    block.sort(keys, columns)
    for i in range(items):
        ordered[row, first + i], order[row, first + i] = keys[i], columns[i]


def main(rows=1000, items=4):
    # Rounding makes ties, so that stability shows.
    x = np.random.default_rng(0).standard_normal((rows, THREADS * items), np.float32).round(2)
    x[:, ::100] = np.nan
    ordered, order = cuda.device_array_like(x), cuda.device_array(x.shape, np.int32)
    argsort_rows[rows, THREADS](cuda.to_device(x), ordered, order, items)
    np.testing.assert_array_equal(ordered.copy_to_host(), np.sort(x))
    np.testing.assert_array_equal(order.copy_to_host(), np.argsort(x, kind="stable"))
    print(f"{rows:,} rows of {x.shape[1]:,} keys: matches NumPy")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
