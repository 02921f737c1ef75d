"""Static single assignment, with numba-cuda's names and order, visiting only what must change.

numba-cuda rewrites the whole function twice for each variable, and searches it for each use.
Its handlers still rewrite the statements here.
"""

import bisect
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from numba.cuda.core import analysis, ir, ssa

from numba_ext._numba.linear._graphs import Dominance

Place = tuple[int, int]
"""The label of a block, and the index of a statement in it."""


def reconstruct(original: Any, blocks: dict[int, Any]) -> dict[int, Any]:
    if not blocks or (graph := analysis.compute_cfg_from_blocks(blocks)).dead_nodes():
        return original(blocks)
    function = _Function(blocks, graph)
    names = function.variables_to_split()
    # A version of a variable that the scope lacks could take the name of another.
    if not all(name in function.scope.localvars for name in names):
        return original(blocks)
    if not names:
        return blocks
    for name in names:
        _Variable(function, name).split()
    for label, block in function.blocks.items():
        block.body[:0] = reversed(function.phis[label])
    return function.blocks


class _Function:
    """A copy of the blocks, and where each variable is. Phis stay apart, so that nothing moves."""

    def __init__(self, blocks: dict[int, Any], graph: Any) -> None:
        self.blocks = {label: block.copy() for label, block in blocks.items()}
        self.graph, self.dominance = graph, Dominance(graph)
        self.scope = next(iter(blocks.values())).scope
        self.phis: dict[int, list[Any]] = defaultdict(list)
        self.stores: dict[str, list[Place]] = defaultdict(list)
        self.reads: dict[str, list[Place]] = defaultdict(list)
        self.listed = ssa._CacheListVars()
        self._read_in: dict[str, set[int]] = defaultdict(set)
        for label, block in blocks.items():
            for index, statement in enumerate(block.body):
                self._note(statement, (label, index))

    def _note(self, statement: Any, place: Place) -> None:
        source, target = statement, None
        if isinstance(statement, ir.assign_types):
            source, target = statement.value, statement.target.name
            self.stores[target].append(place)
        if isinstance(source, ir.inst_types):
            read = self.listed.get(source)
        else:
            read = [source] if isinstance(source, ir.var_types) else []
        for name in dict.fromkeys(each.name for each in read):
            self.reads[name].append(place)
            if name != target:
                self._read_in[name].add(place[0])

    def variables_to_split(self) -> list[str]:
        """Return those assigned twice, and then those that may be read before they are assigned."""
        names = [name for name, places in self.stores.items() if len(places) > 1]
        for name, labels in self._read_in.items():
            match self.stores[name]:
                case []:
                    names.append(name)
                case [(home, _)] if not all(self.dominance.dominates(home, x) for x in labels):
                    names.append(name)
        return names


class _Variable(ssa._FixSSAVars):
    """The versions of one variable."""

    def __init__(self, function: _Function, name: str) -> None:
        super().__init__(function.listed)
        self._function, self._name = function, name
        self._stores: dict[int, list[Any]] = defaultdict(list)
        self._indices: dict[int, list[int]] = defaultdict(list)
        self._phis: dict[int, Any] = {}
        for label, index in function.stores[name]:
            self._indices[label].append(index)
        self._joins = self._find_joins()
        self._nearest = function.dominance.nearest_among({*self._indices, *self._joins})

    def split(self) -> None:
        """Give each assignment a version of its own, and each use the version that reaches it."""
        function, name, namer = self._function, self._name, ssa._FreshVarHandler()
        states = {"scope": function.scope, "varname": name, "defmap": self._stores}
        for label, index in function.stores[name]:
            body, states["label"] = function.blocks[label].body, label
            body[index] = namer.on_assign(states, body[index])
        for label, index in function.reads[name]:
            body, states["place"] = function.blocks[label].body, (label, index)
            is_store = isinstance(body[index], ir.assign_types)
            body[index] = (self.on_assign if is_store else self.on_other)(states, body[index])

    def _find_joins(self) -> set[int]:
        """Return the blocks in which different versions may meet."""
        frontiers = self._function.graph.dominance_frontier()
        joins: set[int] = set()
        pending = list(self._indices)
        while pending:
            pending += (new := frontiers[pending.pop()] - joins)
            joins |= new
        return joins

    def _find_def(self, states: dict[str, Any], statement: Any) -> Any:
        """Return the assignment that a statement reads. numba-cuda's handler calls this."""
        label, index = states["place"]
        if earlier := bisect.bisect_left(self._indices.get(label, ()), index):
            return self._stores[label][earlier - 1]
        location = self._function.blocks[label].loc
        unfinished: list[tuple[Any, Iterator[Any]]] = []

        def phi_of(join: int) -> Any:
            if join not in self._phis:
                version = self._function.scope.redefine(self._name, loc=location)
                self._phis[join] = phi = ir.Assign(ir.Expr.phi(location), version, location)
                self._function.phis[join].append(phi)
                unfinished.append((phi.value, self._function.graph.predecessors(join)))
            return self._phis[join]

        def at_end_of(block: int | None, reader: Any) -> Any:
            home = None if block is None else self._nearest(block)
            if home is None:
                ssa._warn_about_uninitialized_variable(self._name, reader)
                return ssa.UndefinedVariable
            return self._stores[home][-1] if home in self._stores else phi_of(home)

        above = self._function.graph.immediate_dominators()[label]
        if label in self._joins:
            found = phi_of(label)
        else:
            found = at_end_of(None if above == label else above, statement.loc)
        # Depth first, which is the order in which numba-cuda numbers the versions.
        while unfinished:
            phi, edges = unfinished[-1]
            if edge := next(edges, None):
                phi.incoming_values.append(at_end_of(edge[0], location).target)
                phi.incoming_blocks.append(edge[0])
            else:
                unfinished.pop()
        return found
