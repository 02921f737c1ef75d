"""The extreme of a warp's tuples, such as an argmax, whose integers are `picked` values."""

from numba_ext.compiler.passes.optimiser.gathering import is_loader
from numba_ext.compiler.passes.optimiser.graph import Block, Graph, integer
from numba_ext.compiler.passes.optimiser.simplifying import simplify
from numba_ext.compiler.passes.optimiser.unrolling import (
    close_switches,
    mark_for_unrolling,
    most_trips,
)

_MOST_COPIED_VALUES = 2500


def forget_distant_picks(graph: Graph, is_kernel: bool) -> None:
    """Assume nothing of what a warp picks, if some of its lanes could be in another function."""
    if is_kernel and all(is_loader(x.data) for x in graph.values() if x.op == "call"):
        return
    for pick in (value for value in graph.values() if value.op == "picked"):
        pick.op, pick.args = "or", [pick.args[0], integer(64, 0)]


def unroll_over_picks(graph: Graph) -> None:
    """Have NVVM unroll a short loop round a pick. It counts the code for ties, which is rare."""
    if not _picking_blocks(graph):
        return
    close_switches(graph)
    simplify(graph)
    picking = _picking_blocks(graph)
    for header in reversed(graph.blocks):  # Only the innermost loop is taken.
        if not picking.isdisjoint(loop := header.loop()):
            picking -= loop
            if 0 < (most_trips(header) or 0) * _size(loop) <= _MOST_COPIED_VALUES:
                mark_for_unrolling(header)


def _picking_blocks(graph: Graph) -> set[Block]:
    return {block for block in graph.blocks if any(x.op == "picked" for x in block.values)}


def _size(loop: set[Block]) -> int:
    return sum(len(block.values) for block in loop)
