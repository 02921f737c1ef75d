"""Interval analysis: the lowest and highest value of every integer, given the tests before it."""

from collections.abc import Collection, Mapping, Set

from numba_ext.compiler.assumptions import MOST_BLOCKS, SMALL
from numba_ext.compiler.passes.optimiser import spans
from numba_ext.compiler.passes.optimiser.facts import Facts, combined, scaled
from numba_ext.compiler.passes.optimiser.graph import Block, Graph, Value, order_of
from numba_ext.compiler.passes.optimiser.spans import INT32, UINT32, Span, whole, within

_REGISTERS: dict[str, Span] = {
    **dict.fromkeys(("tid.x", "tid.y"), (0, 1023)),
    **dict.fromkeys(("ntid.x", "ntid.y"), (1, 1024)),
    **dict.fromkeys(("ctaid.y", "ctaid.z"), (0, 65534)),
    **dict.fromkeys(("nctaid.y", "nctaid.z"), (1, 65535)),
    **{"tid.z": (0, 63), "ntid.z": (1, 64), "laneid": (0, 31), "warpsize": (32, 32)},
    **{"ctaid.x": (0, INT32[1] - 1), "nctaid.x": (1, INT32[1])},
}
_SMALL_REGISTERS = {**_REGISTERS, "ctaid.x": (0, MOST_BLOCKS - 1), "nctaid.x": (1, MOST_BLOCKS)}
_SMALL_PRODUCTS = {("ctaid.x", "ntid.x"): (0, SMALL - 1), ("nctaid.x", "ntid.x"): (1, SMALL)}
_OPPOSITE = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt", "eq": "ne", "ne": "eq"}
_GAINS_BY_SIGN = ("wrap", "mul", "floordiv", "mod")
_FAR = 1 << 256
_DIFFERENCES = {"lt": (-_FAR, -1), "le": (-_FAR, 0), "gt": (1, _FAR), "ge": (0, _FAR), "eq": (0, 0)}
"""What each comparison says of its left side minus its right."""
_LOWS = 0, -SMALL, INT32[0]
_HIGHS = SMALL, INT32[1] - 1, INT32[1], UINT32[1], whole(64)[1] - 1
"""Where a loop's variable is tried as it grows, before it is given its type's whole range.

One that has passed ``j < end`` is below its type's highest, so ``j + 1`` does not wrap around.
"""
_FLAG = (-1, 1)
"""What is tried first for a variable that flips, as in ``side = 1 - side``."""
_PATIENT_PASSES, _MOST_PASSES, _MOST_DEPTH = 6, 9, 6


class Intervals:
    """The findings for a graph, which is not changed.

    `given` has what holds of values that are not computed. `shapes` has each small array's extents.
    """

    def __init__(
        self,
        graph: Graph,
        given: Mapping[Value, Span] | None = None,
        is_small_grid: bool = False,
        shapes: Collection[Set[Value]] = (),
    ) -> None:
        self._graph, self._given, self._is_small_grid = graph, given or {}, is_small_grid
        self._shapes = shapes
        self._home = {phi: block for block in graph.blocks for phi in block.phis}
        tests = (value for value in graph.values() if value.op == "in_range")
        self._tests = {self._home[test.args[0]]: test for test in tests}
        self._trial: dict[Value, Span] = {}
        """For each loop's phis, a guess that a pass must confirm."""
        self._picks: list[Span] = []
        """A guess at all that lanes offer each other. They may meet at different calls."""
        self._passes = 0
        self._run_pass()
        while self._widen() | self._widen_picks():
            self._run_pass()

    def of(self, value: Value) -> Span:
        """Return what holds of a value wherever it is used."""
        if value.op == "integer":
            return value.data, value.data
        return self._facts.spans.get(value) or whole(value.bits)

    def _run_pass(self) -> None:
        self.operands: dict[Value, list[Span]] = {}
        """What holds of an operation's integer operands where it is."""
        self.edges: dict[Block, list[Block]] = {}
        """The blocks that can run, each with the targets that it can go to."""
        self.stepped: set[Value] = set()
        """The `in_range` tests that may compare the variable with the stop, and count no trips."""
        self.reduced: dict[Value, Span] = {}
        """For a `mod`, what holds of the dividend less the divisor."""
        self._passes += 1
        self._facts = facts = Facts()
        facts.spans.update(self._given)
        self._arriving: dict[Value, dict[Block, Span]] = {}
        self._most_trips: dict[Block, int] = {}
        scopes: list[tuple[Block, int]] = []
        for block in self._graph.blocks:
            while scopes and not scopes[-1][0].dominates(block):
                facts.forget(scopes.pop()[1])
            if block.sources and not any(block in self.edges.get(x, ()) for x in block.sources):
                continue
            scopes.append((block, facts.mark()))
            if len(block.sources) == 1 and (condition := block.parent.condition_for(block)):
                self._assume(*condition)
            self._enter(block)
            for value in block.values:
                self._visit(value)
            self._leave(block)

    def _enter(self, block: Block) -> None:
        is_header = bool(block.phis and block.latches())
        settled = self._enter_range(block, self._tests[block]) if block in self._tests else {}
        for phi in block.phis:
            if phi in settled:
                self._facts.spans[phi] = settled[phi]
                self._trial.pop(phi, None)
            elif phi.bits:
                span = spans.hull(self._arriving[phi].values())
                if is_header:
                    is_hopeless = self._passes >= _MOST_PASSES
                    guess = whole(phi.bits) if is_hopeless else self._trial.get(phi, span)
                    span = self._trial[phi] = spans.hull((span, guess))
                self._facts.spans[phi] = span

    def _enter_range(self, header: Block, test: Value) -> dict[Value, Span]:
        """Return the spans of a range loop's count and variable, which need no guessing."""
        count, variable, trips = test.args
        start, stop, step = self.operands[test] = list(map(self._facts.of, trips.args))
        everything, distance = whole(count.bits), spans.sub(stop, start)
        settled = dict.fromkeys((count, variable), everything)
        if within(distance, everything) and (step[0] > 0 or step[1] < 0):
            is_rising = step[0] > 0
            most = -(-distance[1] // step[0] if is_rising else distance[0] // -step[1])
            self._most_trips[header] = max(most, 0)
            if is_rising:
                reach = start[0], max(start[1], stop[1] - 1 + step[1])
            else:
                reach = min(start[0], stop[0] + 1 + step[0]), start[1]
            if within(reach, everything):
                settled[variable] = reach
                self.stepped.add(test)
        return settled

    def _leave(self, block: Block) -> None:
        facts, targets = self._facts, block.targets
        if block.end.op == "branch":
            low, high = facts.of(block.end.args[0])
            targets = targets[1 - high : 2 - low]
        elif block.end.op == "switch":
            self.operands[block.end] = [facts.of(block.end.args[0])]
        self.edges[block] = targets
        for target in targets:
            if phis := [phi for phi in target.phis if phi.bits]:
                with facts.briefly():
                    if condition := block.condition_for(target):
                        self._assume(*condition)
                    for phi in phis:
                        self._arriving.setdefault(phi, {})[block] = facts.of(phi.incoming(block))

    # Values

    def _visit(self, value: Value) -> None:
        facts, op, args = self._facts, value.op, value.args
        if op in ("sitofp", "uitofp") and args[0].bits:
            self.operands[value] = [facts.of(args[0])]
        elif op == "select":
            self._visit_select(value)
        elif op == "register":
            limits = _SMALL_REGISTERS if self._is_small_grid else _REGISTERS
            facts.spans.setdefault(value, limits[value.data])
        elif value.bits and args and all(each.bits for each in args) and op != "in_range":
            operands = self.operands[value] = list(map(facts.of, args))
            for side, (low, high) in enumerate(operands if op in _GAINS_BY_SIGN else ()):
                if low < 0 <= high and facts.is_never_negative(facts.sum_of(args[side])):
                    operands[side] = 0, high
            span = self._evaluate(value, operands)
            if span and within(span, whole(value.bits)):
                facts.spans[value] = span
                self._note_sum(value, operands)

    def _visit_select(self, value: Value) -> None:
        facts, (condition, *arms) = self._facts, value.args
        if not (value.bits and condition.bits):
            return
        low, high = facts.of(condition)
        self.operands[value], found = [(low, high)], []
        for truth in {low, high}:
            with facts.briefly():
                self._assume(condition, bool(truth))
                found.append(facts.of(arms[1 - truth]))
        facts.spans[value] = spans.hull(found)
        if order := order_of(value):
            for arm in (each for each in arms if each.op != "integer"):
                facts.bound(facts.difference(value, arm), _DIFFERENCES[order[1] + "e"])

    def _evaluate(self, value: Value, operands: list[Span]) -> Span | None:
        """Return what an operation gives, as if nothing wrapped around."""
        op, first, bits = value.op, operands[0], value.args[0].bits
        if op == "mul" and self._is_small_grid and (product := _product_of_registers(value)):
            return product
        if op == "mul" and any(_extents_in(value, shape) for shape in self._shapes):
            return 1, SMALL
        if op == "xor" and bits == 1 and operands[1] == (1, 1):
            return 1 - first[1], 1 - first[0]
        if op == "mod":
            difference = self._facts.difference(*value.args)
            self.reduced[value] = self._facts.of_sum(difference)
        if op in spans.BINARY:
            return spans.BINARY[op](*operands)
        if op in ("shl", "ashr", "lshr"):
            return spans.shifted(op, bits, *operands)
        if op == "picked":
            return spans.hull([operands[1], *self._picks])
        if op == "icmp":
            return self._decide(value, operands)
        if op == "zext":
            return first if first[0] >= 0 else (0, (1 << bits) - 1)
        if op == "sext" and bits == 1:
            return -first[1], -first[0]
        return first if op in ("sext", "trunc", "stride") else None

    def _note_sum(self, value: Value, operands: list[Span]) -> None:
        """Note a value that has not wrapped around as a sum of others, if it is one."""
        facts, op = self._facts, value.op
        if op not in ("add", "sub", "mul", "sext", "zext", "trunc", "wrap"):
            return
        first, *others = map(facts.sum_of, value.args)
        if op in ("add", "sub"):
            total = combined(first, others[0], 1 if op == "add" else -1)
            facts.define(value, total)
            facts.spans[value] = facts.of_sum(total, facts.spans[value])
        elif op == "mul":
            for factor, total in (first, others[0]), (others[0], first):
                if not factor[0]:
                    facts.define(value, scaled(total, factor[1]))
        elif op == "trunc" or (value.args[0].bits > 1 if op == "sext" else operands[0][0] >= 0):
            facts.define(value, first)

    def _decide(self, test: Value, operands: list[Span]) -> Span | None:
        if not _orders_as_signed(test, *operands):
            return None
        relation = test.data[-2:]
        total = self._facts.difference(*test.args)
        difference = self._facts.of_sum(total, spans.sub(*operands))
        for truth, each in enumerate((_OPPOSITE[relation], relation)):
            is_apart = difference[0] > 0 or difference[1] < 0
            if is_apart if each == "ne" else within(difference, _DIFFERENCES[each]):
                return truth, truth
        return None

    # Tests

    def _assume(self, value: Value, truth: bool, depth: int = 0) -> None:
        """Note what follows if a flag is true, which means not zero, or false."""
        facts, op, args = self._facts, value.op, value.args
        if op == "integer" or depth > _MOST_DEPTH or not within(self.of(value), (0, 1)):
            return
        facts.bound(facts.sum_of(value), (truth, truth))
        if op == "icmp":
            self._assume_comparison(value, truth, depth)
        elif op == "in_range" and truth:
            self._assume_in_range(value)
        elif op == "xor" and args[1].equals(1):
            self._assume(args[0], not truth, depth + 1)
        elif op in ("zext", "trunc", "and" if truth else "or"):
            for each in args:
                self._assume(each, truth, depth + 1)
        elif op == "phi" and not (block := self._home[value]).latches():
            # As in `ok = a and b`: if only one way in gives this outcome, its tests have passed.
            ways = [x for x, span in self._arriving[value].items() if span[0] <= truth <= span[1]]
            if len(ways) == 1:
                tested = [
                    (value.incoming(ways[0]), truth),
                    *ways[0].conditions_on(block, block.parent),
                ]
                for condition in reversed(tested):
                    self._assume(*condition, depth + 1)

    def _assume_comparison(self, test: Value, truth: bool, depth: int) -> None:
        facts, (left, right) = self._facts, test.args
        if not left.bits:
            return
        relation = test.data[-2:] if truth else _OPPOSITE[test.data[-2:]]
        if relation in ("gt", "ge"):
            left, right, relation = right, left, "l" + relation[1]
        lesser, greater = facts.of(left), facts.of(right)
        if relation in ("eq", "ne") and right.equals(0) and within(self.of(left), (0, 1)):
            self._assume(left, relation == "ne", depth + 1)
        elif relation == "ne":
            if greater[0] == greater[1] and greater[0] in lesser:
                self._relate(left, "gt" if greater[0] == lesser[0] else "lt", right)
        elif _orders_as_signed(test, lesser, greater):
            self._relate(left, relation, right)
        elif test.data[0] == "u" and greater[0] >= 0:
            facts.bound(facts.sum_of(left), (0, greater[1]))
            self._relate(left, relation, right)

    def _assume_in_range(self, test: Value) -> None:
        count, variable, trips = test.args
        if self._home[count] in self._most_trips:
            start, stop, _ = trips.args
            is_rising = self.operands[test][2][0] > 0
            self._relate(variable, "ge" if is_rising else "le", start)
            self._relate(variable, "lt" if is_rising else "gt", stop)

    def _relate(self, left: Value, relation: str, right: Value) -> None:
        facts, gap = self._facts, _DIFFERENCES[relation]
        sums = facts.sum_of(left), facts.sum_of(right)
        facts.bound(sums[0], spans.overlap(facts.of(left), spans.add(facts.of(right), gap)))
        facts.bound(sums[1], spans.overlap(facts.of(right), spans.sub(facts.of(left), gap)))
        if sums[0][0] and sums[1][0]:
            facts.bound(combined(*sums, -1), gap)
        for side in left, right:
            if side.op == "mul" and side in facts.spans:
                self._bound_factors(side)

    def _bound_factors(self, product: Value) -> None:
        """As in ``while d * d <= n``: no factor is above a product that has not wrapped around."""
        facts = self._facts
        if min(facts.of(factor)[0] for factor in product.args) > 0:
            highest = facts.of(product)[1]
            for factor in product.args:
                facts.bound(facts.sum_of(factor), (1, highest))

    # Loops

    def _widen(self) -> bool:
        """Enlarge each guess that its loop has outgrown. Return whether there was one."""
        outgrown = {}
        for phi in filter(self._arriving.__contains__, self._trial):
            needed = spans.hull(self._arriving[phi].values())
            if within(needed, self._trial[phi]):
                self._count_trips(phi)
            else:
                outgrown[phi] = needed
        has_grown = False
        for phi, needed in outgrown.items():
            guess, everything, total = self._trial[phi], whole(phi.bits), self._accumulated(phi)
            if total and within(total, guess):
                continue
            has_grown, is_patient = True, self._passes < _PATIENT_PASSES
            if total and is_patient and within(total, everything):
                self._trial[phi] = spans.hull((guess, total))
                continue
            is_settling = within(needed, _FLAG) or self._is_chosen(phi, guess)
            if is_patient and is_settling and not self._growth_in_trip(phi, 0):
                self._trial[phi] = spans.hull((guess, needed))
                continue
            lows = (x for x in _LOWS if x <= needed[0] and is_patient)
            highs = (x for x in _HIGHS if x >= needed[1] and is_patient)
            low = guess[0] if needed[0] >= guess[0] else next(lows, everything[0])
            high = guess[1] if needed[1] <= guess[1] else next(highs, everything[1])
            self._trial[phi] = spans.overlap((low, high), everything)
        return has_grown

    def _is_chosen(self, phi: Value, guess: Span) -> bool:
        """Whether some trips keep it, as an argmax's index, and the guess is still its start."""
        header = self._home[phi]
        ends = [phi.incoming(latch) for latch in header.latches()]
        is_kept = any(x is phi or (x.op in ("phi", "select") and phi in x.args) for x in ends)
        return is_kept and guess == self._arriving[phi].get(header.parent)

    def _widen_picks(self) -> bool:
        """Enlarge the guess if one call is offered more than another gives. Return whether so."""
        offered = {x: operands[1] for x, operands in self.operands.items() if x.op == "picked"}
        needed = spans.hull(offered.values()) if offered else whole(64)
        if all(within(needed, self.of(pick)) for pick in offered):
            return False
        self._picks.append(needed if self._passes < _PATIENT_PASSES else whole(64))
        return True

    def _count_trips(self, phi: Value) -> None:
        """Limit a loop's trips, if each takes a phi further in one direction within its guess."""
        header, guess = self._home[phi], self._trial[phi]
        if header in self._most_trips or not header.has_one_entry():
            return
        step = self._growth_in_trip(phi, 0)
        if step and step[0] * step[1] > 0 and within(spans.add(guess, step), whole(phi.bits)):
            self._most_trips[header] = (guess[1] - guess[0]) // min(map(abs, step))

    def _accumulated(self, phi: Value) -> Span | None:
        """Return what a phi can reach, if each of a limited number of trips only adds to it."""
        growth = self._growth_in_loop(phi, 0)
        return growth and spans.add(self._arriving[phi][self._home[phi].parent], growth)

    def _growth_in_loop(self, phi: Value, depth: int) -> Span | None:
        if (header := self._home[phi]) not in self._most_trips:
            return None
        step = self._growth_in_trip(phi, depth)
        return step and spans.mul(step, (0, self._most_trips[header]))

    def _growth_in_trip(self, phi: Value, depth: int) -> Span | None:
        steps = [self._growth(phi.incoming(x), phi, depth) for x in self._home[phi].latches()]
        return None if None in steps else spans.hull(filter(None, steps))

    def _growth(self, value: Value, base: Value, depth: int) -> Span | None:
        """Return what `value` less `base` can be, if it is made by adding to `base`."""
        if value is base:
            return 0, 0
        if depth > _MOST_DEPTH:
            return None
        if value.op in ("add", "sub") and value in self.operands:
            for side in range(2 if value.op == "add" else 1):
                if before := self._growth(value.args[side], base, depth + 1):
                    return spans.BINARY[value.op](before, self.operands[value][1 - side])
        elif value.op == "phi" and (home := self._home[value]).latches():
            inner = self._growth_in_loop(value, depth + 1)
            before = inner and self._growth(value.incoming(home.parent), base, depth + 1)
            return inner and before and spans.add(before, inner)
        elif value.op == "phi" and len(value.args) <= 4:
            ways = [self._growth(each, base, depth + 1) for each in value.args]
            return None if None in ways else spans.hull(filter(None, ways))
        return None


def _orders_as_signed(test: Value, left: Span, right: Span) -> bool:
    """Whether comparing the operands' spans tells what `test` gives."""
    if test.data in ("eq", "ne"):
        return True
    return min(left[0], right[0]) >= 0 if test.data[0] == "u" else test.args[0].bits > 1


def _product_of_registers(value: Value) -> Span | None:
    factors = [each.args[0] if each.op in ("sext", "zext") else each for each in value.args]
    names = tuple(sorted(each.data for each in factors if each.op == "register"))
    return _SMALL_PRODUCTS.get(names)


def _extents_in(value: Value, shape: Set[Value], depth: int = 0) -> set[Value]:
    """Return the extents that it is the product of, if it is, and has none of them twice."""
    if value.op != "mul" or depth > len(shape):
        return {value} if value in shape else set()
    left = _extents_in(value.args[0], shape, depth + 1)
    right = left and _extents_in(value.args[1], shape, depth + 1)
    return left | right if right and left.isdisjoint(right) else set()
