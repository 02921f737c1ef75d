"""Making one call of those that Python has copied, where threads may wait in it for each other.

Python compiles the test of a `while` loop twice, and copies a function's last few instructions into
each branch that leads to them. Threads in different copies would wait at different barriers.

This works on bytecode, before typing, since copies may differ in their types, and so in the shared
memory that a collective uses.
"""

import dis
import re
from collections.abc import Iterator
from typing import Any

from numba.cuda.core.bytecode import _FIXED_OFFSET, ByteCodeInst

from numba_ext._numba.repairs.waiting import lines_that_may_wait

_TEST = re.compile(r"POP_JUMP_(?:FORWARD_|BACKWARD_)?IF_(\w+)")
_OPPOSITES = {"FALSE": "TRUE", "NOT_NONE": "NONE"}
_JUMPS = {"JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"}
_IDLE = {"NOP", "EXTENDED_ARG", "CACHE", "NOT_TAKEN"}
_ENDS = {"RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE"}


class _Jump(ByteCodeInst):
    """Takes an instruction's place, and goes to its twin."""

    def __init__(self, replaced: Any, target: int) -> None:
        super().__init__(replaced.offset, dis.opmap["JUMP_FORWARD"], 0, replaced.next)
        self.lineno, self._target = replaced.lineno, target

    def get_jump_target(self) -> int:
        return self._target


def join_copies(bytecode: Any, function_ir: Any) -> bool:
    """Turn each later copy into a jump to the first, and return whether there was one."""
    lines = lines_that_may_wait(function_ir)
    calls = {x.offset for x in bytecode if x.opname.startswith("CALL") and x.lineno in lines}
    if not calls:
        return False
    flow = _Flow(bytecode)
    pending, seen, targets = [0], set(), set()
    while pending:
        if (offset := flow.landing(pending.pop())) in seen:
            continue
        seen.add(offset)
        for twin in flow.earlier_twins(offset):
            if not calls.isdisjoint(flow.copy_from(offset, twin)):
                bytecode.table[offset] = _Jump(bytecode[offset], twin)
                targets.add(twin)
                pending.append(twin)
                break
        else:
            pending += flow.step(offset)[1]
    bytecode.labels = sorted({*bytecode.labels, *targets})
    return bool(targets)


class _Flow:
    """A function's instructions, apart from the ways in which copies are laid out."""

    def __init__(self, bytecode: Any) -> None:
        self._bytecode = bytecode
        self._places = list(bytecode.func_id.code.co_positions())
        self._at_place: dict[object, list[int]] = {}
        for each in bytecode:
            self._at_place.setdefault(self._place(each.offset), []).append(each.offset)

    def _place(self, offset: int) -> object:
        return self._places[(offset - _FIXED_OFFSET) // 2]

    def earlier_twins(self, offset: int) -> Iterator[int]:
        """Yield the instructions before this one that come from the same piece of source."""
        same = self._at_place[self._place(offset)]
        return (each for each in same if each < offset and self.landing(each) == each)

    def landing(self, offset: int) -> int:
        """Return the first instruction from here on that does something."""
        passed = set()  # `while True: pass` has none.
        while offset not in passed and (found := self._bytecode[offset]).opname in _JUMPS | _IDLE:
            passed.add(offset)
            offset = found.get_jump_target() if found.opname in _JUMPS else found.next
        return offset

    def step(self, offset: int) -> tuple[object, tuple[int, ...]]:
        """Return what an instruction does, and the instructions that can follow it."""
        found = self._bytecode[offset]
        if test := _TEST.fullmatch(found.opname):
            both = found.get_jump_target(), found.next
            return _OPPOSITES.get(test[1], test[1]), both[:: -1 if test[1] in _OPPOSITES else 1]
        if found.is_jump:
            target = found.get_jump_target()
            return found.opname, (target,) if found.opname in _JUMPS else (target, found.next)
        action = found.opname.removesuffix("_CHECK"), found.arg
        return action, () if found.opname in _ENDS else (found.next,)

    def copy_from(self, offset: int, twin: int) -> set[int]:
        """Return the instructions from `offset` that repeat those from `twin`, until they join.

        It is empty unless both ways do the same: generated code may give many things one place.
        """
        pending, pairs = [(offset, twin)], set()
        while pending:
            ours, theirs = map(self.landing, pending.pop())
            if ours == theirs or (ours, theirs) in pairs:
                continue
            pairs.add((ours, theirs))
            (action, following), (other, others) = self.step(ours), self.step(theirs)
            handlers = (self._bytecode.find_exception_entry(each) for each in (ours, theirs))
            if action != other or any(handlers):
                return set()
            pending += zip(following, others, strict=True)
        return {ours for ours, _ in pairs}
