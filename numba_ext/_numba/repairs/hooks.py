"""Applying the repairs. Every program pays for this module, so the long ones wait for a need."""

import functools
import opcode
from collections.abc import Callable
from types import CodeType
from typing import Any

from numba_ext._numba.patches import Patch

_CALLS = {opcode.opmap.get(name) for name in ("CALL", "CALL_KW", "CALL_FUNCTION_EX")}
_STORE_DEREF = opcode.opmap["STORE_DEREF"]
_COPY_THE_TOP = bytes([opcode.opmap["COPY"], 1])


def apply_repairs() -> None:
    Patch.REPAIR_BYTECODE.wrap(_repairing)
    Patch.KEEP_STORES.wrap(_letting_everything_alias)
    Patch.SEPARATE_SUBROUTINES.assign({"compile_subroutine": _compile_subroutine})


def _repairing(interpret: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    @functools.wraps(interpret)
    def interpret_with_repairs(interpreter: Any, bytecode: Any) -> Any:
        code = bytecode.func_id.code
        if CodeType in map(type, code.co_consts) or _STORE_DEREF in code.co_code[::2]:
            from numba_ext._numba.repairs import nested_functions

            interpreter = nested_functions.prepared(interpreter)
        function_ir = interpret(interpreter, bytecode)
        if _COPY_THE_TOP in code.co_code:
            from numba_ext._numba.repairs import assignment_expressions

            if assignment_expressions.has_lost_a_value(function_ir):
                kind = assignment_expressions.keeping_values(interpreter.__class__)
                function_ir = interpret(interpreter := kind(bytecode.func_id), bytecode)
        if _has_copied_calls(code):
            from numba_ext._numba.repairs.copied_calls import join_copies

            if join_copies(bytecode, function_ir):
                return interpret(type(interpreter)(bytecode.func_id), bytecode)
        return function_ir

    return interpret_with_repairs


def _has_copied_calls(code: CodeType) -> bool:
    placed = zip(code.co_code[::2], code.co_positions(), strict=False)
    places = [place for operation, place in placed if operation in _CALLS]
    return len(set(places)) < len(places)


def _letting_everything_alias(find_aliases: Callable[..., Any]) -> Callable[..., Any]:
    """Make every variable count as a view of an argument, so that no store through it is dead."""

    @functools.wraps(find_aliases)
    def find_all(blocks: Any, args: Any, typemap: Any, function_ir: Any, *rest: Any) -> Any:
        # It also brings the function's definitions up to date.
        aliases, of_arguments = find_aliases(blocks, args, typemap, function_ir, *rest)
        return aliases, of_arguments | function_ir._definitions.keys()

    return find_all


def _compile_subroutine(context: Any, *args: Any, **kwargs: Any) -> Any:
    from numba_ext._numba.repairs.subroutines import compile_subroutine

    return compile_subroutine(context, *args, **kwargs)
