"""Keeping a tile's sums in registers, by having NVVM unroll the loops that index them.

It would leave a long loop with a large body as it is, and the whole array in memory.
"""

from numba_ext.compiler.passes.optimiser.graph import Graph, Value
from numba_ext.compiler.passes.optimiser.memory import is_tile_call
from numba_ext.compiler.passes.optimiser.unrolling import constant_trips

_MOST_TRIPS = 128
_ADDRESSES = ("element", "displace", "getelementptr", "bitcast")


def unroll_over_sums(graph: Graph) -> None:
    calls = filter(is_tile_call, graph.values())
    sums = {start for call in calls for x in call.args if (start := _start_of(x)).op == "alloca"}
    for header in graph.blocks if sums else ():
        if not 0 < (constant_trips(header) or 0) <= _MOST_TRIPS:
            continue
        values = [value for block in header.loop() for value in block.values]
        places = (value.args[-1] for value in values if value.op in ("load", "store"))
        # A loop round whole products is not one over the items.
        if not any(map(is_tile_call, values)) and not sums.isdisjoint(map(_start_of, places)):
            for latch in header.latches():
                latch.end.data = True


def _start_of(address: Value) -> Value:
    while address.op in _ADDRESSES:
        address = address.args[0]
    return address
