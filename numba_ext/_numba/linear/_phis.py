"""Leaving static single assignment: each phi becomes a copy in each block that leads to it."""

import copy
from collections import defaultdict
from typing import Any

from numba.cuda.core import ir


def strip(original: Any, stripping_pass: Any, function: Any) -> Any:
    """Give the function new blocks, with copies in the place of its phis, and return it."""
    bodies: dict[int, list[Any]] = defaultdict(list)
    copies: dict[int, list[tuple[Any, Any]]] = defaultdict(list)
    for label, block in function.blocks.items():
        for each in block.body:
            value = each.value if isinstance(each, ir.assign_types) else None
            if isinstance(value, ir.expr_types) and value.op == "phi":
                for source, taken in zip(value.incoming_blocks, value.incoming_values, strict=True):
                    copies[source].append((each.target, taken))
            else:
                bodies[label].append(each)
    for label, pairs in copies.items():
        names = [*filter(None, map(_assigned_by, bodies[label])), *(x.name for x, _ in pairs)]
        if len(set(names)) < len(names):
            return original(stripping_pass, function)  # The block is not in single assignment.
    blocks = {label: copy.copy(block) for label, block in function.blocks.items()}
    for label, block in blocks.items():
        end = block.terminator.loc if block.is_terminated else block.loc
        block.body = _with_copies(bodies[label], copies[label], end, function.loc)
    function.blocks = blocks
    return function


def _assigned_by(statement: Any) -> str | None:
    return statement.target.name if isinstance(statement, ir.assign_types) else None


def _with_copies(body: list[Any], copies: list[tuple[Any, Any]], end: Any, start: Any) -> list[Any]:
    """Put each copy straight after the assignment of what it reads, or else first in the block."""
    targets = {x.target.name: x.target for x in body if isinstance(x, ir.assign_types)}
    followers: dict[str | None, list[Any]] = defaultdict(list)
    pending = body[::-1]
    for target, value in copies:
        if value is ir.UNDEFINED:
            pending.append(ir.Assign(ir.Expr.null(start), target, end))
        elif targets.get(value.name) == value:
            followers[value.name].append(ir.Assign(value, target, value.loc))
        else:
            pending.append(ir.Assign(value, target, end))
        targets[target.name] = target
    placed = []
    while pending:
        placed.append(pending.pop())
        pending += followers.pop(_assigned_by(placed[-1]), ())
    return placed
