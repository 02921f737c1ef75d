"""Softmax over rows, each of which is read once, as vectors, and held in registers.

It also runs in the simulator, with `NUMBA_ENABLE_CUDASIM=1 python softmax.py 3`.
"""

import math
import sys

import numpy as np
from numba import cuda

import numba_ext as nx
from numba_ext import block, memory

MOST_THREADS = 512
LOWEST = float(np.finfo(np.float32).min)


@nx.jit(keep_float32=True, launch_bounds=MOST_THREADS)
def softmax(x, out, parts: nx.Constant):
    """One block for each row. Each thread takes `parts` runs of 16 bytes."""
    row, count = cuda.blockIdx.x, 16 // x.itemsize
    first, step = count * cuda.threadIdx.x, count * cuda.blockDim.x
    held, highest = cuda.local.array((parts, count), np.float32), LOWEST
    for part in nx.unroll(range(parts)):
        values = memory.load(x[row], first + part * step, count, fill=-math.inf)
        for i in range(count):
            held[part, i] = values[i]
            highest = max(highest, values[i])
    # Each thread starts from its own highest, so it need not wait for the others' loads.
    total = 0.0
    for part in nx.unroll(range(parts)):
        for i in range(count):
            held[part, i] = math.exp(held[part, i] - highest)
            total += held[part, i]
    scale = math.exp(highest - block.max(highest))
    scale /= block.sum(scale * total)
    for part in nx.unroll(range(parts)):
        for i in range(count):
            held[part, i] *= scale
        memory.store(out[row], first + part * step, held[part])


def split(row_bytes, parts=4):
    """Return the threads for a row, and how many runs each takes: about `parts`, if they can."""
    runs = math.ceil(row_bytes / 16)
    threads = min(32 * math.ceil(runs / parts / 32), MOST_THREADS)
    return threads, math.ceil(runs / threads)


def main(rows=1000):
    for width, dtype in (1001, np.float32), (4096, np.float16):
        x = np.random.default_rng(0).normal(0, 3, (rows, width)).astype(dtype)
        threads, parts = split(x[0].nbytes)
        softmax[rows, threads](x, out := np.empty_like(x), parts)
        powers = np.exp(x.astype(np.float64))
        expected = powers / powers.sum(1, keepdims=True)
        np.testing.assert_allclose(out, expected, rtol=16 * np.finfo(dtype).eps, atol=1e-7)
        print(f"Softmax of {rows} rows of {width} {dtype.__name__} matches NumPy's.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
