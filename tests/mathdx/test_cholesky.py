"""Cholesky factors and solutions on the GPU, against NumPy in float64."""

import numpy as np
import pytest
from block_math import assert_close, factor_with, layouts, positive_definite, printed, random, wide
from numba import cuda

import numba_ext as nx
from numba_ext import mathdx

pytestmark = [pytest.mark.gpu, pytest.mark.timeout(300)]


@pytest.mark.parametrize(
    ("n", "dtype", "threads"),
    [
        (1, "float64", None),
        (32, "float32", None),
        (13, "float64", 100),
        (45, "float32", None),
        (164, "float64", None),  # Nearly all the shared memory that there is.
    ],
)
def test_factor_and_solve_with_any_strides(n, dtype, threads):
    cholesky, a = mathdx.Cholesky(n, dtype, block_dim=threads), positive_definite(4, n, dtype)

    @nx.jit(f"void({dtype}[:, :, :], {dtype}[:, :], {dtype}[:, :, :], int32[:, :])")
    def kernel(a, one, many, info):
        i = cuda.blockIdx.x
        info[i, cuda.threadIdx.x] = cholesky.factor(a[i])
        cholesky.solve(a[i], one[i])
        cholesky.solve(a[i], many[i])

    one, many = random((4, n), dtype), random((4, n, 11), dtype)
    is_upper = ~np.tri(n, dtype=bool)
    lower = np.where(is_upper, -7, a).astype(dtype)
    for arrays in zip(*map(layouts, (lower, one, many)), strict=True):
        info = np.full((4, cholesky.block_dim), -7, np.int32)
        kernel[4, cholesky.block_dim](*arrays, info)
        factor, x, xs = (each.get() for each in arrays)
        assert not info.any()
        assert (factor[:, is_upper] == -7).all()
        assert_close(np.tril(factor), np.linalg.cholesky(wide(a)))
        assert_close(x, np.linalg.solve(wide(a), wide(one)[..., None])[..., 0])
        assert_close(xs, np.linalg.solve(wide(a), wide(many)))


@pytest.mark.parametrize("n", [32, 45])
def test_a_matrix_that_is_not_positive_definite(n):
    cholesky, good = mathdx.Cholesky(n, "float32"), positive_definite(6, n, "float32")

    @nx.jit
    def kernel(a, b, info):
        i = cuda.blockIdx.x
        info[i, cuda.threadIdx.x] = cholesky.factor(a[i])
        cholesky.solve(a[i], b[i])

    a, b = good.copy(), random((6, n), "float32")
    a[0, 0, 0], a[1, 9, 9], a[2, -1, -1], a[3, 20, 3], a[4, 5] = -1, -1, 0, np.nan, 0
    info = np.zeros((6, cholesky.block_dim), np.int32)
    kernel[6, cholesky.block_dim](a, b, info)
    assert info.T.tolist() == [[1, 10, n, 21, 6, 0]] * cholesky.block_dim
    assert np.isnan(b[:5]).all()
    assert np.isfinite(b[5]).all()
    for i in range(1, 5):
        rows = info[i, 0] - 1
        assert_close(np.tril(a[i, :rows, :rows]), np.linalg.cholesky(wide(good[i, :rows, :rows])))
        assert np.isnan(a[i, rows:, 0]).all()


@pytest.mark.parametrize("options", [{}, {"lto": False}])
def test_a_factor_in_constant_memory(options):
    cholesky, (a,) = mathdx.Cholesky(16, "float64"), positive_definite(1, 16, "float64")
    factor, b = np.linalg.cholesky(a), random((8, 16), "float64")
    exact = np.linalg.solve(a, b.T).T
    nx.jit(lambda b: cholesky.solve(factor, b[cuda.blockIdx.x]), **options)[8, 32](b)
    assert_close(b, exact)


def test_a_local_matrix_is_refused(capfd):
    cholesky = mathdx.Cholesky(32, "float32")

    def kernel(info):
        a = cuda.local.array((32, 32), np.float32)
        for i in range(32):
            a[i, :] = 0
            a[i, i] = 1
        info[cuda.threadIdx.x] = cholesky.factor(a)

    info = np.zeros(32, np.int32)
    nx.jit(kernel)[1, 32](info)
    assert (info == -1).all()
    assert "'a' must be in global or shared memory" in printed(capfd)
    with pytest.raises(ValueError, match="in global or shared memory"):
        nx.jit(kernel, debug=True)[1, 32](info)


def test_a_matrix_of_the_wrong_shape(capfd):
    cholesky = mathdx.Cholesky(32, "float32")
    a, info = positive_definite(3, 31, "float32"), np.zeros((3, 32), np.int32)
    nx.jit(factor_with(cholesky))[3, 32](a, info)
    assert np.isnan(a).all()
    assert (info == -1).all()
    assert "Cholesky(32, float32): 'a' is 31 by 31, expected 32 by 32" in printed(capfd)

    debugged = nx.jit(factor_with(cholesky), debug=True, opt=False)
    with pytest.raises(ValueError, match=r"factor needs 'a' of shape \(32, 32\)"):
        debugged[3, 32](a, info)
    a = positive_definite(3, 32, "float32")
    exact = np.linalg.cholesky(wide(a))
    debugged[3, 32](a, info)
    assert_close(np.tril(a), exact)
