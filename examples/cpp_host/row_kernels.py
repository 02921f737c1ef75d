"""The kernel that main.cpp runs. CMakeLists.txt exports it."""

import numpy as np
from numba import cuda

import numba_ext as nx
from numba_ext import warp


@nx.jit("void(float32[:, ::1], float32, float32[::1])")
def row_norms(matrix, scale, norms):
    """Scaled squared length of each row. Launch one warp for each row."""
    row, total = cuda.blockIdx.x, np.float32(0)
    for column in range(cuda.laneid, matrix.shape[1], 32):
        total += matrix[row, column] * matrix[row, column]
    total = warp.sum(total)
    if cuda.laneid == 0:
        norms[row] = scale * total
