"""Finding Python's variables in Numba's IR, where each is split into versions: x, x.1, x.2."""

import copy
from collections import Counter
from collections.abc import Iterator
from typing import Any

from numba_ext._numba.typed_ir import analysis, numba_ir
from numba_ext._toolchain.user_code import is_trusted_file
from numba_ext.debug.inlining import base_of, origin_of

Blocks = dict[int, Any]


def is_undefined(inst: Any) -> bool:
    """Whether an assignment gives no value.

    Where branches join, such a one stands for the branch that did not assign the variable.
    """
    return isinstance(inst.value, numba_ir.expr_types) and inst.value.op in ("null", "undef")


def is_copy(inst: Any) -> bool:
    """Whether an assignment copies one version of a variable to another.

    One is made for each branch that joins.
    """
    source, target = inst.value, inst.target
    return isinstance(source, numba_ir.var_types) and base_of(source.name) == base_of(target.name)


def is_join(inst: Any) -> bool:
    return isinstance(inst, numba_ir.assign_types) and (is_copy(inst) or is_undefined(inst))


def _find_names(function: Any, blocks: Blocks) -> dict[str, str]:
    """Return the name that a debugger shows for each version of a Python variable.

    An inlined function's variable becomes function$name, if another variable has the same name.
    """
    owners: dict[str, tuple[str, str]] = {}
    for inst in (
        each for block in blocks.values() for each in block.find_insts(numba_ir.assign_types)
    ):
        origin = origin_of(inst.target.name, function)
        if origin and not (origin[0] and is_trusted_file(inst.loc.filename)):
            owners[inst.target.name] = origin
    counts = Counter(name for _, name in {*owners.values()})
    return {
        version: f"{inlined}${name}" if inlined and counts[name] > 1 else name
        for version, (inlined, name) in owners.items()
    }


class Variables:
    """A function's blocks, rewritten so that the versions of a variable can share storage."""

    def __init__(self, function: Any, blocks: Blocks) -> None:
        self.names = _find_names(function, blocks)
        """Python's name for each version."""
        self.blocks: Blocks = {label: self._kept(block) for label, block in blocks.items()}
        self.arguments = self._take_arguments()
        """The assignments of the parameters, which `blocks` lacks."""
        self._move_joins_to_edges()
        self._sort_blocks()
        self.displaced = set(self._find_displaced())
        """Versions that are still read after a later one is assigned."""

    def _kept(self, block: Any) -> Any:
        """Return a copy of `block` that deletes no Python variable.

        Numba deletes a variable after its last use. Python keeps it to the end.
        """
        kept = copy.copy(block)
        kept.body = [
            inst
            for inst in block.body
            if not (isinstance(inst, numba_ir.del_types) and inst.value in self.names)
        ]
        return kept

    def _take_arguments(self) -> list[Any]:
        first = self.blocks[min(self.blocks)]
        arguments = [
            inst
            for inst in first.find_insts(numba_ir.assign_types)
            if isinstance(inst.value, numba_ir.arg_types) and inst.target.name in self.names
        ]
        first.body = [inst for inst in first.body if not any(inst is x for x in arguments)]
        return arguments

    def _live_at_entry(self) -> dict[int, set[str]]:
        """Return, for each block, the versions that are live at its entry.

        Numba's `compute_live_map` takes a parameter for dead until its first use here.
        """
        used, defined = analysis.compute_use_defs(self.blocks)
        graph = analysis.compute_cfg_from_blocks(self.blocks)
        live = {label: names & self.names.keys() for label, names in used.items()}
        is_growing = True
        while is_growing:
            is_growing = False
            for label in reversed(self.blocks):
                later = set().union(*(live[each] for each, _ in graph.successors(label)))
                if new := later - defined[label] - live[label]:
                    live[label] |= new
                    is_growing = True
        return live

    def _move_joins_to_edges(self) -> None:
        """Move the copies between versions onto the edges that need them.

        Numba copies early, which would convert a variable on a path that never joins.
        """
        live = self._live_at_entry()
        for block in list(self.blocks.values()):
            joins = self._take_joins(block)
            end = block.terminator
            if not isinstance(end, numba_ir.branch_types):
                block.body[-1:-1] = joins
            elif joins:
                end = block.body[-1] = copy.copy(end)
                end.truebr = self._edge(block, joins, end.truebr, live)
                end.falsebr = self._edge(block, joins, end.falsebr, live)

    def _take_joins(self, block: Any) -> list[Any]:
        """Remove and return the joins that nothing later in the block depends on or disturbs."""
        joins, others = [], []
        mentioned: set[str] = set()
        assigned: set[str] = set()
        for inst in reversed(block.body):
            names = {each.name for each in inst.list_vars()}
            is_ours = is_join(inst) and inst.target.name in self.names
            if is_ours and inst.target.name not in mentioned and not names & assigned:
                joins.append(inst)
                continue
            others.append(inst)
            mentioned |= names
            if isinstance(inst, numba_ir.assign_types):
                assigned.add(inst.target.name)
        block.body = others[::-1]
        return joins[::-1]

    def _edge(self, block: Any, joins: list[Any], target: int, live: dict[int, set[str]]) -> int:
        needed = set(live[target])
        body: list[Any] = []
        for join in reversed(joins):
            if join.target.name in needed:
                needed |= {each.name for each in join.list_vars()}
                body.insert(0, copy.copy(join))
        if not body:
            return target
        label = max(self.blocks) + 1
        self.blocks[label] = numba_ir.Block(block.scope, block.terminator.loc)
        self.blocks[label].body = [*body, numba_ir.Jump(target, block.terminator.loc)]
        return label

    def _sort_blocks(self) -> None:
        """Put each block before those it leads to, since gdb breaks at a line's lowest address."""
        finished: list[int] = []
        seen, path = {min(self.blocks)}, [min(self.blocks)]
        while path:
            if unseen := {*self.blocks[path[-1]].terminator.get_targets()} - seen:
                path.append(max(unseen))
                seen.add(path[-1])
            else:
                finished.append(path.pop())
        self.blocks = {label: self.blocks[label] for label in (*finished[::-1], *self.blocks)}

    def _find_displaced(self) -> Iterator[str]:
        at_entry = self._live_at_entry()
        for block in self.blocks.values():
            live = set().union(*(at_entry[each] for each in block.terminator.get_targets()))
            for inst in reversed(block.body):
                mentioned = [each.name for each in inst.list_vars() if each.name in self.names]
                if isinstance(inst, numba_ir.assign_types) and inst.target.name in self.names:
                    target = inst.target.name
                    live.discard(target)
                    mentioned.remove(target)
                    yield from (x for x in live if self.names[x] == self.names[target])
                live.update(mentioned)
