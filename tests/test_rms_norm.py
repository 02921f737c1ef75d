"""A plain RMSNorm, which needs constants, `keep_float32` and `memory` to work together."""

import math
import re

import ml_dtypes
import numpy as np
import pytest
from numba import cuda
from numba.cuda import types

import numba_ext as nx
from numba_ext import block, memory


@nx.jit(keep_float32=True)
def rms_norm(x, weight, out, width: nx.Constant):
    row, at = cuda.blockIdx.x, 8 * cuda.threadIdx.x
    values, weights = memory.load(x[row], at, 8), memory.load(weight, at, 8)
    held, total = cuda.local.array(8, np.float32), 0.0
    for i in nx.unroll(range(8)):
        held[i] = values[i]
        total += held[i] * held[i]
    scale = 1 / math.sqrt(block.sum(total) / width + 1e-6)
    for i in range(8):
        held[i] *= scale * weights[i]
    memory.store(out[row], at, held)


@pytest.mark.gpu
@pytest.mark.simulator
@pytest.mark.parametrize(("dtype", "error"), [(ml_dtypes.bfloat16, 2**-6), (np.float32, 2**-20)])
@pytest.mark.parametrize("width", [256, 301])
def test_it_matches_numpy(dtype, error, width):
    rng = np.random.default_rng(width)
    x, weight = (rng.standard_normal(shape).astype(dtype) for shape in ((2, width), width))
    rms_norm[2, -(-width // 8)](x, weight, out := np.zeros_like(x), width)
    x, weight, out = (each.astype(np.float64) for each in (x, weight, out))
    expected = x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-6) * weight
    np.testing.assert_allclose(out, expected, rtol=error)


def test_it_moves_vectors_and_stays_in_float32_registers():
    rows, row = types.bfloat16[:, ::1], types.bfloat16[::1]
    ptx = nx.compile(rms_norm, (rows, row, rows, 4096), arch="sm_90").ptx
    assert re.findall(r"\b(ld|st)\.global\.(?:nc\.)?v[24]", ptx) == ["ld", "ld", "st"]
    assert not re.search(r"\.f64|\.local|\bcall\b", ptx)
