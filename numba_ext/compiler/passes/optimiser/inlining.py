"""Copying callees into their caller, so that what is known of its values holds in them too."""

from collections.abc import Callable

from llvmlite import ir

from numba_ext.compiler.passes.optimiser.graph import Block, Graph, Place, Value, copy_blocks

Callee = Callable[[str], Graph | None]
"""Takes a function's reference, and returns its graph if it may be inlined."""


def inline_calls(graph: Graph, reference: str, callee: Callee) -> bool:
    """Inline from the top down, which copies each value once. Return whether there was a call."""
    entry, has_inlined = graph.blocks[0], False
    slots: list[Value] = []
    waiting = [(block, frozenset([reference])) for block in reversed(graph.blocks)]
    while waiting:
        block, callers = waiting.pop()
        first, values, end, targets = block, block.values, block.end, block.targets
        block.values = []
        for value in values:
            body = value.op == "call" and value.data not in callers and callee(value.data)
            if not body:
                block.values.append(value)
                continue
            after, has_inlined = Block(), True
            copies = _copy(body, value, after, slots)
            block.jump(copies[0], value.place)
            inner = callers | {value.data}
            waiting += [(each, inner) for each in reversed(copies)]
            block = after
        block.end, block.targets = end, targets
        for target in targets if block is not first else ():
            target.rename_source(first, block)
    entry.values[:0] = slots
    graph.arrange()
    return has_inlined


def _copy(body: Graph, call: Value, after: Block, slots: list[Value]) -> list[Block]:
    """Return a copy of `body` that stands for `call`, and goes on to `after`."""
    values = dict(zip(body.parameters, call.args, strict=True))
    blocks = copy_blocks(body.blocks, values, lambda own: _inlined(own, call.place))
    result = call.replacement = Value("phi", call.type, [], [])
    earlier = len(slots)
    for source, block in blocks.items():
        block.values = []
        for old in source.values:
            is_fixed_slot = old.op == "alloca" and all(x.op == "integer" for x in old.args)
            (slots if is_fixed_slot else block.values).append(values[old])
        if block.end.op == "ret":
            result.args += block.end.args
            result.data.append(block)
            block.jump(after, block.end.place)
    after.phis = [result] if result.args else []
    # Without these, no two calls could use the same local memory.
    arrays = [slot for slot in slots[earlier:] if isinstance(slot.data[0], ir.ArrayType)]
    for block, edge in (blocks[body.blocks[0]], "start"), (after, "end"):
        block.values[:0] = [Value("lifetime", ir.VoidType(), [x], edge, call.place) for x in arrays]
    return list(blocks.values())


def _inlined(place: Place | None, call: Place | None) -> Place | None:
    return place._replace(inlined_at=call) if place else call
