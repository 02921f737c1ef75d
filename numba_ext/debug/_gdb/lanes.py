"""Evaluating one expression in each lane of the warp that has the focus."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Iterator

import gdb

from . import expressions, frames, values
from .printers import summarise

_WARP_SIZE = 32
_ROW = re.compile(r"^[ *]*(\d+)\s+(active|divergent|inactive)\s", re.MULTILINE)


def _quietly(command: str) -> str:
    return gdb.execute(command, to_string=True)


def _stack() -> list[gdb.Frame]:
    """Return the frames, the kernel's first."""
    return frames.stack()[::-1]


def _text_of(expression: str) -> str:
    """Return an expression's value or error as text, in Python's syntax if it fits, else gdb's."""
    try:
        if frames.is_python(gdb.selected_frame()):
            with contextlib.suppress(SyntaxError):
                return summarise(expressions.evaluate(expression))
        return summarise(values.to_python(gdb.parse_and_eval(expression)))
    except Exception as error:  # An index may be out of bounds in some lanes only.
        return f"<{expressions.explain(error)}>"


def _in_lane(lane: int, is_active: bool, callers: list[str], expression: str) -> str:
    _quietly(f"cuda lane {lane}")
    stack = _stack()
    note = ""
    if not is_active:
        places = [place for place in (frame.find_sal() for frame in stack) if place.symtab]
        where = f" at {places[-1].symtab.filename}:{places[-1].line}" if places else ""
        note = f"  (diverged{where})"
    if [frame.name() for frame in stack[: len(callers)]] != callers:
        return f"<not in {callers[-1]}>{note}"
    stack[len(callers) - 1].select()
    return _text_of(expression) + note


def across_the_warp(expression: str) -> Iterator[str]:
    """Yield lines that show each lane's result. Neighbours with the same result share one."""
    home, stack = frames.focused_lane(), _stack()
    depth = stack.index(gdb.selected_frame())
    callers = [frame.name() for frame in stack[: depth + 1]]
    states = {int(lane): state for lane, state in _ROW.findall(_quietly("info cuda lanes"))}
    try:
        texts = [
            "inactive"
            if states.get(lane, "inactive") == "inactive"
            else _in_lane(lane, states[lane] == "active", callers, expression)
            for lane in range(_WARP_SIZE)
        ]
    finally:
        _quietly(f"cuda lane {home}")
        _stack()[depth].select()
    for text, group in itertools.groupby(range(_WARP_SIZE), texts.__getitem__):
        lanes = list(group)
        span = f"{lanes[0]}-{lanes[-1]}" if len(lanes) > 1 else str(lanes[0])
        yield f"{'*' if home in lanes else ' '} {span:>5}  {text}"
