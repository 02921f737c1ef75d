"""What the simulated threads' stacks tell: the user's line, and whether a debugger is there."""

import sys
from collections.abc import Iterable
from typing import Any

_INTERNAL_MODULES = ("numba_ext", "numba", "numba_cuda", "threading", "numpy")
_DEBUGGERS = ("bdb", "pdb", "pydevd", "_pydevd_bundle")


def _frames(frame: Any) -> Iterable[tuple[str, Any]]:
    while frame is not None:
        yield frame.f_globals.get("__name__", "").partition(".")[0], frame
        frame = frame.f_back


def source_line() -> str:
    """Where the user's code called into ours."""
    for package, frame in _frames(sys._getframe()):
        if package not in _INTERNAL_MODULES:
            return f"{frame.f_code.co_filename}:{frame.f_lineno}"
    return "an unknown line"


def is_being_debugged() -> bool:
    frames = sys._current_frames().values()
    return any(package in _DEBUGGERS for frame in frames for package, _ in _frames(frame))
