"""The products of a mixture of experts in one launch: each run of rows has its own weights.

The runs' lengths stay on the GPU. It also runs in the simulator, with
`NUMBA_ENABLE_CUDASIM=1 python grouped_product.py 3`.
"""

import math
import sys

import numpy as np
from numba import cuda

import numba_ext as nx
from numba_ext import block, mma

ROWS, COLUMNS = 128, 256


def grouped_product_for(dtype):
    """Return a function that multiplies the rows from `starts[i]` to the next by `weights[i]`."""
    tile = mma.Tile(ROWS, COLUMNS, dtype)

    @nx.jit
    def kernel(x, weights, starts, out):
        # To find the expert that this block's tile belongs to, each thread counts one's tiles.
        own, tiles = cuda.threadIdx.x, 0
        if own < len(weights):
            tiles = (starts[own + 1] - starts[own] + ROWS - 1) // ROWS
        is_earlier = block.inclusive_scan(tiles) <= cuda.blockIdx.y
        expert, earlier = block.sum((1, tiles) if is_earlier else (0, 0))
        if expert >= len(weights):
            return
        top, left = starts[expert] + ROWS * (cuda.blockIdx.y - earlier), COLUMNS * cuda.blockIdx.x
        bottom = min(top + ROWS, starts[expert + 1])
        held = cuda.local.array(tile.elements_per_thread, np.float32)
        tile.clear(held)
        tile.accumulate(x[top:bottom], weights[expert, :, left : left + COLUMNS], held)
        tile.store(held, out[top:bottom, left : left + COLUMNS])

    def grouped_product(x, weights, starts, out):
        if len(weights) > tile.block_dim:
            raise ValueError(f"there can be at most {tile.block_dim} experts")
        # Each expert can end with a short tile.
        grid = math.ceil(out.shape[1] / COLUMNS), len(x) // ROWS + len(weights)
        kernel[grid, tile.block_dim](x, weights, starts, out)

    return grouped_product


def main(experts=64, inner=72, columns=264):
    random = np.random.default_rng(0)
    lengths = random.integers(0, 300, experts) * (np.arange(experts) != 1)
    starts = np.cumsum([0, *lengths], dtype=np.int32)
    x = random.integers(-4, 5, (starts[-1], inner)).astype(np.float16)
    weights = random.integers(-4, 5, (experts, inner, columns)).astype(np.float16)
    out = np.empty((len(x), columns), np.float32)
    grouped_product_for(np.float16)(x, weights, starts, out)
    runs = np.split(x.astype(np.float32), starts[1:-1])
    np.testing.assert_array_equal(out, np.concatenate(list(map(np.matmul, runs, weights))))
    print(f"The product of {len(x):,} rows with {experts} experts matches NumPy's.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
