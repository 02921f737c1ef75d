"""Helpers that numba-cuda keeps outside its documented API. All import in the simulator too."""

import os
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir

# numba-cuda has look-alikes of these two. Its NumbaError derives from this one, and this is the
# TypingError that a bad call raises.
from numba.core.errors import NumbaError, TypingError
from numba.cuda import cgutils
from numba.cuda.core import config
from numba.cuda.core.compiler_lock import global_compiler_lock
from numba.cuda.core.errors import NumbaInvalidConfigWarning, NumbaPerformanceWarning
from numba.cuda.core.sigutils import is_signature, normalize_signature
from numba.cuda.datamodel.models import TupleModel
from numba.cuda.errors import normalize_kernel_dimensions
from numba.cuda.np.numpy_support import from_dtype
from numba.cuda.typeconv import Conversion
from numba.cuda.typing.typeof import typeof, typeof_impl

__all__ = [
    "DEBUGS_ALL",
    "IN_SIMULATOR",
    "Conversion",
    "NumbaError",
    "NumbaInvalidConfigWarning",
    "NumbaPerformanceWarning",
    "TupleModel",
    "Type",
    "TypingError",
    "Value",
    "cgutils",
    "config",
    "from_dtype",
    "global_compiler_lock",
    "has_own_typing",
    "is_signature",
    "model_field_dtypes",
    "normalize_kernel_dimensions",
    "normalize_signature",
    "typeof",
]

IN_SIMULATOR = bool(config.ENABLE_CUDASIM)
"""Settled when `numba.cuda` is imported. Changing the setting later does nothing."""

DEBUGS_ALL = os.environ.get("NUMBA_EXT_DEBUG", "0") not in ("", "0")
"""Build everything for a debugger. Unlike ``debug=True``, this adds no checks that raise."""

Type: TypeAlias = Any
"""A Numba type."""

Value: TypeAlias = Any
"""An LLVM value."""


def has_own_typing(value: object) -> bool:
    """Whether an extension, or numba-cuda itself, says what Numba type this value has."""
    registered = typeof_impl.dispatch(type(value)) is not typeof_impl.registry[object]
    return registered or getattr(value, "_numba_type_", None) is not None


def model_field_dtypes(numba_type: Type) -> list[np.dtype]:
    """The machine values that Numba's data model passes for a type."""
    from numba.cuda.descriptor import cuda_target

    context = cuda_target.target_context
    # Asking the context for a size loads libNVVM, which a kernel from the cache has no use for.
    usual = {"float": "f4", "double": "f8", "i8": "u1", "i16": "u2", "i32": "u4", "i64": "u8"}
    return [
        np.dtype(
            usual.get("i64" if isinstance(field, ir.PointerType) else str(field))
            or f"u{context.get_abi_sizeof(field)}"
        )
        for field in context.get_arg_packer([numba_type]).argument_types
    ]
