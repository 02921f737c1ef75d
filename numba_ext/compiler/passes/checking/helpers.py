"""The small functions that checked code calls. Inlining them leaves numba-cuda's blocks whole.

A thread that fails ends, and the hardware's barriers, shuffles and votes go on without it. Whatever
else could wait for it has to look at the record: see `count_trip` and the `leave_` helpers.
"""

import functools
import re
from collections.abc import Callable
from typing import Any

from llvmlite import ir

from numba_ext._device.accesses import Access, emit_access
from numba_ext._device.emitter import Emitter
from numba_ext._device.values import LONG, WORD
from numba_ext._numba.api import Value, cgutils
from numba_ext._numba.llvm_modules import keep_alive
from numba_ext.compiler.sites import RECORD, RECORD_SYMBOL

_VOID = ir.VoidType()
_AT = {name: RECORD.fields[name][1] for name in RECORD.names}  # type: ignore[index, union-attr]
_TRIPS_BETWEEN_LOOKS = 1024
_LINGERING_NANOSECONDS = 1_000_000

_CLAIM = "atom.cas.b32 earlier, [$0], 0, $1;"
_STORE_POSITION = " ".join(
    f"mov.u32 earlier, %{register}.{axis}; st.u32 [$0+{_AT[field] + 4 * number}], earlier;"
    for field, register in (("block", "ctaid"), ("thread", "tid"))
    for number, axis in enumerate("xyz")
)
_REPORT = f"""
    .reg .b32 earlier; .reg .pred is_later; {_CLAIM}
    setp.ne.u32 is_later, earlier, 0; @is_later bra __nx_leave;
    st.u64 [$0+{_AT["number"]}], $2; st.u64 [$0+{_AT["size"]}], $3; {_STORE_POSITION}"""
_STOP = f"""
    ld.volatile.u32 earlier, [$0+{_AT["stops"]}]; setp.eq.u32 is_later, earlier, 0;
    @is_later bra __nx_leave; membar.sys; brkpt;"""
_LOOK = """
    .reg .b32 failed; .reg .pred goes_on; ld.volatile.u32 failed, [$0];
    setp.eq.u32 goes_on, failed, 0; @goes_on bra __nx_on;"""
_LINGER = f"""
    .reg .b64 until, now; .reg .pred is_early; mov.u64 until, %globaltimer;
    add.u64 until, until, {_LINGERING_NANOSECONDS};
    __nx_linger: mov.u64 now, %globaltimer;
    setp.lt.u64 is_early, now, until; @is_early bra __nx_linger;"""
_AWAIT_BLOCKS = f"""
    .reg .b64 goal, count; .reg .b32 failed; .reg .pred waits;
    atom.add.u64 goal, [$0+{_AT["arrivals"]}], 1;
    div.u64 goal, goal, $1; mad.lo.u64 goal, goal, $1, $1;
    __nx_wait: ld.volatile.u64 count, [$0+{_AT["arrivals"]}]; ld.volatile.u32 failed, [$0];
    setp.lt.u64 waits, count, goal;
    setp.eq.and.u32 waits, failed, 0, waits; @waits bra __nx_wait;"""
_LOOKING_LINE = re.compile(r'^.*call void asm sideeffect "\{ \.reg \.b32 failed;.*$', re.MULTILINE)


def without_needless_looks(modules: tuple[str, ...]) -> tuple[str, ...]:
    """Drop the looks at the record from finished IR, if every check in it was proved to pass."""
    if any(_CLAIM in module for module in modules):
        return modules
    return tuple(_LOOKING_LINE.sub("", module) for module in modules)


def _helper(*parameters: ir.Type) -> Callable[[Callable[..., None]], Any]:
    """Make a method that writes a function's body into a property, which gives that function."""

    def decorate(write: Callable[..., None]) -> Any:
        def define(helpers: "Helpers") -> ir.Function:
            prototype = ir.FunctionType(_VOID, parameters)
            function = ir.Function(helpers.module, prototype, f"__nx_{write.__name__}")
            function.linkage = "internal"
            function.attributes.add("alwaysinline")
            builder = ir.IRBuilder(function.append_basic_block())
            write(helpers, Emitter(None, builder), *function.args)
            builder.ret_void()
            return function

        return functools.cached_property(functools.wraps(write)(define))

    return decorate


class Helpers:
    """The helper functions of one module. Each is defined when it is first asked for.

    With `lingers`, a thread waits before it ends: reading a block that has gone kills the context,
    so the rest of its cluster must have time to reach a barrier. With `can_stop`, the first thread
    to fail stops for a debugger.
    """

    def __init__(self, module: ir.Module, is_first: bool, lingers: bool, can_stop: bool) -> None:
        self.module, self._can_stop = module, can_stop
        self._leave = f"{_LINGER * lingers} exit;"
        kind = ir.ArrayType(LONG, RECORD.itemsize // 8)
        self._record = ir.GlobalVariable(module, kind, RECORD_SYMBOL)
        if is_first:
            self._record.initializer = kind(None)
            # The host reads it, even if no check is left. numba-cuda makes the other list.
            keep_alive(module, [self._record], "llvm.compiler.used")

    def _run(self, emit: Emitter, text: str, *operands: Value) -> None:
        record = self._record.bitcast(cgutils.voidptr_t)
        emit_access(
            emit, Access.REPORT, f"{{ {' '.join(text.split())} }}", _VOID, record, *operands
        )

    def _fail_if(self, emit: Emitter, condition: Value, *facts: Value) -> None:
        with emit.builder.if_then(condition, likely=False):
            self._run(emit, f"{_REPORT} {_STOP * self._can_stop} __nx_leave: {self._leave}", *facts)
            emit.builder.unreachable()

    @_helper(WORD, LONG)
    def fail(self, emit: Emitter, site: Value, status: Value) -> None:
        self._fail_if(emit, cgutils.true_bit, site, status, LONG(0))

    @_helper(WORD, LONG, LONG)
    def check(self, emit: Emitter, site: Value, index: Value, size: Value) -> None:
        self._fail_if(emit, emit.builder.icmp_unsigned(">=", index, size), site, index, size)

    @_helper(WORD, LONG, LONG)
    def check_from_either_end(self, emit: Emitter, site: Value, index: Value, size: Value) -> None:
        builder = emit.builder
        # As numba-cuda writes it, so that the optimiser computes it once.
        is_negative = builder.icmp_signed("<", index, LONG(0))
        wrapped = builder.select(is_negative, builder.add(index, size), index)
        self._fail_if(emit, builder.icmp_unsigned(">=", wrapped, size), site, index, size)

    @_helper()
    def leave_if_failed(self, emit: Emitter) -> None:
        self._run(emit, f"{_LOOK} {self._leave} __nx_on:")

    @_helper(WORD.as_pointer())
    def count_trip(self, emit: Emitter, counter: Value) -> None:
        """Look at the record now and then in a `while` loop, which may wait for a failed thread."""
        builder = emit.builder
        trips = builder.add(builder.load(counter), WORD(1))
        builder.store(trips, counter)
        rest = builder.and_(trips, WORD(_TRIPS_BETWEEN_LOOKS - 1))
        with builder.if_then(builder.icmp_unsigned("==", rest, WORD(0)), likely=False):
            builder.call(self.leave_if_failed, [])

    @_helper()
    def leave_as_a_block(self, emit: Emitter) -> None:
        """End the whole block if any thread has failed, before code that needs all its threads."""
        builder = emit.builder
        emit.barrier()
        record = self._record.bitcast(cgutils.voidptr_t)
        site = emit_access(emit, Access.REPORT, "ld.volatile.u32 $0, [$1];", WORD, record)
        has_failed = emit.call("llvm.nvvm.barrier0.or", WORD, site)
        with builder.if_then(cgutils.is_not_null(builder, has_failed), likely=False):
            self._run(emit, self._leave)
            builder.unreachable()

    @_helper()
    def leave_as_a_grid(self, emit: Emitter) -> None:
        """A barrier to come before the grid's own, which would wait for ever for a failed block."""
        builder = emit.builder

        def total(register: str, join: Callable[[Value, Value], Value]) -> Value:
            axes = [builder.zext(emit.special_register(f"{register}.{x}"), LONG) for x in "xyz"]
            return functools.reduce(join, axes)

        builder.call(self.leave_as_a_block, [])
        with builder.if_then(cgutils.is_null(builder, total("tid", builder.or_))):
            self._run(emit, _AWAIT_BLOCKS, total("nctaid", builder.mul))
        builder.call(self.leave_as_a_block, [])
