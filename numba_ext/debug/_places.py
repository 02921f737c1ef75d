"""The line of source that each instruction of Numba's IR belongs to."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from numba_ext._numba.typed_ir import analysis, numba_ir
from numba_ext._toolchain.user_code import is_trusted_file
from numba_ext.debug._versions import Variables, is_join


class Place(NamedTuple):
    path: str
    line: int
    copy: int = 0
    """Python repeats a short last line in each branch, and a `while` at its loop's end."""


def find_places(variables: Variables, start: Any, def_line: int) -> Iterator[tuple[int, Place]]:
    """Yield the `id` of each instruction, with its place in the source.

    `start` is where the function's first decorator is.
    """
    graph = analysis.compute_cfg_from_blocks(variables.blocks)
    copies: dict[Place, dict[int, int]] = {}
    counter = itertools.count(1)

    def with_copy(line: Place, label: int, is_first: bool) -> Place:
        by_block = copies.setdefault(line, {})
        if label not in by_block:
            earlier = [each for each in by_block if _continues(graph, label, each, is_first)]
            by_block[label] = by_block[earlier[-1]] if earlier else next(counter) if by_block else 0
        return line._replace(copy=by_block[label])

    def spelled(inst: Any) -> Place | None:
        # literal_unroll inlines code that it has made from text.
        if not _is_spelled(inst) or inst.loc.filename == "<string>" != start.filename:
            return None
        is_start = (inst.loc.filename, inst.loc.line) == (start.filename, start.line)
        return Place(inst.loc.filename, def_line if is_start else inst.loc.line)

    def falls_through(jump: Any) -> bool:
        """Whether it is a jump that Numba added, which has the line of the code that follows."""
        if not isinstance(jump, numba_ir.jump_types):
            return False
        following = variables.blocks[jump.target].body
        return spelled(jump) == next(filter(None, map(spelled, following)), None)

    line = Place(start.filename, def_line)
    for label, block in variables.blocks.items():
        # What the source does not spell takes its neighbour's line, so stepping never jumps.
        lines = [spelled(inst) for inst in block.body]
        if any(lines[:-1]) and falls_through(block.terminator):
            lines[-1] = None
        line = first = next(filter(None, lines), line)
        for inst, own in zip(block.body, lines, strict=True):
            line = own or line
            yield id(inst), with_copy(line, label, line == first)


def _continues(graph: Any, label: int, earlier: int, is_first: bool) -> bool:
    """Whether a line's code in one block only finishes what it began in an earlier one."""
    if earlier not in graph.dominators().get(label, ()):
        return False
    entered = {each.header for each in graph.in_loops(label) if earlier not in each.body}
    # A `for` goes on at the top of its own loop.
    return not entered or (is_first and entered == {label})


def _is_spelled(inst: Any) -> bool:
    if isinstance(inst, numba_ir.del_types) or is_join(inst) or not inst.loc.line:
        return False
    if isinstance(inst, numba_ir.assign_types) and inst.target.name.startswith("$phi"):
        return False
    return not is_trusted_file(inst.loc.filename)  # It may be inlined.
