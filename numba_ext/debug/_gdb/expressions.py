"""Evaluating Python's expressions over the variables of the selected frame."""

from __future__ import annotations

import builtins
import math
from typing import Any

import gdb

from . import frames, values

_BUILTINS = "abs all any bool complex divmod float int len list max min range round sum tuple"
_GRID_NAMES = ("threadIdx", "blockIdx", "blockDim", "gridDim")


class _Cuda:
    def __getattr__(self, name: str) -> Any:
        if name in _GRID_NAMES:
            return values.to_python(gdb.parse_and_eval(name))
        if name == "laneid":
            return frames.focused_lane()
        raise AttributeError(f"cuda has only {', '.join(_GRID_NAMES)} and laneid here")


class _Variables(dict):
    """The names that an expression sees: the selected frame's variables, and a few built in.

    It is a dict, since comprehensions look among globals, and those must be one.
    """

    def __missing__(self, name: str) -> Any:
        frame = gdb.selected_frame()
        symbol, _ = gdb.lookup_symbol(name, frame.block())
        # The host's libraries have global symbols by such names as `max` and `y1`.
        if symbol and symbol.needs_frame:
            frames.require_reliable()
            found = values.to_python(symbol.value(frame))
            if found is values.UNBOUND:
                raise UnboundLocalError(f"{name} has not been assigned")
            return found
        if name in _GRID_NAMES:
            return getattr(_Cuda(), name)
        if name in _BUILTINS.split():
            return getattr(builtins, name)
        if name in ("cuda", "math"):
            return _Cuda() if name == "cuda" else math
        raise NameError(f"{frame.name()} has no variable {name!r}")


def evaluate(text: str) -> Any:
    try:
        return eval(compile(text.strip(), "<expression>", "eval"), _Variables())
    except UnboundLocalError:
        if text.strip().isidentifier():
            return values.UNBOUND
        raise


def explain(error: Exception) -> str:
    if isinstance(error, (gdb.error, gdb.GdbError)):
        return str(error)
    return f"{type(error).__name__}: {error.args[0] if error.args else ''}"
