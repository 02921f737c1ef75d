"""The values that a kernel's constants have in the simulator, where only NumPy makes numbers."""

import functools
import importlib
from typing import Any

import numpy as np

from numba_ext._numba.api import types
from numba_ext._numba.constant_type import ConstantType, dtype_name
from numba_ext._numba.type_kinds import tuple_like


class _Bfloat16(type(types.bfloat16), types.Float):  # type: ignore[misc]
    """It equals both Numba's bfloat16 and ml_dtypes', and the simulator can allocate it."""

    def __init__(self, scalar: type) -> None:
        self.name, self.bitwidth, self.dtype = "bfloat16", 16, np.dtype(scalar)

    def cast_python_value(self, value: Any) -> Any:
        return self.dtype.type(value)

    def __eq__(self, other: object) -> bool:
        return any(other is each for each in (self, types.bfloat16, self.dtype, self.dtype.type))

    def __hash__(self) -> int:
        return hash(self.name)


def simulated_value(value: Any) -> Any:
    """Return the value in a `ConstantType`, and anything else as it is."""
    return _for_numpy(value.value) if isinstance(value, ConstantType) else value


def _for_numpy(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple_like(value, map(_for_numpy, value))
    return _dtype_from_ml_dtypes(dtype_name(value)) if isinstance(value, types.Type) else value


@functools.cache
def _dtype_from_ml_dtypes(name: str) -> Any:
    scalar = getattr(importlib.import_module("ml_dtypes"), name)
    return _Bfloat16(scalar) if name == "bfloat16" else scalar
