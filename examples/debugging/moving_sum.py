"""Sums of three neighbours, through shared memory. It has a bug: see docs/debugging.md."""

import numpy as np
from numba import cuda

BLOCK = 8
WIDTH = BLOCK + 2


@cuda.jit
def moving_sum(x, out):
    tile = cuda.shared.array(WIDTH, np.int32)
    t = cuda.threadIdx.x
    start = cuda.blockIdx.x * BLOCK
    tile[t + 1] = x[start + t + 1]
    if t < 2:
        tile[t * (BLOCK + 1)] = x[start + t * BLOCK]
    cuda.syncthreads()
    total = tile[t] + tile[t + 1] + tile[t + 2]
    out[start + t] = total


x = 10 * np.arange(2 * BLOCK + 2, dtype=np.int32)
out = cuda.device_array(2 * BLOCK, np.int32)
moving_sum[2, BLOCK](cuda.to_device(x), out)
wrong = np.flatnonzero(out.copy_to_host() != x[:-2] + x[1:-1] + x[2:])
print(f"wrong at {wrong}" if wrong.size else "matches NumPy")
