"""A SwiGLU layer, `silu(x @ w) * (x @ v)`, in one kernel: neither product goes to memory.

It also runs in the simulator, with `NUMBA_ENABLE_CUDASIM=1 python swiglu.py 70`.
"""

import math
import sys

import numpy as np
from numba import cuda

import numba_ext as nx
from numba_ext import mma

ROWS, COLUMNS = 128, 256


def swiglu_for(dtype):
    """Return a function of `x`, `w`, `v` and `out` for one dtype."""
    tile = mma.Tile(ROWS, COLUMNS, dtype)

    # An exact division has a branch, which would keep each item waiting for the one before.
    @nx.jit(keep_float32=True, fastmath=True)
    def kernel(x, w, v, out):
        top, left = ROWS * cuda.blockIdx.y, COLUMNS * cuda.blockIdx.x
        held = cuda.local.array(tile.elements_per_thread, np.float32)
        # In 16 bits, the gates leave registers for the second product.
        gates = cuda.local.array(tile.elements_per_thread, x.dtype)
        tile.clear(held)
        tile.accumulate(x[top : top + ROWS], w[:, left : left + COLUMNS], held)
        for i in range(tile.elements_per_thread):
            gates[i] = held[i] / (1 + math.exp(-held[i]))
        tile.clear(held)
        tile.accumulate(x[top : top + ROWS], v[:, left : left + COLUMNS], held)
        for i in range(tile.elements_per_thread):
            held[i] *= gates[i]
        tile.store(held, out[top : top + ROWS, left : left + COLUMNS])

    def swiglu(x, w, v, out):
        grid = math.ceil(out.shape[1] / COLUMNS), math.ceil(len(out) / ROWS)
        kernel[grid, tile.block_dim](x, w, v, out)

    return swiglu


def main(rows=1000, inner=200, columns=264):
    random = np.random.default_rng(0)
    x = random.standard_normal((rows, inner)).astype(np.float16)
    w, v = random.normal(0, inner**-0.5, (2, inner, columns)).astype(np.float16)
    swiglu_for(np.float16)(x, w, v, out := np.empty((rows, columns), np.float16))
    gates, values = (x.astype(np.float64) @ each for each in (w, v))
    np.testing.assert_allclose(out, gates / (1 + np.exp(-gates)) * values, rtol=2e-3, atol=1e-4)
    print(f"SwiGLU of {rows} rows matches NumPy's.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
