"""Passing through the C++ that is generated between Python and a linked function."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any

import gdb

from . import frames

# A struct is copied in a loop, but no wrapper is nearly this long.
_MOST_STEPS = 10_000
_was_in_python = False


def _innermost_is(test: Callable[[gdb.Frame], bool]) -> bool:
    try:
        return test(gdb.newest_frame())
    except gdb.error:
        return False


def _is_held_here() -> bool:
    return bool(re.search(r"at breakpoint|signal", gdb.execute("info program", to_string=True)))


def _is_passing_through() -> bool:
    return _innermost_is(frames.is_wrapper) and not _is_held_here()


def after_stop() -> None:
    """If the program stopped in a wrapper, run on until it is out.

    From Python, it goes on into the function. From the function, it goes on back to Python.
    """
    global _was_in_python
    if _is_passing_through():
        with frames.silence():
            for _ in range(_MOST_STEPS):
                gdb.execute("step" if _was_in_python else "finish", to_string=True)
                if not _is_passing_through():
                    break
        if _is_held_here():
            gdb.execute("info program")
        # Other warps have run too, and gdb's word that one took the focus was silenced.
        for command in ("cuda block thread", "frame") if frames.stack() else ("info program",):
            gdb.execute(command)
    _was_in_python = _innermost_is(frames.is_python)


def after_moving(command: str) -> None:
    """Repeat `command`, which is `up` or `down`, until the selected frame is not a wrapper."""
    if frames.is_wrapper(gdb.selected_frame()):
        while frames.is_wrapper(gdb.selected_frame()):
            gdb.execute(f"{command}-silently")
        gdb.execute("frame")


class Hiding:
    """A frame filter that hides the wrappers. `backtrace -no-filters` shows them."""

    name, priority = "numba_ext", 100

    @property
    def enabled(self) -> bool:
        # With any filter on, gdb leaves out a kernel's grid.
        return any(map(frames.is_wrapper, frames.stack()[1:]))

    def filter(self, decorated: Iterator[Any]) -> Iterator[Any]:
        for each in decorated:
            frame = each.inferior_frame()
            if not (frame.level() and frames.is_wrapper(frame)):
                yield each
