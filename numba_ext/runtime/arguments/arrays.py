"""Describing any library's array: its layout alone, or with its memory, as an `Array`."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from numba_ext._numba.api import NumbaError, Type, from_dtype, types
from numba_ext._numba.dlpack import element_named


class ArrayDescription:
    """All that choosing and compiling a kernel may know of an array or a record.

    Strides are in bytes. It is no dataclass, since creating one would slow a first launch.
    """

    own_type: Type | None = None
    """The Numba type that an extension gives it, if that is to be kept."""

    def __init__(
        self,
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        element: Type,
        itemsize: int,
        alignment: int,
        readonly: bool = False,
    ) -> None:
        self.shape, self.strides, self.element = shape, strides, element
        self.itemsize, self.alignment, self.readonly = itemsize, alignment, readonly
        self.is_record = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def is_contiguous(self, order: str) -> bool:
        step = self.itemsize
        axes = range(len(self.shape))
        for axis in reversed(axes) if order == "C" else axes:
            if self.shape[axis] != 1 and self.strides[axis] != step:
                return 0 in self.shape
            step *= self.shape[axis]
        return True

    @property
    def numba_type(self) -> Type:
        if self.own_type is not None:
            return self.own_type
        if self.is_record:
            return self.element
        layout = "C" if self.is_contiguous("C") else "F" if self.is_contiguous("F") else "A"
        return _array_type(self.element, len(self.shape), layout, self.readonly)


class Array(ArrayDescription):
    """An array, or a record, as it is at this moment."""

    device_id: int | None = None
    """The GPU that it is on, or None where only the driver can tell."""
    stream: int | None = None
    """The stream that its library queues work on it to."""
    follows_current_stream: bool = False
    has_unknown_stream: bool = False
    """Whether its library works on it in a stream that only the caller can name."""
    hand_over: Callable[[int], object] | None = None
    """Has a DLPack producer order its work before a stream. The result keeps the memory alive."""
    host: np.ndarray | None = None
    """The NumPy array, if it has to be copied to the GPU."""
    copies_in: bool = True
    copies_back: bool = True

    def __init__(self, *description: Any, source: Any, address: int) -> None:
        """`source` is the library's own object, which keeps the memory alive."""
        super().__init__(*description)
        self.source, self.address = source, address

    def byte_bounds(self) -> tuple[int, int]:
        """Return the first address and the one past the last, for an array that is not empty."""
        reaches = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        return (
            self.address + sum(reach for reach in reaches if reach < 0),
            self.address + sum(reach for reach in reaches if reach > 0) + self.itemsize,
        )

    def is_aligned(self) -> bool:
        if math.gcd(self.address, *self.strides) % self.alignment == 0:
            return True
        steps = (stride for n, stride in zip(self.shape, self.strides, strict=True) if n != 1)
        return 0 in self.shape or math.gcd(self.address, *steps) % self.alignment == 0


def host_array(value: np.ndarray | np.void) -> Array:
    """Read a NumPy array or record."""
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError("is a masked array, whose mask a kernel cannot see; pass .filled()")
    # A view, so that writes reach the array that a record came from.
    host, is_record = np.asarray(value), isinstance(value, np.void)
    element, address = element_of(host.dtype), host.ctypes.data
    array = Array(host.shape, host.strides, *element, source=value, address=address)
    array.readonly, array.is_record = not (host.flags.writeable or is_record), is_record
    array.host, array.copies_back = host, host.flags.writeable
    return array


def element_of(dtype: np.dtype) -> tuple[Type, int, int]:
    """Return the Numba type, size and alignment of an item."""
    # Records that compare equal can differ in alignment, so they are not remembered.
    return _find_element(dtype) if dtype.names else _known_element(dtype)


def _find_element(dtype: np.dtype) -> tuple[Type, int, int]:
    if not dtype.isnative:
        raise TypeError(
            f"has the foreign byte order {dtype.str}, expected {dtype.newbyteorder('=')}; "
            "convert it with .astype"
        )
    if dtype.name.startswith("float8") and (element := element_named(dtype.name)):
        return element
    try:
        if not dtype.hasobject:
            return from_dtype(dtype), dtype.itemsize, dtype.alignment
    except (NumbaError, NotImplementedError):
        pass
    raise TypeError(f"has dtype {dtype}, which kernels cannot use")


_known_element = functools.lru_cache(maxsize=256)(_find_element)


@functools.lru_cache(maxsize=1024)
def _array_type(element: Type, ndim: int, layout: str, readonly: bool) -> Type:
    return types.Array(element, ndim, layout, readonly=readonly)
