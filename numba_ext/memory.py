"""Vector loads and stores, and asynchronous copies, for ``@cuda.jit`` and ``@nx.jit`` kernels.

They take arrays and views of any number type, with any alignment and strides, and never touch
memory outside them.
"""

from typing import Any

from numba_ext._device import async_copies as _async_copies
from numba_ext._device import vectors as _vectors
from numba_ext._device.intrinsics import public as _public
from numba_ext._device.simulator import transfers as _transfers

__all__ = ["copy_async", "load", "store", "wait"]


@_public("memory", _vectors.type_load)
def load(
    array: Any, index: int, count: int, fill: Any = 0, streaming: bool = False
) -> tuple[Any, ...]:
    """The `count` items of a 1-D array from `index`, read with the widest instructions that fit.

    `count` is a constant. Places outside the array, negative ones included, read as `fill`.
    `streaming` tells the caches that the items will not be read again.
    """
    return _transfers.load(array, index, count, fill, streaming)


@_public("memory", _vectors.type_store)
def store(array: Any, index: int, values: Any, streaming: bool = False) -> None:
    """Convert a tuple or a local array, and write it to a 1-D array from `index`.

    Places outside the array, negative ones included, are not written.
    `streaming` tells the caches that the items will not be read soon.
    """
    _transfers.store(array, index, values, streaming)


@_public("memory", _async_copies.type_copy)
def copy_async(source: Any, target: Any) -> None:
    """Start copying a 1-D or 2-D view to shared memory. The whole block makes the same call.

    The rest of a larger target is zeroed, and the rest of a larger source is left out. No thread
    may use the target, or write the source, until a `wait` has covered this copy.
    """
    _transfers.copy_async(source, target)


@_public("memory", _async_copies.type_wait)
def wait(pending: int = 0) -> None:
    """Make all but the latest `pending` copies visible to the block. It is also a barrier."""
    _transfers.wait(pending)
