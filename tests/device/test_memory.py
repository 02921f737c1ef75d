"""`memory`, against NumPy, on the GPU and in the simulator."""

import ml_dtypes
import numpy as np
import pytest
from memory_checks import check_copies, check_loads_and_stores, check_memory_spaces
from numba import cuda
from numbers_model import DTYPES, assert_same_bits

import numba_ext as nx
from numba_ext import memory

pytestmark = [pytest.mark.gpu, pytest.mark.simulator, pytest.mark.timeout(120, method="thread")]
OTHER_JITS = pytest.mark.parametrize("jit", [cuda.jit, nx.jit(debug=True)], ids=["plain", "debug"])
COUNTS = dict(zip(DTYPES, [16, 16, 8, 4, 2, 3, 6, 6, 3, 2, 8, 8, 4, 2, 2], strict=True))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_loads_and_stores_of_any_view(dtype):
    check_loads_and_stores(nx.jit, dtype, COUNTS[dtype], streaming=dtype.kind in "uc")


@OTHER_JITS
def test_loads_and_stores_without_the_optimiser(jit):
    check_loads_and_stores(jit, np.dtype("float32"), 4, streaming=True)


@pytest.mark.parametrize(
    "jit", [nx.jit, cuda.jit, nx.jit(debug=True)], ids=["nx", "plain", "debug"]
)
def test_constant_shared_and_local_memory(jit):
    check_memory_spaces(jit)


@pytest.mark.parametrize(
    "dtype", [np.float16, ml_dtypes.bfloat16, np.int16], ids=lambda x: x.__name__
)
def test_a_store_converts(dtype):
    @nx.jit
    def narrow(x, out):
        at, held = 8 * cuda.threadIdx.x, cuda.local.array(8, np.float32)
        memory.store(held, 0, memory.load(x, at, 8))
        memory.store(out[0], at, held)
        memory.store(out[1][1:], at - 1, (1, 2.5, True, held[3]))

    x = np.random.default_rng(1).uniform(-300, 300, 64).astype(np.float32)
    out = np.zeros((2, 64), dtype)
    narrow[1, 8](x, out)
    mixed = np.zeros((8, 8), np.float32)
    mixed[:, :3], mixed[:, 3], mixed[0, 0] = (1, 2.5, 1), x[3::8], 0
    assert_same_bits(out, np.stack([x, mixed.ravel()]).astype(dtype))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16], ids=lambda x: x.__name__)
def test_a_fill_is_rounded_to_16_bits(dtype):
    @nx.jit
    def fill(x, fills, out):
        i = cuda.threadIdx.x
        out[i] = memory.load(x, 1, 2, fills[i])[0]

    fills = np.array([0.0, -0.0, np.inf, -np.inf, 0.1, -3.0])
    out = np.ones(len(fills), dtype)
    fill[1, len(fills)](np.ones(1, dtype), fills, out)
    assert_same_bits(out, fills.astype(dtype))


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64", "complex128"])
def test_copies_of_any_view(dtype):
    check_copies(nx.jit, np.dtype(dtype))


@OTHER_JITS
def test_copies_without_the_optimiser(jit):
    check_copies(jit, np.dtype("int16"))


def test_a_wait_leaves_the_latest_copies_pending():
    @nx.jit
    def column_sums(x, out):
        stages, thread, total = cuda.shared.array((3, 32), np.int32), cuda.threadIdx.x, 0
        for ahead in range(2):
            memory.copy_async(x[32 * ahead :], stages[ahead])
        for step in range((x.size + 31) // 32):
            memory.wait(1)
            memory.copy_async(x[32 * (step + 2) :], stages[(step + 2) % 3])
            total += stages[step % 3, 31 - thread]
        memory.wait()
        out[31 - thread] = total

    x, out = np.random.default_rng(2).integers(0, 999, 201, np.int32), np.zeros(32, np.int64)
    column_sums[1, 32](x, out)
    assert (out == np.pad(x, (0, 23)).reshape(-1, 32).sum(0)).all()
