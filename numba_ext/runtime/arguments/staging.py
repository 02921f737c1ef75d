"""Copying host arrays to the GPU for one launch, and back."""

import ctypes
import warnings
from typing import Any

import numpy as np
from cuda.bindings import driver
from cuda.core import Stream

from numba_ext._numba.api import NumbaPerformanceWarning, config
from numba_ext.runtime.arguments.arrays import Array
from numba_ext.runtime.contexts import Context, call

_ALIGNMENT = 16


class Transfer:
    """One range of host memory, with all the arguments that are views of it.

    The views keep their offsets and strides on the GPU, so they alias there as they do here.
    """

    def __init__(self, views: list[Array]) -> None:
        self.views = views
        self._buffer: Any = None
        self._compact: np.ndarray | None = None
        """A contiguous array that stands in for a view that is mostly gaps, or is misaligned."""
        first = views[0]
        assert first.host is not None
        self._find_range()
        is_sparse = self._size > 2 * first.host.nbytes and 0 not in first.strides
        geometries = {(view.address, view.shape, view.strides, view.element) for view in views}
        if len(geometries) == 1 and (is_sparse or not first.is_aligned()):
            order: Any = "F" if first.is_contiguous("F") else "C"
            self._compact = np.empty(first.shape, first.host.dtype, order)
            for view in views:
                view.address, view.strides = self._compact.ctypes.data, self._compact.strides
            self._find_range()
        self._offsets = [view.address - self._start for view in views]

    def _find_range(self) -> None:
        starts, ends = zip(*(view.byte_bounds() for view in self.views), strict=True)
        self._start, self._size = min(starts), max(ends) - min(starts)

    def copy_in(self, context: Context, stream: Stream) -> None:
        """Allocate the range on the GPU, copy it in if needed, and point the views at the copy."""
        lead = self._start % _ALIGNMENT
        # `Device.allocate` works only where that thread's own `Device` has been made current.
        self._buffer = context.device.memory_resource.allocate(lead + self._size, stream=stream)
        self._address = int(self._buffer.handle) + lead
        if any(view.copies_in for view in self.views):
            if config.CUDA_WARN_ON_IMPLICIT_COPY and not config.DISABLE_PERFORMANCE_WARNINGS:
                message = "Host array used in CUDA kernel will incur copy overhead to/from device."
                warnings.warn(NumbaPerformanceWarning(message), stacklevel=1)
            self._upload(stream)
        for view, offset in zip(self.views, self._offsets, strict=True):
            view.address = self._address + offset

    def _upload(self, stream: Stream) -> None:
        if self._compact is not None:
            stream.sync()  # If the array is pinned, earlier work may still be writing to it.
            self._compact[...] = self.views[0].host
        call(driver.cuMemcpyHtoDAsync, self._address, self._start, self._size, stream.handle)
        if not any(view.copies_back for view in self.views):
            stream.sync()  # Nothing else would wait, and pinned memory is read only in its turn.

    def copy_back(self, stream: Stream) -> None:
        wanted = [(v, at) for v, at in zip(self.views, self._offsets, strict=True) if v.copies_back]
        if not wanted:
            return
        if self._compact is None and any(_fills(view, self._size) for view, _ in wanted):
            self._download(self._start, stream)
            return
        landing = np.empty(self._size, np.uint8)
        self._download(landing.ctypes.data, stream)
        for view, offset in wanted:
            assert view.host is not None
            view.host[...] = np.ndarray(view.shape, view.host.dtype, landing, offset, view.strides)

    def was_written_in_vain(self, stream: Stream) -> bool:
        """Whether the kernel changed the copy of a read-only array, which is not copied back.

        Numba's typing lets atomics and linked code write to a read-only array.
        """
        is_watched = any(x.readonly for x in self.views) and any(x.copies_in for x in self.views)
        if not is_watched or any(view.copies_back for view in self.views):
            return False
        landing = np.empty(self._size, np.uint8)
        self._download(landing.ctypes.data, stream)
        original = (ctypes.c_uint8 * self._size).from_address(self._start)
        return not np.array_equal(landing, original)

    def _download(self, target: int, stream: Stream) -> None:
        call(driver.cuMemcpyDtoHAsync, target, self._address, self._size, stream.handle)
        stream.sync()

    def release(self, stream: Stream) -> None:
        if self._buffer is not None:
            self._buffer.close(stream)


def _fills(view: Array, size: int) -> bool:
    """Whether a view owns all of `size` bytes. Those between its items or fields are not ours."""
    assert view.host is not None
    is_contiguous = view.is_contiguous("C") or view.is_contiguous("F")
    return is_contiguous and view.size * view.itemsize == size and not _has_gaps(view.host.dtype)


def _has_gaps(dtype: np.dtype) -> bool:
    if dtype.fields is None:
        return False
    end = 0
    for field, offset, *_ in sorted(dtype.fields.values(), key=lambda each: each[1]):
        if offset > end or _has_gaps(field.base):
            return True
        end = max(end, offset + field.itemsize)
    return end < dtype.itemsize


def plan_transfers(arrays: list[Array]) -> list[Transfer]:
    """Group the host arrays whose memory overlaps."""
    groups: list[list[Array]] = []
    reached = 0
    for array in sorted((each for each in arrays if each.size), key=Array.byte_bounds):
        start, end = array.byte_bounds()
        if start >= reached:
            groups.append([])
        groups[-1].append(array)
        reached = max(reached, end)
    return [Transfer(group) for group in groups]
