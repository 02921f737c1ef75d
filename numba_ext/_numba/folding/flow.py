"""Finding what is constant at the start of each block, with a copy of it for each unrolled turn."""

import heapq
import math
from dataclasses import replace
from typing import Any, NamedTuple

from numba_ext._numba.api import TypingError
from numba_ext._numba.constant_type import exact_key
from numba_ext._numba.folding import arithmetic
from numba_ext._numba.folding.arithmetic import UNKNOWN
from numba_ext._numba.folding.evaluation import (
    Counted,
    Evaluator,
    Known,
    Shaped,
    Unrolled,
    is_erased,
)
from numba_ext._numba.typed_ir import analysis, numba_ir

ONLY_IN_FOR = "nx.unroll(...) can only be what a `for` statement loops over"


class Place(NamedTuple):
    """One copy of a block. Places sort in the order that they run in."""

    order: tuple[tuple[int, int], ...]
    """The rank and the turn of each unrolled loop around it, and then its own rank."""
    label: int

    @property
    def rank(self) -> int:
        return self.order[-1][0]


class Flow:
    """`known_at` has the constants on entering each copy of a block that can be reached.

    With `prunes`, the blocks that constants rule out are not reached. A block's rank is its place
    in topological order, and a turn is one pass through a loop.
    """

    def __init__(self, function_ir: Any, evaluator: Evaluator, prunes: bool) -> None:
        self._blocks, self._evaluator, self._prunes = function_ir.blocks, evaluator, prunes
        graph = analysis.compute_cfg_from_blocks(self._blocks)
        self._ranks = {label: rank for rank, label in enumerate(graph.topo_order())}
        uses = analysis.compute_use_defs(self._blocks)
        self._live = analysis.compute_live_map(graph, self._blocks, uses.usemap, uses.defmap)
        self.crossing: set[str] = set().union(*self._live.values())
        """The variables that pass from one block to another."""
        self._headers: dict[Any, int] = {}
        self._endings: dict[int, tuple[set[int], float]] = {}
        self.known_at: dict[Place, Known] = {}
        self._solve(graph.entry_point())

    def _solve(self, entry: int) -> None:
        first, self.known_at[first] = self._entering(entry, {})
        pending, queued = [first], {first}
        while pending:
            queued.remove(place := heapq.heappop(pending))
            known = dict(self.known_at[place])
            for statement in self._blocks[place.label].body:
                self._evaluator.after(statement, known, place.rank)
            for target, arriving in self.exits(place, known).values():
                if self._merge(target, arriving) and target not in queued:
                    queued.add(target)
                    heapq.heappush(pending, target)

    def exits(self, place: Place, known: Known) -> dict[int, tuple[Place, Known]]:
        """Return the place that each label leads to from the end of this one, and what is known."""
        last = self._blocks[place.label].terminator
        labels = last.get_targets()
        if self._prunes and isinstance(last, numba_ir.branch_types):
            truth = arithmetic.apply(bool, [known.get(last.cond.name, UNKNOWN)])
            labels = labels if truth is UNKNOWN else [last.truebr if truth else last.falsebr]
        return {label: self._entering(label, known) for label in labels}

    def _entering(self, label: int, before: Known) -> tuple[Place, Known]:
        known = {name: value for name, value in before.items() if name in self._live[label]}
        loops = {name: x for name, x in known.items() if _is_running(x)}
        if loops:
            steps = self._blocks[label].find_exprs("iternext")
            for loop in {loops[x.value.name].loop for x in steps if x.value.name in loops}:
                self._headers[loop] = label
                loops |= {
                    n: replace(x, turn=x.turn + 1) for n, x in loops.items() if x.loop == loop
                }
        # On the way to a `break` or a `return`, the iterator is dead and the turn still counts.
        running = {each.loop for each in loops.values()}
        for each in filter(_is_running, before.values()):
            if each.loop not in running and self._is_in_body(label, each.loop):
                loops[f"loop {each.loop}"] = each
        turns: Any = sorted({(x.loop, x.turn) for x in loops.values()})
        return Place((*turns, (self._ranks[label], -2)), label), known | loops

    def _is_in_body(self, label: int, loop: int) -> bool:
        """Whether a block that a loop's body leads to is written in that body.

        What comes later must not be copied: threads could wait at different copies of a barrier.
        """
        if loop not in self._headers:
            return False
        if loop not in self._endings:
            self._endings[loop] = self._ending_of(self._headers[loop])
        later, next_line = self._endings[loop]
        # After an `else` that returns, only a `break` leads on, so only the lines can tell.
        return label not in later and all(x.loc.line < next_line for x in self._blocks[label].body)

    def _ending_of(self, header: int) -> tuple[set[int], float]:
        """Return the blocks that follow a loop, and the first of their lines that is after it."""
        test = self._blocks[header].terminator
        later, pending = {header}, test.get_targets()[1:]
        while pending:
            if (label := pending.pop()) not in later:
                later.add(label)
                pending += self._blocks[label].terminator.get_targets()
        lines = (x.loc.line for label in later - {header} for x in self._blocks[label].body)
        return later, min((line for line in lines if line > test.loc.line), default=math.inf)

    def _merge(self, place: Place, arriving: Known) -> bool:
        """Keep what holds on every way into a place, and return whether that changed."""
        if place not in self.known_at:
            self.known_at[place] = arriving
            return True
        before = self.known_at[place]
        kept = {name: x for name, x in before.items() if _is_same(x, arriving.get(name, UNKNOWN))}
        if any(is_erased(x) for name, x in (before | arriving).items() if name not in kept):
            raise TypingError(ONLY_IN_FOR, loc=self._blocks[place.label].loc)
        self.known_at[place] = kept
        return len(kept) < len(before)


def _is_running(value: object) -> bool:
    return isinstance(value, Unrolled) and value.loop is not None


def _is_same(first: Any, second: Any) -> bool:
    if first is second or type(first) is not type(second):
        return first is second
    if isinstance(first, Counted | Shaped | Unrolled | range):
        return bool(first == second)
    are_plain = arithmetic.is_plain(first) and arithmetic.is_plain(second)
    return are_plain and exact_key(first) == exact_key(second)
