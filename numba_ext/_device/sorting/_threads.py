"""The merge sort's `Thread`, on the device and in the simulator."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from numba_ext._device.collectives.across_block import read_size, read_thread
from numba_ext._device.emitter import Emitter
from numba_ext._device.simulator import scheduler
from numba_ext._device.sorting._merging import Words
from numba_ext._device.unsigned import Unsigned, exceeds, greatest, least, lowered, resized, select
from numba_ext._device.values import LONG, WORD
from numba_ext._numba.api import Value
from numba_ext._numba.llvm_modules import SHARED_SPACE


class DeviceThread:
    """Emits a thread's code. `scratch` is an array of bytes in shared memory."""

    def __init__(self, emit: Emitter, scratch: ir.GlobalVariable) -> None:
        self._emit, self._builder, self._scratch = emit, emit.builder, scratch
        self.index = resized(self._unsigned(read_thread(emit)), 32)
        self.block_size = resized(self._unsigned(read_size(emit)), 32)
        # A one for `_move_if` that the compilers cannot fold: a block has 1 to 64 layers along z.
        layers = emit.asm("mov.u32 $0, %ntid.z;", "=r", WORD, pure=True)
        self._one = (self._unsigned(layers) + 1023 >> 10).value

    def _unsigned(self, value: Value) -> Unsigned:
        return Unsigned(self._builder, value)

    def _pointer(self, address: Unsigned, offset: int) -> Value:
        builder = self._builder
        byte = builder.gep(self._scratch, [LONG(0), builder.zext(address.value, LONG)])
        return builder.bitcast(builder.gep(byte, [LONG(offset)]), WORD.as_pointer(SHARED_SPACE))

    def load(self, address: Unsigned, offset: int) -> Unsigned:
        return self._unsigned(self._builder.load(self._pointer(address, offset), align=4))

    def store(self, address: Unsigned, offset: int, word: Unsigned) -> None:
        self._builder.store(word.value, self._pointer(address, offset), align=4)

    def barrier(self) -> None:
        self._emit.barrier()

    def in_order(self, one: Words, other: Words) -> tuple[Words, Words]:
        if len(one) == 1:
            return [least(*one, *other)], [greatest(*one, *other)]
        swaps, pairs = exceeds(one, other), list(zip(one, other, strict=True))
        return [select(swaps, b, a) for a, b in pairs], [self._move_if(swaps, *x) for x in pairs]

    def _move_if(self, condition: Unsigned, new: Unsigned, old: Unsigned) -> Unsigned:
        """Do as `select`, with a product by one.

        Comparisons and selections queue for one unit of the GPU, while the multiplier is idle.
        """
        text = "{ .reg .pred p; setp.ne.u32 p, $3, 0; @p mul.lo.u32 $0, $1, $4; }"
        operands = new.value, old.value, resized(condition, 32).value, self._one
        return self._unsigned(self._emit.asm(text, "=r,r,0,r,r", WORD, *operands, pure=True))

    def loop(self, state: Words, goes_on: Callable[..., Any], step: Callable[..., Words]) -> Words:
        builder, before = self._builder, self._builder.block
        head, body, after = (builder.append_basic_block(x) for x in ("head", "body", "after"))
        builder.branch(head)
        builder.position_at_end(head)
        current = [self._unsigned(builder.phi(WORD)) for _ in state]
        builder.cbranch(goes_on(*current).value, body, after)
        builder.position_at_end(body)
        for phi, first, later in zip(current, state, step(*current), strict=True):
            phi.value.add_incoming(lowered(first, WORD), before)
            phi.value.add_incoming(later.value, builder.block)
        builder.branch(head)
        builder.position_at_end(after)
        return current


class SimulatedThread:
    def __init__(self) -> None:
        self.index, self.block_size = scheduler.thread_index(), scheduler.block_size()
        self._scratch = scheduler.block_storage().setdefault("block.sort", {})

    def load(self, address: int, offset: int) -> int:
        # A search may read a word that nobody wrote, and then ignores it.
        return self._scratch.get(address + offset, 0)

    def store(self, address: int, offset: int, word: int) -> None:
        self._scratch[address + offset] = word

    def barrier(self) -> None:
        scheduler.meet_block("block.sort's barrier", None)

    def in_order(self, one: Words, other: Words) -> tuple[Words, Words]:
        return (other, one) if exceeds(one, other) else (one, other)

    def loop(self, state: Words, goes_on: Callable[..., Any], step: Callable[..., Words]) -> Words:
        while goes_on(*state):
            state = step(*state)
        return state
