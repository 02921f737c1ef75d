"""Reductions, scans and sorting across a thread block, for ``@cuda.jit`` and ``@nx.jit`` kernels.

Every thread of the block must make the same call. Threads count with x fastest, then y, then z.
The values and operators are those of `numba_ext.warp`. Each call brings its own shared memory,
and calls may follow each other with no barrier between.
"""

import builtins as _builtins
import operator as _operator
from typing import Any, TypeVar

from numba_ext._device.collectives import across_block as _across_block
from numba_ext._device.collectives.collective import Collective as _Collective
from numba_ext._device.intrinsics import public as _public
from numba_ext._device.sorting import block_sort as _block_sort

__all__ = ["exclusive_scan", "inclusive_scan", "max", "min", "reduce", "sort", "sum"]

_T = TypeVar("_T")

_REDUCE = _Collective("block.reduce", _across_block.reduce, ())
_SUM = _Collective("block.sum", _across_block.reduce, (), _operator.add)
_MIN = _Collective("block.min", _across_block.reduce, (), _builtins.min)
_MAX = _Collective("block.max", _across_block.reduce, (), _builtins.max)
_INCLUSIVE = _Collective("block.inclusive_scan", _across_block.inclusive_scan, ())
_EXCLUSIVE = _Collective("block.exclusive_scan", _across_block.exclusive_scan, ("initial",))


@_public("block", _REDUCE.typer)
def reduce(value: _T, op: Any) -> _T:
    """Combine the values of all threads, in order. Every thread gets the result."""
    return _REDUCE.simulate(value, op)


@_public("block", _SUM.typer)
def sum(value: _T) -> _T:
    """The sum, in the type of `value`."""
    return _SUM.simulate(value)


@_public("block", _MIN.typer)
def min(value: _T) -> _T:
    """The least value, ignoring NaN."""
    return _MIN.simulate(value)


@_public("block", _MAX.typer)
def max(value: _T) -> _T:
    """The greatest value, ignoring NaN."""
    return _MAX.simulate(value)


@_public("block", _INCLUSIVE.typer)
def inclusive_scan(value: _T, op: Any = _operator.add) -> _T:
    """Combine the values of the threads up to and including the caller."""
    return _INCLUSIVE.simulate(value, op)


@_public("block", _EXCLUSIVE.typer)
def exclusive_scan(value: _T, op: Any = _operator.add, initial: Any = 0) -> _T:
    """Combine `initial` and the values of the threads before the caller."""
    return _EXCLUSIVE.simulate(value, op, initial)


@_public("block", _block_sort.typer)
def sort(keys: Any, values: Any = None, descending: bool = False) -> None:
    """Sort the keys of all threads in place, and move the values with them.

    Both are local arrays of one length, and thread 0's items come first. Equal keys keep their
    order, and NaN comes last, in either direction. The kernel's `launch_bounds`, or else 1,024
    threads, size the shared memory that it takes.
    """
    _block_sort.simulate(keys, values, descending)
