"""Steps that numba-cuda repeats for each variable or block, where one pass will do."""

from collections import Counter
from typing import Any

from numba.cuda.core import analysis, ir


def define_in_scopes(original: Any, blocks: dict[int, Any]) -> None:
    """Define every variable in each scope once, however many blocks share that scope."""
    by_scope = {id(x.scope): ir.Block(x.scope, x.loc) for x in blocks.values()}
    if first := next(iter(by_scope.values()), None):
        first.body = [statement for block in blocks.values() for statement in block.body]
    original(by_scope)


def find_singly_assigned(original: Any, lowering: Any) -> None:
    """Note the variables that need no stack slot: those assigned once, in their only block."""
    blocks = lowering.func_ir.blocks
    if lowering.func_ir.func_id.is_generator:
        return original(lowering)
    used, defined = analysis.compute_use_defs(blocks)
    homes = Counter(name for names in defined.values() for name in names)
    found: set[str] = set()
    for label, names in defined.items():
        stores = Counter(x.target.name for x in lowering.blocks[label].find_insts(ir.assign_types))
        found.update(name for name in names if homes[name] == stores[name] == 1)
    found.difference_update(analysis.must_use_alloca(blocks), *used.values())
    lowering._singly_assigned_vars, lowering._blk_local_varmap = found, {}
