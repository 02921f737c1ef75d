"""Votes and matches across a warp. Stored pickles name this module."""

from typing import Any

from numba_ext._device import votes
from numba_ext._device.intrinsics import public
from numba_ext._device.masks import FULL_MASK


@public("warp", votes.ALL.typer)
def all(predicate: Any, mask: int = FULL_MASK) -> bool:
    """Whether `predicate` is nonzero in every lane of `mask`."""
    return votes.ALL.simulate(predicate, mask)


@public("warp", votes.ANY.typer)
def any(predicate: Any, mask: int = FULL_MASK) -> bool:
    """Whether `predicate` is nonzero in some lane of `mask`."""
    return votes.ANY.simulate(predicate, mask)


@public("warp", votes.EQ.typer)
def eq(predicate: Any, mask: int = FULL_MASK) -> bool:
    """Whether `predicate` is nonzero in every lane of `mask`, or in none."""
    return votes.EQ.simulate(predicate, mask)


@public("warp", votes.BALLOT.typer)
def ballot(predicate: Any, mask: int = FULL_MASK) -> int:
    """The lanes of `mask` where `predicate` is nonzero, as a non-negative integer."""
    return votes.BALLOT.simulate(predicate, mask)


@public("warp", votes.MATCH_ANY.typer)
def match_any(value: Any, mask: int = FULL_MASK) -> int:
    """The lanes of `mask` whose `value` has the same bits as the caller's."""
    return votes.MATCH_ANY.simulate(value, mask)


@public("warp", votes.MATCH_ALL.typer)
def match_all(value: Any, mask: int = FULL_MASK) -> bool:
    """Whether `value` has the same bits in every lane of `mask`."""
    return votes.MATCH_ALL.simulate(value, mask)
