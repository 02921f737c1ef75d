"""What a call gives, and what it takes each argument as, where Python's numbers are weak."""

import contextlib
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba.cuda.core.errors import TypingError as ProvisionalError
from numba.cuda.typing.templates import Signature

from numba_ext._numba.api import NumbaError, Type, cuda, types
from numba_ext._numba.float32 import widths
from numba_ext._numba.float32.widths import has_narrow, has_weak, has_wide, is_whole, narrow, wide
from numba_ext._numba.type_kinds import is_half, is_number
from numba_ext._numba.weak_float import weak_float

Resolve = Callable[[Sequence[Type]], Any]
"""Takes the arguments' types, and returns Numba's own signature for the call, or None."""

_POWERS = (operator.pow, operator.ipow, pow, math.pow)
_MOVING = ("getiter", "iternext", "static_getitem", operator.getitem, len, zip, enumerate)
_JOINING = (operator.add, operator.iadd)
_WHOLE_ON_INTEGERS = (abs, divmod, max, min, pow, round, bool, cuda.selp, cuda.fma)
_REAL_ON_INTEGERS = (operator.truediv, operator.itruediv, float, complex, cuda.cbrt)
_ROUNDING = (math.floor, math.ceil, math.trunc)
_NOT_OPERANDS = {math.ldexp: 1, np.ldexp: 1, round: 1, cuda.selp: 0}
"""By function, the position of an argument that has no say in the result's type."""
_MEETING = ("numba_ext.memory", "numba_ext.atomic", "numba_ext.warp", "numba_ext.block")
"""In the functions of these modules, a Python float takes the width of a narrow argument."""


class Plan(Signature):
    """A signature whose arguments are in the call's own order, and may be weak.

    A weak one is float64 if the result must be, and otherwise float32.
    """

    def __init__(self, result: Type, wanted: Sequence[Type], kind: str = "") -> None:
        super().__init__(result, tuple(wanted), None)
        self.kind = kind


COMPARISON = "comparison"
"""The kind of plan whose operands are all wide if any is."""
WHOLE_POWER = "whole power"
"""The kind for an integer exponent, which Numba would take by way of float64."""
SUM = "sum"
"""The kind for the builtin, whose total would be float64 because it starts as an integer."""
EXTREME = "extreme"
"""The kind for `min` or `max` of mixed types, which would ignore NaN once they had one type."""


def plan_for(function: Any, given: Sequence[Type], positional: int, resolve: Resolve) -> Any:
    """Return a `Plan`, or Numba's own answer if the call is none of our concern.

    The first `positional` arguments are given by position, and the rest by keyword.
    """
    key = getattr(function, "typing_key", function)
    holds_items = any(has_weak(each) and not is_number(each) for each in given)
    builds = isinstance(function, types.NamedTupleClass)
    if builds or (holds_items and _is_among(key, (*_MOVING, *_JOINING))):
        found = resolve(given)
        return found and Plan(found.return_type, given)
    if key is sum and given and (plan := _sum(given, resolve)):
        return plan
    if _is_arithmetic(key) and all(map(_is_operand, given)):
        found = _arithmetic(key, given, resolve)
        if found and _is_among(key, (min, max)) and _become_floats(given, found.args):
            return Plan(found.return_type, found.args, EXTREME)
        return found
    return _any_call(function, given, positional, resolve) if has_weak(*given) else resolve(given)


def common_type(first: Type, second: Type, unify: Callable[[Type, Type], Type]) -> Type:
    """Return the type of a variable that is given both these numbers."""
    if has_wide(first, second):
        return unify(wide(first), wide(second))
    if has_narrow(first, second):
        return unify(*_meeting_narrow([first, second]))
    if has_weak(first, second):
        return widths.weakened(unify(wide(first), wide(second)))
    return unify(first, second)


def _is_among(key: object, functions: Sequence[object]) -> bool:
    return any(key is each or (isinstance(key, str) and key == each) for each in functions)


def _is_real_on_integers(key: object) -> bool:
    is_math = isinstance(key, np.ufunc) or getattr(key, "__module__", None) in ("math", "cmath")
    return is_math or _is_among(key, _REAL_ON_INTEGERS)


def _is_arithmetic(key: object) -> bool:
    is_operator = getattr(key, "__module__", None) == "_operator" and key is not operator.getitem
    return is_operator or _is_real_on_integers(key) or _is_among(key, _WHOLE_ON_INTEGERS)


def _is_operand(numba_type: Type) -> bool:
    if isinstance(numba_type, types.BaseTuple):
        return all(map(_is_operand, numba_type))
    return is_number(numba_type)


def _become_floats(given: Sequence[Type], wanted: Sequence[Type]) -> bool:
    """Whether two operands are cast to float32 or Python's float, and one of them was neither."""
    floats = {types.float32, weak_float}
    return len(given) == 2 and floats.issuperset(wanted) and not floats.issuperset(given)


def _meeting_narrow(operands: Sequence[Type]) -> list[Type]:
    """Return what numbers are taken as, when one is narrow. Integers in tuples stay integers."""
    if not (has_weak(*operands) or any(map(is_whole, operands)) or types.float32 in operands):
        return list(operands)
    return [types.float32 if is_whole(x) or is_half(x) else narrow(x) for x in operands]


def _arithmetic(key: Any, given: Sequence[Type], resolve: Resolve) -> Any:
    if _is_among(key, _POWERS) and len(given) == 2 and isinstance(given[1], types.Integer):
        base = types.float32 if is_half(given[0]) else given[0]
        if base in (types.float32, weak_float):
            return Plan(base, [base, given[1]], WHOLE_POWER)
    other = _NOT_OPERANDS.get(key)
    operands = [each for index, each in enumerate(given) if index != other]

    def in_place(wanted: Sequence[Type]) -> list[Type]:
        remaining = iter(wanted)
        return [each if index == other else next(remaining) for index, each in enumerate(given)]

    if has_narrow(*operands) and not has_wide(*operands):
        return _as_plan(in_place(_meeting_narrow(operands)), resolve)
    found = _as_plan(list(map(wide, given)), resolve)
    if not found or has_wide(*operands) or not (has_weak(*given) or _is_real_on_integers(key)):
        return found
    weak = in_place([weak_float if is_whole(each) else each for each in operands])
    if has_wide(found.return_type):
        # In Python these give integers.
        return Plan(widths.weakened(found.return_type), found.args if key in _ROUNDING else weak)
    # float32 cannot tell large integers apart.
    has_count = any(is_whole(x) and not isinstance(x, types.Literal) for x in operands)
    if found.return_type == types.boolean and has_weak(*given) and not has_count:
        return Plan(types.boolean, weak, COMPARISON)
    return found


def _sum(given: Sequence[Type], resolve: Resolve) -> Plan | None:
    if has_wide(*given) or not (has_narrow(*given) or has_weak(*given)):
        return None
    weak = [widths.items_mapped(each, lambda x: weak_float if is_whole(x) else x) for each in given]
    found = resolve(list(map(wide, weak)))
    if has_narrow(*given):
        return found and Plan(narrow(widths.weakened(found.return_type)), [*map(narrow, weak)], SUM)
    return found and Plan(widths.weakened(found.return_type), weak, SUM)


def _as_plan(wanted: Sequence[Type], resolve: Resolve) -> Plan | None:
    found = resolve(wanted)
    return found and Plan(found.return_type, wanted)


def _is_narrow_array(numba_type: Type) -> bool:
    is_array = isinstance(numba_type, types.Array) and is_number(numba_type.dtype)
    return is_array and has_narrow(numba_type)


def _any_call(
    function: Any, given: Sequence[Type], positional: int, resolve: Resolve
) -> Plan | None:
    """Learn how a function treats Python's floats by typing it for both widths."""
    narrowed, widened = list(map(narrow, given)), list(map(wide, given))
    if_narrow = None
    with contextlib.suppress(NumbaError, ProvisionalError):
        if_narrow = resolve(narrowed)
    if not if_narrow:
        return _as_plan(widened, resolve)
    if_wide = None
    with contextlib.suppress(NumbaError, ProvisionalError):
        if_wide = resolve(widened)
    if not if_wide:
        return Plan(if_narrow.return_type, narrowed)

    result, meets_narrow = if_wide.return_type, has_narrow(*given) and not has_wide(*given)
    if if_narrow.return_type != result:
        if meets_narrow:
            return Plan(if_narrow.return_type, narrowed)
        either = None if has_wide(*given) else widths.between(if_narrow.return_type, result)
        return Plan(result, widened) if either is None else Plan(either, given)
    if isinstance(function, types.NumberClass):
        return Plan(result, narrowed if has_narrow(result) else widened)
    key = getattr(function, "typing_key", None)
    fills_narrow = isinstance(function, types.BoundFunction) and _is_narrow_array(function.this)
    if fills_narrow or (meets_narrow and getattr(key, "__module__", None) in _MEETING):
        return Plan(result, narrowed)
    # Any other function gets all the bits, unless it says that it would drop them.
    declared = zip(given[:positional], if_wide.args, strict=False)
    drops = {index for index, pair in enumerate(declared) if not widths.needs_all_bits(*pair)}
    return Plan(result, [(narrowed if n in drops else widened)[n] for n in range(len(given))])
