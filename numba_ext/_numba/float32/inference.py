"""Numba's type inference, run with weak types for Python's floats. Nothing shared is changed."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from numba.cuda.core import errors, typeinfer
from numba.cuda.typing.context import BaseContext

from numba_ext._numba.api import Type, types
from numba_ext._numba.float32 import rules, widths
from numba_ext._numba.float32.widths import wide
from numba_ext._numba.front_passes import FLOAT32_MODE
from numba_ext._numba.type_kinds import is_number


class Typing(NamedTuple):
    variables: dict[str, Type]
    calls: dict[Any, Any]
    """By expression or statement: its `rules.Plan`, or else Numba's signature."""


def infer(state: Any) -> Typing:
    function_ir, warnings = state.func_ir, errors.WarningsFixer(errors.NumbaWarning)
    inferer = typeinfer.TypeInferer(_WeakContext(state.typingctx), function_ir, warnings)
    # Warnings are not flushed, since Numba's own inference follows.
    with state.typingctx.callstack.register(
        state.targetctx.target, inferer, function_ir.func_id, state.args
    ):
        for index, name in enumerate(function_ir.arg_names):
            inferer.seed_argument(name, index, state.args[index])
        if state.return_type is not None:
            inferer.seed_return(state.return_type)
        inferer.build_constraint()
        inferer.propagate()
        variables, _, calls = inferer.unify()
    return Typing(variables, calls)


def mode_of(function: Type) -> Any:
    """Return the mode of a device function that takes and returns weak types, or else None."""
    if isinstance(function, types.Dispatcher) and function.dispatcher._can_compile:
        return getattr(function.dispatcher.py_func, FLOAT32_MODE, None)
    return None


class _WeakContext:
    """Stands for the typing context, which is shown weak types only to move them about."""

    def __init__(self, context: Any) -> None:
        self._context = context
        self._plans: dict[object, Any] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_value_type(self, value: Any) -> Type:
        return widths.of_value(value, self._context.resolve_value_type(value))

    def resolve_value_type_prefer_literal(self, value: Any) -> Type:
        return types.maybe_literal(value) or self.resolve_value_type(value)

    def can_convert(self, source: Type, target: Type) -> Any:
        return self._context.can_convert(wide(source), wide(target))

    unify_types = BaseContext.unify_types

    def unify_pairs(self, first: Type, second: Type) -> Type | None:
        if first == second:
            return first
        if is_number(first) and is_number(second):
            return rules.common_type(first, second, self._context.unify_pairs)
        if _are_alike_tuples(first, second):
            items = list(map(self.unify_pairs, first, second))
            return None if None in items else widths.tuple_of(first, items)
        return BaseContext.unify_pairs(self, first, second)

    def resolve_getattr(self, owner: Type, name: str) -> Type | None:
        found = self._context.resolve_getattr(owner, name)
        if isinstance(found, types.BoundFunction):
            return self._context.resolve_getattr(wide(owner), name)
        return found

    def resolve_function_type(self, function: Any, args: Sequence[Type], kws: Any) -> Any:
        keywords = dict(kws)

        def resolve(given: Sequence[Type]) -> Any:
            named = dict(zip(keywords, given[len(args) :], strict=True))
            return self._context.resolve_function_type(function, tuple(given[: len(args)]), named)

        given = [*args, *keywords.values()]
        if mode_of(function):
            return resolve(given)
        if not all(isinstance(each, types.Type) for each in given):  # It has a constant index.
            return rules.plan_for(function, given, len(args), resolve)
        # Inference asks about each call several times, and an unrolled loop repeats them all.
        if (key := (function, *keywords, *given)) not in self._plans:
            self._plans[key] = rules.plan_for(function, given, len(args), resolve)
        return self._plans[key]

    def resolve_setitem(self, target: Type, index: Type, value: Type) -> Any:
        return self._context.resolve_setitem(target, wide(index), wide(value))

    def resolve_static_setitem(self, target: Type, index: Any, value: Type) -> Any:
        return self._context.resolve_static_setitem(target, index, wide(value))

    def resolve_setattr(self, target: Type, name: str, value: Type) -> Any:
        return self._context.resolve_setattr(target, name, wide(value))


def _are_alike_tuples(first: Type, second: Type) -> bool:
    return (
        isinstance(first, types.BaseTuple)
        and isinstance(second, types.BaseTuple)
        and len(first) == len(second)
        and getattr(first, "instance_class", None) is getattr(second, "instance_class", None)
    )
