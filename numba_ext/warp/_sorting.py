"""Sorting across a warp."""

from typing import TypeVar

from numba_ext._device.intrinsics import public
from numba_ext._device.sorting import warp_sort

T = TypeVar("T")


@public("warp", warp_sort.typer)
def sort(value: T, descending: bool = False, width: int = 32) -> T:
    """Sort the values of the caller's group, and return the one that belongs in its lane.

    All 32 lanes must call it. Values compare as in `min` and `max`, so NaN comes last in either
    direction. Equal values may change places: to keep their order, sort ``(value, lane)``.
    """
    return warp_sort.simulate(value, descending, width)
