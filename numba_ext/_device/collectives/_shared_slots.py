"""Shared memory for the block collectives. Each compiled function that uses it has its own.

A value's words lie in separate planes, so neighbouring threads never share a bank.
"""

from typing import Any

from llvmlite import ir

from numba_ext._device.emitter import Emitter
from numba_ext._device.intrinsics import Generator, on_device
from numba_ext._device.simulator import scheduler
from numba_ext._device.values import WORD, from_words, to_words, word_count
from numba_ext._numba.api import Type, Value, cgutils, types
from numba_ext._numba.llvm_modules import SHARED_SPACE

_QUAD = ir.VectorType(WORD, 4)


def _addresses(emit: Emitter, capacity: Type, value: Type, slot: Value) -> list[Value]:
    """Return the address of each word of the value in `slot`, defining the storage if need be."""
    module, planes = emit.builder.module, word_count(value)
    storage = module.globals.get("numba_ext_slots")
    if storage is None:
        layout = ir.ArrayType(ir.ArrayType(WORD, capacity.literal_value), planes)
        storage = cgutils.add_global_variable(module, layout, "numba_ext_slots", SHARED_SPACE)
        storage.linkage, storage.align = "internal", 16
        storage.initializer = ir.Constant(layout, ir.Undefined)
    index = emit.builder.trunc(slot, WORD)
    return [emit.builder.gep(storage, [WORD(0), WORD(n), index], True) for n in range(planes)]


def _quad_addresses(emit: Emitter, capacity: Type, value: Type, slot: Value) -> list[Value]:
    pointer = _QUAD.as_pointer(SHARED_SPACE)
    return [emit.builder.bitcast(at, pointer) for at in _addresses(emit, capacity, value, slot)]


def _type_put(capacity: Type, slot: Type, value: Type) -> tuple[Type, Generator]:
    def generate(emit: Emitter, _: Value, index: Value, stored: Value) -> None:
        words = to_words(emit, value, stored)
        for word, address in zip(words, _addresses(emit, capacity, value, index), strict=True):
            emit.builder.store(word, address)

    return types.none, generate


def _type_get(capacity: Type, slot: Type, like: Type) -> tuple[Type, Generator]:
    def generate(emit: Emitter, _: Value, index: Value, __: Value) -> Value:
        words = [emit.builder.load(at) for at in _addresses(emit, capacity, like, index)]
        return from_words(emit, like, words)

    return like, generate


def _type_put_four(capacity: Type, slot: Type, four: Type) -> tuple[Type, Generator]:
    def generate(emit: Emitter, _: Value, index: Value, stored: Value) -> None:
        addresses = _quad_addresses(emit, capacity, four.dtype, index)
        words = to_words(emit, four, stored)
        for plane, address in enumerate(addresses):
            quad = ir.Constant(_QUAD, ir.Undefined)
            for position, word in enumerate(words[plane :: len(addresses)]):
                quad = emit.builder.insert_element(quad, word, WORD(position))
            emit.builder.store(quad, address, align=16)

    return types.none, generate


def _type_get_four(capacity: Type, slot: Type, like: Type) -> tuple[Type, Generator]:
    four = types.UniTuple(like, 4)

    def generate(emit: Emitter, _: Value, index: Value, __: Value) -> Value:
        addresses = _quad_addresses(emit, capacity, like, index)
        quads = [emit.builder.load(address, align=16) for address in addresses]
        words = [emit.builder.extract_element(quad, WORD(n)) for n in range(4) for quad in quads]
        return from_words(emit, four, words)

    return four, generate


@on_device(_type_put)
def put(capacity: int, slot: int, value: Any) -> None:
    """Store `value` in `slot`.

    `capacity`, the number of slots, is a constant multiple of 4, the same throughout a function.
    """
    scheduler.block_storage()[capacity, slot] = value


@on_device(_type_get)
def get(capacity: int, slot: int, like: Any) -> Any:
    return scheduler.block_storage()[capacity, slot]


@on_device(_type_put_four)
def put_four(capacity: int, slot: int, values: tuple[Any, ...]) -> None:
    """Store four values in the slots from `slot`, which is a multiple of 4."""
    for offset, value in enumerate(values):
        put(capacity, slot + offset, value)


@on_device(_type_get_four)
def get_four(capacity: int, slot: int, like: Any) -> tuple[Any, ...]:
    return tuple(get(capacity, slot + offset, like) for offset in range(4))
