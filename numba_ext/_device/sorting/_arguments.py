"""Checking, in the simulator, the direction of a sort."""

from typing import Any

import numpy as np

from numba_ext._device.simulator import scheduler
from numba_ext._errors import Error
from numba_ext._numba.api import TypingError


def flag(function: str, name: str, value: Any) -> bool:
    if not isinstance(value, int | np.integer | np.bool_):
        raise TypingError(f"{function}: '{name}' must be a bool, got {type(value).__name__}")
    return bool(value)


def require_one_direction(function: str, own: bool, other: bool) -> None:
    if own != other:
        raise Error(
            f"{function} at {scheduler.source_line()} needs the same 'descending' in all the "
            "threads that sort together"
        )
