"""Shared arrays that report any use of a copy's target before its wait."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from numba_ext._device.simulator.frames import source_line
from numba_ext._errors import Error


@dataclass
class Copy:
    """One call of `memory.copy_async`, which each thread of the block makes in its own time."""

    source: np.ndarray
    target: np.ndarray
    line: str
    at_first: bytes
    """The part of the source that is copied, as it was at the call."""
    callers: set[int] = field(default_factory=set)


in_flight: list[Copy] = []
"""The running block's copies that no wait has covered yet. Blocks run one at a time."""


class SharedArray(np.ndarray):
    def __getitem__(self, key: Any) -> Any:
        found = super().__getitem__(key)
        # Making a view reads nothing.
        if in_flight and not isinstance(found, np.ndarray):
            check_use(self, "read", key)
        return found

    def __setitem__(self, key: Any, value: Any) -> None:
        if in_flight:
            check_use(self, "written", key)
        super().__setitem__(key, _to_read(value))

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if outputs := options.get("out", ()):
            options["out"] = tuple(map(_to_read, outputs))
        result = getattr(ufunc, method)(*map(_to_read, inputs), **options)
        return outputs[0] if len(outputs) == 1 else result


def check_use(array: np.ndarray, verb: str, key: Any = ...) -> None:
    """Raise if ``array[key]`` shares memory with the target of a copy in flight."""
    index, whole = key if isinstance(key, tuple) else (key,), np.asarray(array)
    # With an ellipsis, even one item is a view.
    touched = whole[index + (...,) * all(each is not ... for each in index)]
    for copy in list(in_flight):
        if np.shares_memory(touched, copy.target):
            raise Error(
                f"shared memory is {verb} at {source_line()} while memory.copy_async at "
                f"{copy.line} may be writing it; use it only after that copy's memory.wait, "
                "and put a barrier between its last use and the next copy"
            )


def _to_read(value: Any) -> Any:
    """Return a shared array as a plain one, whose items are all about to be read."""
    if not isinstance(value, SharedArray):
        return value
    if in_flight:
        check_use(value, "read")
    return np.asarray(value)
