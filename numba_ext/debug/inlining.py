"""Keeping the variables of a described function, and their names, through Numba's inlining."""

import functools
from collections.abc import Callable
from typing import Any

from numba_ext._numba.build_hooks import capability_being_built_for, chosen_lowering
from numba_ext._numba.patches import Patch
from numba_ext._numba.typed_ir import ir_utils, numba_ir

_origins: dict[str, tuple[str, str]] = {}


def keep_inlined_variables() -> None:
    """Patch Numba's inlining so that it keeps Python's variables, and notes their names.

    Call this before a build. It affects only the functions that a build of ours describes.
    """
    Patch.DEAD_VARIABLES.wrap(
        lambda original: functools.partial(_remove_dead_temporaries, original)
    )
    Patch.INLINED_NAMES.wrap(lambda original: functools.partial(_name_and_remember, original))


def base_of(version: str) -> str:
    """Return the variable that a version belongs to: x, for x.1."""
    return version.partition(".")[0]


def origin_of(version: str, function: Any) -> tuple[str, str] | None:
    """The inlined function that a variable is from, or "", and its name. None for a temporary."""
    name, code = base_of(version), function.__code__
    if name in code.co_varnames or name in code.co_cellvars:
        return "", name
    return _origins.get(name)


def inlined_name(name: str) -> str | None:
    """Return what its own function calls a variable that Numba has inlined, or else None."""
    return _origins[name][1] if name in _origins else None


def _remove_dead_temporaries(
    remove_dead: Callable[..., bool], blocks: Any, args: Any, function_ir: Any, *rest: Any
) -> bool:
    """Run `remove_dead`, sparing the Python variables of a function that we lower ourselves.

    After inlining, numba-cuda would drop the variables and parameters that nothing reads.
    """
    if not chosen_lowering(function_ir):
        return bool(remove_dead(blocks, args, function_ir, *rest))

    def with_use(inst: Any) -> list[Any]:
        if not isinstance(inst, numba_ir.assign_types):
            return [inst]
        source = ir_utils.guard(ir_utils.get_definition, function_ir, inst.value)
        # A closure cannot be typed.
        is_closure = isinstance(source, numba_ir.expr_types) and source.op == "make_function"
        if is_closure or not origin_of(inst.target.name, function_ir.func_id.func):
            return [inst]
        return [inst, _Use([inst.target], None, inst.loc)]

    for block in blocks.values():
        block.body = [each for inst in block.body for each in with_use(inst)]
    try:
        return bool(remove_dead(blocks, args, function_ir, *rest))
    finally:
        for block in blocks.values():
            block.body = [inst for inst in block.body if not isinstance(inst, _Use)]


class _Use(numba_ir.Print):
    """A statement that reads a variable, and is never dead."""


def _name_and_remember(name_inlined: Callable[[str, str], str], function: str, version: str) -> str:
    """Name an inlined variable as Numba does, and note its function and own name in `_origins`.

    The new name cannot be taken apart again: "f_v3_x_1" may be x.1 or x_1.
    """
    new, name = name_inlined(function, version), base_of(version)
    is_temporary = not name.isidentifier() or (name[:4] == "bool" and name[4:].isdigit())
    if capability_being_built_for() and not is_temporary:
        _origins[new] = _origins.get(name) or (function.rpartition("$")[0].rpartition(".")[2], name)
    return str(new)
