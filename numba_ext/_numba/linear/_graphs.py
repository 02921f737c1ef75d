"""Walks of a control-flow graph, with no recursion and no set of blocks for each block."""

import bisect
from collections.abc import Callable, Iterable, Iterator
from typing import Any

Edge = tuple[int, int]


def _walk(root: int, successors: Callable[[int], Iterable[int]]) -> Iterator[tuple[int, bool]]:
    """Go depth first. Yield each node with True on entering it, and with False on leaving it."""
    seen, path = {root}, [(root, iter(successors(root)))]
    yield root, True
    while path:
        for node in path[-1][1]:
            if node not in seen:
                seen.add(node)
                path.append((node, iter(successors(node))))
                yield node, True
                break
        else:
            yield path.pop()[0], False


def trace_bytecode(original: Any, flow: Any) -> None:
    """Find the blocks with the targets of jumps in a set, since each instruction is looked up."""
    labels = flow._bytecode.labels
    flow._bytecode.labels = set(labels)
    try:
        original(flow)
    finally:
        flow._bytecode.labels = labels


def back_edges(original: Any, graph: Any, stats: Any = None) -> set[Edge]:
    """Return the edges that lead to a block on the path from the entry."""
    if stats is not None:
        return original(graph, stats)
    found: set[Edge] = set()
    path: set[int] = set()

    def successors(node: int) -> Iterator[int]:
        # In numba-cuda's order, which decides the order of the set, and so that of the loops.
        for target in reversed(list(graph._succs[node])):
            if target in path:
                found.add((node, target))
            yield target

    for node, is_entering in _walk(graph.entry_point(), successors):
        (path.add if is_entering else path.remove)(node)
    return found


def topological_order(original: Any, graph: Any) -> list[int]:
    def forwards(node: int) -> Iterator[int]:
        return (each for each in graph._succs[node] if (node, each) not in graph._back_edges)

    walk = _walk(graph.entry_point(), forwards)
    return [node for node, is_entering in walk if not is_entering][::-1]


def backbone(original: Any, graph: Any) -> set[int]:
    """Return the blocks that are on every path from the entry to an exit."""
    ends = set(graph.exit_points())
    for loop in graph.loops().values():
        if not loop.exits:
            ends |= loop.body  # numba-cuda lets an endless loop end at any of its blocks.
    end = -1

    def successors(node: int) -> list[int]:
        return [] if node == end else [*graph._succs[node], *[end] * (node in ends)]

    # Take any one path. A block of it is avoidable if a detour from before it rejoins after it.
    path: list[int] = []
    for node, is_entering in _walk(graph.entry_point(), successors):
        if node == end:
            break
        path.append(node) if is_entering else path.pop()
    if not path:
        return original(graph)
    places = {node: place for place, node in enumerate([*path, end])}
    found, seen, furthest = set(), set(places), 0
    for place, node in enumerate(path):
        if furthest == place:
            found.add(node)
        pending = [node]
        while pending:
            for target in successors(pending.pop()):
                furthest = max(furthest, places.get(target, 0))
                if target not in seen:
                    seen.add(target)
                    pending.append(target)
    return found


class Dominance:
    """The tree of dominators, as the times at which a walk of it enters and leaves each block."""

    def __init__(self, graph: Any) -> None:
        self._entered: dict[int, int] = {}
        self._left: dict[int, int] = {}
        walk = _walk(graph.entry_point(), graph.dominator_tree().__getitem__)
        for time, (node, is_entering) in enumerate(walk):
            (self._entered if is_entering else self._left)[node] = time

    def dominates(self, one: int, other: int) -> bool:
        return self._entered[one] <= self._entered[other] < self._left[one]

    def nearest_among(self, blocks: set[int]) -> Callable[[int], int | None]:
        """Return a function that finds the last of these to dominate a block, which may be it."""
        events = sorted((times[x], x) for x in blocks for times in (self._entered, self._left))
        enclosing: list[int | None] = [None]
        innermost = enclosing.copy()
        for time, node in events:
            enclosing.append(node) if time == self._entered[node] else enclosing.pop()
            innermost.append(enclosing[-1])
        changes = [time for time, _ in events]
        return lambda node: innermost[bisect.bisect(changes, self._entered[node])]
