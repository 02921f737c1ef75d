"""Reductions and scans across a warp. Stored pickles name this module."""

import builtins
import operator
from collections.abc import Callable
from typing import Any, TypeVar

from numba_ext._device.collectives import across_warp
from numba_ext._device.collectives.collective import Collective
from numba_ext._device.intrinsics import public
from numba_ext._device.masks import FULL_MASK

T = TypeVar("T")
Op = Callable[[Any, Any], Any]

_LANES = ("mask", "width")
_REDUCE = Collective("warp.reduce", across_warp.reduce, _LANES)
_SUM = Collective("warp.sum", across_warp.reduce, _LANES, operator.add)
_MIN = Collective("warp.min", across_warp.reduce, _LANES, builtins.min)
_MAX = Collective("warp.max", across_warp.reduce, _LANES, builtins.max)
_INCLUSIVE = Collective("warp.inclusive_scan", across_warp.inclusive_scan, _LANES)
_EXCLUSIVE = Collective("warp.exclusive_scan", across_warp.exclusive_scan, ("initial", *_LANES))


@public("warp", _REDUCE.typer)
def reduce(value: T, op: Op, mask: int = FULL_MASK, width: int = 32) -> T:
    """Combine the values of the caller's group in lane order. Every lane gets the result.

    `op` is ``operator.add``, ``mul``, ``and_``, ``or_``, ``xor``, ``min``, ``max`` or an
    associative device function. The result has the type of `value`.
    """
    return _REDUCE.simulate(value, op, mask, width)


@public("warp", _SUM.typer)
def sum(value: T, mask: int = FULL_MASK, width: int = 32) -> T:
    """The sum, in the type of `value`. To count bools, use ``popc(ballot(p))``."""
    return _SUM.simulate(value, mask, width)


@public("warp", _MIN.typer)
def min(value: T, mask: int = FULL_MASK, width: int = 32) -> T:
    """The least value, ignoring NaN. Tuples compare item by item, as in Python."""
    return _MIN.simulate(value, mask, width)


@public("warp", _MAX.typer)
def max(value: T, mask: int = FULL_MASK, width: int = 32) -> T:
    """The greatest value, ignoring NaN. Tuples compare item by item, as in Python."""
    return _MAX.simulate(value, mask, width)


@public("warp", _INCLUSIVE.typer)
def inclusive_scan(value: T, op: Op = operator.add, mask: int = FULL_MASK, width: int = 32) -> T:
    """Combine the values of the group's lanes up to and including the caller's."""
    return _INCLUSIVE.simulate(value, op, mask, width)


@public("warp", _EXCLUSIVE.typer)
def exclusive_scan(
    value: T, op: Op = operator.add, initial: Any = 0, mask: int = FULL_MASK, width: int = 32
) -> T:
    """Combine `initial` and the values of the group's lanes below the caller's."""
    return _EXCLUSIVE.simulate(value, op, initial, mask, width)
