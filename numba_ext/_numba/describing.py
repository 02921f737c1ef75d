"""The patches that let a debug build of ours describe a function. Other builds pass through."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from numba.cuda import compiler, lowering
from numba.cuda.core import inline_closurecall, ir, ir_utils
from numba.cuda.core.targetconfig import ConfigStack

ChooseLowering = Callable[[Any, bool], Any]
"""From a function, and whether it has `debug`, to a class. None leaves it to stock."""

_choose: ContextVar[ChooseLowering | None] = ContextVar("choose", default=None)
_origins: dict[str, tuple[str, str]] = {}
_remove_dead = ir_utils.remove_dead
_name_inlined = inline_closurecall._created_inlined_var_name


@contextlib.contextmanager
def choosing_with(choose: ChooseLowering) -> Iterator[None]:
    token = _choose.set(choose)
    try:
        yield
    finally:
        _choose.reset(token)


def base_of(version: str) -> str:
    """x, for x.1."""
    return version.partition(".")[0]


def origin_of(version: str, function: Any) -> tuple[str, str] | None:
    """The inlined function that a variable is from, or "", and its name. None for a temporary."""
    name, code = base_of(version), function.__code__
    if name in code.co_varnames or name in code.co_cellvars:
        return "", name
    return _origins.get(name)


def _chosen(function_ir: Any) -> Any:
    flags, choose = ConfigStack.top_or_none(), _choose.get()
    has_debug = bool(flags and flags.debuginfo and not flags.dbg_directives_only)
    return choose and choose(function_ir.func_id.func, has_debug)


def _start_lowering(context: Any, library: Any, fndesc: Any, function_ir: Any, **rest: Any) -> Any:
    return (_chosen(function_ir) or lowering.CUDALower)(
        context, library, fndesc, function_ir, **rest
    )


def _remove_dead_temporaries(blocks: Any, args: Any, function_ir: Any, *rest: Any) -> bool:
    """After inlining, stock would also drop the variables and parameters that nothing reads."""
    if not _chosen(function_ir):
        return bool(_remove_dead(blocks, args, function_ir, *rest))

    def with_use(inst: Any) -> list[Any]:
        if not isinstance(inst, ir.assign_types):
            return [inst]
        source = ir_utils.guard(ir_utils.get_definition, function_ir, inst.value)
        # A closure cannot be typed.
        is_closure = isinstance(source, ir.expr_types) and source.op == "make_function"
        if is_closure or not origin_of(inst.target.name, function_ir.func_id.func):
            return [inst]
        return [inst, _Use([inst.target], None, inst.loc)]

    for block in blocks.values():
        block.body = [each for inst in block.body for each in with_use(inst)]
    try:
        return bool(_remove_dead(blocks, args, function_ir, *rest))
    finally:
        for block in blocks.values():
            block.body = [inst for inst in block.body if not isinstance(inst, _Use)]


class _Use(ir.Print):
    """A statement that reads a variable, and is never dead."""


def _name_and_remember(function: str, version: str) -> str:
    """The new name cannot be taken apart again: "f_v3_x_1" may be x.1 or x_1."""
    new, name = _name_inlined(function, version), base_of(version)
    is_temporary = not name.isidentifier() or (name[:4] == "bool" and name[4:].isdigit())
    if _choose.get() and not is_temporary:
        _origins[new] = _origins.get(name) or (function.rpartition("$")[0].rpartition(".")[2], name)
    return str(new)


# Stock ignores a pipeline of ours.
compiler.CUDANativeLowering.lowering_class = staticmethod(_start_lowering)
ir_utils.remove_dead = _remove_dead_temporaries
inline_closurecall._created_inlined_var_name = _name_and_remember
