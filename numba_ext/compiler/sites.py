"""Where a checked kernel can fail, and the record in which its first failure is left."""

from typing import Any, NamedTuple

import numpy as np

RECORD_SYMBOL = "__nx_reporting_fault"
RECORD = np.dtype(
    [
        ("site", "u4"),  # Counted from 1. It stays 0 until a thread fails.
        ("stops", "u4"),  # Whether a debugger is there to stop for.
        ("number", "i8"),  # An index, or the status that a callee returned.
        ("size", "i8"),
        ("block", "u4", 3),
        ("thread", "u4", 3),
        ("arrivals", "u8"),  # Of blocks, at the grid's barriers.
    ]
)
RAISED_WITHIN = 0x4E580000
"""A function of Numba's or ours raises by returning this plus its site's number.

The user's function reports that, so the message has the user's line.
"""


class Site(NamedTuple):
    """A subscript, a `raise`, or a call that may return an error status."""

    place: str
    """As in "blur.py:14, in weigh"."""
    error: Any
    """The exception's class, or None for a call."""
    arguments: tuple[object, ...] = ()
    subject: str = ""
    """The array, for a subscript, or else the function that is called."""
    axis: int | None = None
    is_signed: bool = True

    def describe(self, number: object, size: object) -> str:
        """Return the place, and what went wrong there."""
        if self.error is None:
            return f"{self.place}: {self.subject} returned the error status {number}"
        if not self.subject:
            return ": ".join(map(str, (self.place, *self.arguments[:1])))
        axis = "" if self.axis is None else f"axis {self.axis} of "
        bounds = f"{axis}{self.subject!r} with size {size}"
        return f"{self.place}: index {number} is out of bounds for {bounds}"
