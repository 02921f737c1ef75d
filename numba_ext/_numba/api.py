"""The names of numba-cuda that we use as they are. All import in the simulator too."""

from typing import Any, TypeAlias

from numba import cuda

# numba-cuda has look-alikes of these two. Its NumbaError derives from this one, and this is the
# TypingError that a bad call raises.
from numba.core.errors import NumbaError, TypingError
from numba.cuda import cgutils, types
from numba.cuda.core import config
from numba.cuda.core.compiler_lock import global_compiler_lock
from numba.cuda.core.errors import NumbaInvalidConfigWarning, NumbaPerformanceWarning
from numba.cuda.cudadrv.driver import LinkerError
from numba.cuda.errors import normalize_kernel_dimensions
from numba.cuda.np.numpy_support import from_dtype
from numba.cuda.typing.typeof import typeof, typeof_impl

__all__ = [
    "IN_SIMULATOR",
    "LinkerError",
    "NumbaError",
    "NumbaInvalidConfigWarning",
    "NumbaPerformanceWarning",
    "Type",
    "TypingError",
    "Value",
    "allocates",
    "cgutils",
    "config",
    "cuda",
    "from_dtype",
    "global_compiler_lock",
    "has_cuda_interface",
    "has_own_typing",
    "normalize_kernel_dimensions",
    "typeof",
    "types",
]

IN_SIMULATOR = bool(config.ENABLE_CUDASIM)
"""Whether the simulator is on. It is settled when `numba.cuda` is imported, and never changes."""

Type: TypeAlias = Any
"""A Numba type."""

Value: TypeAlias = Any
"""An LLVM value."""


def has_cuda_interface(value: object) -> bool:
    # The class first: a library's property may raise, and only a reader should meet that error.
    return any(hasattr(each, "__cuda_array_interface__") for each in (type(value), value))


def has_own_typing(value: object) -> bool:
    """Whether an extension, or numba-cuda itself, says what Numba type this value has."""
    registered = typeof_impl.dispatch(type(value)) is not typeof_impl.registry[object]
    return registered or getattr(value, "_numba_type_", None) is not None


def allocates(function: object) -> bool:
    return function is cuda.shared.array or function is cuda.local.array
