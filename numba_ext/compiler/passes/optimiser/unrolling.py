"""Counting the trips of a `range` loop, and unrolling it: here, or by a hint to NVVM."""

from numba_ext.compiler.passes.optimiser.effects import failures_after, ways_out
from numba_ext.compiler.passes.optimiser.graph import (
    Block,
    Graph,
    Value,
    copy_blocks,
    in_order,
    integer,
)
from numba_ext.compiler.passes.optimiser.intervals import Intervals


def close_switches(graph: Graph) -> None:
    """Drop the IndexError of each tuple whose index is in bounds. It is a way out of any loop."""
    if not any(block.end.op == "switch" for block in graph.blocks):
        return
    operands = Intervals(graph).operands
    for block in graph.blocks:
        if block.end.op == "switch" and block.end in operands:
            ((low, high),) = operands[block.end]
            cases = zip(block.end.data, block.targets[1:], strict=True)
            taken = {x: target for x, target in cases if low <= int(x.split()[-1]) <= high}
            if len(taken) == high - low + 1:
                block.end.data, block.targets = list(taken)[1:], list(taken.values())
    graph.arrange()


def constant_trips(header: Block) -> int | None:
    """Return the trips of the `range` loop that it heads, if known and never cut short."""
    trips = most_trips(header)
    return None if trips and failures_after(header.loop()) else trips


def most_trips(header: Block) -> int | None:
    """Return the same for a loop that only a failed check can cut short."""
    test = header.end.args[0] if header.end.op == "branch" else None
    if test is None or test.op != "in_range" or test.args[0] not in header.phis:
        return None
    bounds, exits = test.args[2].args, [target for _, target in ways_out(header.loop())]
    if exits != header.targets[1:] or any(x.op != "integer" for x in bounds) or bounds[2].equals(0):
        return None
    start, stop, step = (each.data for each in bounds)
    return max(-((start - stop) // step), 0)


def mark_for_unrolling(header: Block) -> None:
    """Have NVVM unroll the loop fully."""
    for latch in header.latches():
        if latch.end.op == "jump":
            latch.end.data = True


def unroll(graph: Graph, header: Block, trips: int) -> None:
    """Put a copy of the loop before it for each trip. Its own test then fails at once."""
    loop = in_order(header.loop())
    latches, (test,) = header.latches(), header.end.args
    sources = [source for source in header.sources if source not in latches]
    incoming = {phi: [phi.incoming(source) for source in sources] for phi in header.phis}
    previous = header

    def enter(start: Block, phis: list[Value]) -> None:
        for source in sources:
            source.targets = [start if each is previous else each for each in source.targets]
        for phi, own in zip(phis, header.phis, strict=True):
            phi.args, phi.data = incoming[own], sources

    for _ in range(trips):
        values: dict[Value, Value] = {}
        blocks = copy_blocks(loop, values)
        first = blocks[header]
        enter(first, first.phis)
        first.jump(first.targets[0], first.end.place)
        values[test].replacement = integer(1, 1)
        ends = {phi: map(phi.incoming, latches) for phi in header.phis}
        incoming = {phi: [values.get(x, x) for x in taken] for phi, taken in ends.items()}
        sources, previous = [blocks[latch] for latch in latches], first
    enter(header, header.phis)
    header.jump(header.targets[1], header.end.place)
    test.replacement = integer(1, 0)
    graph.arrange()
