"""Telling loads, atomics and bounds checks from other values, and a failure from a loop's end."""

import re
from collections.abc import Iterable

from numba_ext._device.accesses import Access, access_of
from numba_ext.compiler.passes.optimiser.graph import Block, Value

_ATOMIC = re.compile(r"atomicrmw|cmpxchg|store atomic|llvm\.nvvm\.atomic\..*|___numba_atomic_.*")


def declared_access(value: Value) -> Access | None:
    """Return what the PTX of one of our intrinsics does with its addresses, if it is such PTX."""
    return access_of(value.data.name) if value.op == "other" and value.data.is_assembly else None


def is_report(value: Value) -> bool:
    """Whether it belongs to a bounds check, and so does nothing in a launch that succeeds."""
    return declared_access(value) is Access.REPORT


def is_failure(block: Block) -> bool:
    """Whether a failed check or a `raise` ends the thread there, and only one block leads to it."""
    is_last = block.end.op == "unreachable" and len(block.sources) == 1
    return is_last and any(map(is_report, block.values[-1:]))


def failures_after(blocks: Iterable[Block]) -> list[Block]:
    return [target for block in blocks for target in block.targets if is_failure(target)]


def ways_out(loop: set[Block]) -> list[tuple[Block, Block]]:
    """Return each edge by which a loop is left, other than by a failure."""
    ways = ((block, target) for block in loop for target in block.targets)
    return [(x, target) for x, target in ways if not (target in loop or is_failure(target))]


def is_load(value: Value) -> bool:
    return value.op == "load" or declared_access(value) is Access.LOAD


def is_atomic(value: Value) -> bool:
    """Whether it is an atomic write that orders no other accesses."""
    is_numbas = value.op == "other" and bool(_ATOMIC.fullmatch(value.data.name))
    return is_numbas or declared_access(value) is Access.UPDATE


def calls_libdevice(value: Value) -> bool:
    return value.op == "other" and value.data.name.startswith("__nv_")
