"""The stack of the thread that has the focus."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator

import gdb

_GENERATED = re.compile(r"<(numba_ext|__nx_\w+)>$")
UNRELIABLE = "cuda-gdb misreads this frame from inside inlined C++; `finish` that first"


def stack() -> list[gdb.Frame]:
    """The innermost first. Empty if nothing is running."""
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
    """In the C++ that is generated between Python and a linked function."""
    symtab = frame.find_sal().symtab
    return bool(symtab and _GENERATED.search(symtab.filename))


def is_reliable(frame: gdb.Frame) -> bool:
    """cuda-gdb counts inlined frames as calls, so takes a callee for the outermost one."""
    if not frame.level():
        return True
    calls = [each.level() for each in stack() if each.type() != gdb.INLINE_FRAME]
    return all(level < len(calls) - 1 for level in calls if level < frame.level())


def require_reliable() -> None:
    if not is_reliable(gdb.selected_frame()):
        raise gdb.error(UNRELIABLE)


@contextlib.contextmanager
def silence() -> Iterator[None]:
    """gdb announces each stop and each change of focus, even when a command's output is kept."""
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
