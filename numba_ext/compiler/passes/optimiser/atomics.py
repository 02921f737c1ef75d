"""Giving our atomics their cheapest PTX. One whose result is unused need not wait for it."""

from numba_ext._device.atomic_ptx import as_reduction, without_loop
from numba_ext.compiler.passes.optimiser.effects import declared_access, is_report
from numba_ext.compiler.passes.optimiser.graph import Graph


def shorten_atomics(graph: Graph) -> None:
    used = {each for value in graph.values() for each in value.args}
    for value in (x for x in graph.values() if declared_access(x) and not is_report(x)):
        text = value.data
        shorter = without_loop(text.name)
        shorter = shorter if value in used else as_reduction(shorter)
        pieces = tuple(piece.replace(text.name, shorter) for piece in text.pieces)
        value.data = text._replace(pieces=pieces, name=shorter)
