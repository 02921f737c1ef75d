"""`min` and `max` of sums of 32-bit integers, as in dynamic programming.

Such a sum needs 33 bits, so comparing two takes many instructions. But ``min(x + p, y + q)`` is
``min(x, y + (q - p)) + p``, and the inner sum can stop at the highest int32, since `x` then wins.
"""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from numba_ext.compiler.passes.optimiser import spans
from numba_ext.compiler.passes.optimiser.graph import BOOLEAN, Graph, Value, integer, order_of
from numba_ext.compiler.passes.optimiser.intervals import Intervals
from numba_ext.compiler.passes.optimiser.lines import Lines
from numba_ext.compiler.passes.optimiser.spans import INT32, Span, within

_MOST_DEPTH = 4


def share_terms(graph: Graph) -> bool:
    """Turn ``min(a + p, c, b + p)`` into ``min(min(a, b) + p, c)``. Return whether any changed."""
    has_changed = False
    for block in graph.blocks:
        values, block.values = block.values, []
        for value in values:
            if (order := order_of(value)) and _regroup(value, order, block.values):
                has_changed = True
            else:
                block.values.append(value)
    return has_changed


def _regroup(extreme: Value, order: str, earlier: list[Value]) -> bool:
    """Replace it with values appended to `earlier`, if any of its candidates share a term."""
    groups: dict[object, list[Value]] = {}
    for each in dict.fromkeys(_candidates(extreme, order, 0)):
        terms = [term.latest() for term in each.args]
        cannot_wrap = each.op in ("add", "sub") and all(_is_short(term, 0) for term in terms)
        groups.setdefault((each.op, terms[1]) if cannot_wrap else each, []).append(each)
    if all(len(group) == 1 for group in groups.values()):
        return False

    def made(op: str, args: list[Value], data: object = None) -> Value:
        kind = BOOLEAN if op == "icmp" else extreme.type
        earlier.append(Value(op, kind, args, data, extreme.place))
        return earlier[-1]

    def better(one: Value, other: Value) -> Value:
        return made("select", [made("icmp", [other, one], order), other, one])

    def best_in(group: list[Value]) -> Value:
        if len(group) == 1:
            return group[0]
        base = functools.reduce(better, (each.args[0].latest() for each in group))
        return made(group[0].op, [base, group[0].args[1].latest()], group[0].data)

    extreme.replacement = functools.reduce(better, map(best_in, groups.values()))
    return True


def _candidates(value: Value, order: str, depth: int) -> Iterator[Value]:
    if depth < _MOST_DEPTH and order_of(value) == order:
        for arm in value.args[:0:-1]:
            yield from _candidates(arm.latest(), order, depth + 1)
    else:
        yield value


def _is_short(value: Value, depth: int) -> bool:
    """Whether it has at most 32 bits, whatever the launch."""
    if value.op == "select" and depth < _MOST_DEPTH:
        return all(_is_short(arm.latest(), depth + 1) for arm in value.args[1:])
    if value.op in ("sext", "zext"):
        return value.args[0].bits <= 32
    return value.op == "integer" and INT32[0] <= value.data <= INT32[1]


class _Split(NamedTuple):
    """A value as an int32, its base, plus or minus another, its offset."""

    value: Value
    base: Span
    offset: Value = integer(64, 0)
    op: str = "add"
    reach: Span = (0, 0)
    """What the offset adds."""


class _Plan(NamedTuple):
    order: str
    kept: _Split
    """The side whose offset the result has."""
    moved: _Split
    needs_clamp: bool


class Extremes:
    """The minima and maxima that can be had from the low halves of operands that do not fit them.

    `low` has a value's low half written, and returns its name.
    """

    def __init__(self, intervals: Intervals, low: Callable[[Value], str]) -> None:
        self._intervals, self._low = intervals, low
        self._plans: dict[Value, _Plan] = {}
        self._results: dict[Value, _Split] = {}
        for value in intervals.operands:
            if (order := order_of(value)) and (test := value.args[0]) in intervals.operands:
                compared = intervals.operands[test]
                if not spans.fits_32_bits(spans.hull(compared)):
                    self._try_to_narrow(value, order, *map(self._split, test.args, compared))

    def __contains__(self, value: Value) -> bool:
        return value in self._plans

    def _split(self, value: Value, span: Span) -> _Split:
        if value in self._results:
            return self._results[value]
        terms = self._intervals.operands.get(value, ()) if value.op in ("add", "sub") else ()
        if within(span, INT32) or not terms or not within(spans.hull(terms), INT32):
            return _Split(value, span)
        if value.op == "sub":
            return _Split(value, terms[0], value.args[1], "sub", spans.sub((0, 0), terms[1]))
        is_first_wider = terms[0][1] - terms[0][0] >= terms[1][1] - terms[1][0]
        base, offset = (0, 1) if is_first_wider else (1, 0)
        return _Split(value, terms[base], value.args[offset], "add", terms[offset])

    def _try_to_narrow(self, extreme: Value, order: str, one: _Split, other: _Split) -> None:
        if not within(spans.hull((one.base, other.base, one.reach, other.reach)), INT32):
            return
        # A clamp is exact for gaps that can only overflow on the side that loses.
        best, losing = (min, (0, INT32[1])) if order == "slt" else (max, (INT32[0], 0))
        for needs_clamp in False, True:
            for kept, moved in (one, other), (other, one):
                gap = spans.sub(moved.reach, kept.reach)
                shifted = spans.add(moved.base, gap)
                if within(gap, losing) if needs_clamp else within(shifted, INT32):
                    base = best(kept.base[0], shifted[0]), best(kept.base[1], shifted[1])
                    self._plans[extreme] = _Plan(order, kept, moved, needs_clamp)
                    self._results[extreme] = kept._replace(value=extreme, base=base)
                    return

    def write_low(self, out: Lines, extreme: Value) -> None:
        order, kept, moved, needs_clamp = self._plans[extreme]

        def better(one: str, other: str) -> str:
            return out.select(out.compare(order, one, other), one, other)

        x, p = self._write_parts(out, kept)
        y, q = self._write_parts(out, moved)
        if needs_clamp and within(spans.sub(moved.reach, kept.reach), (-1, 1)):
            # The bases decide, since 1 can make up for a difference but not reverse it.
            sides = self._low(moved.value), self._low(kept.value)
            out.select(out.compare(order, y, x), *sides)
            return
        gap = out.op("sub", q, p)
        if needs_clamp:
            y = better(y, out.op("sub", INT32[order == "slt"], gap))
        out.op("add", better(x, out.op("add", y, gap)), p)

    def write_full(self, out: Lines, extreme: Value) -> None:
        out.kind = "i32"
        parts = self._write_parts(out, self._results[extreme])
        out.kind = "i64"
        out.op("add nsw", *(out.assign(f"sext i32 {each} to i64") for each in parts))

    def _write_parts(self, out: Lines, split: _Split) -> tuple[str, str]:
        """Return the base, and what is added to it. LLVM sees that the subtraction undoes a sum."""
        added = out.op(split.op, 0, self._low(split.offset))
        return out.op("sub", self._low(split.value), added), added
