"""Leaving the CUDA driver alone while compiling, since once started it does not survive `fork`."""

import ctypes

from numba_ext._toolchain.libraries import is_loaded

_DRIVER = "libcuda.so.1"
_FIRST_WITH_CACHE = (12, 9)
_NOT_INITIALIZED = 3


def needs_no_cache(version: tuple[int, int]) -> bool:
    """Whether NVRTC or nvJitLink of this version must be given -no-cache.

    Their cache is the driver's, which they would start. Once it runs, the cache costs nothing.
    """
    return version >= _FIRST_WITH_CACHE and not _has_started()


def was_lost_in_a_fork() -> bool:
    """Whether a parent process had started the driver. If none had, this starts it."""
    return is_loaded(_DRIVER) and ctypes.CDLL(_DRIVER).cuInit(0) == _NOT_INITIALIZED


def _has_started() -> bool:
    count = ctypes.c_int()
    return is_loaded(_DRIVER) and ctypes.CDLL(_DRIVER).cuDeviceGetCount(ctypes.byref(count)) == 0
