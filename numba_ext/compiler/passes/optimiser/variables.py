"""Taking variables out of memory, and tuples and arrays' descriptions apart.

numba-cuda keeps every value in a stack slot of its own. Nothing can be said of a value until its
loads and stores are gone.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from numba_ext.compiler.passes.optimiser.graph import Block, Graph, Place, Value
from numba_ext.compiler.passes.optimiser.reading import is_split

Tree: TypeAlias = Any
"""A `Value`, or for an aggregate a tuple of trees."""
Path = tuple[int, ...]
Addresses = dict[Value, tuple[Value, Path]]
"""For each pointer into a slot, the slot and the indices of the part."""


def promote_variables(graph: Graph) -> bool:
    """Replace each slot whose address goes nowhere with values. Return whether there was one."""
    if addresses := _private_addresses(graph):
        _Promotion(graph, addresses)
    return bool(addresses)


def _private_addresses(graph: Graph) -> Addresses:
    addresses: Addresses = {}
    escaped = set()
    for block in graph.blocks:
        for value in block.values:
            op, args = value.op, value.args
            if op == "store":
                escaped.add(args[0])
            elif op == "alloca" and not args:
                addresses[value] = value, ()
            elif op == "getelementptr" and args[0] in addresses and _is_part(value):
                slot, path = addresses[args[0]]
                addresses[value] = slot, (*path, *(index.data for index in args[2:]))
            elif op not in ("load", "lifetime"):
                escaped.update(args)
        for value in (*block.phis, block.end):
            escaped.update(value.args)
    kept = {addresses[each][0] for each in escaped if each in addresses}
    return {each: address for each, address in addresses.items() if address[0] not in kept}


def _is_part(pointer: Value) -> bool:
    base, first, *indices = pointer.args
    kind = base.type.pointee
    for index in indices:
        if not (index.op == "integer" and is_split(kind) and 0 <= index.data < len(kind.elements)):
            return False
        kind = kind.elements[index.data]
    return first.equals(0)


def _with_part(tree: Tree, path: Path, part: Tree) -> Tree:
    if not path:
        return part
    index = path[0]
    return (*tree[:index], _with_part(tree[index], path[1:], part), *tree[index + 1 :])


def _tree_of(kind: Any, make: Callable[[Any], Value]) -> Tree:
    return tuple(_tree_of(each, make) for each in kind.elements) if is_split(kind) else make(kind)


def _undefined(kind: Any) -> Value:
    return Value("constant", kind, [], "undef")


def _new_phi(block: Block, kind: Any) -> Value:
    phi = Value("phi", kind, [], block.sources)
    phi.args = [phi] * len(block.sources)
    block.phis.append(phi)
    return phi


def _frontiers(graph: Graph) -> dict[Block, dict[Block, None]]:
    """Return, for each block, those where paths through it first meet others."""
    frontiers: dict[Block, dict[Block, None]] = {block: {} for block in graph.blocks}
    for join in graph.blocks:
        for block in join.sources:
            while block is not join.parent and join not in frontiers[block]:
                frontiers[block][join] = None
                block = block.parent
    return frontiers


def _stores_that_last(
    graph: Graph, addresses: Addresses
) -> Iterator[tuple[Value, list[Block], Block]]:
    """Yield each slot that a block reads as another left it, and the blocks that store to it.

    The third item is the last block to overwrite it on every path to those reads, or the entry.
    """
    stored: dict[Value, list[Block]] = {}
    overwritten: dict[Value, dict[Block, None]] = defaultdict(dict)
    readers: dict[Value, list[Block]] = {}
    # numba-cuda loads each variable where it dies, and does nothing with the value.
    used = {each for value in graph.values() for each in value.args}
    for block in graph.blocks:
        for value in block.values:
            if value.op in ("load", "store") and value.args[-1] in addresses:
                slot, path = addresses[value.args[-1]]
                if value.op == "store":
                    stored.setdefault(slot, []).append(block)
                if value.op == "store" and not path:
                    overwritten[slot][block] = None
                elif value.op == "load" and value in used and block not in overwritten[slot]:
                    readers.setdefault(slot, []).append(block)
    for slot, blocks in stored.items():
        if slot in readers:
            first, last = readers[slot][0], readers[slot][-1]
            above = [x for x in overwritten[slot] if x.first < first.first and x.dominates(last)]
            yield slot, blocks, above[-1] if above else graph.blocks[0]


def _place_phis(graph: Graph, addresses: Addresses) -> dict[Block, dict[Value, Tree]]:
    frontiers = _frontiers(graph)
    phis: dict[Block, dict[Value, Tree]] = {block: {} for block in graph.blocks}
    for slot, waiting, top in _stores_that_last(graph, addresses):
        while waiting:
            for join in frontiers[waiting.pop()]:
                # Nothing reads a phi that is not below `top`. Where many paths meet, most are not.
                if slot not in phis[join] and join is not top and top.dominates(join):
                    phis[join][slot] = _tree_of(slot.data[0], functools.partial(_new_phi, join))
                    waiting.append(join)
    return phis


class _Promotion:
    def __init__(self, graph: Graph, addresses: Addresses) -> None:
        self._addresses = addresses
        self._trees: dict[Value, Tree] = {}
        """What each value that has been removed was."""
        self._constants: dict[Value, Tree] = {}
        self._contents: dict[Value, Tree] = {}
        """What each slot holds at the present point."""
        self._undo: list[tuple[Block, Value, Tree]] = []
        earlier_phis = {block: list(block.phis) for block in graph.blocks}
        for block, earlier in earlier_phis.items():
            for phi in (each for each in earlier if is_split(each.type)):
                block.phis.remove(phi)
                self._trees[phi] = _tree_of(phi.type, functools.partial(_new_phi, block))
        new_phis = _place_phis(graph, addresses)
        for block in graph.blocks:
            while self._undo and not self._undo[-1][0].dominates(block):
                _, slot, self._contents[slot] = self._undo.pop()
            for slot, phis in new_phis[block].items():
                self._store(block, slot, phis)
            self._rewrite(block)
            for target in dict.fromkeys(block.targets):
                for phi in earlier_phis[target]:
                    taken = self._tree(phi.incoming(block), block.end.place)
                    self._complete(self._trees.get(phi, phi), block, taken)
                for slot, phis in new_phis[target].items():
                    self._complete(phis, block, self._load(slot))

    def _store(self, block: Block, slot: Value, tree: Tree) -> None:
        self._undo.append((block, slot, self._contents.get(slot)))
        self._contents[slot] = tree

    def _load(self, slot: Value) -> Tree:
        return self._contents.get(slot) or _tree_of(slot.data[0], _undefined)

    def _complete(self, phis: Tree, source: Block, tree: Tree) -> None:
        if type(phis) is not tuple:
            return self._set_incoming(phis, source, tree)
        for phi, part in zip(phis, tree, strict=True):
            self._complete(phi, source, part)
        return None

    @staticmethod
    def _set_incoming(phi: Value, source: Block, value: Value) -> None:
        pairs = zip(phi.data, phi.args, strict=True)
        phi.args = [value if block is source else old for block, old in pairs]

    def _rewrite(self, block: Block) -> None:
        addresses, trees, values = self._addresses, self._trees, block.values
        self._output = block.values = []
        for value in values:
            op, args = value.op, value.args
            if value in addresses or (op == "lifetime" and args[0] in addresses):
                continue
            if op == "store" and args[1] in addresses:
                slot, path = addresses[args[1]]
                tree = self._tree(args[0], value.place)
                self._store(block, slot, _with_part(self._load(slot), path, tree) if path else tree)
            elif op == "load" and args[0] in addresses:
                slot, path = addresses[args[0]]
                trees[value] = self._part(self._load(slot), path)
            elif op == "extractvalue" and _can_reach(args[0].type, value.data):
                trees[value] = self._part(self._tree(args[0], value.place), value.data)
            elif op == "insertvalue" and _can_reach(value.type, value.data):
                whole, part = (self._tree(each, value.place) for each in args)
                trees[value] = _with_part(whole, value.data, part)
            else:
                value.args = [self._real(each, value.place) for each in args]
                self._output.append(value)
        block.end.args = [self._real(each, block.end.place) for each in block.end.args]

    @staticmethod
    def _part(tree: Tree, path: Path) -> Tree:
        for index in path:
            tree = tree[index]
        return tree

    def _tree(self, value: Value, place: Place | None) -> Tree:
        """Return a value taken apart, which may take instructions at the present point."""
        if value in self._trees:
            return self._trees[value]
        if value.op == "constant" and value.args:
            if value not in self._constants:
                self._constants[value] = tuple(self._tree(each, place) for each in value.args)
            return self._constants[value]
        if value.bits or not is_split(value.type):
            return value
        kinds = enumerate(value.type.elements)
        parts = [Value("extractvalue", kind, [value], (index,), place) for index, kind in kinds]
        self._output += parts
        return tuple(self._tree(part, place) for part in parts)

    def _real(self, value: Value, place: Place | None) -> Value:
        """Return a value whole, which may take instructions at the present point."""
        return self._whole(self._trees.get(value, value), value.type, place)

    def _whole(self, tree: Tree, kind: Any, place: Place | None) -> Value:
        if type(tree) is not tuple:
            return tree
        whole = _undefined(kind)
        whole.args = list(map(_undefined, kind.elements))
        for index, (part, part_kind) in enumerate(zip(tree, kind.elements, strict=True)):
            item = self._whole(part, part_kind, place)
            whole = Value("insertvalue", kind, [whole, item], (index,), place)
            self._output.append(whole)
        return whole


def _can_reach(kind: Any, path: Path) -> bool:
    for index in path:
        if not is_split(kind):
            return False
        kind = kind.elements[index]
    return True
