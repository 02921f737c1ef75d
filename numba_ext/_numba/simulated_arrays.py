"""The arrays that a kernel sees in numba-cuda's simulator."""

import itertools
import sys
from typing import Any

import numpy as np

from numba_ext._numba.api import IN_SIMULATOR

if IN_SIMULATOR:
    from numba.cuda.simulator import kernel, kernelapi


def as_numpy(value: Any) -> Any:
    """Return the NumPy array behind a kernel's argument or a view of one, or else `value`."""
    value = value._item if isinstance(value, kernel.FakeWithinKernelCUDAArray) else value
    return value._ary if isinstance(value, kernel.FakeCUDAArray) else value


class _SharedMemory:
    """One launch's `cuda.shared`. Each call in the source has an array for each shape and dtype."""

    def __init__(self, original: Any, kind: type[np.ndarray]) -> None:
        self._original, self._kind = original, kind
        self._arrays: dict[object, np.ndarray] = {}

    def array(self, shape: Any, dtype: Any, alignment: int | None = None) -> np.ndarray:
        # Alignment changes only speed, so a kernel that asks for it can run here.
        if shape == 0:
            return self._original.array(shape, dtype).view(self._kind)
        caller = sys._getframe(1)
        positions = itertools.islice(caller.f_code.co_positions(), caller.f_lasti // 2, None)
        call = caller.f_code.co_filename, next(positions), shape, dtype
        if call not in self._arrays:
            fresh = kernelapi.FakeCUDALocal().array(shape, dtype)
            self._arrays.setdefault(call, fresh.view(self._kind))
        return self._arrays[call]


def make_shared_arrays_as(kind: type[np.ndarray]) -> None:
    """Have the launch that is running make its shared arrays of this class."""
    launch = kernel._get_kernel_context()
    if not isinstance(launch._shared, _SharedMemory):
        launch._shared = _SharedMemory(launch._shared, kind)
