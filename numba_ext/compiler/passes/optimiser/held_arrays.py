"""Keeping local arrays in registers, by having NVVM unroll the loops that index them.

It would leave a loop that is long, or has bounds checks, as it is, and the whole array in memory.
"""

from numba_ext.compiler.passes.optimiser.effects import failures_after
from numba_ext.compiler.passes.optimiser.graph import Block, Graph, Value, in_order
from numba_ext.compiler.passes.optimiser.memory import is_tile_call
from numba_ext.compiler.passes.optimiser.simplifying import simplify
from numba_ext.compiler.passes.optimiser.unrolling import (
    close_switches,
    mark_for_unrolling,
    most_trips,
)

_MOST_TRIPS = 128
_ADDRESSES = ("element", "displace", "getelementptr", "bitcast")


def unroll_over_tile_sums(graph: Graph) -> None:
    """Mark the loops over a local array that holds the sums of an `mma.Tile`."""
    calls = filter(is_tile_call, graph.values())
    sums = {start for call in calls for x in call.args if (start := _start_of(x)).op == "alloca"}
    if not sums:
        return
    close_switches(graph)
    simplify(graph)
    for header in graph.blocks:
        if 0 < (most_trips(header) or 0) <= _MOST_TRIPS and _steps_through(header, sums):
            mark_for_unrolling(header)


def unroll_over_checked_arrays(graph: Graph) -> None:
    """Mark the short loops over a local array that still have a bounds check."""
    arrays = {value for value in graph.values() if value.op == "alloca"}
    copies: dict[Block, int] = {}
    """For each block, how many times the loops that are marked so far repeat it."""
    for header in reversed(graph.blocks) if arrays else ():  # Inner loops come first.
        if (trips := most_trips(header)) and _steps_through(header, arrays):
            loop = header.loop()
            if failures_after(loop) and trips * max(copies.get(x, 1) for x in loop) <= _MOST_TRIPS:
                copies |= {block: trips * copies.get(block, 1) for block in loop}
                mark_for_unrolling(header)


def _steps_through(header: Block, arrays: set[Value]) -> bool:
    """Whether an address in one of the arrays changes from one trip of a loop to the next."""
    changing = set(header.phis)
    for block in in_order(header.loop()):
        for value in (*block.phis, *block.values):
            if not changing.isdisjoint(value.args):
                changing.add(value)
    return any(x.op in _ADDRESSES and _start_of(x) in arrays for x in changing)


def _start_of(address: Value) -> Value:
    while address.op in _ADDRESSES:
        address = address.args[0]
    return address
