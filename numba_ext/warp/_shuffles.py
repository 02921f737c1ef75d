"""The four shuffles, which read another lane's value. Stored pickles name this module."""

from typing import TypeVar

from numba_ext._device import shuffles
from numba_ext._device.intrinsics import public
from numba_ext._device.masks import FULL_MASK

T = TypeVar("T")


@public("warp", shuffles.INDEXED.typer)
def shfl(value: T, lane: int, mask: int = FULL_MASK, width: int = 32) -> T:
    """The `value` of lane ``lane % width`` in the caller's group."""
    return shuffles.INDEXED.simulate(value, lane, mask, width)


@public("warp", shuffles.UP.typer)
def shfl_up(value: T, delta: int, mask: int = FULL_MASK, width: int = 32) -> T:
    """The `value` from `delta` lanes below, or the caller's own if that is outside its group."""
    return shuffles.UP.simulate(value, delta, mask, width)


@public("warp", shuffles.DOWN.typer)
def shfl_down(value: T, delta: int, mask: int = FULL_MASK, width: int = 32) -> T:
    """The `value` from `delta` lanes above, or the caller's own if that is outside its group."""
    return shuffles.DOWN.simulate(value, delta, mask, width)


@public("warp", shuffles.XOR.typer)
def shfl_xor(value: T, lane_mask: int, mask: int = FULL_MASK, width: int = 32) -> T:
    """The `value` of lane ``laneid ^ lane_mask``, or the caller's own if that is past its group."""
    return shuffles.XOR.simulate(value, lane_mask, mask, width)
