"""Inlining a nested function so that it means what it does in Python.

numba-cuda ignores a call's keywords, and fills in defaults from the wrong end. It also takes a
variable that is assigned through `nonlocal` for a local one, and so renames or drops the write.
"""

import dis
import functools
import inspect
from collections.abc import Callable
from types import CellType, CodeType, FunctionType
from typing import Any

from numba.cuda.core import bytecode, errors
from numba.cuda.core.interpreter import Interpreter

from numba_ext._numba.build_hooks import capability_being_built_for
from numba_ext._numba.patches import Patch
from numba_ext._numba.statements import NAMED_VALUES
from numba_ext._numba.typed_ir import ir_utils, numba_ir


def prepared(interpreter: Any) -> Any:
    """Return the interpreter to use for a function that has nested ones, or assigns to a cell."""
    Patch.NESTED_ARGUMENTS.wrap(lambda original: functools.partial(_bind_arguments, original))
    Patch.NESTED_CODE.wrap(lambda original: functools.partial(_read_nested, original))
    Patch.NESTED_VARIABLES.wrap(lambda original: functools.partial(_bind_variables, original))
    function = interpreter.func_id
    if isinstance(interpreter, _Inlined):
        return interpreter
    if (outer := _assigned_outside(function.code)) and capability_being_built_for():
        raise errors.UnsupportedError(
            f"{function.func_name} assigns to the nonlocal {min(outer)!r}, which only a nested "
            "function that is called directly can do. Return the value instead.",
            loc=interpreter.loc,
        )
    if _has_nonlocals(function.code):
        return _reading_at_once(interpreter.__class__)(function)
    return interpreter


# Arguments


def _bind_arguments(original: Any, call: Any, callee: Any, loc: Any, function_ir: Any) -> Any:
    """Return what each parameter of an inlined function is given."""
    if not isinstance(callee, numba_ir.expr_types) or call.vararg:
        return original(call, callee, loc, function_ir)
    function = _function_of(callee.code, {})
    function.__defaults__ = _defaults(callee, loc, function_ir)
    try:
        bound = inspect.signature(function).bind(*call.args, **dict(call.kws))
    except TypeError as error:
        raise errors.TypingError(f"{function.__name__}(): {error}", loc=loc) from None
    if call.varkwarg or callee.code.co_flags & inspect.CO_VARKEYWORDS:
        raise errors.UnsupportedError(f"{function.__name__}() cannot take **keywords", loc=loc)
    bound.apply_defaults()
    return [
        numba_ir.Expr.build_tuple(list(value), loc) if isinstance(value, tuple) else value
        for value in bound.arguments.values()
    ]


def _defaults(callee: Any, loc: Any, function_ir: Any) -> tuple[Any, ...]:
    """Return an expression for each default, as it was when the function was defined."""
    if not callee.defaults:
        return ()

    def default(index: int, item: Any) -> Any:
        value = ir_utils.guard(ir_utils.get_definition, function_ir, item)
        # Typing needs to see constants and functions, which a tuple would hide.
        if isinstance(value, NAMED_VALUES) or getattr(value, "op", None) == "make_function":
            return value
        return numba_ir.Expr.static_getitem(callee.defaults, index, None, loc)

    items = function_ir.get_definition(callee.defaults).items
    return tuple(default(*each) for each in enumerate(items))


def _function_of(code: CodeType, namespace: dict[str, Any]) -> FunctionType:
    return FunctionType(code, namespace, closure=tuple(CellType(None) for _ in code.co_freevars))


# Variables


def _nested_in(code: CodeType) -> list[CodeType]:
    return [each for each in code.co_consts if isinstance(each, CodeType)]


def _assigned_outside(code: CodeType) -> set[str]:
    """Return the variables of enclosing functions that it, or a function in it, assigns to."""
    own = {each.argval for each in dis.get_instructions(code) if each.opname == "STORE_DEREF"}
    return own.union(*map(_assigned_outside, _nested_in(code))).intersection(code.co_freevars)


def _has_nonlocals(code: CodeType) -> bool:
    """Whether a function in it assigns to a variable of this one, or of one further out."""
    return any(map(_assigned_outside, _nested_in(code)))


class _ReadingAtOnce:
    """Makes an interpreter copy a cell's value when it is read, as a call may then change it."""

    def op_LOAD_DEREF(self: Any, inst: Any, res: str) -> None:
        name = self.func_id.code._varname_from_oparg(inst.arg)
        # Since Python 3.13, this also gets the LOAD_FAST that puts the cell itself in a closure.
        if inst.opname != "LOAD_DEREF" or name not in self.code_cellvars:
            return Interpreter.op_LOAD_DEREF(self, inst, res)
        cell, copy = self.get(name), self.current_scope.get_or_define(res, loc=self.loc)
        self.current_block.append(numba_ir.Assign(cell, copy, self.loc))
        self.definitions[res].append(cell)


@functools.cache
def _reading_at_once(interpreter: type) -> type:
    return type(interpreter.__name__, (_ReadingAtOnce, interpreter), {})


class _Outer(numba_ir.FreeVar):
    """Says that the variable which it is assigned to is one of the enclosing function's."""


class _Inlined(_ReadingAtOnce, Interpreter):
    """Reads a nested function as if the variables that it captures were its own cells."""

    @property
    def code_cellvars(self) -> tuple[str, ...]:
        return *self.bytecode.co_cellvars, *self.bytecode.co_freevars

    def init_first_block(self) -> None:
        super().init_first_block()
        for index, name in enumerate(self.bytecode.co_freevars):
            self.store(_Outer(index, name, None, self.loc), name)


def _read_nested(original: Callable[..., Any], namespace: dict[str, Any], code: CodeType) -> Any:
    """Return the IR of a nested function.

    If it shares variables, all the work on it is left until it is a part of the outermost.
    """
    passes_on = any(set(x.co_freevars).intersection(code.co_freevars) for x in _nested_in(code))
    if not (passes_on or _assigned_outside(code) or _has_nonlocals(code)):
        return original(namespace, code)
    function = bytecode.FunctionIdentity.from_function(_function_of(code, namespace))
    return _Inlined(function).interpret(bytecode.ByteCode(function))


def _bind_variables(original: Callable[..., None], blocks: Any, captured: Any) -> None:
    """Put the enclosing function's variables in place of those that stand for them."""
    outer = {}
    for block in blocks.values():
        for each in list(block.find_insts(numba_ir.assign_types)):
            if isinstance(each.value, _Outer):
                outer[each.target.name] = captured[each.value.index]
                block.body = [other for other in block.body if other is not each]
    ir_utils.replace_vars(blocks, outer)
    original(blocks, captured)
