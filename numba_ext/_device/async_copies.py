"""`memory.copy_async` and `memory.wait` on the device.

The threads share out the target in pieces: the widest that both arrays' addresses and strides
allow. `cp.async` moves a piece of 4 bytes or more, and zeroes what the source lacks of it.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

from llvmlite import ir

from numba_ext._device import accesses, array_checks, item_bits, vectors
from numba_ext._device.accesses import Access
from numba_ext._device.emitter import Emitter
from numba_ext._device.intrinsics import Generator
from numba_ext._device.values import LONG, WORD
from numba_ext._numba.api import Type, TypingError, Value, cgutils, types

NOT_SHARED = "memory.copy_async: 'target' must be in the block's shared memory"

_FIRST_ARCHITECTURE = 80
_NARROWEST_ASYNC = 4


def check_pending(pending: int) -> None:
    if pending < 0:
        raise TypingError(f"'pending' must not be negative, got {pending}")


def check_alike(source: tuple[int, object], target: tuple[int, object]) -> None:
    """Raise unless the two have the same rank and dtype."""
    if source != target:
        kinds = ("a {}-D array of {}".format(*each) for each in (source, target))
        raise TypingError("'source' is {}, but 'target' is {}".format(*kinds))


class _Matrix(NamedTuple):
    """An array as rows, with strides in bytes. A 1-D array has one row."""

    data: Value
    rows: Value
    columns: Value
    row_stride: Value
    column_stride: Value

    @classmethod
    def of(cls, emit: Emitter, array: Type, given: Value) -> "_Matrix":
        builder = emit.builder
        view = emit.context.make_array(array)(emit.context, builder, given)
        shape, strides = (cgutils.unpack_tuple(builder, x) for x in (view.shape, view.strides))
        if array.layout == "C":
            strides[-1] = LONG(item_bits.item_size(emit, array.dtype))
        data = builder.bitcast(view.data, cgutils.voidptr_t)
        return cls(data, *[LONG(1), *shape][-2:], *[LONG(0), *strides][-2:])

    def address(self, emit: Emitter, row: Value, column: Value) -> Value:
        builder = emit.builder
        offset = builder.add(
            builder.mul(row, self.row_stride), builder.mul(column, self.column_stride)
        )
        return builder.gep(self.data, [offset])


class _Copy:
    def __init__(
        self, emit: Emitter, source: _Matrix, target: _Matrix, item_size: int, is_shared: Value
    ) -> None:
        self._emit, self._source, self._target, self._item_size = emit, source, target, item_size
        self._is_shared = is_shared

    def allows(self, width: int) -> Value:
        """Whether the target is made of aligned pieces of `width` bytes, as is the source."""
        emit, builder, size = self._emit, self._emit.builder, LONG(self._item_size)
        steps, tests = list[Value](), list[Value]()
        for each in self._source, self._target:
            steps += builder.zext(accesses.low_byte(emit, each.data), LONG), each.row_stride
            if width > self._item_size:
                tests.append(builder.icmp_signed("==", each.column_stride, size))
            else:
                steps.append(each.column_stride)
        steps.append(builder.mul(self._target.columns, size))
        is_aligned = accesses.is_multiple(emit, functools.reduce(builder.or_, steps), width)
        return functools.reduce(builder.and_, tests, is_aligned)

    def share_out(self, width: int, move: Callable[[Value, Value, Value], None]) -> None:
        """Call `move` for the caller's pieces, with the target, the source and the bytes it has."""
        emit, builder, source, target = self._emit, self._emit.builder, self._source, self._target
        items = max(width // self._item_size, 1)
        # Shared memory is small, so 32 bits can count its pieces.
        in_row = builder.udiv(builder.trunc(target.columns, WORD), WORD(items))
        pieces = builder.mul(builder.trunc(target.rows, WORD), in_row)
        # Any other target may be the thread's own, so each thread fills all of it.
        alone = zip(_place_in_block(emit), (WORD(0), WORD(1)), strict=True)
        thread, threads = (builder.select(self._is_shared, *each) for each in alone)
        with cgutils.for_range_slice(builder, thread, pieces, threads, WORD) as (piece, _):
            row = builder.zext(builder.udiv(piece, in_row), LONG)
            column = builder.zext(builder.mul(builder.urem(piece, in_row), WORD(items)), LONG)
            left = builder.sub(source.columns, column)
            is_there = builder.and_(
                builder.icmp_signed("<", row, source.rows), builder.icmp_signed(">", left, LONG(0))
            )
            taken = builder.select(builder.icmp_signed("<", left, LONG(items)), left, LONG(items))
            size = builder.mul(builder.trunc(taken, WORD), WORD(min(width, self._item_size)))
            size = builder.select(is_there, size, WORD(0))
            start = builder.select(is_there, source.address(emit, row, column), source.data)
            end = target.address(emit, row, column)
            for offset in range(0, items * self._item_size, width):  # An item may be several.
                move(builder.gep(end, [LONG(offset)]), builder.gep(start, [LONG(offset)]), size)

    def in_background(self, width: int, target: Value, source: Value, size: Value) -> None:
        emit, cache = self._emit, "cg" if width == item_bits.WIDEST else "ca"
        text = f"cp.async.{cache}.shared.global [$0], [$1], {width}, $2;"
        places = (
            accesses.in_space(emit, "shared", target),
            accesses.in_space(emit, "global", source),
        )
        accesses.emit_access(emit, Access.COPY, text, ir.VoidType(), *places, size)

    def through_registers(self, width: int, target: Value, source: Value, size: Value) -> None:
        emit, builder = self._emit, self._emit.builder
        word = item_bits.word_for(width)
        with builder.if_else(builder.icmp_unsigned("==", size, WORD(width))) as (whole, short):
            with whole:
                vectors.write_words(emit, target, vectors.read_words(emit, source, width))
            with short:
                vectors.write_words(emit, target, [word(0)] * (8 * width // word.width))
                if width > self._item_size:
                    with cgutils.for_range(builder, size, intp=WORD) as loop:
                        byte = builder.load(builder.gep(source, [loop.index]))
                        builder.store(byte, builder.gep(target, [loop.index]))


def _place_in_block(emit: Emitter) -> tuple[Value, Value]:
    """Return the caller's number, with x fastest, and the block's size."""
    builder, thread, threads = emit.builder, WORD(0), WORD(1)
    for axis in "zyx":
        extent = emit.special_register(f"ntid.{axis}")
        thread = builder.add(builder.mul(thread, extent), emit.special_register(f"tid.{axis}"))
        threads = builder.mul(threads, extent)
    return thread, threads


def type_copy(source: Type, target: Type) -> tuple[Type, Generator]:
    array_checks.check_array("source", source, [1, 2])
    array_checks.check_array("target", target, [1, 2])
    check_alike((source.ndim, source.dtype), (target.ndim, target.dtype))
    array_checks.check_writable("target", target)

    def generate(emit: Emitter, read: Value, written: Value) -> None:
        builder, size = emit.builder, item_bits.item_size(emit, source.dtype)
        start, end = _Matrix.of(emit, source, read), _Matrix.of(emit, target, written)
        # The type cannot tell, and NVVM folds the test.
        is_shared = accesses.is_in(emit, "shared", end.data)
        emit.raise_if_debugging(builder.not_(is_shared), ValueError, NOT_SHARED)
        copy, done = _Copy(emit, start, end, size, is_shared), builder.append_basic_block("copied")
        is_global = accesses.is_in(emit, "global", start.data)

        def attempt(width: int, move: Callable[..., None]) -> None:
            with builder.if_then(copy.allows(width)):
                copy.share_out(width, functools.partial(move, width))
                builder.branch(done)

        # The narrowest piece that always serves: a real number, or half of a complex one.
        part = item_bits.part_bits(emit, source.dtype).width // 8
        part = part if source.aligned and target.aligned else 1
        with builder.if_else(emit.architecture_at_least(_FIRST_ARCHITECTURE)) as (new, old):
            with new, builder.if_then(builder.and_(is_global, is_shared)):
                attempt(item_bits.WIDEST, copy.in_background)
                attempt(max(part, _NARROWEST_ASYNC), copy.in_background)
            with old, builder.if_then(is_shared):
                attempt(item_bits.WIDEST, copy.through_registers)
        copy.share_out(part, functools.partial(copy.through_registers, part))
        builder.branch(done)
        builder.position_at_end(done)
        _from_sm_80(emit, "cp.async.commit_group;")

    return types.none, generate


def _from_sm_80(emit: Emitter, text: str) -> None:
    with emit.builder.if_then(emit.architecture_at_least(_FIRST_ARCHITECTURE)):
        emit.asm(text, "~{memory}", ir.VoidType())


def type_wait(pending: Type) -> tuple[Type, Generator]:
    left = array_checks.constant("pending", pending, int)
    check_pending(left)

    def generate(emit: Emitter, _: Value) -> None:
        _from_sm_80(emit, f"cp.async.wait_group {left};")
        emit.barrier()

    return types.none, generate
