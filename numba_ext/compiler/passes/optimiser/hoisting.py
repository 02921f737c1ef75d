"""Making a loop's bounds checks once, before it, for the lowest and highest index that it has.

NVVM does not unroll a loop with a way out at each access, nor start its loads together. A thread
that fails the early test takes a copy that has all the checks, so it fails where Python would.
"""

from typing import NamedTuple

from llvmlite import ir

from numba_ext._device.values import LONG
from numba_ext.compiler.assumptions import SMALL
from numba_ext.compiler.passes.optimiser import copies
from numba_ext.compiler.passes.optimiser.effects import failures_after, is_failure
from numba_ext.compiler.passes.optimiser.graph import (
    BOOLEAN,
    Block,
    Graph,
    Value,
    in_order,
    integer,
    order_of,
)
from numba_ext.compiler.passes.optimiser.intervals import Intervals
from numba_ext.compiler.passes.optimiser.simplifying import simplify

_MOST_COPIED, _MOST_LEVELS, _MOST_DEPTH = 1500, 4, 12
_LARGEST_TERM, _LARGEST_SUM = 2**40, 2**62
# None of these can trap, so they may be computed before the loop.
_PURE = frozenset(
    {"add", "sub", "mul", "and", "or", "xor", "floordiv", "mod", "udiv", "urem", "wrap"}
    | {"sext", "zext", "trunc", "icmp", "select", "register"}
)


def hoist_checks(graph: Graph, intervals: Intervals) -> None:
    """Replace the checks in loops with tests before them, where their indices can be bounded.

    `intervals` are those of the best variant. A check that they decide needs no early test.
    """
    undecided = {block.end for block, targets in intervals.edges.items() if len(targets) == 2}
    for _ in range(_MOST_LEVELS):
        made: list[copies.Copy] = []
        passing: list[Block] = []
        taken: set[Block] = set()
        counted_by = copies.headers_by_trips(graph)
        for header in graph.blocks:  # Outer loops come first.
            if header.is_rare or header in taken or not (loop := header.loop()):
                continue
            if not (
                header.has_one_entry() and copies.may_be_copied(loop, counted_by, _MOST_COPIED)
            ):
                continue
            test = _EarlyTest(header, loop)
            checks = [x for x in in_order(loop) if not x.is_rare and failures_after([x])]
            if covered := [x for x in checks if x.end in undecided and test.covers(x)]:
                # It may be only those checks that have decided others on the same axis.
                extents = set(map(_extent_in, covered))
                others = (x for x in checks if x.end not in undecided and _extent_in(x) in extents)
                covered += filter(test.covers, others)
                made.append(copies.copy_loop(header, loop, test.values()))
                taken |= loop
                passing += covered
        if not made:
            return
        for block in passing:
            block.jump(block.targets[is_failure(block.targets[0])], block.end.place)
        copies.merge_results(graph, made)
        simplify(graph)


def _counts_trips(value: Value, header: Block) -> bool:
    if value not in header.phis or not header.has_one_entry():
        return False
    later = (value.incoming(latch) for latch in header.latches())
    return all(x.op == "add" and x.args == [value, integer(64, 1)] for x in later)


def _extent_in(check: Block) -> Value:
    (condition,) = check.end.args
    return condition.args[1] if condition.op == "icmp" else condition


class _Unbounded(Exception):
    """An index has no bounds that can be computed before its loop."""


class _Bounds(NamedTuple):
    low: Value
    high: Value
    magnitude: int
    """A limit on their absolute values, if the test holds. It shows that nothing wraps around."""


class _EarlyTest:
    """The test before one loop. If it holds, so does each check that it `covers`, on every trip."""

    def __init__(self, header: Block, loop: set[Block]) -> None:
        self._place = header.end.place
        self._inside = {value for block in loop for value in (*block.phis, *block.values)}
        tests = ((x, x.end.args[0]) for x in loop if x.end.op == "branch")
        self._ranges = {
            test.args[1]: (block, test.args[2])
            for block, test in tests
            if test.op == "in_range" and test.args[1] in block.phis
        }
        self._headers = {phi: block for block in loop if block.latches() for phi in block.phis}
        self._values: list[Value] = []
        self._conditions: list[Value] = []

    def values(self) -> list[Value]:
        passes = integer(1, 1)
        for condition in self._conditions:
            passes = self._add("and", BOOLEAN, passes, condition)
        return self._values

    def covers(self, block: Block) -> bool:
        """Take in the check that a block ends with, if it has one and that can be done."""
        failures = failures_after([block])
        if len(failures) != 1 or not (found := block.condition_for(failures[0])):
            return False
        counts = len(self._values), len(self._conditions)
        try:
            self._require_passing(block, *found)
        except _Unbounded:
            del self._values[counts[0] :], self._conditions[counts[1] :]
            return False
        return True

    def _require_passing(self, block: Block, condition: Value, fails_if: bool) -> None:
        if early := self._early(condition, 0):
            self._conditions.append(self._add("xor", BOOLEAN, early, integer(1, fails_if)))
            return
        if not (fails_if and condition.op == "icmp" and condition.data == "uge"):
            raise _Unbounded
        index, extent = condition.args
        if extent.bits != 64 or not (size := self._early(extent, 0)):
            raise _Unbounded
        wraps = index.op == "wrap" and index.args[1] is extent
        low, high, _ = self._bounds(index.args[0] if wraps else index, block, 0)
        self._require("sge", size, 0)
        self._require("sge", low, self._long("sub", 0, size) if wraps else 0)
        self._require("slt", high, size)

    def _early(self, value: Value, depth: int) -> Value | None:
        """Return a value that is the same on every trip as it is computed before the loop."""
        if value not in self._inside:
            return value
        if value.op not in _PURE or not value.bits or depth > _MOST_DEPTH:
            return None
        operands = []
        for each in value.args:
            if not (early := self._early(each, depth + 1)):
                return None
            operands.append(early)
        return self._add(value.op, value.type, *operands, data=value.data)

    def _bounds(self, value: Value, user: Block, depth: int) -> _Bounds:
        """Return what holds of a signed integer in the block that uses it. Raises _Unbounded."""
        if value.op == "integer":
            return self._checked(integer(64, value.data), integer(64, value.data), abs(value.data))
        if depth > _MOST_DEPTH or value.bits < 32:
            raise _Unbounded
        if early := self._early(value, depth):
            early = early if value.bits == 64 else self._long("sext", early)
            self._require("sge", early, -_LARGEST_TERM)
            self._require("sle", early, _LARGEST_TERM)
            return _Bounds(early, early, _LARGEST_TERM)
        if value in self._ranges:
            return self._of_range(*self._ranges[value], user, depth)
        if value.bits != 64:
            raise _Unbounded
        if value in self._headers:
            return self._of_counter(value, user, depth)

        def of(operand: Value) -> _Bounds:
            return self._bounds(operand, user, depth + 1)

        op, args = value.op, value.args
        if op == "sext":
            return of(args[0])
        if op == "mod":
            divisor = self._positive(of(args[1]))
            return _Bounds(integer(64, 0), self._long("sub", divisor.high, 1), divisor.magnitude)
        if op == "floordiv" and args[1].op == "integer" and args[1].data > 0:
            low, high, magnitude = of(args[0])
            return _Bounds(self._long(op, low, args[1]), self._long(op, high, args[1]), magnitude)
        if order := order_of(value):
            one, other = map(of, args[1:])
            ends = [self._extreme(order, x, y) for x, y in zip(one[:2], other[:2], strict=True)]
            return _Bounds(ends[0], ends[1], max(one.magnitude, other.magnitude))
        if op == "mul":
            return self._product(*map(of, args))
        if op not in ("add", "sub"):
            raise _Unbounded
        one, other = map(of, args)
        lower, higher = (other.low, other.high) if op == "add" else (other.high, other.low)
        low, high = self._long(op, one.low, lower), self._long(op, one.high, higher)
        return self._checked(low, high, one.magnitude + other.magnitude)

    def _of_range(self, header: Block, trips: Value, user: Block, depth: int) -> _Bounds:
        if not (header.targets[0].dominates(user) and len(header.targets[0].sources) == 1):
            raise _Unbounded  # The variable may have passed its end.
        if all(each.op == "integer" for each in trips.args):
            first, stop, step = (each.data for each in trips.args)
            taken = range(first, stop, step) if step else ()
            if not taken or max(abs(first), abs(stop)) >= SMALL:
                raise _Unbounded
            low, high = sorted((taken[0], taken[-1]))
            return _Bounds(integer(64, low), integer(64, high), SMALL)
        start, end = (self._bounds(each, user, depth + 1) for each in trips.args[:2])
        if trips.bits < 64:  # Or else their distance could wrap around.
            self._require("sge", start.low, 0)
            self._require("sge", end.low, -1)
            self._require("sle", start.high, SMALL)
            self._require("sle", end.high, SMALL)
        magnitude, stride = max(start.magnitude, end.magnitude) + 1, trips.args[2]
        if stride.op == "integer" and stride.data < 0:
            return self._checked(self._long("add", end.low, 1), start.high, magnitude)
        self._positive(self._bounds(stride, user, depth + 1))
        return self._checked(start.low, self._long("sub", end.high, 1), magnitude)

    def _of_counter(self, counter: Value, user: Block, depth: int) -> _Bounds:
        """Bound a count of trips, as `enumerate` has, by the test that ends an array's iterator."""
        header = self._headers[counter]
        if not (_counts_trips(counter, header) and user in header.loop() - {header}):
            raise _Unbounded
        tested = [set(latch.conditions_on(header, header)) for latch in header.latches()]
        (onward,) = (target for target in user.targets if not is_failure(target))
        for test, truth in user.conditions_on(onward, header):
            is_limit = truth and test.op == "icmp" and test.data == "slt"
            if (
                is_limit
                and all((test, True) in each for each in tested)
                and _counts_trips(test.args[0], header)
            ):
                ends = (x.incoming(header.parent) for x in (counter, test.args[0]))
                start, first, limit = (
                    self._bounds(x, user, depth + 1) for x in (*ends, test.args[1])
                )
                last_trip = self._long("sub", self._long("sub", limit.high, first.low), 1)
                magnitude = start.magnitude + first.magnitude + limit.magnitude + 1
                return self._checked(start.low, self._long("add", start.high, last_trip), magnitude)
        raise _Unbounded

    def _product(self, one: _Bounds, other: _Bounds) -> _Bounds:
        for factor, rest in (one, other), (other, one):
            if factor.low is factor.high and factor.low.op == "integer":
                ends = [self._long("mul", factor.low, end) for end in rest[:2]]
                low, high = reversed(ends) if factor.low.data < 0 else ends
                return self._checked(low, high, factor.magnitude * rest.magnitude)
        for factor in one, other:
            self._require("sge", factor.low, 0)
            self._require("sle", factor.high, SMALL)
        low, high = self._long("mul", one.low, other.low), self._long("mul", one.high, other.high)
        return _Bounds(low, high, SMALL * SMALL)

    def _positive(self, bounds: _Bounds) -> _Bounds:
        self._require("sgt", bounds.low, 0)
        return bounds

    def _checked(self, low: Value, high: Value, magnitude: int) -> _Bounds:
        if magnitude > _LARGEST_SUM:
            raise _Unbounded
        return _Bounds(low, high, magnitude)

    def _extreme(self, order: str, one: Value, other: Value) -> Value:
        return self._long("select", self._add("icmp", BOOLEAN, one, other, data=order), one, other)

    def _require(self, predicate: str, left: Value, right: Value | int) -> None:
        right = integer(64, right) if isinstance(right, int) else right
        self._conditions.append(self._add("icmp", BOOLEAN, left, right, data=predicate))

    def _long(self, op: str, *operands: Value | int) -> Value:
        return self._add(op, LONG, *(integer(64, x) if isinstance(x, int) else x for x in operands))

    def _add(self, op: str, kind: ir.Type, *operands: Value, data: object = None) -> Value:
        self._values.append(Value(op, kind, list(operands), data, self._place))
        return self._values[-1]
