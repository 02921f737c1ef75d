"""Questions about the stack of the thread that has the focus."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator

import gdb

_GENERATED = re.compile(r"<(numba_ext|__nx_\w+)>$")
UNRELIABLE = "cuda-gdb misreads this frame from inside inlined C++; `finish` that first"


def stack() -> list[gdb.Frame]:
    """Return the frames, the innermost first, or none if nothing is running."""
    frames = []
    with contextlib.suppress(gdb.error):
        frame = gdb.newest_frame()
        while frame:
            frames.append(frame)
            frame = frame.older()
    return frames


def is_python(frame: gdb.Frame) -> bool:
    symtab = frame.find_sal().symtab
    return bool(symtab) and "numba_ext" in (symtab.producer or "")


def is_wrapper(frame: gdb.Frame) -> bool:
    """Whether a frame is in the C++ that is generated between Python and a linked function."""
    symtab = frame.find_sal().symtab
    return bool(symtab and _GENERATED.search(symtab.filename))


def is_reliable(frame: gdb.Frame) -> bool:
    """Whether cuda-gdb reads this frame's variables correctly.

    It counts inlined frames as calls, so takes a callee for the outermost one.
    """
    if not frame.level():
        return True
    calls = [each.level() for each in stack() if each.type() != gdb.INLINE_FRAME]
    return all(level < len(calls) - 1 for level in calls if level < frame.level())


def require_reliable() -> None:
    if not is_reliable(gdb.selected_frame()):
        raise gdb.error(UNRELIABLE)


@contextlib.contextmanager
def silence() -> Iterator[None]:
    """Keep gdb from announcing stops and changes of focus.

    It announces each, even when a command's output is kept.
    """
    was_silent = gdb.parameter("suppress-cli-notifications")
    gdb.execute("set suppress-cli-notifications on")
    try:
        yield
    finally:
        gdb.execute(f"set suppress-cli-notifications {'on' if was_silent else 'off'}")


def focused_lane() -> int:
    found = re.search(r"lane (\d+)", gdb.execute("cuda lane", to_string=True))
    if not found:
        raise gdb.GdbError("The focus is not on a kernel.")
    return int(found[1])
