"""The values that cross lanes, on the device: numbers, and tuples of them, as 32-bit words."""

import functools
from collections.abc import Callable, Iterator

from llvmlite import ir

from numba_ext._device.emitter import Emitter
from numba_ext._numba.api import Type, TypingError, Value, types
from numba_ext._numba.type_kinds import is_half, is_real

BIT, HALF, WORD, LONG = (ir.IntType(bits) for bits in (1, 16, 32, 64))
FLOAT = ir.FloatType()
WIDTHS = (1, 2, 4, 8, 16, 32)
VALUES = "a number or a tuple of numbers"
"""How messages describe what `check_value` takes."""

Part = tuple[Type, Value]
"""A bool, an integer or a real number."""


def plain(numba_type: Type) -> Type:
    """Return the type without literals, at any depth."""
    if isinstance(numba_type, types.BaseTuple):
        items = [plain(item) for item in numba_type]
        return types.BaseTuple.from_types(items, getattr(numba_type, "instance_class", None))
    return types.unliteral(numba_type)


def children(numba_type: Type) -> list[Type] | None:
    """Return the types of a tuple's items or a complex number's halves, or None for a `Part`."""
    if isinstance(numba_type, types.Complex):
        return [numba_type.underlying_float] * 2
    return list(numba_type) if isinstance(numba_type, types.BaseTuple) else None


def part_types(numba_type: Type) -> list[Type]:
    inner = children(numba_type)
    return [numba_type] if inner is None else [part for each in inner for part in part_types(each)]


def check_value(name: str, numba_type: Type) -> Type:
    """Return the type without literals. Raise TypingError unless it can cross lanes."""
    numba_type = plain(numba_type)
    parts = part_types(numba_type)
    if not parts or not all(
        isinstance(x, types.Boolean | types.Integer) or is_real(x) for x in parts
    ):
        remedy = "; convert it to float32 first" * ("float8" in str(numba_type))
        raise TypingError(f"'{name}' must be {VALUES}, got {numba_type}{remedy}")
    return numba_type


def check_integer(name: str, numba_type: Type) -> None:
    if not isinstance(numba_type, types.Integer):
        raise TypingError(f"'{name}' must be an integer, got {types.unliteral(numba_type)}")


def check_flag(name: str, numba_type: Type) -> None:
    if not isinstance(numba_type, types.Boolean | types.Integer):
        raise TypingError(f"'{name}' must be a bool, got {types.unliteral(numba_type)}")


def constant_of(numba_type: Type, value: Value) -> int | None:
    """An integer's value, if it is known while compiling."""
    if isinstance(numba_type, types.IntegerLiteral):
        return int(numba_type.literal_value)
    is_known = isinstance(numba_type, types.Integer) and isinstance(value, ir.Constant)
    return int(value.constant) if is_known and hasattr(value.constant, "__index__") else None


def check_width(function: str, width: int | None) -> None:
    """Raise TypingError if a known width is not a power of two up to 32.

    Call this when generating code. During typing, Numba would just retry without literals.
    """
    if width is not None and width not in WIDTHS:
        raise TypingError(f"{function}: 'width' must be a power of two up to 32, got {width}")


def parts(emit: Emitter, numba_type: Type, value: Value) -> Iterator[Part]:
    inner = children(numba_type)
    if inner is None:
        yield types.unliteral(numba_type), value
    for index, child in enumerate(inner or ()):
        yield from parts(emit, child, emit.builder.extract_value(value, index))


def assemble(emit: Emitter, numba_type: Type, make_part: Callable[[Type], Value]) -> Value:
    """Build a value by calling `make_part` for each part in turn: the inverse of `parts`."""
    inner = children(numba_type)
    if inner is None:
        return make_part(numba_type)
    whole = ir.Constant(emit.context.get_value_type(numba_type), ir.Undefined)
    for index, child in enumerate(inner):
        whole = emit.builder.insert_value(whole, assemble(emit, child, make_part), index)
    return whole


def _bits(numba_type: Type) -> ir.IntType:
    if isinstance(numba_type, types.Boolean):
        return BIT
    return HALF if is_half(numba_type) else ir.IntType(numba_type.bitwidth)


def resize(emit: Emitter, value: Value, wanted: ir.IntType, signed: bool = False) -> Value:
    if value.type.width > wanted.width:
        return emit.builder.trunc(value, wanted)
    return emit.builder.sext(value, wanted) if signed else emit.builder.zext(value, wanted)


def low_word(emit: Emitter, numba_type: Type, value: Value) -> Value:
    """The low 32 bits of an integer, as Python's ``& 0xFFFFFFFF`` gives them."""
    return resize(emit, value, WORD, numba_type.signed)


def bits_of(emit: Emitter, part: Part) -> Value:
    return emit.builder.bitcast(part[1], _bits(part[0]))


def to_words(emit: Emitter, numba_type: Type, value: Value) -> list[Value]:
    words = []
    for part in parts(emit, numba_type, value):
        bits = bits_of(emit, part)
        words.append(resize(emit, bits, WORD))
        if bits.type == LONG:
            words.append(emit.builder.trunc(emit.builder.lshr(bits, LONG(32)), WORD))
    return words


def word_count(numba_type: Type) -> int:
    return sum(2 if _bits(part) == LONG else 1 for part in part_types(numba_type))


def from_words(emit: Emitter, numba_type: Type, words: list[Value]) -> Value:
    remaining = iter(words)

    def make_part(part_type: Type) -> Value:
        bits = resize(emit, next(remaining), _bits(part_type))
        if bits.type == LONG:
            high = emit.builder.shl(emit.builder.zext(next(remaining), LONG), LONG(32))
            bits = emit.builder.or_(bits, high)
        return emit.builder.bitcast(bits, emit.context.get_value_type(part_type))

    return assemble(emit, numba_type, make_part)


# numba-cuda's own 16-bit arithmetic compiles a C++ header, and lacks bfloat16 before sm_80.
# float32 has over twice their digits, so computing there and rounding back is exact.


def widen(emit: Emitter, numba_type: Type, value: Value) -> Value:
    if numba_type == types.float16:
        return emit.asm("cvt.f32.f16 $0, $1;", "=f,h", FLOAT, value, pure=True)
    return emit.builder.bitcast(emit.builder.shl(emit.builder.zext(value, WORD), WORD(16)), FLOAT)


def narrow(emit: Emitter, numba_type: Type, value: Value) -> Value:
    if numba_type == types.float16:
        return emit.asm("cvt.rn.f16.f32 $0, $1;", "=h,f", HALF, value, pure=True)
    builder = emit.builder

    def in_software() -> Value:
        bits = builder.bitcast(value, WORD)
        to_even = builder.add(builder.and_(builder.lshr(bits, WORD(16)), WORD(1)), WORD(0x7FFF))
        rounded = builder.trunc(builder.lshr(builder.add(bits, to_even), WORD(16)), HALF)
        return builder.select(builder.fcmp_unordered("uno", value, value), HALF(0x7FFF), rounded)

    return emit.either(
        emit.architecture_at_least(80),
        lambda: emit.asm("cvt.rn.bf16.f32 $0, $1;", "=h,f", HALF, value, pure=True),
        in_software,
    )


def _rounded_to_odd(emit: Emitter, numba_type: Type, value: Value) -> Value:
    """Return a float32 that `narrow` rounds as it would the number. The nearest may be a tie."""
    if numba_type == types.float64:
        suffix, register = "f64", "d"
    elif isinstance(numba_type, types.Integer) and numba_type.bitwidth >= 32:
        suffix, register = "s64" if numba_type.signed else "u64", "l"
        value = resize(emit, value, LONG, numba_type.signed)
    else:
        return emit.cast(value, numba_type, types.float32)
    down, up = (
        emit.asm(f"cvt.{mode}.f32.{suffix} $0, $1;", f"=f,{register}", FLOAT, value, pure=True)
        for mode in ("rm", "rp")
    )
    return emit.builder.select(emit.builder.trunc(emit.builder.bitcast(down, WORD), BIT), down, up)


def converts(source: Type, target: Type, may_fill: bool = False) -> bool:
    """Whether `convert` takes these, and keeps fractions. `may_fill` lets a number fill a tuple."""
    if isinstance(source, types.BaseTuple):
        return (
            isinstance(target, types.BaseTuple)
            and len(source) == len(target)
            and all(converts(a, b, may_fill) for a, b in zip(source, target, strict=True))
        )
    if isinstance(target, types.BaseTuple):
        return may_fill and all(converts(source, item, may_fill) for item in target)
    if isinstance(source, types.Complex):
        return isinstance(target, types.Complex)
    if is_real(source):
        return not isinstance(target, types.Boolean | types.Integer)
    return isinstance(source, types.Boolean | types.Integer)


def convert(emit: Emitter, value: Value, source: Type, target: Type) -> Value:
    """Cast item by item. A lone number fills a tuple."""
    source = plain(source)
    if source == target:
        return value
    if isinstance(target, types.BaseTuple):
        is_tuple = isinstance(source, types.BaseTuple)
        items = [
            convert(emit, emit.builder.extract_value(value, n), source[n], item)
            if is_tuple
            else convert(emit, value, source, item)
            for n, item in enumerate(target)
        ]
        return emit.context.make_tuple(emit.builder, target, items)
    if is_half(source):
        value, source = widen(emit, source, value), types.float32
    if is_half(target):
        return narrow(emit, target, _rounded_to_odd(emit, source, value))
    if isinstance(source, types.Boolean) and isinstance(target, types.Complex):
        value, source = emit.cast(value, source, types.int32), types.int32
    return emit.cast(value, source, target)


def truth(emit: Emitter, numba_type: Type, value: Value) -> Value:
    """Whether a number is nonzero."""
    truths = (convert(emit, x, kind, types.boolean) for kind, x in parts(emit, numba_type, value))
    return functools.reduce(emit.builder.or_, truths)
