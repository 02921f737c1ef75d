"""A float32 to the power of an integer, with no float64 on the way."""

import math
from collections.abc import Sequence
from typing import Any

from numba_ext._numba.api import Value, types
from numba_ext._numba.callables import function_type
from numba_ext._numba.statements import Typed

_MOST_MULTIPLIED = 16
"""The error of multiplying grows with the exponent, and that of `powf` does not."""


def _lower(context: Any, builder: Any, signature: Any, values: Sequence[Value]) -> Value:
    (base, exponent), kind = values, signature.args[1]
    if isinstance(kind, types.IntegerLiteral) and abs(kind.literal_value) <= _MOST_MULTIPLIED:
        product = _multiplied(builder, base, abs(kind.literal_value))
        return builder.fdiv(base.type(1), product) if kind.literal_value < 0 else product

    def call(function: Any, *operands: Value) -> Value:
        real = types.float32(*[types.float32] * len(operands))
        return context.get_function(function, real)(builder, operands)

    # A large exponent would turn even as a float32, so the sign comes from the integer.
    size = call(
        math.pow, call(math.fabs, base), context.cast(builder, exponent, kind, types.float32)
    )
    is_odd = builder.trunc(exponent, context.get_value_type(types.boolean))
    return builder.select(is_odd, call(math.copysign, size, base), size)


def _multiplied(builder: Any, base: Value, exponent: int) -> Value:
    if exponent < 2:
        return base if exponent else base.type(1)
    root = _multiplied(builder, base, exponent // 2)
    square = builder.fmul(root, root)
    return builder.fmul(square, base) if exponent % 2 else square


WHOLE_POWER = Typed(function_type(_lower, "power", None, lambda _: types.float32, _lower))
