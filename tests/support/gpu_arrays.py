"""The same array in each library. A missing library skips the test."""

import numpy as np
import pytest
from numba import cuda

import numba_ext as nx


def to_device(library, array):
    if library == "numba":
        return cuda.to_device(array)
    module = pytest.importorskip(library)
    return module.from_numpy(array).cuda() if library == "torch" else module.asarray(array)


def to_host(array):
    if hasattr(array, "copy_to_host"):
        return array.copy_to_host()
    return np.asarray(array.cpu() if hasattr(array, "cpu") else array.get())


class InterfaceOnly:
    def __init__(self, array, **changes):
        self.array = array
        self.__cuda_array_interface__ = {**array.__cuda_array_interface__, **changes}


class OnTheGpu:
    """Only an address, for compiling with no GPU."""

    @property
    def __cuda_array_interface__(self):
        return {"data": (4096, False), "shape": (4,), "typestr": "<f4", "version": 3}


class DLPackOnly:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def native_launches(kernel):
    return kernel._table.launches if kernel._table else 0


sleep = nx.inline_ptx("nanosleep.u32 %0;", "void(uint32)")


def slow_increment(x, milliseconds):
    """Slow enough that any missing order between streams shows."""
    value = x[0]
    for _ in range(milliseconds):
        sleep(1_000_000)
    x[0] = value + 1
