"""Giving a copy of a draft a table of lines in which each statement of the user's is one line.

That needs no `lineinfo=True` on callees, and tells apart the subscripts that share a real line.
"""

from dataclasses import replace
from typing import Any, NamedTuple

from llvmlite import ir

from numba_ext._numba import source_notes
from numba_ext._numba.llvm_modules import edited, instructions_in, is_local_array, with_own_blocks
from numba_ext._numba.source_notes import Statement, statement_of
from numba_ext._toolchain.user_code import is_trusted
from numba_ext.compiler.passes.draft import Draft

FILE = "numba_ext_statements"
_DIVISIONS = ("sdiv", "srem", "udiv", "urem")
_UNITS, _FLAGS = "llvm.dbg.cu", "llvm.module.flags"


class Line(NamedTuple):
    statement: Statement
    function: Any
    """The code of the function that it was compiled in."""
    has_float64: bool
    has_division: bool
    has_index: bool
    makes_local_array: bool


def number_statements(draft: Draft) -> tuple[Draft, list[Line]]:
    """Return the copy, and what its lines stand for, from line 1 on."""
    lines: list[Line] = []
    modules = [_numbered(module, lines) for module in draft.modules]
    return replace(draft, modules=modules, program=None), lines


def _numbered(original: ir.Module, lines: list[Line]) -> ir.Module:
    """Other code gets no lines, and so takes that of the statement that it is inlined into."""
    module, python = with_own_blocks(original), source_notes.function_in(original)
    module.metadata, module._metadatacache = list(module.metadata), dict(module._metadatacache)
    named = module.namedmetadata.items()
    module.namedmetadata = {name: x for name, x in named if name not in (_UNITS, _FLAGS)}
    is_users = python is not None and not is_trusted(python.module)
    numbers = _add_lines(module, python, lines) if is_users else {}
    for function in (each for each in module.functions if each.blocks):
        first = (statement_of(x) for block in function.blocks for x in block.instructions)
        scope = _add_scope(module) if is_users and any(first) else None
        function.metadata = {"dbg": scope} if scope else {}
        for block in function.blocks:
            line, copies = 0, []
            for instruction in block.instructions:
                line = numbers.get(id(statement_of(instruction)), line)
                metadata = {name: x for name, x in instruction.metadata.items() if name != "dbg"}
                if scope:
                    place = {"line": line, "column": 1, "scope": scope}
                    metadata["dbg"] = module.add_debug_info("DILocation", place)
                copies.append(edited(instruction, metadata=metadata))
            block.instructions = copies
    return module


def _add_lines(module: ir.Module, python: Any, lines: list[Line]) -> dict[int, int]:
    """Add a line for each of a module's statements, and return their numbers by identity."""
    groups: dict[int, list[Any]] = {}
    for instruction in filter(statement_of, instructions_in(module)):
        groups.setdefault(id(statement_of(instruction)), []).append(instruction)
    numbers = {}
    for identity, made in groups.items():
        operands = [each for instruction in made for each in (instruction, *instruction.operands)]
        statement: Any = statement_of(made[0])
        has_float64 = any("double" in str(each.type) for each in operands)
        has_division = any(each.opname in _DIVISIONS for each in made)
        has_index = any(map(source_notes.indices_after, made))
        is_array = statement.operation == "call" and any(map(is_local_array, operands))
        lines.append(Line(statement, python.code, has_float64, has_division, has_index, is_array))
        numbers[identity] = len(lines)
    return numbers


def _add_scope(module: ir.Module) -> ir.DIValue:
    file = module.add_debug_info("DIFile", {"filename": FILE, "directory": "/"})
    if _UNITS not in module.namedmetadata:
        fields = {"language": ir.DIToken("DW_LANG_C_plus_plus"), "file": file}
        fields["emissionKind"] = ir.DIToken("DebugDirectivesOnly")
        module.add_named_metadata(_UNITS, module.add_debug_info("DICompileUnit", fields, True))
        word = ir.IntType(32)
        module.add_named_metadata(_FLAGS, [word(1), "Debug Info Version", word(3)])
    fields = {
        "name": "statements",
        "file": file,
        "type": module.add_debug_info("DISubroutineType", {"types": module.add_metadata([])}),
        "isDefinition": True,
        "unit": module.namedmetadata[_UNITS].operands[0],
    }
    return module.add_debug_info("DISubprogram", fields, is_distinct=True)
