"""Checking what a block operation is made with."""

import operator
from typing import Any


def whole(owner: str, name: str, value: Any, least: int = 1, most: int = 2**24) -> int:
    """Return an argument as an int. Raise unless it is an integer from `least` to `most`."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{owner}: {name} must be an integer, got {value!r}")
    if not least <= (number := operator.index(value)) <= most:
        limit = f"at least {least}" if number < least else f"at most {most:,}"
        raise ValueError(f"{owner}: {name} must be {limit}, got {number:,}")
    return number
