"""One expression, in each lane of the warp that has the focus."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator

import gdb

from . import expressions, values
from .printers import summarise

_WARP_SIZE = 32
_ROW = re.compile(r"^[ *]*(\d+)\s+(active|divergent|inactive)\s", re.MULTILINE)


def _quietly(command: str) -> str:
    return gdb.execute(command, to_string=True)


def _stack() -> list[gdb.Frame]:
    """The kernel first."""
    frames = [gdb.newest_frame()]
    while frames[0].older():
        frames.insert(0, frames[0].older())
    return frames


def _text_of(expression: str) -> str:
    """In Python's syntax where that fits, else in gdb's."""
    try:
        if expressions.is_python(gdb.selected_frame()) and "$" not in expression:
            return summarise(expressions.evaluate(expression))
        return summarise(values.to_python(gdb.parse_and_eval(expression)))
    except (SyntaxError, NameError):
        raise
    except Exception as error:  # An index may be out of bounds in some lanes only.
        return f"<{expressions.explain(error)}>"


def _in_lane(lane: int, is_active: bool, callers: list[str], expression: str) -> str:
    _quietly(f"cuda lane {lane}")
    stack = _stack()
    note = ""
    if not is_active:
        place = stack[-1].find_sal()
        where = f" at {place.symtab.filename}:{place.line}" if place.symtab else ""
        note = f"  (diverged{where})"
    if [frame.name() for frame in stack[: len(callers)]] != callers:
        return f"<not in {callers[-1]}>{note}"
    stack[len(callers) - 1].select()
    return _text_of(expression) + note


def across_the_warp(expression: str) -> Iterator[str]:
    """Lines of text. Neighbours with the same result share one."""
    home, stack = expressions.focused_lane(), _stack()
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
