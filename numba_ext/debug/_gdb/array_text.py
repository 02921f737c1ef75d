"""The elements of an array, laid out as NumPy lays them out."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from .numbers import FLOATS, PARTS, rounded, shortest

_EDGE_ITEMS = 3
_WIDTH = 75
_PRECISION = 8
_SCIENTIFIC_FROM = {"bfloat16": 1e2, "float16": 1e3, "float32": 1e6, "float64": 1e8}


def array_text(
    shape: Sequence[int], dtype: str, read: Callable[[tuple[int, ...]], Any], limit: float
) -> str:
    """Return the elements as NumPy prints them after "array(".

    Past `limit` elements, only the edges are read.
    """
    if 0 in shape:
        return "[]"
    is_shortened = math.prod(shape) > limit
    axes = [_shown(count, is_shortened) for count in shape]
    places = list(itertools.product(*([x for x in axis if x is not None] for axis in axes)))
    values = [read(place) for place in places]
    texts = column(values, dtype)
    if not shape:
        return texts[0].strip()
    return _nest(dict(zip(places, texts)), axes, (), len("array("))


def _shown(count: int, is_shortened: bool) -> list[int | None]:
    if is_shortened and count > 2 * _EDGE_ITEMS:
        return [*range(_EDGE_ITEMS), None, *range(count - _EDGE_ITEMS, count)]
    return list(range(count))


def _nest(
    texts: dict[tuple[int, ...], str], axes: list[Any], place: tuple[int, ...], margin: int
) -> str:
    depth = len(place)
    indent = " " * (margin + depth + 1)
    if depth < len(axes) - 1:
        rows = (
            "..." if x is None else _nest(texts, axes, (*place, x), margin) for x in axes[depth]
        )
        return "[" + ("," + "\n" * (len(axes) - depth - 1) + indent).join(rows) + "]"
    # A row leaves room for every closing bracket.
    room, lines = _WIDTH - len(indent) - len(axes) - 1, [""]
    for index in axes[depth]:
        word = "..." if index is None else texts[(*place, index)]
        if lines[-1] and len(lines[-1]) + len(word) > room:
            lines[-1:] = lines[-1].rstrip(), ""
        lines[-1] += word + ", "
    return "[" + ("\n" + indent).join(lines)[:-2] + "]"


def column(values: Sequence[Any], dtype: str) -> list[str]:
    """Return the text of each value, all padded to one width."""
    if dtype in FLOATS:
        return _floats(values, dtype, "")
    if dtype in PARTS:
        reals = _floats([each.real for each in values], PARTS[dtype], "")
        imaginaries = _floats([each.imag for each in values], PARTS[dtype], "+")
        return [x + (y.rstrip() + "j").ljust(len(y) + 1) for x, y in zip(reals, imaginaries)]
    texts = [repr(each) for each in values]
    width = len("False") if dtype == "bool" else max(map(len, texts))
    return [text.rjust(width) for text in texts]


def _floats(values: Sequence[float], dtype: str, sign: str) -> list[str]:
    finite = [float(each) for each in values if math.isfinite(each)]
    sizes = [abs(each) for each in finite if each]
    is_scientific = bool(sizes) and (
        max(sizes) >= _SCIENTIFIC_FROM[dtype]
        or min(sizes) < rounded(1e-4, dtype)
        or rounded(max(sizes) / min(sizes), dtype) > 1000
    )
    texts = (_scientific if is_scientific else _positional)(finite, dtype, sign)
    width = max(map(len, texts), default=0)
    if len(finite) < len(values):
        width = max(width, len("inf") + (bool(sign) or -math.inf in values))
    remaining = iter(texts)
    return [
        (next(remaining) if math.isfinite(each) else f"{each:{sign}}").rjust(width)
        for each in values
    ]


def _fewest(value: float, dtype: str, style: str) -> tuple[float, int]:
    """What to print, and with how many decimals: the fewest that say it, or else eight."""
    short = shortest(value, dtype)
    for count in range(_PRECISION + 1):
        if float(f"{short:.{count}{style}}") == short:
            return short, count
    decimals = f"{value:.{_PRECISION}{style}}".partition(".")[2][:_PRECISION]
    return value, len(decimals.rstrip("0"))


def _positional(values: list[float], dtype: str, sign: str) -> list[str]:
    found = [_fewest(each, dtype, "f") for each in values]
    longest = max((count for _, count in found), default=0)
    return [f"{x:{sign}#.{count}f}" + " " * (longest - count) for x, count in found]


def _scientific(values: list[float], dtype: str, sign: str) -> list[str]:
    found = [_fewest(each, dtype, "e") for each in values]
    longest = max(count for _, count in found)
    chosen = (short if count == longest else x for x, (short, count) in zip(values, found))
    parts = [f"{each:{sign}#.{longest}e}".split("e") for each in chosen]
    width = max(len(exponent) for _, exponent in parts)
    return [f"{digits}e{int(exponent):+0{width}}" for digits, exponent in parts]
