"""`memory.load` and `memory.store` on the device.

Each has two paths. Items that are all there, adjacent and aligned move as vectors of words. Any
others move one by one, each behind a test of its own. Where the optimiser proves that the array is
made of whole vectors, there is only the first path, and each vector has a test of its own.
"""

import functools
import re
from collections.abc import Callable, Sequence

from llvmlite import ir

from numba_ext._device import accesses, array_checks, item_bits, values
from numba_ext._device.accesses import Access
from numba_ext._device.emitter import Emitter
from numba_ext._device.hints import is_known_multiple
from numba_ext._device.intrinsics import Generator
from numba_ext._device.values import BIT, HALF, LONG, WORD
from numba_ext._numba.api import Type, TypingError, Value, cgutils, types
from numba_ext._numba.loop_hints import unroll_fully
from numba_ext._numba.type_kinds import is_number

LOAD_PREFIX = "numba_ext_load_"
"""Each load is a call to a function named so, which lets the optimiser move it as a whole."""
MOST_ITEMS = 128
STORED = "a tuple or a 1-D array of numbers"

_Items = Callable[[Value, int], list[values.Part]]
"""Gives a number of the values to store, from a position."""


def check_count(count: int) -> None:
    if not 1 <= count <= MOST_ITEMS:
        raise TypingError(f"'count' must be from 1 to {MOST_ITEMS}, got {count}")


class _Run:
    """`count` places of a 1-D array from `index`, which may reach past either end."""

    def __init__(self, emit: Emitter, array: Type, place: Sequence[Value], count: Value) -> None:
        self._emit, self._array, self._count = emit, array, count
        self._data, self._size, self._stride, self._index = place
        self.item_size = item_bits.item_size(emit, array.dtype)
        self.part = item_bits.part_bits(emit, array.dtype)
        builder = emit.builder
        if array.is_contig:
            self._stride = LONG(self.item_size)
            self._first = builder.bitcast(builder.gep(self._data, [self._index]), cgutils.voidptr_t)
        else:
            start = builder.bitcast(self._data, cgutils.voidptr_t)
            self._first = builder.gep(start, [builder.mul(self._index, self._stride)])

    def overlaps(self) -> Value:
        builder = self._emit.builder
        reaches_start = builder.icmp_signed(">", self._index, builder.neg(self._count))
        return builder.and_(reaches_start, builder.icmp_signed("<", self._index, self._size))

    def fits(self, width: int) -> Value:
        """Whether it is all there, and accesses of `width` bytes can serve."""
        emit, builder = self._emit, self._emit.builder
        # From its two terms, NVVM sees that runs which are whole vectors apart share one test.
        offset = builder.mul(builder.trunc(self._index, WORD), WORD(self.item_size))
        address = builder.add(accesses.low_byte(emit, self._data), offset)
        tests = [
            accesses.is_multiple(emit, address, width),
            builder.icmp_signed(">=", self._index, LONG(0)),
            builder.icmp_signed("<=", self._index, builder.sub(self._size, self._count)),
            builder.icmp_signed("==", self._stride, LONG(self.item_size)),
        ]
        return functools.reduce(builder.and_, tests)

    def is_whole(self, width: int) -> Value:
        """Whether each `width` bytes are known to be aligned, and all there or all missing."""
        if width == self.item_size:
            return BIT(0)
        emit, builder, size = self._emit, self._emit.builder, WORD(self.item_size)
        ends = (builder.mul(builder.trunc(x, WORD), size) for x in (self._index, self._size))
        bits = functools.reduce(builder.or_, ends, accesses.low_byte(emit, self._data))
        is_adjacent = builder.icmp_signed("==", self._stride, LONG(self.item_size))
        return builder.and_(is_known_multiple(emit, bits, width), is_adjacent)

    def has(self, position: Value) -> Value:
        builder = self._emit.builder
        has_started = builder.icmp_signed(">=", self._index, builder.neg(position))
        end = builder.sub(self._size, position)  # All threads share it, so it takes no register.
        return builder.and_(has_started, builder.icmp_signed("<", self._index, end))

    def vector(self, offset: Value) -> Value:
        """Return the address at `offset` bytes, in a run that `fits` or `is_whole`."""
        return self._emit.builder.gep(self._first, [offset])

    def parts(self, position: Value) -> list[Value]:
        """Return the address of each part of an item that it `has`."""
        builder = self._emit.builder
        item = builder.gep(self._first, [builder.mul(position, self._stride)])
        first = builder.bitcast(item, self.part.as_pointer())
        return [builder.gep(first, [LONG(n)]) for n in range(8 * self.item_size // self.part.width)]

    @property
    def alignment(self) -> int:
        return self.part.width // 8 if self._array.aligned else 1


def _place(emit: Emitter, array: Type, given: Value, index: Type, number: Value) -> list[Value]:
    """Return the data, size and stride of a 1-D array, and an index into it as an int64."""
    builder, view = emit.builder, emit.context.make_array(array)(emit.context, emit.builder, given)
    number = values.resize(emit, number, LONG, index.signed)
    if types.unliteral(index) == types.uint64:  # A huge one must not turn negative.
        highest = LONG(2**63 - 1)
        number = builder.select(builder.icmp_unsigned(">", number, highest), highest, number)
    size, stride = (builder.extract_value(each, 0) for each in (view.shape, view.strides))
    return [view.data, size, stride, number]


# One access


def _streaming_operands(width: int, first: int) -> tuple[str, str]:
    """Return the suffix of an access to `width` bytes, and its registers, counted from `first`."""
    if width <= 4:
        return f"b{8 * width}", f"${first}"
    return f"v{width // 4}.b32", "{" + ", ".join(f"${first + n}" for n in range(width // 4)) + "}"


def _as_vector(emit: Emitter, words: Sequence[Value]) -> Value:
    vector = ir.Constant(ir.VectorType(words[0].type, len(words)), ir.Undefined)
    for n, word in enumerate(words):
        vector = emit.builder.insert_element(vector, word, WORD(n))
    return vector


def read_words(emit: Emitter, address: Value, width: int, streams: bool = False) -> list[Value]:
    """Load `width` aligned bytes with one instruction."""
    builder, word, count = emit.builder, item_bits.word_for(width), -(-width // 4)
    kind = ir.VectorType(word, count) if count > 1 else word

    def plainly() -> Value:
        return builder.load(builder.bitcast(address, kind.as_pointer()), align=width)

    def streaming() -> Value:
        suffix, registers = _streaming_operands(width, 0)
        returns = ir.LiteralStructType([WORD] * count) if count > 1 else WORD if width > 2 else HALF
        text = f"ld.global.cs.{suffix} {registers}, [${count}];"
        source = accesses.in_space(emit, "global", address)
        answer = accesses.emit_access(emit, Access.LOAD, text, returns, source)
        if count == 1:
            return builder.trunc(answer, word)
        return _as_vector(emit, [builder.extract_value(answer, n) for n in range(count)])

    if streams:
        loaded = emit.either(accesses.is_in(emit, "global", address), streaming, plainly)
    else:
        loaded = plainly()
    return (
        [builder.extract_element(loaded, WORD(n)) for n in range(count)] if count > 1 else [loaded]
    )


def write_words(emit: Emitter, address: Value, words: list[Value], streams: bool = False) -> None:
    """Store up to four words at an aligned address with one instruction."""
    builder, width = emit.builder, len(words) * words[0].type.width // 8

    def plainly() -> None:
        stored = _as_vector(emit, words) if len(words) > 1 else words[0]
        builder.store(stored, builder.bitcast(address, stored.type.as_pointer()), align=width)

    if not streams:
        return plainly()
    with builder.if_else(accesses.is_in(emit, "global", address)) as (in_global, elsewhere):
        with in_global:
            suffix, registers = _streaming_operands(width, 1)
            text = f"st.global.cs.{suffix} [$0], {registers};"
            held = [builder.zext(words[0], HALF)] if width == 1 else words
            target = accesses.in_space(emit, "global", address)
            accesses.emit_access(emit, Access.STORE, text, ir.VoidType(), target, *held)
        with elsewhere:
            plainly()
    return None


# Loading


def type_load(
    array: Type, index: Type, count: Type, fill: Type, streaming: Type
) -> tuple[Type, Generator]:
    array_checks.check_array("array", array, [1])
    values.check_integer("index", index)
    items = array_checks.constant("count", count, int)
    check_count(items)
    array_checks.check_number("fill", fill, array.dtype)
    streams = array_checks.constant("streaming", streaming, bool)
    result = types.UniTuple(array.dtype, items)

    def generate(
        emit: Emitter, given: Value, at: Value, _: Value, spare: Value, __: Value
    ) -> Value:
        arguments = [*_place(emit, array, given, index, at), spare]
        loader = _loader(emit, (array, items, types.unliteral(fill), streams), arguments)
        loaded = emit.builder.call(loader, arguments)
        words = [emit.builder.extract_value(loaded, n) for n in range(loaded.type.count)]
        bits = item_bits.regroup(emit, words, item_bits.part_bits(emit, array.dtype))
        found = item_bits.from_bits(emit, array.dtype, bits)
        return emit.context.make_tuple(emit.builder, result, found)

    return result, generate


def _loader(
    caller: Emitter, form: tuple[Type, int, Type, bool], arguments: list[Value]
) -> ir.Function:
    """Return the function that loads words. It leaves them packed, since using one waits for it."""
    array, count, fill, streams = form
    size = count * item_bits.item_size(caller, array.dtype)
    width = item_bits.access_width(size)
    word = item_bits.word_for(width)
    name = LOAD_PREFIX + re.sub(r"\W+", "_", "_".join(map(str, form)))
    returns = ir.ArrayType(word, 8 * size // word.width)
    function = caller.declare(name, returns, (each.type for each in arguments))
    if function.blocks:
        return function
    function.linkage = "internal"
    function.attributes.add("alwaysinline")
    builder = ir.IRBuilder(function.append_basic_block())
    emit = Emitter(caller.context, builder)
    run = _Run(emit, array, function.args[:-1], LONG(count))
    spare = item_bits.constant_bits(emit, fill, function.args[-1], array.dtype)

    def packed(bits: list[Value]) -> Value:
        return cgutils.pack_array(builder, item_bits.regroup(emit, bits, word))

    def as_vectors() -> Value:
        addresses = (run.vector(LONG(offset)) for offset in range(0, size, width))
        return packed([x for at in addresses for x in read_words(emit, at, width, streams)])

    def vector_or_fill(offset: int) -> list[Value]:
        def read() -> Value:
            words = read_words(emit, run.vector(LONG(offset)), width, streams)
            return cgutils.pack_array(builder, words)

        is_there = run.has(LONG(offset // run.item_size))
        missing = packed(spare * (width // run.item_size))
        return cgutils.unpack_tuple(builder, emit.either(is_there, read, lambda: missing))

    def vector_by_vector() -> Value:
        return packed([x for offset in range(0, size, width) for x in vector_or_fill(offset)])

    def part(is_there: Value, address: Value, otherwise: Value) -> Value:
        load = functools.partial(builder.load, address, align=run.alignment)
        return emit.either(is_there, load, lambda: otherwise)

    def one_by_one() -> Value:
        places = [(run.has(LONG(n)), run.parts(LONG(n))) for n in range(count)]
        return packed([part(x, *y) for x, parts in places for y in zip(parts, spare, strict=True)])

    # Filling first spares a warp with idle lanes from waiting for its load, to write over it.
    filled = packed(spare * count)

    def tested() -> Value:
        return emit.either(
            run.overlaps(),
            lambda: emit.either(run.fits(width), as_vectors, one_by_one),
            lambda: filled,
        )

    builder.ret(emit.either(run.is_whole(width), vector_by_vector, tested))
    return function


# Storing


def _check_values(stored: Type, dtype: Type) -> None:
    is_array = isinstance(stored, types.Array) and stored.ndim == 1
    kinds = (
        [stored.dtype] if is_array else list(stored) if isinstance(stored, types.BaseTuple) else []
    )
    if not kinds or not all(map(is_number, kinds)):
        raise TypingError(f"'values' must be {STORED}, got {values.plain(stored)}")
    for kind in kinds:
        if isinstance(kind, types.Complex) and not isinstance(dtype, types.Complex):
            raise TypingError(f"'values' holds {kind}, expected {dtype}")


def type_store(array: Type, index: Type, stored: Type, streaming: Type) -> tuple[Type, Generator]:
    array_checks.check_array("array", array, [1])
    array_checks.check_writable("array", array)
    values.check_integer("index", index)
    _check_values(stored, array.dtype)
    streams = array_checks.constant("streaming", streaming, bool)

    def generate(emit: Emitter, given: Value, at: Value, source: Value, _: Value) -> None:
        count, items = _items_of(emit, stored, source)
        run = _Run(emit, array, _place(emit, array, given, index, at), count)
        _store(emit, run, array.dtype, count, items, streams)

    return types.none, generate


def _items_of(emit: Emitter, stored: Type, source: Value) -> tuple[Value, _Items]:
    """Return how many values there are, and what reads them. Only a tuple's number is constant."""
    context, builder = emit.context, emit.builder
    if isinstance(stored, types.BaseTuple):
        known = [
            (types.unliteral(x), builder.extract_value(source, n)) for n, x in enumerate(stored)
        ]
        return LONG(len(known)), lambda start, count: known[start.constant :][:count]
    view = context.make_array(stored)(context, builder, source)

    def item(position: Value) -> values.Part:
        address = cgutils.get_item_pointer(context, builder, stored, view, [position])
        alignment = None if stored.aligned else 1
        return stored.dtype, context.unpack_value(builder, stored.dtype, address, alignment)

    def items(start: Value, count: int) -> list[values.Part]:
        return [item(builder.add(start, LONG(n))) for n in range(count)]

    return builder.extract_value(view.shape, 0), items


def _store(
    emit: Emitter, run: _Run, dtype: Type, count: Value, items: _Items, streams: bool
) -> None:
    builder, done = emit.builder, emit.builder.append_basic_block("stored")

    def store_vector(width: int, is_whole: Value, position: Value) -> None:
        with builder.if_then(builder.or_(builder.not_(is_whole), run.has(position))):
            bits = item_bits.converted_bits(emit, items(position, width // run.item_size), dtype)
            words = item_bits.regroup(emit, bits, item_bits.word_for(width))
            write_words(
                emit, run.vector(builder.mul(position, LONG(run.item_size))), words, streams
            )

    def store_item(position: Value) -> None:
        with builder.if_then(run.has(position)):
            bits = item_bits.converted_bits(emit, items(position, 1), dtype)
            for part, address in zip(bits, run.parts(position), strict=True):
                builder.store(part, address, align=run.alignment)

    for width, is_widest in _widths(emit, count, run.item_size):
        with builder.if_then(is_widest):
            is_whole = run.is_whole(width)
            with builder.if_then(builder.or_(is_whole, run.fits(width))):
                body = functools.partial(store_vector, width, is_whole)
                _repeat(emit, count, width // run.item_size, body)
                builder.branch(done)
    with builder.if_then(run.overlaps()):
        _repeat(emit, count, 1, store_item)
    builder.branch(done)
    builder.position_at_end(done)


def _widths(emit: Emitter, count: Value, item_size: int) -> list[tuple[int, Value]]:
    """Return each width that may be the `access_width` of `count` items, and whether it is.

    A local array's length is not in its type. NVVM comes to know it, and drops all widths but one.
    """
    if isinstance(count, ir.Constant):
        return [(item_bits.access_width(count.constant * item_size), BIT(1))]
    builder = emit.builder
    size = builder.or_(builder.mul(count, LONG(item_size)), LONG(item_bits.WIDEST))
    widest = builder.and_(size, builder.neg(size))
    widths = (width for width in (16, 8, 4, 2, 1) if width >= item_size)
    return [(width, builder.icmp_unsigned("==", widest, LONG(width))) for width in widths]


def _repeat(emit: Emitter, count: Value, step: int, body: Callable[[Value], None]) -> None:
    """Emit `body` for each position. A loop that stayed one would keep a local array in memory."""
    if isinstance(count, ir.Constant):
        for position in range(0, count.constant, step):
            body(LONG(position))
        return
    with cgutils.for_range_slice(emit.builder, LONG(0), count, LONG(step)) as (position, _):
        body(position)
        latch = emit.builder.block
    unroll_fully(latch.terminator)
