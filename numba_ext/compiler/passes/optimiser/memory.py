"""Which arguments each pointer can come from, and so which of them a kernel may write."""

import re
from collections.abc import Iterable
from typing import Any

from llvmlite import ir

from numba_ext._device.accesses import Access
from numba_ext._device.block_routines import TILE_PREFIX
from numba_ext.compiler.passes.optimiser.effects import (
    declared_access,
    is_atomic,
    is_load,
    is_report,
)
from numba_ext.compiler.passes.optimiser.graph import Graph, Text, Value
from numba_ext.compiler.passes.optimiser.waiting import may_wait

OWN, UNKNOWN = "own", "unknown"
"""The origins that are not parameters: local, shared or constant memory, and anything at all."""
Origins = frozenset[Value | str]

_PASSING = frozenset(
    {"element", "displace", "getelementptr", "bitcast", "addrspacecast"}
    | {"phi", "select", "insertvalue", "extractvalue"}
)
HALF_FUNCTIONS = r"_Z\w+_nbst|____nv_bfloat16__Z"
"""How the names of numba-cuda's functions for 16-bit floats start."""
# These touch only what they are given.
_CONTAINED = re.compile(rf"(llvm\.|__nv_|__nvvm_|{HALF_FUNCTIONS}).*|vprintf")
_MATHS = re.compile(r"(__nv_|llvm\.(?!nvvm\.)).*")
_ORDERING = re.compile(r"\[|\b(call|fence|membar|nanosleep|cluster|griddepcontrol|volatile)\b")


class Memory:
    """What a function does through its pointers. It errs towards writing."""

    def __init__(self, graph: Graph) -> None:
        self._origins: dict[Value, Origins] = {}
        self._trace_origins(graph)
        self.written: set[Value | str] = set()
        """The origins of what it stores to."""
        self.read: set[Value | str] = set()
        """The origins of what it loads."""
        self.escaped: set[Value | str] = set()
        """The origins of the pointers that it hands to code or memory that is not followed."""
        self.is_contained = True
        """Whether it touches only what it names, and waits for no other kernel or host's write."""
        self.synchronises = any(map(synchronises, graph.values()))
        """Whether a thread may rely on the order in which another's writes reach it."""
        for value in graph.values():
            self._note(value)
        if UNKNOWN in self.written or any(map(may_wait, graph.blocks)):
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
        if is_report(value):
            return
        if op == "store":
            self.escaped |= self.origins_of(args[0])
            self.written |= self.origins_of(args[1]) or {UNKNOWN}
        elif is_load(value):
            self.read |= self._all_origins(args) or {UNKNOWN}
        elif is_atomic(value):
            self.written |= self._all_origins(args) or {UNKNOWN}
        elif access := declared_access(value):
            self._note_access(access, args)
        elif is_tile_call(value):
            *read, written = (each for each in args if isinstance(each.type, ir.PointerType))
            self.read |= self._all_origins(read)
            self.written |= self._all_origins([written]) or {UNKNOWN}
            self.is_contained = False  # It gains nothing by a variant for arrays that are apart.
        elif op not in _PASSING and op != "icmp" and not only_inspects(value):
            handed = self._all_origins(args)
            self.escaped |= handed
            is_open = op == "call" or (op == "other" and not _is_contained(value.data))
            self.is_contained &= not (is_open or UNKNOWN in handed)

    def _note_access(self, access: Access, args: list[Value]) -> None:
        addresses = [each for each in args if isinstance(each.type, ir.PointerType)]
        is_copy = access is Access.COPY
        if access is not Access.POLL:
            self.written |= self._all_origins(addresses[:1]) or {UNKNOWN}
        if access is Access.POLL or is_copy:
            self.read |= self._all_origins(addresses[-1:]) or {UNKNOWN}
        # Around these, a thread expects to see what others write, and they what it does.
        self.is_contained &= access not in (Access.POLL, Access.ORDERED_UPDATE)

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


def is_tile_call(value: Value) -> bool:
    return value.op == "other" and value.data.name.startswith(TILE_PREFIX)


def only_inspects(value: Value) -> bool:
    """Whether it asks for an address's alignment or space, from which no pointer can be made."""
    if value.op == "ptrtoint":
        return value.bits <= 8
    return value.op == "other" and value.data.name.startswith("llvm.nvvm.isspacep.")


def synchronises(value: Value) -> bool:
    if value.op != "other" or only_inspects(value) or is_report(value):
        return False
    is_streaming = declared_access(value) in (Access.LOAD, Access.STORE)
    return not (is_streaming or _MATHS.fullmatch(value.data.name))
