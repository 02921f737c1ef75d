"""Converting between float32 and the 8-bit floats, with the bits that ml_dtypes gives.

The instructions of sm_89 saturate, and lose a NaN's sign, so those values are chosen apart. The
rest uses integers or exact products, which fastmath cannot change.
"""

import struct
from typing import NamedTuple

from llvmlite import ir

from numba_ext._device.emitter import Emitter
from numba_ext._device.values import FLOAT, HALF, LONG, WORD
from numba_ext._device.values import widen as widen_half
from numba_ext._numba.api import Type, Value, types

_BYTE = ir.IntType(8)
_FIRST_WITH_INSTRUCTIONS = 89
_FRACTION_BITS, _BIAS = 23, 127
_MAGNITUDE, _INFINITY, _NAN = 0x7FFFFFFF, 0x7F800000, 0x7FC00000


class _Format(NamedTuple):
    suffix: str
    """Its name in PTX."""
    fraction_bits: int
    bias: int
    largest: int
    """The code of its largest finite number. The next is what an overflow gives."""
    nan: int
    has_infinity: bool
    last_to_fit: float
    """The largest float32 that does not overflow. A tie goes to the even code."""

    @property
    def dropped_bits(self) -> int:
        return _FRACTION_BITS - self.fraction_bits

    @property
    def rebias(self) -> int:
        """What float32's bits have over this format's, once their fractions line up."""
        return (_BIAS - self.bias) << _FRACTION_BITS


_FORMATS = {
    "float8_e4m3fn": _Format("e4m3", 3, 7, 0x7E, 0x7F, False, 464.0),
    "float8_e5m2": _Format("e5m2", 2, 15, 0x7B, 0x7E, True, 61440 - 2**-8),
}


def convert(emit: Emitter, value: Value, source: Type, target: Type) -> Value:
    """Convert a float8 to float32, or a float32 or float64 to a float8, which rounds once."""
    if target == types.float32:
        return _widen(emit, _FORMATS[source.name], value)
    single = _to_odd(emit, value) if source == types.float64 else value
    return _narrow(emit, _FORMATS[target.name], single)


def _to_odd(emit: Emitter, double: Value) -> Value:
    """Return the neighbouring float32 whose last bit is set, unless one is exact. It is no tie."""
    builder = emit.builder
    nearest = builder.fptrunc(double, FLOAT)
    bits, back = builder.bitcast(nearest, WORD), builder.fpext(nearest, double.type)
    has_grown = builder.icmp_unsigned(">", *(builder.bitcast(x, LONG) for x in (back, double)))
    odd = builder.or_(builder.sub(bits, builder.zext(has_grown, WORD)), WORD(1))
    is_inexact = builder.fcmp_ordered("!=", back, double)
    return builder.bitcast(builder.select(is_inexact, odd, bits), FLOAT)


def _widen(emit: Emitter, form: _Format, byte: Value) -> Value:
    builder = emit.builder
    code = builder.zext(byte, WORD)
    sign = builder.shl(builder.and_(code, WORD(0x80)), WORD(24))
    magnitude = builder.and_(code, WORD(0x7F))

    def in_hardware() -> Value:
        text, pair = f"cvt.rn.f16x2.{form.suffix}x2 $0, $1;", builder.zext(byte, HALF)
        half = builder.trunc(emit.asm(text, "=r,h", WORD, pair, pure=True), HALF)
        return builder.bitcast(widen_half(emit, types.float16, half), WORD)

    def in_software() -> Value:
        step = FLOAT(2.0 ** (1 - form.bias - form.fraction_bits))
        subnormal = builder.bitcast(builder.fmul(builder.uitofp(magnitude, FLOAT), step), WORD)
        normal = builder.add(builder.shl(magnitude, WORD(form.dropped_bits)), WORD(form.rebias))
        finite = _if_above(emit, magnitude, (1 << form.fraction_bits) - 1, normal, subnormal)
        return builder.or_(sign, _if_above(emit, magnitude, form.largest, WORD(_INFINITY), finite))

    is_recent = emit.architecture_at_least(_FIRST_WITH_INSTRUCTIONS)
    bits, nan = emit.either(is_recent, in_hardware, in_software), builder.or_(sign, WORD(_NAN))
    last_number = form.largest + form.has_infinity
    return builder.bitcast(_if_above(emit, magnitude, last_number, nan, bits), FLOAT)


def _narrow(emit: Emitter, form: _Format, number: Value) -> Value:
    builder = emit.builder
    bits = builder.bitcast(number, WORD)
    sign = builder.and_(builder.lshr(bits, WORD(24)), WORD(0x80))
    magnitude = builder.and_(bits, WORD(_MAGNITUDE))

    def in_hardware() -> Value:
        text = f"cvt.rn.satfinite.{form.suffix}x2.f32 $0, $1, $1;"
        return builder.zext(emit.asm(text, "=h,f", HALF, number, pure=True), WORD)

    is_recent = emit.architecture_at_least(_FIRST_WITH_INSTRUCTIONS)
    code = emit.either(
        is_recent, in_hardware, lambda: builder.or_(sign, _rounded(emit, form, magnitude))
    )
    special = _if_above(emit, magnitude, _INFINITY, WORD(form.nan), WORD(form.largest + 1))
    (limit,) = struct.unpack("I", struct.pack("f", form.last_to_fit))
    return builder.trunc(_if_above(emit, magnitude, limit, builder.or_(sign, special), code), _BYTE)


def _rounded(emit: Emitter, form: _Format, magnitude: Value) -> Value:
    """Return the code nearest to the bits of a float32 that is positive and in range."""
    builder, implicit = emit.builder, 1 << _FRACTION_BITS
    last_subnormal = _BIAS - form.bias
    exponent = builder.lshr(magnitude, WORD(_FRACTION_BITS))
    significand = builder.or_(builder.and_(magnitude, WORD(implicit - 1)), WORD(implicit))
    rebiased = builder.sub(magnitude, WORD(form.rebias))
    digits = _if_above(emit, exponent, last_subnormal, rebiased, significand)
    # A subnormal drops one more bit for each power of two that it is short by.
    longer = builder.sub(WORD(form.dropped_bits + last_subnormal + 1), exponent)
    longer = _if_above(emit, longer, 31, WORD(31), longer)
    shift = _if_above(emit, exponent, last_subnormal, WORD(form.dropped_bits), longer)
    under_half = builder.lshr(builder.sub(builder.shl(WORD(1), shift), WORD(1)), WORD(1))
    to_even = builder.add(under_half, builder.and_(builder.lshr(digits, shift), WORD(1)))
    return builder.lshr(builder.add(digits, to_even), shift)


def _if_above(emit: Emitter, value: Value, limit: int, then: Value, otherwise: Value) -> Value:
    return emit.builder.select(emit.builder.icmp_unsigned(">", value, WORD(limit)), then, otherwise)
