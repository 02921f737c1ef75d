"""Finding slow instructions in a kernel's final PTX, and the Python statements that they are from.

Only the PTX tells what NVVM has folded, narrowed or kept in registers. A statement must also have
asked for the thing, since libdevice uses float64 and local memory on paths that hardly ever run.
"""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from numba_ext._abi import items_of
from numba_ext._binary.ptx import Ptx
from numba_ext._binary.ptx_flow import Instruction, instructions_of
from numba_ext._numba.api import Type, types
from numba_ext._numba.llvm_modules import is_for_debugger
from numba_ext.compiler import pipeline
from numba_ext.compiler.passes.source_names import subject_of
from numba_ext.compiler.passes.statement_lines import FILE, Line, number_statements
from numba_ext.compiler.pipeline import Build

_FLOAT64 = re.compile(r"\s*(add|sub|mul|fma|div|sqrt|rsqrt|rcp|min|max|setp)\.[\w.]*f64\s")
_LOCAL = re.compile(r"\s*(ld|st)\.local\.")
_DIVISION = re.compile(r"\s*(div|rem)\.[su]64\s")

_KEEP_FLOAT32 = "Try keep_float32=True for Python's floats, and // for integers"
_NARROW = "Keep its operands in int32, or make the divisor an nx.Constant"
_DROP_THE_CAST = "Look for a cast, a NumPy scalar, a table, or / on integers"


class Hint(NamedTuple):
    path: str
    line: int
    message: str

    def __str__(self) -> str:
        return f"{os.path.basename(self.path)}:{self.line}: {self.message}"


def hints_for(build: Build) -> tuple[Hint, ...]:
    """Return the hints, by line. Code that is not optimised gets none, since all of it is slow."""
    draft = build.lowered.draft
    if not build.options.optimises or any(map(is_for_debugger, draft.modules)):
        return ()
    numbered, lines = number_statements(draft)
    lowered = pipeline.lower_again(numbered, build.lowered.variant, len(lines) + 1)
    ptx = Ptx(Build(build.title, lowered, build.options._replace(lineinfo=True), build.arch).ptx)
    has_float64_data = _is_given_float64(draft.request.arguments)
    remedy = _DROP_THE_CAST if build.options.keep_float32 else _KEEP_FLOAT32
    hints, in_memory = set(), []
    for instruction, line in _from_statements(ptx, lines):
        text, place = instruction.text, (line.statement.path, line.statement.line)
        if _FLOAT64.match(text) and line.has_float64 and not has_float64_data:
            hints.add(Hint(*place, f"float64 arithmetic, with no float64 data. {remedy}"))
        elif _DIVISION.match(text) and instruction.block.is_in_loop():
            hints.add(Hint(*place, f"a 64-bit division in a loop. {_NARROW}"))
        elif _LOCAL.match(text) and (line.has_index or line.makes_local_array):
            in_memory.append(line)
    return tuple(sorted(hints.union(_local_arrays(in_memory, lines))))


def _is_given_float64(arguments: tuple[Type, ...]) -> bool:
    """Whether it was given float64. A number among narrower arrays is just a Python float."""
    given = [item.type for item in items_of(arguments)]
    data = [getattr(x, "dtype", x) for x in given if not isinstance(x, types.Number)]
    is_narrow = any(str(x) in ("float16", "bfloat16", "float32", "complex64") for x in data)
    return any(map(_has_float64, data if is_narrow else [*data, *given]))


def _has_float64(kind: Type) -> bool:
    if isinstance(kind, types.Record):
        return any(_has_float64(member) for _, member in kind.members)
    return getattr(kind, "dtype", kind) in (types.float64, types.complex128)


def _local_arrays(in_memory: list[Line], lines: list[Line]) -> Iterator[Hint]:
    """Point at where each array is made. A view or a callee has its own name for one."""

    def identity(line: Line) -> tuple[object, str]:
        return line.function, subject_of(line.statement)

    used = set(map(identity, in_memory))
    made = {identity(x): x for x in lines if x.makes_local_array}
    # If an array is left over, it may be the one behind a view or a parameter.
    accessed = {identity(x): x for x in in_memory} if made.keys() - used else {}
    for line in (accessed | {x: made[x] for x in made if x in used}).values():
        yield Hint(
            line.statement.path,
            line.statement.line,
            f"{subject_of(line.statement)!r} is a local array that stayed in memory. Index it "
            "only with constants, or in loops over a constant range, with nx.unroll if it is long",
        )


def _from_statements(ptx: Ptx, lines: list[Line]) -> Iterator[tuple[Instruction, Line]]:
    """Yield the instructions that are from the user's statements, each with its own."""
    ours = {number for number, path in ptx.files.items() if path.endswith(FILE)}
    dividing = {x.statement[:2] for x in lines if x.has_division}

    def line_of(instruction: Instruction) -> Line | None:
        is_statement = instruction.file in ours and 0 < instruction.line <= len(lines)
        return lines[instruction.line - 1] if is_statement else None

    instructions = instructions_of(ptx)
    for number, instruction in enumerate(instructions):
        line = line_of(instruction)
        if not instruction.line and _DIVISION.match(instruction.text):
            # NVVM drops a division's line. Take that of its result's use, or else of its operands.
            sides = instructions[number:], reversed(instructions[:number])
            after, before = (
                line_of(next((x for x in side if x.line), instruction)) for side in sides
            )
            line = after if after and after.statement[:2] in dividing else before
        if line:
            yield instruction, line
