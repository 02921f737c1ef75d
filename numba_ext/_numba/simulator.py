"""Access to the classes and arrays of numba-cuda's simulator.

Outside the simulator, the two base classes are only there to be derived from.
"""

from typing import Any

import numpy as np

from numba_ext._numba.api import IN_SIMULATOR

if IN_SIMULATOR:
    from numba.cuda.simulator import kernel as _kernel

    ThreadBase, SimulatedKernelBase = _kernel.BlockThread, _kernel.FakeCUDAKernel
else:
    ThreadBase = SimulatedKernelBase = object


def unwrapped(value: Any) -> Any:
    """Return the NumPy array or record behind a simulated one or a `cuda.In`, or else `value`."""
    value = value.value if isinstance(value, _kernel.ArgHint) else value
    if not isinstance(value, _kernel.FakeCUDAArray):
        return value
    # `to_device` turns a record into an array of no dimensions.
    return value._ary[()] if value._ary.dtype.names and not value._ary.ndim else value._ary


def without_copying(value: Any) -> Any:
    """Pass a host array off as a device array. A copy would lose its aliasing and its strides."""
    return _kernel.FakeCUDAArray(value) if isinstance(value, np.ndarray) and value.ndim else value
