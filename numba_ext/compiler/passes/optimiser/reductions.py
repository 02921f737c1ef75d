"""Turning the atomic updates whose results nobody uses into `red`, which waits for no answer."""

from numba_ext._device.atomic_ptx import as_reduction
from numba_ext.compiler.passes.optimiser.graph import Graph
from numba_ext.compiler.passes.optimiser.waiting import declared_access


def drop_unused_results(graph: Graph) -> None:
    used = {each for value in graph.values() for each in value.args}
    for value in graph.values():
        if value not in used and declared_access(value):
            text = value.data
            if reduction := as_reduction(text.name):
                pieces = tuple(piece.replace(text.name, reduction) for piece in text.pieces)
                value.data = text._replace(pieces=pieces, name=reduction)
