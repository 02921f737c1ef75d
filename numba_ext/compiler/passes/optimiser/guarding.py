"""Testing a loaded integer once before a loop, where the loop would test its sign on every trip.

That is the start of a sparse row, as in ``for j in range(ptr[i], ptr[i + 1])``, or an operand of
Euclid's algorithm. The rare thread that fails the test takes a copy of the loop.
"""

from numba_ext.compiler.assumptions import SMALL
from numba_ext.compiler.passes.optimiser import copies
from numba_ext.compiler.passes.optimiser.graph import (
    BOOLEAN,
    Block,
    Graph,
    Place,
    Value,
    integer,
)
from numba_ext.compiler.passes.optimiser.intervals import Intervals
from numba_ext.compiler.passes.optimiser.spans import whole

_MOST_COPIED = 400
_MOST_DEPTH = 4

_Limit = tuple[Value, int]
"""A value, and the highest that it may be. The lowest is 0."""


def guard_loops(graph: Graph) -> None:
    made: list[copies.Copy] = []
    taken: set[Block] = set()
    counted_by = copies.headers_by_trips(graph)
    for header, limits in reversed(_limits_by_loop(graph).items()):  # Inner loops come first.
        loop = header.loop()
        if taken.isdisjoint(loop) and copies.may_be_copied(loop, counted_by, _MOST_COPIED):
            taken |= loop
            made.append(copies.copy_loop(header, loop, _test(limits, header.end.place)))
    if made:
        copies.merge_results(graph, made)


def _limits_by_loop(graph: Graph) -> dict[Block, list[_Limit]]:
    """Return the header of each loop that would gain, with what is to be tested before it."""
    loaded = {
        phi: header
        for header in graph.blocks
        if header.latches() and header.has_one_entry()
        for phi in header.phis
        if phi.bits >= 32 and _is_loaded(phi.incoming(header.parent), 0)
    }
    if not loaded:
        return {}
    indices, divided = set[Value](), set[Value]()
    # Where the program tests a sign itself, it may often be negative, and warps would diverge.
    for value, operands in Intervals(graph).operands.items():
        if value.op == "wrap" and operands[0][0] < 0:
            indices.add(_counter_in(value.args[0], 0))
        elif value.op == "mod" and operands[1][0] < 0:
            divided.update(x.args[0] if x.op == "sext" else x for x in value.args)
    limits: dict[Block, list[_Limit]] = {}
    for phi, header in loaded.items():
        start = phi.incoming(header.parent)
        if phi in indices and _may_count_up(phi, header):
            ranges = (x.args[2] for x in header.values if x.op == "in_range" and x.args[1] is phi)
            ends = start, *(trips.args[1] for trips in ranges)
            limits.setdefault(header, []).extend((each, SMALL) for each in ends)
        elif phi in divided:
            limits.setdefault(header, []).append((start, whole(phi.bits)[1]))
    return limits


def _may_count_up(phi: Value, header: Block) -> bool:
    later = (phi.incoming(latch) for latch in header.latches())
    return all(x.op == "add" and x.args[0] is phi and not _is_negative(x.args[1]) for x in later)


def _is_negative(value: Value) -> bool:
    return value.op == "integer" and value.data < 0


def _is_loaded(value: Value, depth: int) -> bool:
    if value.op in ("sext", "zext", "add", "mul") and depth < _MOST_DEPTH:
        return any(_is_loaded(each, depth + 1) for each in value.args)
    return value.op == "load"


def _counter_in(index: Value, depth: int) -> Value:
    """Return the ``j`` of ``j + 1`` or ``3 * j + k``. That of ``i + j`` may well be negative."""
    if index.op in ("sext", "zext", "add", "sub", "mul") and depth < _MOST_DEPTH:
        variable = [each for each in index.args if each.op != "integer"]
        scaled = [each for each in variable if each.op == "mul"]
        if len(variable) == 1 or scaled or index.op == "mul":
            return _counter_in((scaled or variable)[0], depth + 1)
    return index


def _test(limits: list[_Limit], place: Place | None) -> list[Value]:
    passes, values = integer(1, 1), list[Value]()
    for value, highest in limits:
        check = Value("icmp", BOOLEAN, [value, integer(value.bits, highest)], "ule", place)
        passes = Value("and", BOOLEAN, [passes, check], place=place)
        values += check, passes
    return values
