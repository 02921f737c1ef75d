"""What is known of integers at one point of a function, from the tests that lead to it."""

import contextlib
from collections.abc import Iterator

from numba_ext.compiler.passes.optimiser import spans
from numba_ext.compiler.passes.optimiser.graph import Value
from numba_ext.compiler.passes.optimiser.spans import Span

Terms = frozenset[tuple[Value, int]]
Sum = tuple[Terms, int]
"""Values times their factors, and a constant. Nothing in it wraps around."""

_MOST_TERMS, _MOST_STEPS, _MOST_RELATIONS = 4, 3, 4
_NO_TERMS: Terms = frozenset()


def combined(one: Sum, other: Sum, factor: int) -> Sum:
    """Return `one` plus `factor` times `other`."""
    terms = dict(one[0])
    for value, times in other[0]:
        terms[value] = terms.get(value, 0) + factor * times
    return frozenset(term for term in terms.items() if term[1]), one[1] + factor * other[1]


def scaled(total: Sum, factor: int) -> Sum:
    return combined((_NO_TERMS, 0), total, factor)


class Facts:
    """Bounds on values and on their sums, so that ``i < n`` also tells that ``n - 1 - i >= 0``."""

    def __init__(self) -> None:
        self.spans: dict[Value, Span] = {}
        """What holds of each value wherever it is used."""
        self._sums: dict[Value, Sum] = {}
        self._bounds: dict[Terms, Span] = {}
        self._relations: dict[tuple[Value, bool], list[Terms]] = {}
        """For a value and a sign, the sums with it and others that have a bound, oldest first."""
        self._undo: list[tuple[Terms, Span | None]] = []

    def sum_of(self, value: Value) -> Sum:
        if value not in self._sums:
            is_number = value.op == "integer"
            self._sums[value] = (_NO_TERMS, value.data) if is_number else (_alone(value), 0)
        return self._sums[value]

    def difference(self, left: Value, right: Value) -> Sum:
        return combined(self.sum_of(left), self.sum_of(right), -1)

    def define(self, value: Value, total: Sum) -> None:
        if len(total[0]) <= _MOST_TERMS:
            self._sums[value] = total

    def of(self, value: Value) -> Span:
        """Return what holds of a value here."""
        if value.op == "integer":
            return value.data, value.data
        span = self.spans.get(value) or spans.whole(value.bits)
        return self.of_sum(self.sum_of(value), span) if self._bounds else span

    def of_sum(self, total: Sum, known: Span | None = None) -> Span:
        """Return what holds of a sum here, given what is `known` of it already."""
        terms, low = total
        high = low
        for value, times in terms:
            span = self.spans.get(value) or spans.whole(value.bits)
            if bound := self._bounds.get(_alone(value)):
                span = _tightened(span, bound)
            low, high = low + times * span[times < 0], high + times * span[times > 0]
        if bound := self._bounds.get(terms):
            low, high = _tightened((low, high), (bound[0] + total[1], bound[1] + total[1]))
        return _tightened(known, (low, high)) if known else (low, high)

    def is_never_negative(self, total: Sum, steps: int = _MOST_STEPS) -> bool:
        """Whether that follows from a chain of bounds: ``i + d``, if ``i >= r`` and ``d >= -r``."""
        if self.of_sum(total)[0] >= 0:
            return True
        for value, times in total[0] if steps else ():
            for terms in self._relations.get((value, times > 0), [])[-_MOST_RELATIONS:]:
                excess = terms, -self._bounds[terms][0]
                factor, remainder = divmod(times, dict(terms)[value])
                rest = combined(total, excess, -factor)
                is_simpler = not remainder and len(rest[0]) <= len(total[0])
                if is_simpler and self.is_never_negative(rest, steps - 1):
                    return True
        return False

    def bound(self, total: Sum, span: Span) -> None:
        """Note that a sum is in a span, from here until `forget`."""
        terms, constant = total
        if not terms or span[0] > span[1]:
            return
        low, high = span[0] - constant, span[1] - constant
        for key, new in (terms, (low, high)), (scaled(total, -1)[0], (-high, -low)):
            old = self._bounds.get(key)
            self._undo.append((key, old))
            self._bounds[key] = _tightened(old, new) if old else new
            for value, times in key if len(key) > 1 and not old else ():
                self._relations.setdefault((value, times > 0), []).append(key)

    def mark(self) -> int:
        return len(self._undo)

    def forget(self, mark: int) -> None:
        """Drop the bounds that were noted since a `mark`."""
        while len(self._undo) > mark:
            key, old = self._undo.pop()
            if old:
                self._bounds[key] = old
            else:
                del self._bounds[key]
                for value, times in key if len(key) > 1 else ():
                    self._relations[value, times > 0].pop()

    @contextlib.contextmanager
    def briefly(self) -> Iterator[None]:
        mark = self.mark()
        yield
        self.forget(mark)


def _alone(value: Value) -> Terms:
    return frozenset([(value, 1)])


def _tightened(span: Span, bound: Span) -> Span:
    """Return what both hold. A bound that contradicts is in code that never runs: ignore it."""
    low, high = spans.overlap(span, bound)
    return (low, high) if low <= high else span
