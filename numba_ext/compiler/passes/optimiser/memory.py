"""Which arguments each pointer can come from, and so which of them a kernel may write."""

import re
from collections.abc import Collection, Iterable
from typing import Any

from llvmlite import ir

from numba_ext.compiler.passes.optimiser.graph import HAS_EFFECT, Block, Graph, Text, Value

OWN, UNKNOWN = "own", "unknown"
"""The origins that are not parameters: local, shared or constant memory, and anything at all."""
Origins = frozenset[Value | str]

_PASSING = frozenset(
    {"element", "displace", "getelementptr", "bitcast", "addrspacecast"}
    | {"phi", "select", "insertvalue", "extractvalue"}
)
_ATOMIC = re.compile(r"atomicrmw|cmpxchg|store.*|llvm\.nvvm\.atomic\..*|___numba_atomic_.*")
# These touch only what they are given. numba-cuda's float16 functions have names with _nbst.
_CONTAINED = re.compile(r"(llvm\.|__nv_|__nvvm_|_Z\w+_nbst).*|vprintf|\w+(element|vector)")
_ORDERING = re.compile(r"\[|\b(call|fence|membar|nanosleep|cluster|griddepcontrol|volatile)\b")


class Memory:
    """What a function does through its pointers. It errs towards writing."""

    def __init__(self, graph: Graph) -> None:
        self._origins: dict[Value, Origins] = {}
        self._trace_origins(graph)
        self.written: set[Value | str] = set()
        """The origins of what it stores to."""
        self.escaped: set[Value | str] = set()
        """The origins of the pointers that it hands to code or memory that is not followed."""
        self.is_contained = True
        """Whether it touches only what it names, and waits for no other kernel or host's write."""
        for value in graph.values():
            self._note(value)
        if UNKNOWN in self.written or any(map(_polls, graph.blocks)):
            self.is_contained = False

    def origins_of(self, value: Value) -> Origins:
        if value in self._origins:
            return self._origins[value]
        if not _holds_pointer(value.type) or value.op in _PASSING:
            return frozenset()
        if value.op == "constant" and value.data in ("null", "undef", "zeroinitializer"):
            return frozenset()
        is_own = value.op == "alloca" or (value.op == "constant" and "@" in value.data)
        return frozenset([value if value.op == "parameter" else OWN if is_own else UNKNOWN])

    def _trace_origins(self, graph: Graph) -> None:
        passing = [x for x in graph.values() if x.op in _PASSING and _holds_pointer(x.type)]
        has_grown = True
        while has_grown:
            has_grown = False
            for value in passing:
                origins = frozenset().union(*map(self.origins_of, value.args))
                has_grown |= origins != self._origins.get(value)
                self._origins[value] = origins

    def _note(self, value: Value) -> None:
        op, args = value.op, value.args
        if op == "store":
            self.escaped |= self.origins_of(args[0])
            self.written |= self.origins_of(args[1]) or {UNKNOWN}
        elif op == "other" and _ATOMIC.fullmatch(value.data.name):
            self.written |= self._all_origins(args) or {UNKNOWN}
        elif op not in _PASSING and op not in ("load", "icmp"):
            handed = self._all_origins(args)
            self.escaped |= handed
            is_open = op == "call" or (op == "other" and not _is_contained(value.data))
            self.is_contained &= not (is_open or UNKNOWN in handed)

    def _all_origins(self, values: Iterable[Value]) -> Origins:
        return frozenset().union(*(self.origins_of(each) for each in values if not each.bits))


def _holds_pointer(kind: Any) -> bool:
    return isinstance(kind, ir.PointerType) or (
        isinstance(kind, (ir.Aggregate, ir.VectorType)) and "*" in _spelled_out(kind)
    )


def _spelled_out(kind: Any) -> str:
    text = str(kind)
    return "*" if "%" in text else text  # A named struct could hold anything.


def _is_contained(text: Text) -> bool:
    if _ORDERING.search(text.name.replace(".", " ")):
        return False
    return text.is_assembly or bool(_CONTAINED.fullmatch(text.name))


def _polls(header: Block) -> bool:
    """Whether a loop may end on an atomic's result, or on reading the same place again."""
    if not (loop := header.loop()):
        return False
    blocks = sorted(loop, key=lambda block: block.first)
    homes = {value: block for block in blocks for value in (*block.phis, *block.values)}
    if not any(map(_keeps_loads_in_loop, homes)):
        return False
    exits = (block for block in blocks if not loop.issuperset(block.targets))
    waiting = [test for block in exits for test in block.end.args if test.op != "in_range"]
    moving = _moving(header, homes) if waiting else set()
    counters = _counters(header, homes) if waiting else set()
    seen = set()
    while waiting:
        if (value := waiting.pop()) in seen or value not in homes:
            continue
        seen.add(value)
        if value.op == "icmp" and not counters.isdisjoint(value.args):
            continue  # As in `while k < ends[row]`, which waits for nobody.
        if value.op == "load" and value not in moving:
            return True
        if value.op == "other" and _ATOMIC.fullmatch(value.data.name):
            return True
        waiting += value.args
        if value.op == "phi" and (home := homes[value]) is not header:
            tested = (x for source in home.sources for x in source.conditions_on(home, home.parent))
            waiting += [condition for condition, _ in tested]
    return False


def _keeps_loads_in_loop(value: Value) -> bool:
    """Whether it has an effect. Without one in its loop, NVVM never did read a flag again."""
    is_maths = value.op == "other" and value.data.name.startswith("__nv_")
    return value.op in HAS_EFFECT and not is_maths


def _moving(header: Block, values: Iterable[Value]) -> set[Value]:
    """Return those of a loop's values that depend on what it carries from one trip to the next."""
    moving = set(header.phis)
    for value in values:
        if not moving.isdisjoint(value.args):
            moving.add(value)
    return moving


def _counters(header: Block, values: Collection[Value]) -> set[Value]:
    """Return the variables that each trip moves by the same step, and their next values."""
    counters = set()
    for phi in header.phis:
        steps = [phi.incoming(latch) for latch in header.latches()]
        if all(
            x.op in ("add", "sub") and x.args[0] is phi and x.args[1] not in values for x in steps
        ):
            counters.update((phi, *steps))
    return counters
