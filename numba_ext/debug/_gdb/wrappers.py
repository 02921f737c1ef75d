"""Passing through the C++ that is generated between Python and a linked function."""

from __future__ import annotations

import re

import gdb

from .expressions import is_python, silence

_GENERATED = re.compile(r"<(numba_ext|__nx_\w+)>$")
# A struct is copied in a loop, but no wrapper is nearly this long.
_MOST_STEPS = 10_000
_was_in_python = False


def is_wrapper(frame: gdb.Frame) -> bool:
    symtab = frame.find_sal().symtab
    return bool(symtab and _GENERATED.search(symtab.filename))


def _innermost() -> gdb.Frame | None:
    try:
        return gdb.newest_frame()
    except gdb.error:
        return None


def _is_held_here() -> bool:
    return bool(re.search(r"at breakpoint|signal", gdb.execute("info program", to_string=True)))


def _is_passing_through() -> bool:
    frame = _innermost()
    return bool(frame and is_wrapper(frame)) and not _is_held_here()


def after_stop() -> None:
    """From Python, go on into the function. From the function, go on back to Python."""
    global _was_in_python
    if _is_passing_through():
        with silence():
            for _ in range(_MOST_STEPS):
                gdb.execute("step" if _was_in_python else "finish", to_string=True)
                if not _is_passing_through():
                    break
        if _is_held_here():
            gdb.execute("info program")
        gdb.execute("frame")
    frame = _innermost()
    _was_in_python = bool(frame and is_python(frame))


def after_moving(command: str) -> None:
    """After `up` or `down`."""
    if is_wrapper(gdb.selected_frame()):
        while is_wrapper(gdb.selected_frame()):
            gdb.execute(f"{command}-silently")
        gdb.execute("frame")
