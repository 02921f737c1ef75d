"""Arithmetic on intervals of integers. Nothing wraps around here: callers check that it fits."""

import functools
from collections.abc import Callable, Iterable

Span = tuple[int, int]
"""The lowest value and the highest."""

INT32: Span = (-(2**31), 2**31 - 1)
UINT32: Span = (0, 2**32 - 1)


@functools.cache
def whole(bits: int) -> Span:
    return (0, 1) if bits == 1 else (-(1 << bits - 1), (1 << bits - 1) - 1)


def within(inner: Span, outer: Span) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def fits_32_bits(span: Span) -> bool:
    return within(span, INT32) or within(span, UINT32)


def hull(spans: Iterable[Span]) -> Span:
    lows, highs = zip(*spans, strict=True)
    return min(lows), max(highs)


def overlap(one: Span, other: Span) -> Span:
    """Return what both hold. The low end is above the high one if that is nothing."""
    return max(one[0], other[0]), min(one[1], other[1])


def add(a: Span, b: Span) -> Span:
    return a[0] + b[0], a[1] + b[1]


def sub(a: Span, b: Span) -> Span:
    return a[0] - b[1], a[1] - b[0]


def mul(a: Span, b: Span) -> Span:
    corners = a[0] * b[0], a[0] * b[1], a[1] * b[0], a[1] * b[1]
    return min(corners), max(corners)


def _floordiv(a: Span, b: Span) -> Span:
    if b[0] < 0:
        largest = max(-a[0], a[1])
        return -largest, largest
    corners = [x // max(y, 1) for x in a for y in b] + [0] * (b[0] == 0)
    return min(corners), max(corners)


def _sdiv(a: Span, b: Span) -> Span | None:
    """Rounding towards 0 gives the floor, or one more for a negative number."""
    low, high = _floordiv(a, b)
    return (low, high + (a[1] < 0)) if b[0] > 0 else None


def _mod(a: Span, b: Span) -> Span:
    highest = max(b[1] - 1, 0)
    return min(b[0] + 1, 0), min(a[1], highest) if a[0] >= 0 else highest


def _udiv(a: Span, b: Span) -> Span | None:
    if a[0] < 0:
        return None
    return _floordiv(a, b) if b[0] >= 0 else (0, a[1])


def _urem(a: Span, b: Span) -> Span | None:
    return _mod(a, b) if b[0] >= 0 else (0, a[1]) if a[0] >= 0 else None


def _same_bits(a: Span, b: Span) -> Span:
    """Return all the numbers that need no more bits than these do."""
    low, high = hull((a, b))
    end = 1 << max(~low, high, 0).bit_length()
    return -end if low < 0 else 0, end - 1


def _and(a: Span, b: Span) -> Span:
    masks = [high for low, high in (a, b) if low >= 0]
    return (0, min(masks)) if masks else _same_bits(a, b)


def _or(a: Span, b: Span) -> Span:
    low, high = _same_bits(a, b)
    return max(a[0], b[0]) if low == 0 else low, high


def _wrap(index: Span, extent: Span) -> Span:
    if index[0] >= 0:
        return index
    wrapped = add((index[0], min(index[1], -1)), extent)
    return hull((wrapped, (0, index[1]))) if index[1] >= 0 else wrapped


BINARY: dict[str, Callable[[Span, Span], Span | None]] = {
    "add": add,
    "sub": sub,
    "mul": mul,
    "floordiv": _floordiv,
    "sdiv": _sdiv,
    "mod": _mod,
    "udiv": _udiv,
    "urem": _urem,
    "raw_udiv": _udiv,
    "raw_urem": _urem,
    "and": _and,
    "or": _or,
    "xor": _same_bits,
    "wrap": _wrap,
}
"""What each operation gives for operands in two spans, or None where that could be anything."""


def shifted(op: str, bits: int, value: Span, amount: Span) -> Span | None:
    if not within(amount, (0, bits - 1)):
        return None
    powers = 1 << amount[0], 1 << amount[1]
    if op == "shl":
        return mul(value, powers)
    is_unsigned = op == "lshr" and value[0] < 0
    return _floordiv((0, (1 << bits) - 1) if is_unsigned else value, powers)
