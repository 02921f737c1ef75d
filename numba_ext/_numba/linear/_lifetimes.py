"""Where variables are live and where they die, which numba-cuda works out after most passes."""

from collections import defaultdict
from typing import Any

from numba.cuda.core import analysis, postproc, transforms

Names = dict[int, set[str]]
"""Variables, by the label of a block."""


def post_process(
    original: Any, processor: Any, emit_dels: bool = False, extend_lifetimes: bool = False
) -> None:
    """Leave the lifetimes of a function with phis until they are asked for.

    numba-cuda takes a phi to read its values on every edge, so within a loop each version is live
    everywhere. Only generators use the result before the phis are stripped and it is replaced.
    """
    function = processor.func_ir
    phis = (phi for block in function.blocks.values() for phi in block.find_exprs("phi"))
    if emit_dels or function.is_generator or next(phis, None) is None:
        return original(processor, emit_dels, extend_lifetimes)
    function.blocks = transforms.canonicalize_cfg(function.blocks)
    function.variable_lifetime = postproc.VariableLifetime(function.blocks)
    function.generator_info = None


def live_map(original: Any, graph: Any, blocks: Any, used: Names, defined: Names) -> Names:
    """Return the variables that are live on entering each block."""
    if graph.dead_nodes():
        return original(graph, blocks, used, defined)
    numbers = {name: number for number, name in enumerate(set().union(*used.values()))}
    mentioned = _mentioned_so_far(graph, numbers, used, defined)
    sources = {label: [each for each, _ in graph.predecessors(label)] for label in blocks}
    live = {label: set(used[label]) for label in blocks}
    # Only what is new to a block goes on to those before it.
    news = {label: set(used[label]) for label in graph.topo_order()}
    while news:
        label, names = news.popitem()
        for source in sources[label]:
            bits, fresh = mentioned[source], names - live[source] - defined[source]
            if fresh := {x for x in fresh if bits[numbers[x] >> 3] >> (numbers[x] & 7) & 1}:
                live[source] |= fresh
                news.setdefault(source, set()).update(fresh)
    return live


def _mentioned_so_far(
    graph: Any, numbers: dict[str, int], used: Names, defined: Names
) -> dict[int, bytes]:
    """For each block, set a bit for each variable that it, or one that leads to it, mentions.

    Nowhere else does numba-cuda take a variable for live.
    """
    bits = {
        label: sum(1 << numbers[name] for name in used[label] | defined[label] if name in numbers)
        for label in graph.topo_order()
    }
    earlier = None
    while bits != earlier:
        earlier = bits.copy()
        for label in bits:
            for source, _ in graph.predecessors(label):
                bits[label] |= bits[source]
    return {label: x.to_bytes(len(numbers) // 8 + 1, "little") for label, x in bits.items()}


def dead_maps(original: Any, graph: Any, blocks: Any, live: Names, defined: Names) -> Any:
    """Return the variables that die within each block, those that die on entering it, and both."""
    within: Names = defaultdict(set)
    on_entry: Names = defaultdict(set)
    returned: set[str] = set()
    for label, block in blocks.items():
        targets = [each for each, _ in graph.successors(label)]
        last_read = {each.name for each in block.terminator.list_vars()}
        held = live[label] | defined[label]
        within[label] = held.difference(last_read, *(live[each] for each in targets))
        for target in targets:
            on_entry[target] |= held - within[label] - live[target] - defined[target]
        if not targets:
            returned |= last_read
    both = {label: within[label] | on_entry[label] for label in blocks}
    if not returned.union(*both.values()).issuperset(set().union(*live.values())):
        return original(graph, blocks, live, defined)  # It judges a variable that never dies.
    return analysis._dead_maps_result(within, on_entry, both)


def held_on_entry(original: Any, graph: Any, blocks: Any, defined: Names, dead: Names) -> Names:
    """Return the variables that may hold a value on entering each block."""
    held: Names = defaultdict(set, {label: set() for label in blocks})
    news = {label: defined[label] - dead[label] for label in reversed(graph.topo_order())}
    while news:
        label, names = news.popitem()
        for target, _ in graph.successors(label):
            if fresh := names - held[target]:
                held[target] |= fresh
                news.setdefault(target, set()).update(fresh - dead[target])
    return held
