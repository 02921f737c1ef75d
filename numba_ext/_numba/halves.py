"""What numba-cuda lacks for float16 and bfloat16, supplied by way of float32, which holds both.

A function named after a method of numba-cuda's contexts takes that method, and then its arguments.
Only what would fail to compile is changed, since plain kernels share the callees that we compile.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from numba_ext._numba.api import Type, Value, allocates, types
from numba_ext._numba.type_kinds import is_half

Method = Callable[..., Any]

_BYTES = (types.int8, types.uint8)
_BFLOAT16_DIGITS, _LEAST_BFLOAT16_EXPONENT = 8, -133
_PAST_BFLOAT16 = 2.0**128


def bfloat16_bits(number: Any) -> int:
    """Return the bits of the nearest bfloat16. Going by way of float32 would round twice."""
    from fractions import Fraction

    exact = number if isinstance(number, int) else float(number)
    if math.isfinite(exact):
        size = min(abs(exact), _PAST_BFLOAT16)
        exponent = max(math.frexp(size)[1] - _BFLOAT16_DIGITS, _LEAST_BFLOAT16_EXPONENT)
        # An int may have more digits than a float holds.
        step = (Fraction(2) if isinstance(size, int) else 2.0) ** exponent
        exact = math.copysign(round(size / step) * step, exact)
    with np.errstate(over="ignore"):
        return int(np.float32(exact).view(np.uint32)) >> 16


def _widened(numba_type: Type) -> Type:
    return types.float32 if is_half(numba_type) else numba_type


# Typing


def unify_pairs(unify: Method, context: Any, first: Type, second: Type) -> Type | None:
    """Give bfloat16 and another number the common type that ml_dtypes does, or else float32's."""
    if first is types.bfloat16 or second is types.bfloat16:
        other = types.unliteral(second if first is types.bfloat16 else first)
        if other in (types.bfloat16, types.boolean, *_BYTES):
            return types.bfloat16
        if isinstance(other, types.Number):
            return unify(context, types.float32, other)
    return unify(context, first, second)


def can_convert(rate: Method, context: Any, fromty: Type, toty: Type) -> Any:
    """Let bfloat16 become a complex number or a bool, and a bool become bfloat16."""
    if fromty is types.bfloat16 and isinstance(toty, types.Complex | types.Boolean):
        return rate(context, types.float32, toty)
    if toty is types.bfloat16 and isinstance(fromty, types.Boolean):
        # As unsafe, or `bfloat16 + bool` would no longer be a float32.
        return rate(context, types.float32, toty)
    return rate(context, fromty, toty)


def arguments_for(function: object, arguments: Sequence[Type]) -> Sequence[Type]:
    """Return the types to look a call up by: float32 where the function takes no 16-bit float."""
    if function is int or function is float:
        return tuple(types.float32 if x is types.bfloat16 else x for x in arguments)
    if function is complex or isinstance(function, np.ufunc):
        return tuple(map(_widened, arguments))
    return arguments


def views_as_half(function: object, arguments: Sequence[Type]) -> bool:
    """Whether it is the call behind a number's `view(float16)` or `view(bfloat16)`."""
    if len(arguments) != 2 or not isinstance(arguments[1], types.DTypeSpec):
        return False
    from numba.cuda.cpython.unsafe.numbers import viewer

    return function is viewer and is_half(arguments[1].dtype)


# Lowering


def cast(
    convert: Method, context: Any, builder: Any, val: Value, fromty: Type, toty: Type
) -> Value:
    if fromty is types.bfloat16 and toty is types.int8:
        # numba-cuda's calls `operator char`, which fails to link. This clamps, as that would.
        wide = convert(context, builder, val, fromty, types.float32)
        prototype = ir.FunctionType(ir.IntType(16), [wide.type])
        whole = builder.asm(prototype, "cvt.rzi.s8.f32 $0, $1;", "=h,f", [wide], False)
        return builder.trunc(whole, ir.IntType(8))
    if (toty is types.bfloat16 and fromty in _BYTES) or (
        fromty is types.bfloat16 and (toty is types.float16 or isinstance(toty, types.Complex))
    ):
        val, fromty = convert(context, builder, val, fromty, types.float32), types.float32
    return convert(context, builder, val, fromty, toty)


def get_constant_generic(make: Method, context: Any, builder: Any, ty: Type, val: Any) -> Value:
    if ty is types.bfloat16:
        return ir.IntType(16)(bfloat16_bits(val))
    # numba-cuda takes an int for the bits, which an extension may rely on.
    if ty is types.float16 and not isinstance(val, int):
        return ir.IntType(16)(int(np.float16(val).view(np.uint16)))
    return make(context, builder, ty, val)


def get_getattr(find: Method, context: Any, typ: Type, attr: str) -> Any:
    # float16's give the same bits, or zero.
    is_part = typ is types.bfloat16 and attr in ("real", "imag")
    return find(context, types.float16 if is_part else typ, attr)


def signature_for(function: object, signature: Any) -> Any:
    """Return the signature to find a call's code by. An array of float16 serves for bfloat16."""
    if not (allocates(function) and signature.return_type.dtype is types.bfloat16):
        return signature
    shape, _, *alignment = signature.args
    return signature.replace(args=(shape, types.NumberClass(types.float16), *alignment))


def lowering_of(function: object, arguments: Sequence[Type]) -> Callable[..., Value] | None:
    """Return what generates a call that numba-cuda can type but not lower, or None for any other.

    It takes the context, the builder and the arguments' values.
    """
    if function is bool and is_half(arguments[0]):
        return _is_nonzero
    if isinstance(function, str) and function == "complex.conjugate" and is_half(arguments[0]):
        return lambda context, builder, value: value
    if views_as_half(function, arguments):
        return lambda context, builder, bits, dtype: bits
    return None


def _is_nonzero(context: Any, builder: ir.IRBuilder, value: Value) -> Value:
    return builder.icmp_unsigned("!=", builder.and_(value, value.type(0x7FFF)), value.type(0))
