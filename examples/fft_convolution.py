"""Filter many signals in one kernel: FFT, multiply and inverse FFT, all in registers.

Each signal is read once and written once. Needs the mathdx extra.
"""

import numpy as np
from numba import cuda

import numba_ext as nx
from numba_ext import mathdx

SIZE = 1024
fft = mathdx.FFT(SIZE, np.complex64)


@nx.jit(cache=True)
def convolve(signals, spectrum, out):
    """Circular convolution of each row with the filter whose FFT is `spectrum`."""
    held = cuda.local.array(fft.elements_per_thread, np.complex64)
    weights = cuda.local.array(fft.elements_per_thread, np.complex64)
    fft.load(signals[cuda.blockIdx.x], held)
    fft.forward(held)
    fft.load(spectrum, weights)
    for i in range(fft.elements_per_thread):
        held[i] *= weights[i]
    fft.inverse(held)
    fft.store(held, out[cuda.blockIdx.x])


def main():
    real, imag = np.random.default_rng(0).standard_normal((2, 1000, SIZE))
    signals = (real + 1j * imag).astype(np.complex64)
    taps = np.hanning(17) / np.hanning(17).sum()
    spectrum = np.fft.fft(taps, SIZE).astype(np.complex64)

    out = cuda.device_array_like(signals)
    convolve[len(signals), fft.block_dim](cuda.to_device(signals), cuda.to_device(spectrum), out)

    direct = sum(tap * np.roll(signals, delay, axis=1) for delay, tap in enumerate(taps))
    np.testing.assert_allclose(out.copy_to_host(), direct, atol=1e-5)
    print(f"{len(signals)} signals of {SIZE} samples: matches direct convolution")


if __name__ == "__main__":
    main()
