"""Kernels and data for the tests of numba_ext.mathdx."""

import ctypes

import numpy as np
from numba import cuda

TOLERANCE = {"float16": 1e-3, "float32": 2e-6, "float64": 1e-14}


def random(shape, dtype, seed=0):
    real, imag = np.random.default_rng(seed).standard_normal((2, *np.atleast_1d(shape)))
    return (real + 1j * imag if np.dtype(dtype).kind == "c" else real).astype(dtype)


def positive_definite(count, n, dtype):
    root = random((count, n, n), np.float64)
    return (root @ root.transpose(0, 2, 1) + n * np.eye(n)).astype(dtype)


def wide(x):
    return x.astype(np.promote_types(x.dtype, np.float64))


def assert_close(found, exact, slack=1):
    """By the norm of each item of a batch, so that one bad block cannot hide."""
    assert found.shape == exact.shape
    error, size = (np.linalg.norm(x.reshape(len(x), -1), axis=1) for x in (found - exact, exact))
    assert (error <= slack * TOLERANCE[found.real.dtype.name] * size).all(), (error / size).max()


def printed(capfd):
    """By kernels."""
    cuda.synchronize()
    ctypes.CDLL(None).fflush(None)
    return capfd.readouterr().out


def transform_with(fft):
    def transform(x, spectrum, back):
        held, i = cuda.local.array(fft.elements_per_thread, x.dtype), cuda.blockIdx.x
        fft.load(x[i], held)
        fft.forward(held)
        fft.store(held, spectrum[i])
        fft.inverse(held)
        fft.store(held, back[i])

    return transform


def factor_with(cholesky):
    def factor(a, info):
        info[cuda.blockIdx.x, cuda.threadIdx.x] = cholesky.factor(a[cuda.blockIdx.x])

    return factor


def multiply_with(matmul):
    def multiply(a, b, c, alpha, beta):
        i = cuda.blockIdx.x
        matmul(a[i], b[i], c[i], alpha, beta=beta)

    return multiply


def layouts(host):
    """The same values on the GPU, with each kind of stride and alignment on the last axes."""
    import cupy as cp

    def holding(view):
        view[...] = cp.asarray(host)
        return view

    *others, last = host.shape
    yield cp.asarray(host)
    yield holding(cp.zeros((*others, last + 16), host.dtype)[..., :last])
    yield holding(cp.zeros((*others, last + 1), host.dtype)[..., 1:])
    yield holding(cp.zeros((*others, 2 * last), host.dtype)[..., ::-2])
    yield holding(cp.zeros_like(cp.asarray(host).swapaxes(-1, -2), order="C").swapaxes(-1, -2))
    # One part of a number is the least that Numba lets a complex array be aligned to.
    parts = cp.zeros(host.nbytes // host.real.itemsize + 1, host.real.dtype)
    shifted = cp.ndarray(host.shape, host.dtype, parts[1:].data)
    shifted.set(np.ascontiguousarray(host))  # CuPy's own kernels would fault on it.
    yield shifted
