"""What is known of a variable after one assignment, given what was known before it."""

import enum
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from numba_ext._numba.api import Type, TypingError, allocates, types
from numba_ext._numba.constant_type import ConstantType
from numba_ext._numba.folding import arithmetic
from numba_ext._numba.folding.arithmetic import UNKNOWN, is_dtype, is_plain
from numba_ext._numba.folding.needs import takes_constants
from numba_ext._numba.folding.unroll import check_copies, unroll
from numba_ext._numba.typed_ir import numba_ir

Known = dict[str, Any]
"""By variable's name: its value, or one of the classes below."""


@dataclass(frozen=True)
class Shaped:
    """An array whose shape or dtype is constant."""

    shape: tuple[int, ...] | None = None
    dtype: Any = None


@dataclass(frozen=True)
class Counted:
    """A tuple whose items are not all constant."""

    length: int


@dataclass(frozen=True)
class Unrolled:
    """What `unroll` returns, and the iterator over that. Nothing of either is left at run time."""

    items: range | tuple[Any, ...]
    loop: int | None = None
    """The rank of the block that starts the loop."""
    turn: int = -1


@dataclass(frozen=True)
class Step:
    """What such an iterator gives: the item, and whether there is one."""

    item: Any
    has_item: bool


_PAST_THE_END = Step(None, False)
_LOAD = "numba_ext.memory", "load"
_COMPUTING = ("binop", "inplace_binop", "unary", "call", "pair_first")


def is_run_time(value: object) -> bool:
    return value is UNKNOWN or isinstance(value, Shaped | Counted)


def is_erased(value: object) -> bool:
    return value is unroll or isinstance(value, Unrolled | Step)


def argument_of(call: Any, position: int, keyword: str) -> Any:
    """Return the variable that a call passes for a parameter, or None."""
    return call.args[position] if position < len(call.args) else dict(call.kws).get(keyword)


class Evaluator:
    """Runs one function's statements on what is known, and explains why a variable is not."""

    def __init__(self, function_ir: Any, argument_types: Sequence[Type]) -> None:
        self._function_ir, self._argument_types = function_ir, argument_types

    def after(self, statement: Any, known: Known, rank: int) -> Any:
        """Update `known` for a statement in the block of that rank. Return what it assigns."""
        if not isinstance(statement, numba_ir.assign_types):
            return UNKNOWN
        value = self._value_of(statement.value, known, rank)
        if value is UNKNOWN:
            known.pop(statement.target.name, None)
        else:
            known[statement.target.name] = value
        return value

    def _value_of(self, source: Any, known: Known, rank: int) -> Any:
        if isinstance(source, numba_ir.var_types):
            return known.get(source.name, UNKNOWN)
        if isinstance(source, numba_ir.arg_types):
            return _from_type(self._argument_types[source.index])
        if not isinstance(source, numba_ir.expr_types):
            is_yield = isinstance(source, numba_ir.yield_types)
            return UNKNOWN if is_yield else source.value

        def of(variable: Any) -> Any:
            return UNKNOWN if variable is None else known.get(variable.name, UNKNOWN)

        match source.op:
            case "binop":
                return arithmetic.apply(source.fn, [of(source.lhs), of(source.rhs)])
            case "inplace_binop":
                return arithmetic.apply(source.immutable_fn, [of(source.lhs), of(source.rhs)])
            case "unary":
                return arithmetic.apply(source.fn, [of(source.value)])
            case "build_tuple":
                items = tuple(map(of, source.items))
                return items if is_plain(items) else Counted(len(items))
            case "getitem":
                return _item(of(source.value), of(source.index))
            case "static_getitem":
                return _item(of(source.value), source.index)
            case "getattr":
                return _attribute(of(source.value), source.attr)
            case "call" if not source.vararg:
                return self._result(source, of, known)
            case "exhaust_iter":
                items = of(source.value)
                return items if isinstance(items, tuple) and len(items) == source.count else UNKNOWN
            case "getiter" if isinstance(loop := of(source.value), Unrolled):
                return Unrolled(loop.items, rank)
            case "iternext" if isinstance(loop := of(source.value), Unrolled):
                # A loop that never repeats may have no block of its own, and so no first turn.
                rest = loop.items[max(loop.turn, 0) :]
                return Step(rest[0], True) if rest else _PAST_THE_END
            case "pair_first" if isinstance(step := of(source.value), Step):
                return step.item if step.has_item else step
            case "pair_second" if isinstance(step := of(source.value), Step):
                return step.has_item
        return UNKNOWN

    def _result(self, call: Any, of: Any, known: Known) -> Any:
        callee, arguments = of(call.func), [of(each) for each in call.args]
        if callee is unroll:
            return self._unrolled(call, arguments, known)
        if allocates(callee):
            return _sized_by(of(argument_of(call, 0, "shape")), of(argument_of(call, 1, "dtype")))
        if takes_constants(callee) and (callee.__module__, callee.__name__) == _LOAD:
            count = of(argument_of(call, 2, "count"))
            return Counted(int(count)) if isinstance(count, int | np.integer) else UNKNOWN
        match arguments if callee is len else None:
            case [Counted(length) | Shaped((length, *_))]:
                return length
        if arithmetic.is_pure(callee) and not call.kws:
            return arithmetic.apply(callee, arguments)
        return UNKNOWN

    def _unrolled(self, call: Any, arguments: Sequence[Any], known: Known) -> Unrolled:
        if len(arguments) != 1 or call.kws:
            raise TypingError("nx.unroll takes one argument, a range or a tuple", loc=call.loc)
        items = arguments[0]
        if is_run_time(items):
            reason = self.why_not_constant(call.args[0], known)
            raise TypingError(f"the argument of nx.unroll {reason}", loc=call.loc)
        outer = {x.loop: len(x.items) for x in known.values() if isinstance(x, Unrolled)}
        try:
            check_copies(
                unroll(items), math.prod(n or 1 for x, n in outer.items() if x is not None)
            )
        except TypingError as error:
            raise TypingError(error.msg, loc=call.loc) from None
        return Unrolled(items)

    def is_computed(self, variable: Any) -> bool:
        """Whether a constant is one that Numba alone would not take for a literal."""
        definitions = self._function_ir._definitions
        pending, seen = [variable.name], {variable.name}
        while pending:
            for source in definitions[pending.pop()]:
                if isinstance(source, numba_ir.var_types):
                    pending += {source.name} - seen
                    seen.add(source.name)
                elif isinstance(source, numba_ir.arg_types):
                    if not isinstance(self._argument_types[source.index], ConstantType):
                        return False
                elif not isinstance(source, numba_ir.expr_types) or source.op not in _COMPUTING:
                    return False
        return True

    def why_not_constant(self, variable: Any, known: Known) -> str:
        """Return the end of a message: what a variable depends on, and the remedy."""
        cause = self._cause(variable, known, set())
        if cause in self._function_ir.arg_names:
            return (
                f"is not constant: it depends on the parameter '{cause}'. "
                f"Under nx.jit, annotate that as `{cause}: nx.Constant`."
            )
        source = f"it depends on '{cause}', which" if cause else "it"
        return (
            f"is not constant: {source} is known only at run time. "
            "Use literals, globals and parameters that are annotated `nx.Constant`."
        )

    def _cause(self, variable: Any, known: Known, seen: set[str]) -> str:
        """Return the earliest name in the source that makes a variable unknown, or nothing."""
        name = variable.name
        own = name.partition(".")[0] if name[0] != "$" else ""
        definitions = self._function_ir._definitions.get(name, ())
        if name in seen or len(definitions) != 1:
            return own
        seen.add(name)
        source = definitions[0]
        if isinstance(source, numba_ir.global_types + numba_ir.freevar_types):
            return "" if is_plain(source.value) else str(source.name)
        if isinstance(source, numba_ir.var_types):
            return self._cause(source, known, seen) or own
        if not isinstance(source, numba_ir.expr_types) or source.op.startswith("pair_"):
            return own
        if source.op == "getattr":
            owner = self._cause(source.value, known, seen)
            return f"{owner}.{source.attr}" if owner else own
        operands = [x for x in source.list_vars() if not is_plain(known.get(x.name, UNKNOWN))]
        if source.op == "call" and known.get(source.func.name) is len:
            return f"len({self._cause(source.args[0], known, seen)})"
        if source.op == "call" and arithmetic.is_pure(known.get(source.func.name)):
            operands.remove(source.func)
        elif source.op == "call" or (source.op.endswith("getitem") and own):
            return own or self._cause(source.func, known, seen) + "(...)"
        cause = next(filter(None, (self._cause(x, known, seen) for x in operands)), own)
        is_item = source.op.endswith("getitem") and "." not in cause
        return f"{cause}[...]" if is_item else cause


def _from_type(numba_type: Type) -> Any:
    if isinstance(numba_type, types.Omitted):
        return numba_type.value
    if isinstance(numba_type, types.IntegerLiteral | types.BooleanLiteral | types.StringLiteral):
        return numba_type.literal_value
    if isinstance(numba_type, types.BaseTuple):
        items = tuple(map(_from_type, numba_type))
        is_anonymous = isinstance(numba_type, types.BaseAnonymousTuple)
        return items if is_anonymous and is_plain(items) else Counted(len(items))
    if isinstance(numba_type, types.Array) and is_dtype(numba_type.dtype):
        return Shaped(dtype=numba_type.dtype)
    return None if numba_type == types.none else UNKNOWN


def _sized_by(shape: Any, dtype: Any) -> Any:
    sizes = shape if isinstance(shape, tuple) else (shape,)
    # A size of 0 asks for dynamic shared memory.
    if not all(isinstance(each, int | np.integer) and each > 0 for each in sizes):
        return UNKNOWN
    return Shaped(tuple(map(int, sizes)), dtype if is_dtype(dtype) else None)


def _item(container: Any, index: Any) -> Any:
    if isinstance(container, Shaped):
        return Shaped(dtype=container.dtype)  # A view, or a number.
    if isinstance(container, tuple) and isinstance(index, int):
        # It may hold functions, which are not plain.
        return container[index] if -len(container) <= index < len(container) else UNKNOWN
    return arithmetic.apply(operator.getitem, [container, index])


def _attribute(owner: Any, name: str) -> Any:
    if isinstance(owner, Shaped):
        if name in ("shape", "size", "ndim") and (shape := owner.shape):
            return {"shape": shape, "size": math.prod(shape), "ndim": len(shape)}[name]
        if name in ("dtype", "itemsize") and owner.dtype is not None:
            return owner.dtype if name == "dtype" else arithmetic.item_size(owner.dtype)
    elif is_dtype(owner):
        return arithmetic.item_size(owner) if name == "itemsize" else UNKNOWN
    elif isinstance(owner, ModuleType) or name in getattr(type(owner), "_fields", ()):
        return getattr(owner, name, UNKNOWN)
    elif name in getattr(type(owner), "_kernel_constants", ()):  # A tile's, or block math's
        return getattr(owner, name)
    elif isinstance(owner, enum.Enum) and name == "value":
        return owner.value
    elif isinstance(owner, type):
        # Only these: `cuda.threadIdx.x` is an attribute of a class too.
        found = getattr(owner, name, UNKNOWN)
        return found if allocates(found) or isinstance(found, enum.Enum) else UNKNOWN
    return UNKNOWN
