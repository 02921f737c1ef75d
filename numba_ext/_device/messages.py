"""Wording that the messages of several intrinsics share."""

from collections.abc import Iterable


def one_of(choices: Iterable[object]) -> str:
    """Return the choices as "a, b or c"."""
    *others, last = map(str, choices)
    return f"{', '.join(others)} or {last}" if others else last
