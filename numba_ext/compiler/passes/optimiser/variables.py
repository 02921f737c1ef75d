"""Taking variables out of memory, and tuples and arrays' descriptions apart.

numba-cuda keeps every value in a stack slot of its own. Nothing can be said of a value until its
loads and stores are gone.
"""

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
            elif op != "load":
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


def _undefined(kind: Any) -> Tree:
    if is_split(kind):
        return tuple(map(_undefined, kind.elements))
    return Value("constant", kind, [], "undef")


class _Promotion:
    def __init__(self, graph: Graph, addresses: Addresses) -> None:
        self._addresses = addresses
        self._trees: dict[Value, Tree] = {}
        """What each value that has been removed was."""
        self._constants: dict[Value, Tree] = {}
        self._at_end: dict[Block, dict[Value, Tree]] = {}
        self._looping: dict[Block, dict[Value, Tree]] = {}
        """The phis of each loop's header, which its latches complete."""
        self._stored_in: dict[Value, set[Block]] = {}
        self._live = self._find_live_slots(graph)
        earlier_phis = {block: list(block.phis) for block in graph.blocks}
        for block in graph.blocks:
            self._at_end[block] = slots = self._at_start(block)
            self._rewrite(block, slots)
            for target in dict.fromkeys(block.targets):
                for phi in earlier_phis[target]:
                    self._set_incoming(phi, block, self._real(phi.incoming(block), block.end.place))
                for slot, phis in self._looping.get(target, {}).items():
                    self._complete(phis, block, slots[slot])

    def _find_live_slots(self, graph: Graph) -> dict[Block, dict[Value, None]]:
        """Return, for each block, the slots whose present contents it or a later one may read."""
        live: dict[Block, dict[Value, None]] = {block: {} for block in graph.blocks}
        overwritten: dict[Block, set[Value]] = {}
        waiting = []
        for block in graph.blocks:
            done = overwritten[block] = set()
            for value in block.values:
                if value.op in ("load", "store") and value.args[-1] in self._addresses:
                    slot, path = self._addresses[value.args[-1]]
                    if value.op == "store":
                        self._stored_in.setdefault(slot, set()).add(block)
                    if slot not in done and (path or value.op == "load"):
                        waiting.append((block, slot))
                    done.add(slot)
        while waiting:
            block, slot = waiting.pop()
            if slot not in live[block]:
                live[block][slot] = None
                waiting += [(x, slot) for x in block.sources if slot not in overwritten[x]]
        return live

    def _at_start(self, block: Block) -> dict[Value, Tree]:
        live = self._live[block]
        if not block.sources:
            return {slot: _undefined(slot.data[0]) for slot in live}
        if len(block.sources) == 1:
            before = self._at_end[block.parent]
            return {slot: before[slot] for slot in live}
        loop, slots = block.loop(), {}
        ends = [self._at_end[source] for source in block.sources if source not in loop]
        for slot in live:
            is_open = not loop.isdisjoint(self._stored_in.get(slot, ()))
            slots[slot] = self._merged(block, [each[slot] for each in ends], loop, is_open)
            if is_open:
                self._looping.setdefault(block, {})[slot] = slots[slot]
        return slots

    def _merged(self, block: Block, trees: list[Tree], loop: set[Block], is_open: bool) -> Tree:
        first = trees[0]
        if not is_open and all(each is first for each in trees):
            return first
        if type(first) is tuple:
            parts = zip(*trees, strict=True)
            return tuple(self._merged(block, list(each), loop, is_open) for each in parts)
        phi, entering = Value("phi", first.type, [], block.sources), iter(trees)
        phi.args = [phi if source in loop else next(entering) for source in block.sources]
        block.phis.append(phi)
        return phi

    def _complete(self, phis: Tree, latch: Block, tree: Tree) -> None:
        if type(phis) is not tuple:
            return self._set_incoming(phis, latch, tree)
        for phi, part in zip(phis, tree, strict=True):
            self._complete(phi, latch, part)
        return None

    @staticmethod
    def _set_incoming(phi: Value, source: Block, value: Value) -> None:
        pairs = zip(phi.data, phi.args, strict=True)
        phi.args = [value if block is source else old for block, old in pairs]

    def _rewrite(self, block: Block, slots: dict[Value, Tree]) -> None:
        addresses, trees, values = self._addresses, self._trees, block.values
        self._output = block.values = []
        for value in values:
            op, args = value.op, value.args
            if value in addresses:
                continue
            if op == "store" and args[1] in addresses:
                slot, path = addresses[args[1]]
                slots[slot] = _with_part(slots.get(slot), path, self._tree(args[0], value.place))
            elif op == "load" and args[0] in addresses:
                slot, path = addresses[args[0]]
                trees[value] = self._part(slots[slot], path)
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
        whole = Value("constant", kind, [], "undef")
        whole.args = [Value("constant", each, [], "undef") for each in kind.elements]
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
