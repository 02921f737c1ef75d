"""FFTs on the GPU, against NumPy in float64."""

import numpy as np
import pytest
from block_math import assert_close, layouts, printed, random, transform_with, wide
from numba import cuda

import numba_ext as nx
from numba_ext import mathdx

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(
    ("size", "dtype", "options"),
    [
        (7, "complex128", {}),  # One thread.
        (1000, "complex64", {}),  # No whole number of warps.
        (67, "complex64", {}),  # Bluestein's algorithm.
        (1031, "complex128", {}),
        (256, "complex128", {"block_dim": 128}),
        (32_768, "complex64", {}),  # Dynamic shared memory.
    ],
    ids=str,
)
def test_both_directions_with_any_stride(size, dtype, options):
    fft, x = mathdx.FFT(size, dtype, **options), random((5, size), dtype)
    kernel = nx.jit(f"void({', '.join([f'{dtype}[:, :]'] * 3)})")(transform_with(fft))
    unset = np.full_like(x, np.nan)
    for given, spectrum, back in zip(*map(layouts, (x, unset, unset)), strict=True):
        kernel[len(x), fft.block_dim](given, spectrum, back)
        assert_close(spectrum.get(), np.fft.fft(wide(x)))
        assert_close(back.get(), wide(x))


def test_the_layout_of_held_and_a_transpose_through_shared_memory():
    n = 67
    fft = mathdx.FFT(n, "complex64")

    @nx.jit
    def fft2(x, seen):
        tile = cuda.shared.array((n, n), np.complex64)
        held = cuda.local.array(fft.elements_per_thread, np.complex64)
        for row in range(n):
            fft.load(x[row], held)
            fft.forward(held)
            fft.store(held, tile[row])
        for column in range(n):
            fft.load(tile[:, column], held)
            for i in range(fft.elements_per_thread):
                if cuda.threadIdx.x + i * fft.block_dim >= n:
                    held[i] = np.nan  # Past the end, so it must not count.
            fft.forward(held)
            fft.store(held, x[:, column])
        for i in range(fft.elements_per_thread):
            seen[cuda.threadIdx.x + i * fft.block_dim] = held[i]

    x, seen = random((n, n), "complex64"), np.ones(fft.block_dim * fft.elements_per_thread, "c8")
    exact = np.fft.fft2(wide(x))
    fft2[1, fft.block_dim](x, seen)
    assert_close(x, exact)
    np.testing.assert_array_equal(seen, np.pad(x[:, -1], (0, len(seen) - n)))


@pytest.mark.parametrize("options", [{}, {"lto": False}])
def test_an_array_in_the_wrong_memory_gives_nan_and_says_so(options, capfd):
    fft = mathdx.FFT(67, "complex64")

    def with_shared_held(x):
        held = cuda.shared.array(fft.elements_per_thread, np.complex64)
        fft.load(x, held)
        fft.forward(held)
        fft.store(held, x)

    def with_local_row(x):
        held = cuda.local.array(fft.elements_per_thread, np.complex64)
        row = cuda.local.array(67, np.complex64)
        fft.load(x, held)
        fft.store(held, row)
        for i in range(67):
            x[i] = row[i]

    messages = "'held' must be a local array", "'row' must be in global or shared memory"
    for kernel, message in zip((with_shared_held, with_local_row), messages, strict=True):
        x = random(67, "complex64")
        nx.jit(kernel, **options)[1, fft.block_dim](x)
        assert np.isnan(x).all()
        assert printed(capfd).count(message) == 1


@pytest.mark.parametrize("options", [{"lto": False}, {"debug": True}])
def test_a_large_block_without_lto(options):
    fft, x = mathdx.FFT(8192, "complex64"), random((2, 8192), "complex64")
    spectrum, back = np.zeros_like(x), np.zeros_like(x)
    nx.jit(transform_with(fft), **options)[2, fft.block_dim](x, spectrum, back)
    assert_close(spectrum, np.fft.fft(wide(x)))


def test_a_row_of_the_wrong_length_gives_nan_and_says_so(capfd):
    fft = mathdx.FFT(67, "complex64")
    kernel = nx.jit(transform_with(fft))
    for lengths, spoiled in ((66, 67, 67), [True, True]), ((67, 68, 67), [True, False]):
        x, *results = (random((200, n), "complex64") for n in lengths)
        kernel[200, fft.block_dim](x, *results)
        assert [np.isnan(each).all() for each in results] == spoiled
        assert printed(capfd).count("'row' has length") == 1
