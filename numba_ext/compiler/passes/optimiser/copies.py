"""Giving a loop a copy, for the rare thread that fails a test before it."""

from typing import NamedTuple

from numba_ext.compiler.passes.optimiser.effects import failures_after, is_atomic, ways_out
from numba_ext.compiler.passes.optimiser.graph import Block, Graph, Value, copy_blocks
from numba_ext.compiler.passes.optimiser.memory import synchronises


class Copy(NamedTuple):
    loop: set[Block]
    values: dict[Value, Value]
    exits: list[Block]
    """The block that the loop is left from, and its copy."""
    join: Block


def headers_by_trips(graph: Graph) -> dict[Value, Block]:
    """Return, for each `trips`, the header whose `in_range` has it as an operand."""
    tests = ((block, x) for block in graph.blocks for x in block.values if x.op == "in_range")
    return {test.args[2]: block for block, test in tests}


def may_be_copied(loop: set[Block], counted_by: dict[Value, Block], most_values: int) -> bool:
    """Whether `copy_loop` can take it. `counted_by` is from `headers_by_trips`."""
    values = [value for block in loop for value in block.values]
    # A later loop's `in_range` needs its `trips` itself, and not a phi of two copies.
    if len(ways_out(loop)) != 1 or any(
        counted_by[x] not in loop for x in values if x in counted_by
    ):
        return False
    # Threads in different copies would not meet at the same barrier or shuffle.
    return len(values) <= most_values and not any(
        x.op in ("call", "alloca") or (synchronises(x) and not is_atomic(x)) for x in values
    )


def copy_loop(header: Block, loop: set[Block], test: list[Value]) -> Copy:
    """Compute `test`, and enter the loop if its last value is true, and otherwise a copy of it."""
    ((last, after),) = ways_out(loop)
    loop = loop.union(failures_after(loop))
    before, place = header.parent, header.end.place
    testing, passed, failed, join = Block(), Block(), Block(), Block()
    _redirect(before, header, testing)
    header.rename_source(before, passed)
    _redirect(last, after, join)
    after.rename_source(last, join)
    join.jump(after, place)

    values: dict[Value, Value] = {}
    blocks = copy_blocks(loop, values)
    blocks[header].rename_source(passed, failed)
    for block in blocks.values():
        block.is_rare = True
    passed.jump(header, place)
    failed.jump(blocks[header], place)
    testing.values, testing.targets = test, [passed, failed]
    testing.end = Value("branch", None, test[-1:], place=place)
    return Copy(loop, values, [last, blocks[last]], join)


def _redirect(block: Block, old: Block, new: Block) -> None:
    block.targets = [new if target is old else target for target in block.targets]


def merge_results(graph: Graph, copies: list[Copy]) -> None:
    """Give each use after a loop the value from whichever copy ran."""
    graph.arrange()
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
