"""Reductions by `redux.sync`, which sm_80 and later have for 32-bit integers.

Wider integers go through it in pieces, and the extremes of reals as ordered integers. All are
exact, so they agree with the shuffles that other GPUs and the simulator use.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from llvmlite import ir

from numba_ext._device import values
from numba_ext._device.emitter import Emitter
from numba_ext._device.intrinsics import Generator, on_device
from numba_ext._device.operators import BITWISE, EXTREMES, builtin_name
from numba_ext._device.values import BIT, LONG, WORD
from numba_ext._numba.api import Type, Value, types
from numba_ext._numba.type_kinds import is_half, is_real

T = TypeVar("T")
_Redux = Callable[[str, Value], Value]

_FIRST_ARCHITECTURE = 80
_IDENTITIES = {"and.b32": -1, "min.u32": -1, "min.s32": 2**31 - 1, "max.s32": -(2**31)}
_PIECE_BITS = 22
"""Three pieces cover 64 bits, and 32 of them sum without overflow."""


def _suits(op: Type, value: Type) -> bool:
    name = builtin_name(op)
    if is_real(value):
        return name in EXTREMES
    return isinstance(value, types.Integer) and name not in (None, "mul")


def _unsigned_extreme(emit: Emitter, redux: _Redux, name: str, key: Value) -> Value:
    if key.type == WORD:
        return redux(f"{name}.u32", key)
    low, high = values.to_words(emit, types.uint64, key)
    best_high = redux(f"{name}.u32", high)
    is_candidate = emit.builder.icmp_unsigned("==", high, best_high)
    low = emit.builder.select(is_candidate, low, WORD(0 if name == "max" else -1))
    return values.from_words(emit, types.uint64, [redux(f"{name}.u32", low), best_high])


def _real_extreme(emit: Emitter, redux: _Redux, name: str, kind: Type, own: Value) -> Value:
    if is_half(kind):
        wide = _real_extreme(emit, redux, name, types.float32, values.widen(emit, kind, own))
        return values.narrow(emit, kind, wide)
    builder, bits = emit.builder, ir.IntType(kind.bitwidth)
    top, sign = bits(kind.bitwidth - 1), bits(1 << kind.bitwidth - 1)
    raw = builder.bitcast(own, bits)
    key = builder.xor(raw, builder.or_(builder.ashr(raw, top), sign))
    # NaN gets the worst key, which turns back into a NaN if nothing beats it.
    is_nan = builder.fcmp_unordered("uno", own, own)
    key = builder.select(is_nan, bits(0 if name == "max" else -1), key)
    best = _unsigned_extreme(emit, redux, name, key)
    flips = builder.or_(builder.not_(builder.ashr(best, top)), sign)
    return builder.bitcast(builder.xor(best, flips), own.type)


def _reduce(emit: Emitter, redux: _Redux, name: str, kind: Type, own: Value) -> Value:
    builder = emit.builder
    if is_real(kind):
        return _real_extreme(emit, redux, name, kind, own)
    if name in BITWISE:
        words = [redux(f"{name}.b32", word) for word in values.to_words(emit, kind, own)]
        return values.from_words(emit, kind, words)
    if kind.bitwidth <= 32:
        result = redux(f"{name}.{'s' if kind.signed else 'u'}32", values.low_word(emit, kind, own))
        return values.resize(emit, result, own.type)
    if name in EXTREMES:
        bias = LONG(kind.signed << 63)
        return builder.xor(_unsigned_extreme(emit, redux, name, builder.xor(own, bias)), bias)
    total = LONG(0)
    for shift in map(LONG, range(0, 64, _PIECE_BITS)):
        piece = builder.and_(
            builder.trunc(builder.lshr(own, shift), WORD), WORD(2**_PIECE_BITS - 1)
        )
        total = builder.add(total, builder.shl(builder.zext(redux("add.u32", piece), LONG), shift))
    return total


def _type_has_redux(op: Type, value: Type) -> tuple[Type, Generator]:
    def generate(emit: Emitter, *_: Value) -> Value:
        return emit.architecture_at_least(_FIRST_ARCHITECTURE) if _suits(op, value) else BIT(0)

    return types.boolean, generate


def _type_redux(op: Type, value: Type, mask: Type, _: Type) -> tuple[Type, Generator]:
    def generate(emit: Emitter, _: Value, own: Value, lanes: Value, counts: Value) -> Value:
        if not _suits(op, value):
            return own
        members = values.low_word(emit, mask, lanes)

        def instruction(operation: str, word: Value) -> Value:
            word = emit.builder.select(counts, word, WORD(_IDENTITIES.get(operation, 0)))
            return emit.asm(f"redux.sync.{operation} $0, $1, $2;", "=r,r,r", WORD, word, members)

        # Unoptimised builds keep the code behind `has_redux`, so the test is repeated here.
        return emit.either(
            emit.architecture_at_least(_FIRST_ARCHITECTURE),
            lambda: _reduce(emit, instruction, str(builtin_name(op)), value, own),
            lambda: own,
        )

    return value, generate


@on_device(_type_has_redux)
def has_redux(op: Any, value: Any) -> bool:
    """Whether this GPU can use `redux` for `op` on such a value."""
    return False


@on_device(_type_redux)
def redux(op: Any, value: T, mask: int, counts: bool = True) -> T:
    """Reduce `value` over the lanes of `mask` in which `counts` is true.

    A lane can take part without counting, which is much cheaper than a mask that varies.
    """
    raise AssertionError("has_redux is False in the simulator")
