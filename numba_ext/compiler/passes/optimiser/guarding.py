"""Testing a loaded integer once before a loop, where the loop would test its sign on every trip.

That is the start of a sparse row, as in ``for j in range(ptr[i], ptr[i + 1])``, or an operand of
Euclid's algorithm. The rare thread that fails the test takes a copy of the loop.
"""

from typing import NamedTuple

from numba_ext.compiler.assumptions import SMALL
from numba_ext.compiler.passes.optimiser.graph import (
    BOOLEAN,
    Block,
    Graph,
    Value,
    copy_blocks,
    integer,
)
from numba_ext.compiler.passes.optimiser.intervals import Intervals
from numba_ext.compiler.passes.optimiser.memory import synchronises
from numba_ext.compiler.passes.optimiser.spans import whole
from numba_ext.compiler.passes.optimiser.waiting import is_atomic

_MOST_COPIED = 400
_MOST_DEPTH = 4

_Limit = tuple[Value, int]
"""A value, and the highest that it may be. The lowest is 0."""


class _Copy(NamedTuple):
    loop: set[Block]
    values: dict[Value, Value]
    exits: list[Block]
    """The block that the loop is left from, and its copy."""
    join: Block


def guard_loops(graph: Graph) -> None:
    copies: list[_Copy] = []
    taken: set[Block] = set()
    tests = ((block, x) for block in graph.blocks for x in block.values if x.op == "in_range")
    counted_by = {test.args[2]: block for block, test in tests}
    for header, limits in reversed(_limits_by_loop(graph).items()):  # Inner loops come first.
        loop = header.loop()
        exits = [(x, target) for x in loop for target in x.targets if target not in loop]
        if len(exits) == 1 and taken.isdisjoint(loop) and _may_be_copied(loop, counted_by):
            taken |= loop
            copies.append(_guard(header, loop, *exits[0], limits))
    if copies:
        graph.arrange()
        _merge_results(graph, copies)


def _limits_by_loop(graph: Graph) -> dict[Block, list[_Limit]]:
    """Return the header of each loop that would gain, with what is to be tested before it."""
    loaded = {
        phi: header
        for header in graph.blocks
        if (latches := header.latches()) and len(header.sources) == len(latches) + 1
        for phi in header.phis
        if phi.bits >= 32 and _is_loaded(phi.incoming(header.parent), 0)
    }
    if not loaded:
        return {}
    indices, divided = set[Value](), set[Value]()
    # Where the program tests a sign itself, it may often be negative, and warps would diverge.
    for value, operands in Intervals(graph, {}, False).operands.items():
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


def _may_be_copied(loop: set[Block], counted_by: dict[Value, Block]) -> bool:
    """`counted_by` has the header that tests each `trips`, and cannot take a phi in its place."""
    values = [value for block in loop for value in block.values]
    if any(counted_by[x] not in loop for x in values if x in counted_by):
        return False
    # Threads in different copies would not meet at the same barrier or shuffle.
    return len(values) <= _MOST_COPIED and not any(
        x.op in ("call", "alloca") or (synchronises(x) and not is_atomic(x)) for x in values
    )


def _guard(
    header: Block, loop: set[Block], last: Block, after: Block, limits: list[_Limit]
) -> _Copy:
    """Enter the loop only if all `limits` hold, and otherwise a copy of it."""
    before, place = header.parent, header.end.place
    test, passed, failed, join = Block(), Block(), Block(), Block()
    _redirect(before, header, test)
    header.rename_source(before, passed)
    _redirect(last, after, join)
    after.rename_source(last, join)
    join.jump(after, place)

    values: dict[Value, Value] = {}
    blocks = copy_blocks(loop, values, lambda own: own)
    blocks[header].rename_source(passed, failed)
    for block in blocks.values():
        block.is_rare = True
    passed.jump(header, place)
    failed.jump(blocks[header], place)

    passes = integer(1, 1)
    for value, highest in limits:
        check = Value("icmp", BOOLEAN, [value, integer(value.bits, highest)], "ule", place)
        passes = Value("and", BOOLEAN, [passes, check], place=place)
        test.values += check, passes
    test.end, test.targets = Value("branch", None, [passes], place=place), [passed, failed]
    return _Copy(loop, values, [last, blocks[last]], join)


def _redirect(block: Block, old: Block, new: Block) -> None:
    block.targets = [new if target is old else target for target in block.targets]


def _merge_results(graph: Graph, copies: list[_Copy]) -> None:
    """Give each use after a loop the value from whichever copy ran."""
    homes = {value: copy for copy in copies for value in copy.values}
    merged: dict[Value, Value] = {}
    for block in graph.blocks:
        for user in (*block.phis, *block.values, block.end):
            for index, used in enumerate(user.args):
                if (home := homes.get(used)) and block not in home.loop:
                    if used not in merged:
                        merged[used] = Value(
                            "phi", used.type, [used, home.values[used]], home.exits
                        )
                    user.args[index] = merged[used]
    for value, phi in merged.items():
        homes[value].join.phis.append(phi)
