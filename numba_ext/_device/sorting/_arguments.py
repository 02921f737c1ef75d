"""Checking, in the simulator, who calls a sort and in which direction."""

from collections.abc import Iterable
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


def require_all(function: str, present: Iterable[int], count: int) -> None:
    if absent := set(range(count)) - set(present):
        noun, whole = ("lane", "warp") if function.startswith("warp") else ("thread", "block")
        raise Error(
            f"{function} at {scheduler.source_line()} needs {scheduler.spell_lanes(absent, noun)}, "
            f"which exited or never existed; every {noun} of the {whole} must call it"
        )
