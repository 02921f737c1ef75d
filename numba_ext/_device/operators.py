"""Applying a collective's `op` to two values, keeping their type."""

import builtins
import operator
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from numba_ext._device import values
from numba_ext._device.emitter import Emitter
from numba_ext._device.intrinsics import Generator, on_device
from numba_ext._device.simulator import lane_values
from numba_ext._device.values import BIT, WORD, Part
from numba_ext._numba.api import Type, TypingError, Value, types
from numba_ext._numba.callables import typing_context
from numba_ext._numba.type_kinds import is_half, is_real

T = TypeVar("T")

# By their names in PTX.
_BUILTINS: dict[Any, str] = {
    operator.add: "add",
    operator.mul: "mul",
    operator.and_: "and",
    operator.or_: "or",
    operator.xor: "xor",
    builtins.min: "min",
    builtins.max: "max",
}
BITWISE = ("and", "or", "xor")
EXTREMES = ("min", "max")
_PREDICATED_ADDS = {
    types.int32: ("s32", "r"),
    types.uint32: ("u32", "r"),
    types.float32: ("rn.f32", "f"),
    types.float64: ("rn.f64", "d"),
}


def builtin_name(op: Type) -> str | None:
    return _BUILTINS.get(op.typing_key) if isinstance(op, types.Function) else None


def check(op: Type, value: Type) -> Any:
    """Refuse an `op` that does not suit `value`. Returns the signature of a user's function."""
    name = builtin_name(op)
    if name in BITWISE and any(map(is_real, values.part_types(value))):
        raise TypingError(f"'op' is bitwise, so 'value' must hold integers or bools, got {value}")
    if name is not None:
        return None
    if not isinstance(op, types.Callable):
        raise TypingError(f"'op' must be an operator or a device function, got {op}")
    signature = typing_context().resolve_function_type(op, (value, value), {})
    if signature is None:
        raise TypingError(f"'op' cannot be called with two values of type {value}")
    return signature


def check_result(function: str, op: Type, value: Type) -> None:
    signature = check(op, value)
    if signature and not values.converts(values.plain(signature.return_type), value):
        raise TypingError(
            f"{function}: 'op' returns {signature.return_type}, expected {value}, "
            "the type of 'value'"
        )


def _apply_to_part(emit: Emitter, name: str, kind: Type, left: Value, right: Value) -> Value:
    builder = emit.builder
    if is_half(kind):
        wide = (values.widen(emit, kind, each) for each in (left, right))
        return values.narrow(emit, kind, _apply_to_part(emit, name, types.float32, *wide))
    if isinstance(kind, types.Float):
        # An explicit rounding mode stops an add from being fused with the caller's multiply,
        # which would give the two lanes of a pair different sums.
        mode, register = "" if name in EXTREMES else ".rn", "f" if kind.bitwidth == 32 else "d"
        text = f"{name}{mode}.f{kind.bitwidth} $0, $1, $2;"
        return emit.asm(
            text, f"={register},{register},{register}", left.type, left, right, pure=True
        )
    if name in EXTREMES:
        return builder.select(_beats(emit, name, (kind, right), (kind, left)), right, left)
    if name == "add" and isinstance(kind, types.Boolean):
        name = "or"
    return getattr(builder, {"and": "and_", "or": "or_"}.get(name, name))(left, right)


def _apply_by_item(emit: Emitter, name: str, kind: Type, left: Value, right: Value) -> Value:
    builder, inner = emit.builder, values.children(kind)
    if inner is None:
        return _apply_to_part(emit, name, kind, left, right)
    pairs = [
        (builder.extract_value(left, n), builder.extract_value(right, n)) for n in range(len(inner))
    ]
    if name == "mul" and isinstance(kind, types.Complex):
        (a, c), (b, d) = pairs
        ac, bd, ad, bc = (
            _apply_to_part(emit, "mul", inner[0], *pair)
            for pair in ((a, c), (b, d), (a, d), (b, c))
        )
        items = [
            _apply_to_part(emit, "sub", inner[0], ac, bd),
            _apply_to_part(emit, "add", inner[0], ad, bc),
        ]
    else:
        items = [_apply_by_item(emit, name, x, *pair) for x, pair in zip(inner, pairs, strict=True)]
    for index, item in enumerate(items):
        left = builder.insert_value(left, item, index)
    return left


def _beats(emit: Emitter, name: str, one: Part, other: Part) -> Value:
    """Whether `one` is strictly the better minimum or maximum. Any number beats NaN."""
    builder, comparison = emit.builder, "<" if name == "min" else ">"
    (kind, a), (_, b) = one, other
    if not is_real(kind):
        is_signed = isinstance(kind, types.Integer) and kind.signed
        return (builder.icmp_signed if is_signed else builder.icmp_unsigned)(comparison, a, b)
    if is_half(kind):
        a, b = values.widen(emit, kind, a), values.widen(emit, kind, b)
    return builder.and_(builder.fcmp_unordered(comparison, a, b), builder.fcmp_ordered("ord", a, a))


def takes_right(emit: Emitter, name: str, kind: Type, left: Value, right: Value) -> Value:
    """Whether `right` is strictly the better minimum or maximum, as Python compares tuples."""
    builder, is_better = emit.builder, BIT(0)
    pairs = zip(values.parts(emit, kind, left), values.parts(emit, kind, right), strict=True)
    for old, new in reversed(list(pairs)):
        later_decides = builder.and_(builder.not_(_beats(emit, name, old, new)), is_better)
        is_better = builder.or_(_beats(emit, name, new, old), later_decides)
    return is_better


def _pick_in_order(emit: Emitter, name: str, kind: Type, left: Value, right: Value) -> Value:
    return emit.builder.select(takes_right(emit, name, kind, left, right), right, left)


def is_ordered_pick(op: Type, value: Type) -> bool:
    """Answer `is_pick` from the arguments' types, while compiling."""
    return builtin_name(op) in EXTREMES and values.children(value) is not None


def _type_combine(op: Type, value: Type, _: Type) -> tuple[Type, Generator]:
    signature = check(op, value)

    def generate(emit: Emitter, _: Value, left: Value, right: Value) -> Value:
        if name := builtin_name(op):
            apply = _pick_in_order if is_ordered_pick(op, value) else _apply_by_item
            return apply(emit, name, value, left, right)
        operands = [
            emit.cast(x, value, to) for x, to in zip((left, right), signature.args, strict=False)
        ]
        # Parameters with defaults follow the two operands.
        operands += [emit.context.get_constant_null(each) for each in signature.args[2:]]
        result = emit.context.get_function(op, signature)(emit.builder, operands)
        return values.convert(emit, result, signature.return_type, value)

    return value, generate


@on_device(_type_combine)
def combine(op: Callable[[T, T], Any], left: T, right: T) -> T:
    """Return ``op(left, right)`` in the operands' type."""
    name = _BUILTINS.get(op)
    with np.errstate(all="ignore"):
        if name in EXTREMES:
            return right if simulate_takes_right(name, left, right) else left
        result = (
            _simulate_by_item(op, left, right) if name else op(*lane_values.widened((left, right)))
        )
    return lane_values.convert(result, left)


def _simulate_by_item(op: Any, left: Any, right: Any) -> Any:
    if isinstance(left, tuple):
        return tuple(_simulate_by_item(op, *pair) for pair in zip(left, right, strict=True))
    if _BUILTINS[op] in BITWISE and not isinstance(left, int | np.integer | np.bool_):
        kind = type(left).__name__
        raise TypingError(f"'op' is bitwise, so 'value' must hold integers or bools, got {kind}")
    if op is operator.mul and isinstance(left, complex | np.complexfloating):
        # NumPy may fuse these.
        (a, b), (c, d) = (left.real, left.imag), (right.real, right.imag)
        return complex(a * c - b * d, a * d + b * c)
    return op(left, right)


def simulate_takes_right(name: str, left: Any, right: Any) -> bool:
    def order(value: Any) -> list[tuple[Any, ...]]:
        reals = [
            part.item() if isinstance(part, np.generic) else part
            for number in lane_values.numbers(value)
            for part in ((number.real, number.imag) if np.iscomplexobj(number) else (number,))
        ]
        sign = 1 if name == "min" else -1
        # The instruction for lone numbers also puts -0.0 below 0.0.
        is_lone = len(reals) == 1 and not isinstance(value, tuple)
        return [
            (1,) if x != x else (0, sign * x, sign * np.copysign(1, float(x)) * is_lone)
            for x in reals
        ]

    return order(right) < order(left)


def _type_combine_if(condition: Type, op: Type, value: Type, _: Type) -> tuple[Type, Generator]:
    _, combine_them = _type_combine(op, value, value)
    suffix, register = _PREDICATED_ADDS.get(value, ("", ""))

    def generate(emit: Emitter, wanted: Value, function: Value, left: Value, right: Value) -> Value:
        if builtin_name(op) != "add" or not suffix:
            return emit.either(
                wanted, lambda: combine_them(emit, function, left, right), lambda: right
            )
        # The compiler would add and then select, and a scan has no time for the extra instruction.
        text = f"{{ .reg .pred p; setp.ne.u32 p, $3, 0; @p add.{suffix} $0, $1, $0; }}"
        flag = emit.builder.zext(wanted, WORD)
        return emit.asm(
            text, f"={register},{register},0,r", left.type, left, right, flag, pure=True
        )

    return value, generate


@on_device(_type_combine_if)
def combine_if(condition: bool, op: Callable[[T, T], Any], left: T, right: T) -> T:
    return combine(op, left, right) if condition else right


def _type_commutes(op: Type, value: Type) -> tuple[Type, Generator]:
    answer = builtin_name(op) is not None and not is_ordered_pick(op, value)
    return types.boolean, lambda emit, *_: BIT(answer)


@on_device(_type_commutes)
def commutes(op: Any, value: Any) -> bool:
    """Whether swapping the operands cannot change a bit of the result. False is always safe."""
    return False


@on_device(lambda op, value: (types.boolean, lambda *_: BIT(is_ordered_pick(op, value))))
def is_pick(op: Any, value: Any) -> bool:
    """Whether `op` picks the least or the greatest of tuples or complex numbers."""
    return _BUILTINS.get(op) in EXTREMES and isinstance(value, tuple | complex | np.complexfloating)
