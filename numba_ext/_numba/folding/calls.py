"""Giving constants to the calls that need them, and saying which argument is not one."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba.cuda.core.imputils import lower_constant
from numba.cuda.descriptor import cuda_target

from numba_ext._numba.api import Type, TypingError, allocates, cuda, types
from numba_ext._numba.callables import function_type
from numba_ext._numba.callees import DISPATCHERS
from numba_ext._numba.constant_type import ConstantType
from numba_ext._numba.constant_values import constant_type_of
from numba_ext._numba.folding.arithmetic import UNKNOWN, is_plain
from numba_ext._numba.folding.evaluation import Evaluator, Known, argument_of, is_run_time
from numba_ext._numba.folding.needs import constant_parameters_of, takes_constants
from numba_ext._numba.statements import Body, Typed
from numba_ext._numba.typed_ir import numba_ir


def pass_literals(call: Any, known: Known, evaluator: Evaluator, body: Body) -> None:
    """Change the arguments of an intrinsic that needs literals. `body` gets what makes them."""
    callee = known.get(call.func.name)

    def as_literal(_: object, variable: Any) -> Any:
        value = _with_plain_integers(known.get(variable.name, UNKNOWN))
        is_literal = isinstance(value, int | str) or (allocates(callee) and _is_shape(value))
        return body.constant(value, call.loc) if is_literal else variable

    if allocates(callee):
        _require_size(callee, argument_of(call, 0, "shape"), known, evaluator, body)
    if allocates(callee) or takes_constants(callee):
        _replace_arguments(call, (), as_literal)


def pass_constants(call: Any, known: Known, evaluator: Evaluator, body: Body) -> None:
    """Pass a device function its `Constant` arguments. The caller must be wholly folded."""
    if not isinstance(callee := known.get(call.func.name), DISPATCHERS):
        return
    constants = constant_parameters_of(callee)

    def passed(name: str | None, variable: Any) -> Any:
        value = known.get(variable.name, UNKNOWN)
        if name in constants:
            try:
                if is_run_time(value):
                    raise TypeError(evaluator.why_not_constant(variable, known))
                return body.constant(Typed(constant_type_of(value)), call.loc)
            except (TypeError, OverflowError) as error:
                raise TypingError(f"{callee.__name__}: '{name}' {error}", loc=call.loc) from None
        if type(value) in (int, bool) and evaluator.is_computed(variable):
            # Numba compiles a function again for each literal, with shared arrays of its own.
            return body.temporary(numba_ir.Const(value, call.loc, use_literal_type=False), call.loc)
        return variable

    _replace_arguments(call, list(inspect.signature(callee.py_func).parameters), passed)


def _replace_arguments(call: Any, names: Sequence[str], replace: Callable[[Any, Any], Any]) -> None:
    name_at = dict(enumerate(names))
    call.args = [replace(name_at.get(index), each) for index, each in enumerate(call.args)]
    call.kws = [(name, replace(name, each)) for name, each in call.kws]


def _with_plain_integers(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_with_plain_integers, value))
    return int(value) if isinstance(value, np.signedinteger) else value


def _is_shape(value: Any) -> bool:
    return isinstance(value, tuple) and all(type(each) is int for each in value)


def _require_size(callee: Any, shape: Any, known: Known, evaluator: Evaluator, body: Body) -> None:
    """Leave the refusal to typing, which finds some constants that we do not."""
    if shape is None or is_plain(known.get(shape.name, UNKNOWN)):
        return
    name = "cuda.shared.array" if callee is cuda.shared.array else "cuda.local.array"
    message = f"a size of {name} {evaluator.why_not_constant(shape, known)}"
    arguments = [shape, body.constant(message, shape.loc)]
    body.temporary(body.call(_REQUIRE_LITERALS, arguments, shape.loc), shape.loc)


def _size_check() -> Type:
    """Return the type of a function of a shape and a message, which does nothing at run time."""
    function = function_type(
        _size_check, "size", None, lambda _: types.none, lambda context, *_: None
    )
    get_call_type = function.get_call_type

    def check_then_type(context: Any, given: Sequence[Type], keywords: Any) -> Any:
        # A typer's error would be buried in a list of candidates.
        shape, message = given
        sizes = shape if isinstance(shape, types.BaseTuple) else [shape]
        if any(isinstance(x, types.Integer) and not isinstance(x, types.Literal) for x in sizes):
            raise TypingError(message.literal_value)
        return get_call_type(context, given, keywords)

    function.get_call_type = check_then_type
    return function


_REQUIRE_LITERALS = Typed(_size_check())

lower_constant(ConstantType)(lambda context, builder, kind, _: context.get_constant_null(kind))
# This module is first imported during a compile, after Numba has read its registries.
cuda_target.target_context.refresh()
