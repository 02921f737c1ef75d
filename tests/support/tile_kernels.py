"""Kernels and data for the tests of numba_ext.mma."""

import numpy as np
from numba import cuda


def product_with(tile):
    rows, columns = tile._sizes

    def product(a, b, c):
        top, left = rows * cuda.blockIdx.y, columns * cuda.blockIdx.x
        held = cuda.local.array(tile.elements_per_thread, np.float32)
        tile.clear(held)
        tile.accumulate(a[top : top + rows], b[:, left : left + columns], held)
        tile.store(held, c[top : top + rows, left : left + columns])

    return product


def small_integers(shape, dtype=np.float16, seed=0):
    """Return numbers whose products and sums are exact."""
    return np.random.default_rng([seed, *shape]).integers(-4, 5, shape).astype(dtype)


def exact_product(a, b):
    return a.astype(np.float64) @ b.astype(np.float64)
