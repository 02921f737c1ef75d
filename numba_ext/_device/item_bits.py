"""Consecutive items of an array as words, by their size alone, whatever numbers they are."""

import math
from collections.abc import Sequence

from llvmlite import ir

from numba_ext._device import values
from numba_ext._device.emitter import Emitter
from numba_ext._device.values import HALF, LONG, WORD
from numba_ext._numba.api import Type, Value, cgutils, types
from numba_ext._numba.type_kinds import is_half

WIDEST = 16
"""The most bytes that one instruction moves."""


def item_size(emit: Emitter, dtype: Type) -> int:
    return int(emit.context.get_abi_sizeof(emit.context.get_data_type(dtype)))


def access_width(size: int) -> int:
    """Return the widest access that `size` bytes are a whole number of."""
    return min(size & -size, WIDEST)


def word_for(width: int) -> ir.IntType:
    return ir.IntType(8 * min(width, 4))


def to_bits(emit: Emitter, dtype: Type, item: Value) -> list[Value]:
    """Return an item as it lies in memory: one integer, or two for a complex number."""
    if isinstance(dtype, types.Boolean):
        return [emit.builder.zext(item, cgutils.int8_t)]
    parts = values.parts(emit, dtype, item)
    return [emit.builder.bitcast(part, part_bits(emit, dtype)) for _, part in parts]


def from_bits(emit: Emitter, dtype: Type, bits: Sequence[Value]) -> list[Value]:
    """Return the items that these are the parts of: the inverse of `to_bits`."""
    builder, remaining = emit.builder, iter(bits)
    if isinstance(dtype, types.Boolean):
        return [builder.icmp_unsigned("!=", each, each.type(0)) for each in bits]

    def make_part(part: Type) -> Value:
        return builder.bitcast(next(remaining), emit.context.get_value_type(part))

    count = len(bits) // len(values.part_types(dtype))
    return [values.assemble(emit, dtype, make_part) for _ in range(count)]


def part_bits(emit: Emitter, dtype: Type) -> ir.IntType:
    return ir.IntType(8 * item_size(emit, dtype) // len(values.part_types(dtype)))


def regroup(emit: Emitter, pieces: Sequence[Value], wanted: ir.IntType) -> list[Value]:
    """Return the bits of some integers as wider or narrower ones, the lowest first."""
    builder, have = emit.builder, pieces[0].type
    if have.width >= wanted.width:
        shifts = range(0, have.width, wanted.width)
        return [builder.trunc(builder.lshr(x, have(n)), wanted) for x in pieces for n in shifts]
    joined, group = [], wanted.width // have.width
    for start in range(0, len(pieces), group):
        word = wanted(0)
        for n, piece in enumerate(pieces[start : start + group]):
            shifted = builder.shl(builder.zext(piece, wanted), wanted(n * have.width))
            word = builder.or_(word, shifted)
        joined.append(word)
    return joined


def converted_bits(emit: Emitter, items: Sequence[values.Part], dtype: Type) -> list[Value]:
    """Convert numbers to `dtype`, and return their bits as integers of one width."""
    if is_half(dtype) and len(items) % 2 == 0 and all(x == types.float32 for x, _ in items):
        pairs = zip(items[::2], items[1::2], strict=True)
        return [_narrow_pair(emit, dtype, low, high) for (_, low), (_, high) in pairs]
    converted = (values.convert(emit, item, kind, dtype) for kind, item in items)
    return [part for item in converted for part in to_bits(emit, dtype, item)]


def constant_bits(emit: Emitter, kind: Type, number: Value, dtype: Type) -> list[Value]:
    """Do as `converted_bits` for one number that is likely to be a constant zero or infinity.

    Nothing folds the PTX that rounds to 16 bits, so those few have their bits written out.
    """
    builder, bits = emit.builder, converted_bits(emit, [(kind, number)], dtype)
    if not is_half(dtype) or is_half(kind):
        return bits
    infinity = 0x7C00 if dtype == types.float16 else 0x7F80
    known = {0.0: 0, math.inf: infinity, -math.inf: 0x8000 | infinity}
    wide = emit.cast(number, kind, types.float64)
    for real, narrow in known.items():
        pair = (builder.bitcast(each, LONG) for each in (wide, wide.type(real)))
        bits = [builder.select(builder.icmp_unsigned("==", *pair), HALF(narrow), bits[0])]
    return bits


def _narrow_pair(emit: Emitter, dtype: Type, low: Value, high: Value) -> Value:
    """Round two float32 values into one word, which from sm_80 is one instruction."""
    pair = "f16x2" if dtype == types.float16 else "bf16x2"

    def one_by_one() -> Value:
        halves = [emit.builder.bitcast(values.narrow(emit, dtype, x), HALF) for x in (low, high)]
        return regroup(emit, halves, WORD)[0]

    return emit.either(
        emit.architecture_at_least(80),
        lambda: emit.asm(f"cvt.rn.{pair}.f32 $0, $1, $2;", "=r,f,f", WORD, high, low, pure=True),
        one_by_one,
    )
