"""The extreme of a warp's tuples, such as an argmax, whose integers are `picked` values."""

from numba_ext.compiler.passes.optimiser.effects import calls_libdevice
from numba_ext.compiler.passes.optimiser.gathering import is_loader
from numba_ext.compiler.passes.optimiser.graph import Block, Graph, Value, integer
from numba_ext.compiler.passes.optimiser.simplifying import simplify
from numba_ext.compiler.passes.optimiser.unrolling import (
    close_switches,
    mark_for_unrolling,
    most_trips,
)

_MOST_COPIED_VALUES, _VALUES_IN_LIBDEVICE_CALL = 4000, 100


def forget_distant_picks(graph: Graph, is_kernel: bool) -> None:
    """Assume nothing of what a warp picks, if some of its lanes could be in another function."""
    if is_kernel and all(is_loader(x.data) for x in graph.values() if x.op == "call"):
        return
    for pick in (value for value in graph.values() if value.op == "picked"):
        pick.op, pick.args = "or", [pick.args[0], integer(64, 0)]


def unroll_over_picks(graph: Graph) -> None:
    """Mark a short loop round a pick. The rare code for ties makes NVVM think it long."""
    if not _picking_blocks(graph):
        return
    close_switches(graph)
    simplify(graph)
    picking = _picking_blocks(graph)
    for header in reversed(graph.blocks):  # Only the innermost loop is taken.
        if not picking.isdisjoint(loop := header.loop()):
            picking -= loop
            if most_trips(header) and _unrolled_size(loop) <= _MOST_COPIED_VALUES:
                mark_for_unrolling(header)


def _picking_blocks(graph: Graph) -> set[Block]:
    return {block for block in graph.blocks if any(x.op == "picked" for x in block.values)}


def _unrolled_size(loop: set[Block]) -> int:
    """Return how many values it would have, with its inner loops unrolled too."""
    sizes = {block: sum(map(_size, block.values)) for block in loop}
    for header in loop:
        if trips := most_trips(header):
            sizes |= {block: trips * sizes[block] for block in header.loop()}
    return sum(sizes.values())


def _size(value: Value) -> int:
    return _VALUES_IN_LIBDEVICE_CALL if calls_libdevice(value) else 1
