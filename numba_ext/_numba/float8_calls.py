"""What builds of ours do with a float8: store it, and convert it to and from other numbers.

A function named after a method of numba-cuda's contexts takes that method, and then its arguments.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from numba_ext._numba.api import Type, TypingError, Value, allocates, types
from numba_ext._numba.float8 import FLOAT8_TYPES, Float8
from numba_ext._numba.halves import Method
from numba_ext._numba.missing_features import in_our_builds
from numba_ext._numba.patches import Patch
from numba_ext._numba.type_kinds import is_number

Convert = Callable[[Any, Any, Value, Type, Type], Value]
"""Takes the context, the builder, a value, and two types: a float8, and float32 or float64."""

_CONVERSIONS = (bool, complex, float, int, operator.not_, operator.truth, print)
_ARITHMETIC = ("_operator", "builtins", "cmath", "math", "numpy", "numba.cuda.stubs")
_MOVES = ("getitem", "is_", "is_not", "setitem")


@functools.cache
def supply(convert: Convert) -> None:
    """Apply the patches. `convert` generates the code for a conversion."""
    _extend(Patch.FLOAT8_TYPES, resolve_function_type, resolve_value_type, unify_pairs)
    _extend(Patch.FLOAT8_CODE, functools.partial(cast, convert), get_constant_generic, get_function)


def _extend(patch: Patch, *rules: Method) -> None:
    """Wrap a patch's methods in these rules, which are in the order that `Patch` lists them."""
    remaining = iter(rules)
    patch.wrap(lambda method: in_our_builds(next(remaining), method))


def _widened(numba_type: Type) -> Type:
    return types.float32 if type(numba_type) is Float8 else numba_type


# Typing


def resolve_value_type(resolve: Method, context: Any, val: Any) -> Type:
    """Type ml_dtypes' classes, and their numbers and dtypes."""
    if isinstance(val, np.dtype) and val.name in FLOAT8_TYPES:
        return types.DType(FLOAT8_TYPES[val.name])
    kind = val if type(val) is type else type(val)
    if issubclass(kind, np.generic) and (found := FLOAT8_TYPES.get(kind.__name__)):
        return types.NumberClass(found) if kind is val else found
    return resolve(context, val)


def resolve_function_type(resolve: Method, context: Any, func: Any, args: Any, kws: Any) -> Any:
    """Refuse arithmetic. ml_dtypes rounds every step of it, so the simulator could not agree."""
    if Float8 not in map(type, args):
        return resolve(context, func, args, kws)
    key = getattr(func, "typing_key", func)
    if any(key is each for each in _CONVERSIONS):
        return resolve(context, func, tuple(map(_widened, args)), kws)
    is_arithmetic = isinstance(key, np.ufunc) or getattr(key, "__module__", None) in _ARITHMETIC
    if is_arithmetic and key.__name__ not in _MOVES:
        given = next(each for each in args if type(each) is Float8)
        raise TypingError(
            f"{given} has no arithmetic, so '{key.__name__}' cannot take it; convert it first, as "
            "in np.float32(x[i])"
        )
    return resolve(context, func, args, kws)


def unify_pairs(unify: Method, context: Any, first: Type, second: Type) -> Type | None:
    """Give a float8 and another number the common type that float32 has with that."""
    is_mixed = Float8 in (type(first), type(second)) and first != second
    if is_mixed and is_number(first) and is_number(second):
        return context.unify_pairs(_widened(first), _widened(second))
    return unify(context, first, second)


# Lowering


def cast(
    convert: Convert,
    inner: Method,
    context: Any,
    builder: Any,
    val: Value,
    fromty: Type,
    toty: Type,
) -> Value:
    if type(fromty) is Float8 and fromty != toty and is_number(toty):
        wide = convert(context, builder, val, fromty, types.float32)
        return context.cast(builder, wide, types.float32, toty)
    if type(toty) is Float8 and fromty != toty and is_number(fromty):
        # Any other number that float32 would round is far out of range.
        is_double = isinstance(fromty, types.Float) and fromty.bitwidth == 64
        wide = val if is_double else context.cast(builder, val, fromty, types.float32)
        return convert(context, builder, wide, types.float64 if is_double else types.float32, toty)
    return inner(context, builder, val, fromty, toty)


def get_constant_generic(make: Method, context: Any, builder: Any, ty: Type, val: Any) -> Value:
    if type(ty) is not Float8:
        return make(context, builder, ty, val)
    wide = make(context, builder, types.float32, float(val))
    return context.cast(builder, wide, types.float32, ty)


def get_function(find: Method, context: Any, fn: Any, sig: Any, *rest: Any, **named: Any) -> Any:
    """Allocate a local or shared array of float8 as one of bytes."""
    key = getattr(fn, "typing_key", fn)
    if allocates(key) and type(sig.return_type.dtype) is Float8:
        shape, _, *alignment = sig.args
        fn, sig = key, sig.replace(args=(shape, types.NumberClass(types.uint8), *alignment))
    return find(context, fn, sig, *rest, **named)
