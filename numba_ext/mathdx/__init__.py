"""FFTs, matrix products and Cholesky factors that a block computes inside a kernel.

NVIDIA's libmathdx generates the code. It comes with this package's ``mathdx`` extra.
"""

from numba_ext.mathdx._cholesky import Cholesky
from numba_ext.mathdx._fft import FFT
from numba_ext.mathdx._matmul import Matmul

__all__ = ["FFT", "Cholesky", "Matmul"]
