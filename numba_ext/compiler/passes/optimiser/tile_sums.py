"""Keeping a tile's sums in registers, by having NVVM unroll the loops that index them.

It would leave a long loop with a large body as it is, and the whole array in memory.
"""

from numba_ext.compiler.passes.optimiser.graph import Block, Graph, Value
from numba_ext.compiler.passes.optimiser.memory import is_tile_call
from numba_ext.compiler.passes.optimiser.simplifying import simplify
from numba_ext.compiler.passes.optimiser.unrolling import close_switches, constant_trips

_MOST_TRIPS = 128
_ADDRESSES = ("element", "displace", "getelementptr", "bitcast")


def unroll_over_sums(graph: Graph) -> None:
    calls = filter(is_tile_call, graph.values())
    sums = {start for call in calls for x in call.args if (start := _start_of(x)).op == "alloca"}
    if not sums:
        return
    close_switches(graph)
    simplify(graph)
    for header in graph.blocks:
        if 0 < (constant_trips(header) or 0) <= _MOST_TRIPS and _steps_through(header, sums):
            for latch in header.latches():
                if latch.end.op == "jump":
                    latch.end.data = True


def _steps_through(header: Block, sums: set[Value]) -> bool:
    """Whether an address among the sums changes from one trip of a loop to the next."""
    changing = set(header.phis)
    for block in sorted(header.loop(), key=lambda block: block.first):
        for value in (*block.phis, *block.values):
            if not changing.isdisjoint(value.args):
                changing.add(value)
    return any(x.op in _ADDRESSES and _start_of(x) in sums for x in changing)


def _start_of(address: Value) -> Value:
    while address.op in _ADDRESSES:
        address = address.args[0]
    return address
