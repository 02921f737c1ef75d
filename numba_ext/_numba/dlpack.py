"""Reading an array through DLPack, for arguments and for the globals that Numba captures.

cuda.core's reader shows neither a capsule's version nor its flags, and drops its byte offset.
"""

import ctypes
import functools
import math
from typing import Any, NamedTuple

import numpy as np

from numba_ext._numba.api import Type, from_dtype, types

NO_STREAM = -1
"""Asks a producer not to order its work before any stream."""
CUDA = 2
GPU_DEVICES = (CUDA, 3, 13)
"""The kinds of memory that a GPU can reach: its own, pinned and managed."""

_VERSION = (1, 0)
_READ_ONLY, _IS_COPY = 1, 2
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_BYTES = {6: "bool", 10: "float8_e4m3fn", 12: "float8_e5m2"}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager_and_deleter", ctypes.c_void_p * 2),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_is_named = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Export(NamedTuple):
    """An exported array. Its strides are in bytes."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    element: tuple[Type, int, int]
    """The Numba type, size and alignment of an item."""
    readonly: bool
    capsule: object
    """Keeps the memory alive. It is never marked as used, so it frees its own contents."""


def export(value: Any, stream: int) -> Export:
    """Have `value` order its work before a stream, and describe its memory.

    Raises BufferError for an export that would be misread.
    """
    try:
        capsule = value.__dlpack__(stream=stream, max_version=_VERSION)
    except TypeError:  # It is from before DLPack 1.0.
        capsule = value.__dlpack__(stream=stream)
    tensor, flags = _open(capsule)
    if flags & _IS_COPY:
        raise BufferError("it gave a copy, so a kernel's writes would be lost")
    shape, itemsize = tuple(tensor.shape[: tensor.ndim]), tensor.bits // 8
    strides = byte_strides(shape, tensor.strides and tensor.strides[: tensor.ndim], itemsize)
    address, readonly = tensor.data + tensor.byte_offset, bool(flags & _READ_ONLY)
    return Export(address, shape, strides, _element_of(tensor), readonly, capsule)


def byte_strides(shape: tuple[int, ...], steps: Any, itemsize: int) -> tuple[int, ...]:
    """Return the strides in bytes, given them in items. With no `steps`, the order is C's."""
    if not steps:
        return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    # CuPy divides a negative stride as if it were unsigned, so the product must wrap as C's does.
    return tuple(ctypes.c_int64(step * itemsize).value for step in steps)


@functools.cache
def element_named(name: str) -> tuple[Type, int, int] | None:
    """Return the Numba type, size and alignment of a number, or None if kernels lack it."""
    if name == "bfloat16":
        return types.bfloat16, 2, 2
    if name.startswith("float8"):
        from numba_ext._numba.float8 import FLOAT8_TYPES

        return (FLOAT8_TYPES[name], 1, 1) if name in FLOAT8_TYPES else None
    if name != "bool" and not isinstance(getattr(types, name, None), types.Number):
        return None
    dtype = np.dtype(name)
    return from_dtype(dtype), dtype.itemsize, dtype.alignment


def _open(capsule: object) -> tuple[_Tensor, int]:
    """Return the tensor in a capsule, and its flags."""
    if _is_named(capsule, b"dltensor"):
        return _Tensor.from_address(_pointer_in(capsule, b"dltensor")), 0
    if not _is_named(capsule, b"dltensor_versioned"):
        raise BufferError(f"it gave {capsule!r}, not an unused capsule")
    managed = _VersionedTensor.from_address(_pointer_in(capsule, b"dltensor_versioned"))
    if managed.major != _VERSION[0]:
        raise BufferError(f"it gave version {managed.major}.{managed.minor}, expected 1.x")
    return managed.tensor, managed.flags


def _element_of(tensor: _Tensor) -> tuple[Type, int, int]:
    name = _BYTES.get(tensor.code) if tensor.bits == 8 else None
    element = element_named(name or f"{_KINDS.get(tensor.code)}{tensor.bits}")
    if element is None or tensor.lanes != 1:
        raise BufferError(
            f"kernels cannot use its dtype: code {tensor.code}, {tensor.lanes} x {tensor.bits} bits"
        )
    return element
