"""Making the objects, and the mistakes that show before any code is generated."""

import pickle

import numba
import numpy as np
import pytest
import tools
from block_math import factor_with, multiply_with, transform_with
from numba import cuda

import numba_ext as nx
from numba_ext import mathdx

# Format 1.
STORED = (
    b"cnumba_ext.mathdx._operation\n_load_v1\n(cnumba_ext.mathdx\nFFT\n(I512\ntVcomplex128\n"
    b"(dVelements_per_thread\nI4\nstR."
)


def test_either_option_of_an_fft_settles_the_other():
    by_threads = mathdx.FFT(1024, np.complex64, block_dim=128)
    assert by_threads.elements_per_thread == 8
    assert by_threads == mathdx.FFT(1024, "complex64", elements_per_thread=8)
    assert by_threads != mathdx.FFT(1024, numba.complex64)


@pytest.mark.parametrize(("dtype", "most"), [("complex64", 32_768), ("complex128", 16_384)])
def test_the_sizes_that_the_docs_promise(dtype, most):
    for size in [*range(2, 140), *range(141, 8192, 197), 8191, 8192, 10_000, 15_625, 16_384, most]:
        fft = mathdx.FFT(size, dtype)
        assert fft.block_dim * fft.elements_per_thread >= size


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: mathdx.FFT(1, "complex64"), ValueError, "size must be at least 2"),
        (lambda: mathdx.FFT(64.0, "complex64"), TypeError, "size must be an integer"),
        (lambda: mathdx.FFT(64, np.float32), TypeError, "complex64 or complex128, got float32"),
        (lambda: mathdx.FFT(20_011, "complex64"), ValueError, "every size up to 8,192"),
        (lambda: mathdx.FFT(2**15, "complex128"), ValueError, "shared memory"),
        (lambda: mathdx.FFT(2**70, "complex64"), ValueError, "size must be at most"),
        (lambda: mathdx.FFT(100, "complex64", block_dim=32), ValueError, r"=32.*\(10, 10\)"),
        (lambda: mathdx.Matmul(8, 0, 8, "float32"), ValueError, "n must be at least 1"),
        (lambda: mathdx.Matmul(8, 8, 8, "int32"), TypeError, "dtype must be float16"),
        (lambda: mathdx.Matmul(8, 8, 8, None), TypeError, "got None"),
        (lambda: mathdx.Matmul(8, 8, 8, ">f4"), TypeError, "got >f4"),
        (lambda: mathdx.Matmul(256, 256, 256, "float32"), ValueError, "524,288 B of shared memory"),
        (lambda: mathdx.Matmul(8, 8, 8, "float32", block_dim=2048), ValueError, "at most 1,024"),
        (lambda: mathdx.Cholesky(200, "float64"), ValueError, "shared memory"),
        (lambda: mathdx.Cholesky(8, "float16"), TypeError, "float32 or float64"),
        (lambda: mathdx.Cholesky(8, "float32", block_dim=(32, 2)), TypeError, "an integer"),
        (lambda: mathdx.Cholesky(8, "float32").factor(np.eye(8)), TypeError, "from a kernel"),
    ],
)
def test_refusals(make, error, words):
    with pytest.raises(error, match=words):
        make()


def test_pickles():
    for each in mathdx.Matmul(3, 4, 5, "float16", block_dim=96), mathdx.Cholesky(9, "float64"):
        copy = pickle.loads(pickle.dumps(each))
        assert (copy, copy.block_dim) == (each, each.block_dim)
    assert pickle.loads(STORED) == mathdx.FFT(512, "complex128", block_dim=128)


def test_without_the_extra_it_imports_and_says_what_to_install():
    code = """
    import sys
    sys.modules["nvmath"] = None  # Python's own way to say that a module is absent.
    import numba_ext as nx
    from numba_ext.mathdx import FFT, Cholesky, Matmul
    for kind, *arguments in (FFT, 8, "c8"), (Cholesky, 8, "f4"), (Matmul, 8, 8, 8, "f4"):
        try:
            kind(*arguments)
        except nx.Error as error:
            print(error)
    """
    assert tools.python(code).count('pip install "numba-ext[cu13,mathdx]"') == 3


def test_the_simulator_says_that_it_cannot_run_them():
    code = """
    import numpy as np, numba_ext as nx, pytest
    cholesky = nx.mathdx.Cholesky(4, "float64")
    with pytest.raises(NotImplementedError, match="the simulator cannot run Cholesky"):
        nx.jit(lambda a: cholesky.factor(a))[1, 32](np.eye(4))
    """
    tools.python(code, NUMBA_ENABLE_CUDASIM="1")


def fft_kernel():
    return transform_with(mathdx.FFT(64, "complex64"))


def matmul_kernel():
    return multiply_with(mathdx.Matmul(8, 8, 8, "float32"))


def cholesky_kernel():
    return factor_with(mathdx.Cholesky(8, "float32"))


ROWS, MATRICES, INFO = numba.complex64[:, :], numba.float32[:, :, :], numba.int32[:, :]


@pytest.mark.parametrize(
    ("kernel", "arguments", "words"),
    [
        (fft_kernel, (numba.complex128[:, :], ROWS, ROWS), "'row' is .*complex128.* 1-D complex64"),
        (fft_kernel, (ROWS, ROWS.copy(ndim=3), ROWS), r"\.store: 'row' is .*2d.*expected a 1-D"),
        (fft_kernel, (ROWS, ROWS.copy(readonly=True), ROWS), "'row' is read-only"),
        (matmul_kernel, (MATRICES, numba.float64[:, :, :], MATRICES, *[numba.int64] * 2), "'b' is"),
        (matmul_kernel, (*[MATRICES] * 3, numba.complex64, numba.int64), "'alpha' is .* a real"),
        (cholesky_kernel, (numba.float32[:], INFO), "'a' is float32, expected a 2-D float32 array"),
    ],
)
def test_wrong_types(kernel, arguments, words):
    with pytest.raises(numba.TypingError, match=words):
        nx.compile(kernel(), arguments)


def test_two_block_sizes_in_one_kernel():
    small, large = (mathdx.Cholesky(8, "float32", block_dim=x) for x in (32, 64))
    inner = cuda.jit(lambda a: large.factor(a), device=True)

    def kernel(a):
        small.factor(a)
        inner(a)

    with pytest.raises(nx.Error, match=r"32 for Cholesky.*64 for Cholesky.*same block_dim="):
        nx.compile(kernel, "void(float32[:, :])")


def test_launch_bounds_below_the_block():
    with pytest.raises(nx.Error, match=r"launch_bounds=16, but Cholesky.* needs 32"):
        nx.compile(cholesky_kernel(), (MATRICES, INFO), launch_bounds=16)
