"""What each statement takes its operands as, and from that, which Python floats must be wide."""

import collections
import inspect
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from numba_ext._numba.api import Type, types
from numba_ext._numba.float32 import rules, widths
from numba_ext._numba.float32.inference import Typing, mode_of
from numba_ext._numba.float32.widths import has_weak, narrow, wide
from numba_ext._numba.statements import operation_of, read_by
from numba_ext._numba.typed_ir import numba_ir

_MOVES = ("build_tuple", "exhaust_iter", "pair_first", "pair_second", "static_getitem", "getattr")
_STORES = (*numba_ir.setitem_types, *numba_ir.staticsetitem_types, *numba_ir.setattr_types)


class Use(NamedTuple):
    variable: Any
    if_narrow: Type
    """What it is taken as, unless the statement's result must be wide."""
    if_wide: Type

    @classmethod
    def taken_as(cls, variable: Any, wanted: Type) -> "Use":
        return cls(variable, narrow(wanted), wide(wanted))


def uses_in(statement: Any, typing: Typing) -> list[Use]:
    """Return the operands that may need a cast: a call's in the order of `operands_of`."""

    def type_of(variable: Any) -> Type:
        return typing.variables[variable.name]

    def all_taken_as(change: Any) -> list[Use]:
        return [Use.taken_as(each, change(type_of(each))) for each in read_by(statement)]

    if isinstance(statement, _STORES):
        is_wide = widths.needs_all_bits(type_of(statement.value), _stored_by(statement, typing))
        return all_taken_as(wide if is_wide else narrow)
    if not isinstance(statement, numba_ir.assign_types):
        return all_taken_as(wide)
    source, result = statement.value, type_of(statement.target)
    operation = operation_of(statement)
    if operation in (None, "phi", "cast"):
        is_float = has_weak(result) or widths.has_narrow(result)
        return all_taken_as(lambda given: result if is_float else wide(given))
    if operation in _MOVES and not isinstance(result, types.BoundFunction):
        return all_taken_as(lambda given: given)
    if operation == "call" and (mode := mode_of(type_of(source.func))):
        return _passed_to(mode, source, typing)
    if operation == "call" and isinstance(type_of(source.func), types.RecursiveCall):
        return [Use.taken_as(each, wide(type_of(each))) for each in operands_of(source)]
    if isinstance(plan := typing.calls.get(source), rules.Plan):
        return list(map(Use.taken_as, operands_of(source), _for_operands(source, plan.args)))
    return all_taken_as(wide)


def _stored_by(store: Any, typing: Typing) -> Type:
    """Return the type that a store converts its value to, which its signature may not say."""
    target = typing.variables[store.target.name]
    if isinstance(target, types.Array):
        return target.dtype
    if isinstance(target, types.Record) and getattr(store, "index", None) in target.fields:
        return target.typeof(store.index)
    return typing.calls[store].args[-1]


def operands_of(expression: Any) -> list[Any]:
    """Return an expression's variables, in the order of its signature's arguments."""
    if expression.op == "call":
        starred = [expression.vararg] if expression.vararg else []
        return [*expression.args, *starred, *(each for _, each in expression.kws)]
    return [getattr(expression, name) for name in operand_names(expression)]


def operand_names(expression: Any) -> list[str]:
    return [name for name in ("lhs", "rhs", "value", "index") if name in expression._kws]


def _for_operands(expression: Any, per_argument: Sequence[Type]) -> Sequence[Type]:
    """Return a type for each operand, with one tuple for all that `*values` passes."""
    if expression.op != "call" or not expression.vararg:
        return per_argument
    start, end = len(expression.args), len(per_argument) - len(expression.kws)
    starred = types.BaseTuple.from_types(per_argument[start:end])
    return [*per_argument[:start], starred, *per_argument[end:]]


def _passed_to(mode: Any, call: Any, typing: Typing) -> list[Use]:
    """Return the uses in a call of a device function, which says what it needs of each."""
    operands = operands_of(call)
    given = [typing.variables[each.name] for each in operands]
    keywords = {name: len(operands) - len(call.kws) + n for n, (name, _) in enumerate(call.kws)}
    positions = list(range(len(call.args)))
    positions += [len(call.args)] * len(given[len(call.args)]) if call.vararg else []
    bound = inspect.signature(mode.function).bind(*positions, **keywords).arguments

    def taken_as(names: Iterable[str]) -> list[Type]:
        passed = (bound.get(name, ()) for name in names)
        wanted = {n for each in passed for n in (each if isinstance(each, tuple) else [each])}
        return [(wide if n in wanted else narrow)(each) for n, each in enumerate(given)]

    return list(map(Use, operands, *map(taken_as, mode.wide_parameters[typing.calls[call].args])))


class Demands:
    """Which variables must be wide, if certain others must."""

    def __init__(self, uses: dict[Any, list[Use]], typing: Typing) -> None:
        self._always: set[str] = set()
        self._following: dict[str, set[str]] = collections.defaultdict(set)
        for statement, its_uses in uses.items():
            for variable, if_narrow, if_wide in its_uses:
                given = typing.variables[variable.name]
                if not has_weak(given):
                    continue
                # An iterator has no narrow form.
                if not has_weak(if_narrow) and widths.needs_all_bits(given, if_narrow):
                    self._always.add(variable.name)
                elif if_narrow != if_wide or has_weak(if_narrow):
                    self._following[statement.target.name].add(variable.name)
                    if kind_of(statement, typing) == rules.COMPARISON:
                        self._following[variable.name].add(statement.target.name)

    def wide_with(self, names: Iterable[str]) -> set[str]:
        found: set[str] = set()
        pending = [*self._always, *names]
        while pending:
            if (name := pending.pop()) not in found:
                found.add(name)
                pending += self._following.get(name, ())
        return found


def kind_of(statement: Any, typing: Typing) -> str:
    if operation_of(statement):
        return str(getattr(typing.calls.get(statement.value), "kind", ""))
    return ""


def statements_of(function_ir: Any) -> Iterator[Any]:
    return (statement for block in function_ir.blocks.values() for statement in block.body)
