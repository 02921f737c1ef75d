"""Bounding the integers that are loaded from constant arrays, such as a stencil's offsets."""

import functools

import numpy as np

from numba_ext.compiler.passes.optimiser.graph import Graph, Value
from numba_ext.compiler.passes.optimiser.spans import Span
from numba_ext.compiler.passes.optimiser.symbols import Symbols


def table_spans(graph: Graph, symbols: Symbols) -> dict[Value, Span]:
    """Return the lowest and highest item of the table that each load reads, if it reads one."""

    @functools.cache
    def span_of(reference: str, size: int) -> Span | None:
        content = symbols.constant_bytes(reference)
        if not content or len(content) % size:
            return None
        items = np.frombuffer(content, f"<i{size}")
        return int(items.min()), int(items.max())

    found = {}
    for load in (x for x in graph.values() if x.op == "load" and x.bits in (8, 16, 32, 64)):
        start, size = _start_of(load.args[0], load.bits // 8), load.bits // 8
        if start.op == "constant" and (span := span_of(start.data, size)):
            found[load] = span
    return found


def _start_of(address: Value, size: int) -> Value:
    """Follow an address back through steps of whole items, and then through casts."""
    kind = address.type
    while address.op in ("element", "displace") and address.args[0].type == kind:
        strides = address.args[2::2] if address.op == "displace" else ()
        if not all(each.op == "integer" and each.data % size == 0 for each in strides):
            break
        address = address.args[0]
    while address.op in ("bitcast", "addrspacecast"):
        address = address.args[0]
    return address
