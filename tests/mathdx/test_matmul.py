"""Matrix products on the GPU, against NumPy in float64."""

import fcntl
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tools
from block_math import (
    assert_close,
    layouts,
    multiply_with,
    positive_definite,
    printed,
    random,
    wide,
)
from numba import cuda
from numba.cuda import types

import numba_ext as nx
from numba_ext import mathdx

# The first test also waits for `generated`, on a machine that the other tests keep busy.
pytestmark = [pytest.mark.gpu, pytest.mark.timeout(300)]

SQUARE, THIN = (16, 16, 16, "float32", 32), (16, 1, 16, "float32", 32)
CASES = [
    SQUARE,
    (32, 16, 32, "float16", None),
    (17, 9, 13, "float16", None),
    (5, 7, 3, "float32", 100),
    (128, 32, 96, "float32", None),  # Dynamic shared memory.
    (24, 40, 16, "float64", None),
    (16, 16, 16, "complex64", None),
    (10, 12, 6, "complex128", None),
]


def make(*case):
    return mathdx.Matmul(*case[:4], block_dim=case[4])


@pytest.fixture(autouse=True)
def generated(tmp_path_factory, monkeypatch):
    """Each takes half a minute, so the first test to come generates all, for every worker."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "matmuls"
    monkeypatch.setenv("NUMBA_EXT_CACHE_DIR", str(folder))
    major, minor = cuda.get_current_device().compute_capability

    def generate(case):
        code = (
            "from numba_ext.mathdx import Matmul, _linked;"
            f"matmul = Matmul(*{case[:4]}, block_dim={case[4]});"
            f"_linked._code(matmul, max(x for x in matmul._capabilities if x <= {major}{minor}))"
        )
        tools.run(sys.executable, "-c", code)

    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                list(pool.map(generate, [*CASES, THIN]))


@pytest.mark.parametrize("case", CASES, ids=str)
def test_products_with_any_strides(case):
    (m, n, k, dtype, _), matmul = case, make(*case)
    is_complex = np.dtype(dtype).kind == "c"
    types = [f"{dtype}[:, :, :]"] * 3 + ["complex128" if is_complex else "float64"] * 2
    launch = nx.jit(f"void({', '.join(types)})")(multiply_with(matmul))[300, matmul.block_dim]
    a, b, c = (random((300, *x), dtype, seed) for seed, x in enumerate([(m, k), (k, n), (m, n)]))
    alpha, beta = (0.5 - 2j, 3j) if is_complex else (-0.5, 3.0)
    product = wide(a) @ wide(b)
    lefts, rights = list(layouts(a)), list(layouts(b))
    results = zip(layouts(c), layouts(np.full_like(c, np.nan)), strict=True)
    for index, (result, unset) in enumerate(results):
        launch(lefts[index], rights[index - 1], result, alpha, beta)
        assert_close(result.get(), alpha * product + beta * wide(c))
        launch(lefts[index], rights[index], unset, type(alpha)(1), type(beta)(0))
        assert_close(unset.get(), product)


@pytest.mark.parametrize("case", [SQUARE, (16, 16, 16, "complex64", None)], ids=str)
def test_scalars_of_16_bits(case):
    matmul = make(*case)

    @nx.jit
    def kernel(a, c):
        matmul(a[0], a[0], c[0], types.float16(2), types.bfloat16(0.5))

    a, c = (random((1, 16, 16), case[3], seed) for seed in (0, 1))
    exact = 2 * wide(a) @ wide(a) + 0.5 * wide(c)
    kernel[1, matmul.block_dim](a, c)
    assert_close(c, exact)


def test_repeated_squaring_in_place_in_global_and_shared_memory():
    matmul = make(*SQUARE)

    @nx.jit
    def sixteenth_power(x):
        mine, tile = x[cuda.blockIdx.x], cuda.shared.array((16, 16), np.float32)
        for at in range(cuda.threadIdx.x, 256, matmul.block_dim):
            tile[at % 16, at // 16] = mine[at % 16, at // 16]
        for _ in range(2):
            matmul(tile, tile, tile)
        matmul(tile.T, tile.T, mine.T, alpha=2)
        matmul(mine, mine, mine, 0.25)

    x = np.linalg.qr(random((500, 16, 16), "float64"))[0].astype(np.float32)
    exact = np.linalg.matrix_power(wide(x), 16)
    sixteenth_power[len(x), matmul.block_dim](x)
    assert_close(x, exact, slack=4)


def test_several_objects_in_one_kernel():
    square, thin = make(*SQUARE), make(*THIN)
    cholesky, fft = mathdx.Cholesky(16, "float32"), mathdx.FFT(64, "complex64", block_dim=32)

    @nx.jit
    def kernel(a, b, row):
        """Solves the normal equations, and transforms a row on the way."""
        gram, i = cuda.shared.array((16, 16), np.float32), cuda.blockIdx.x
        held = cuda.local.array(fft.elements_per_thread, np.complex64)
        square(a[i].T, a[i], gram)
        fft.load(row[i], held)
        thin(a[i].T, b[i], b[i])
        fft.forward(held)
        cholesky.factor(gram)
        fft.store(held, row[i])
        cholesky.solve(gram, b[i])

    a, b = positive_definite(200, 16, "float32"), random((200, 16, 1), "float32")
    row = random((200, 64), "complex64")
    solution, spectrum = np.linalg.solve(wide(a), wide(b)), np.fft.fft(wide(row))
    kernel[200, 32](a, b, row)
    assert_close(b, solution, slack=10)
    assert_close(row, spectrum)


def test_a_local_result_gives_nan_and_says_so(capfd):
    matmul = make(*SQUARE)

    @nx.jit
    def kernel(a):
        c = cuda.local.array((16, 16), a.dtype)
        c[:] = 0
        matmul(a, a, c)
        for i in range(16):
            for j in range(16):
                a[i, j] = c[i, j]

    a = random((16, 16), SQUARE[3])
    kernel[1, matmul.block_dim](a)
    assert np.isnan(a).all()
    assert "'c' must be in global or shared memory" in printed(capfd)


def test_a_wrong_shape_gives_nan_and_says_so(capfd):
    launch = nx.jit(multiply_with(make(*SQUARE)))[2, 32]
    for wrong, name in enumerate("abc"):
        arrays = [random((2, 16, 16 - (index == wrong)), "float32") for index in range(3)]
        launch(*arrays, 1.0, 0.0)
        assert np.isnan(arrays[2]).all()
        assert f"'{name}' is 16 by 15, expected 16 by 16" in printed(capfd)
