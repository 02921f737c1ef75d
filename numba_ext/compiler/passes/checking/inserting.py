"""Putting the calls to `helpers` in a draft, where `_numba/source_notes.py` shows a need."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

from llvmlite import ir

from numba_ext._device.block_routines import SCRATCH, SORT_PREFIX
from numba_ext._device.values import LONG, WORD
from numba_ext._errors import Error
from numba_ext._numba import source_notes
from numba_ext._numba.api import Value
from numba_ext._numba.llvm_modules import (
    builder_beside,
    edited,
    instructions_in,
    is_environment,
    with_own_blocks,
)
from numba_ext._numba.source_notes import Index, Statement, statement_of
from numba_ext._toolchain.user_code import is_trusted
from numba_ext.compiler.passes.checking.helpers import Helpers
from numba_ext.compiler.passes.draft import Draft
from numba_ext.compiler.passes.source_names import place_of, subject_of
from numba_ext.compiler.sites import RAISED_WITHIN, Site

_PYTHON_BLOCK = re.compile(r"B\d+")
_GRID_BARRIER = "cudaCGSynchronize"


def insert_checks(draft: Draft) -> None:
    """Edit the function's own module in place, and copies of its callees' modules."""
    sites: list[Site] = []
    assembly = (_assembly_of(each) for x in draft.modules for each in instructions_in(x))
    lingers = any(text.startswith("mapa.") for text in assembly)
    can_stop = draft.request.options.has_debug_info
    for number, module in enumerate(draft.modules):
        _require_notes(draft.request.title, module)
        if number:
            module = draft.modules[number] = with_own_blocks(module)
        functions = [each for each in module.functions if each.blocks]
        checker = _Checker(Helpers(module, not number, lingers, can_stop), sites, not number)
        for function in functions:
            checker.edit(function)
    draft.sites = tuple(sites)


def _require_notes(title: str, module: ir.Module) -> None:
    if source_notes.function_in(module) is None and any(
        is_environment(each) and "numba4cuda" not in each.name for each in module.global_values
    ):
        raise Error(
            f"the bounds of {title} cannot be checked: it calls {module.name.partition('$')[0]}, "
            "which was compiled before numba_ext was imported. Import that first."
        )


class _Names:
    """Stands in for llvmlite's scope, and gives each new value a name that no other has."""

    def __init__(self) -> None:
        self._numbers = itertools.count()

    def register(self, name: str, deduplicate: bool = False) -> str:
        return f"check-{next(self._numbers)}"


class _Checker:
    def __init__(self, helpers: Helpers, sites: list[Site], is_kernel: bool) -> None:
        self._helpers, self._sites = helpers, sites
        self._python: Any = source_notes.function_in(helpers.module)
        home = getattr(self._python, "module", "numba")
        self._is_users = is_kernel or not is_trusted(home)  # A kernel has no caller to tell.
        # Our own functions index only what they have made.
        self._checks_indices = home.partition(".")[0] != "numba_ext"

    def edit(self, function: ir.Function) -> None:
        loops = _while_loops(function) if self._is_users else set()
        counter = None
        names = _Names()
        for block in function.blocks:
            builder = builder_beside(block)
            builder.block.scope = names
            if loops and counter is None:
                counter = builder.alloca(WORD)
                builder.store(WORD(0), counter)
            if block.name in loops:
                builder.debug_metadata = block.instructions[0].metadata.get("dbg")
                builder.call(self._helpers.count_trip, [counter])
            for instruction in block.instructions:
                builder.debug_metadata = instruction.metadata.get("dbg")
                self._copy(builder, instruction)
            block.instructions = builder.block.instructions

    def _copy(self, builder: ir.IRBuilder, instruction: Any) -> None:
        helpers, statement = self._helpers, statement_of(instruction)
        callee = getattr(getattr(instruction, "callee", None), "name", "")
        if callee.startswith((SCRATCH, SORT_PREFIX)):
            builder.call(helpers.leave_as_a_block, [])
        elif callee == _GRID_BARRIER:
            builder.call(helpers.leave_as_a_grid, [])
        elif statement and isinstance(instruction, ir.Ret):
            instruction = self._reporting(builder, instruction, statement)
        builder.block.instructions.append(instruction)
        builder.position_at_end(builder.block)
        if "barrier.cluster.wait" in _assembly_of(instruction):
            builder.call(helpers.leave_if_failed, [])
        if statement and self._checks_indices:
            for index in source_notes.indices_after(instruction):
                self._check(builder, index, statement)

    def _check(self, builder: ir.IRBuilder, index: Index, statement: Statement) -> None:
        subject = subject_of(statement)
        site = self._add(statement, IndexError, (), subject, index.axis, index.is_signed)
        check = self._helpers.check_from_either_end if index.wraps else self._helpers.check
        builder.call(check, [WORD(site), _widened(builder, index.value), index.size])

    def _reporting(self, builder: ir.IRBuilder, returning: ir.Ret, statement: Statement) -> ir.Ret:
        """Report the status that a function returns, if it is an error. Return the new return."""
        status = returning.return_value
        if not isinstance(status, ir.Constant):
            if self._is_users:
                site = self._add(statement, None, (), statement.subject or "a function")
                builder.call(self._helpers.fail, [WORD(site), _widened(builder, status)])
        elif status.constant in self._python.exceptions:
            error, arguments, _ = self._python.exceptions[status.constant]
            # A bare `raise` has no class.
            site = self._add(statement, error or RuntimeError, arguments or ())
            if not self._is_users:
                return edited(returning, operands=[WORD(RAISED_WITHIN + site)])
            builder.call(self._helpers.fail, [WORD(site), LONG(0)])
        return returning

    def _add(self, statement: Statement, *facts: Any) -> int:
        self._sites.append(Site(place_of(self._python, statement), *facts))
        return len(self._sites)


def _assembly_of(instruction: Any) -> str:
    return getattr(getattr(instruction, "callee", None), "asm", "")


def _widened(builder: ir.IRBuilder, number: Value) -> Value:
    return number if number.type == LONG else builder.sext(number, LONG)


def _while_loops(function: ir.Function) -> set[str]:
    """Return the names of the blocks that start a trip of a `while` loop."""
    blocks = {block.name: block for block in function.blocks}

    def targets(name: str) -> Iterator[str]:
        end = blocks[name].instructions[-1]
        cases = [end.default, *(x for _, x in end.cases)] if end.opname == "switch" else []
        return (each.name for each in (*end.operands, *cases) if isinstance(each, ir.Block))

    def takes_an_item(name: str) -> bool:
        statements = filter(None, map(statement_of, blocks[name].instructions))
        return any(statement.operation == "iternext" for statement in statements)

    first = function.blocks[0].name
    headers, seen, path = set(), {first}, {first: targets(first)}
    while path:
        target = next(next(reversed(path.values())), None)
        if target is None:
            path.popitem()
        elif target in path:
            headers.add(target)
        elif target not in seen:
            seen.add(target)
            path[target] = targets(target)
    return {name for name in headers if _PYTHON_BLOCK.fullmatch(name) and not takes_an_item(name)}
