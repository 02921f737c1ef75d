"""Writing the functions behind `block.sort` into a finished kernel, with their scratch area."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from llvmlite import ir

from numba_ext._device.block_routines import MAX_STATIC, SORT_PREFIX, LateFunction
from numba_ext._device.emitter import Emitter
from numba_ext._device.ranks import Format
from numba_ext._device.sorting._items import Items
from numba_ext._device.sorting._merging import Layout
from numba_ext._device.sorting._threads import DeviceThread
from numba_ext._device.unsigned import Unsigned
from numba_ext._device.values import BIT, LONG
from numba_ext._errors import Error, checking_limits
from numba_ext._numba import llvm_modules
from numba_ext._numba.api import TypingError, Value, cgutils
from numba_ext._numba.local_arrays import LocalArrays

PROTOTYPE = ir.FunctionType(ir.VoidType(), [*[cgutils.voidptr_t, LONG] * 2, BIT])
"""The address and length of the keys and of the values, and whether to descend."""
NOT_LOCAL = (
    "block.sort: '{}' must be a whole cuda.local.array, not a slice of one or an array in other "
    "memory. Copy the thread's items into one."
)
UNEQUAL = "block.sort: 'keys' has {} items and 'values' has {}; they must have the same number"

_MOST_THREADS = 1024
_SCRATCH = "__nx_sort_scratch"


@dataclass(frozen=True)
class Sort(LateFunction):
    """A request for the function that sorts one type of key, with one type of value."""

    types: str
    items: Items

    @property
    def symbol(self) -> str:
        return f"{SORT_PREFIX}{self.types}"

    @classmethod
    def define(
        cls, title: str, wanted: Sequence[Self], modules: Sequence[ir.Module], bound: int | None
    ) -> None:
        """Define the sorts and their one scratch area, or raise if that does not fit."""
        if _SCRATCH in modules[0].globals:
            return  # Our own pipeline sets launch bounds through the patch for plain kernels.
        arrays, threads = LocalArrays(modules), min(bound or _MOST_THREADS, _MOST_THREADS)
        taken = llvm_modules.static_shared_bytes(modules)
        layouts = {
            sort: [_layout(sort.items, threads, rows, taken) for rows in _lengths(sort, arrays)]
            for sort in sorted(wanted, key=lambda sort: sort.symbol)
        }
        largest = max((x for each in layouts.values() for x in each), key=lambda x: x.size)
        require_room(title, largest, bound, taken)
        kind = ir.ArrayType(cgutils.int8_t, largest.size)
        space = llvm_modules.SHARED_SPACE
        scratch = cgutils.add_global_variable(modules[0], kind, _SCRATCH, space)
        scratch.linkage, scratch.align, scratch.initializer = "internal", 4, kind(ir.Undefined)
        for sort, each in layouts.items():
            function = _define(sort, each, scratch)
            # Otherwise NVVM compiles it twice: inlined, and for other callers.
            if not any(sort.symbol in callee.globals for callee in modules[1:]):
                function.linkage = "internal"


def _lengths(sort: Sort, arrays: LocalArrays) -> list[int]:
    """Return the lengths of the arrays that reach the sort's calls."""

    def lengths_of(name: str, address: Value, parts: tuple[Format, ...]) -> list[int]:
        if not (sizes := arrays.sizes_at(address)):
            raise TypingError(NOT_LOCAL.format(name))
        return sorted(8 * size // sum(part.bits for part in parts) for size in sizes)

    found: set[int] = set()
    for call in arrays.calls_to(sort.symbol):
        keys = lengths_of("keys", call.args[0], sort.items.key)
        values = lengths_of("values", call.args[2], sort.items.value or sort.items.key)
        if keys != values:
            raise TypingError(UNEQUAL.format(*(" or ".join(map(str, x)) for x in (keys, values))))
        found.update(keys)
    return sorted(found)


def _layout(items: Items, threads: int, rows: int, taken: int) -> Layout:
    """Return the layout that needs the fewest barriers, if it fits, or else the smallest."""
    roomy = Layout(threads, rows, items.words)
    return roomy if roomy.size + taken <= MAX_STATIC else roomy._replace(planes=items.rank_words)


@checking_limits()
def require_room(title: str, layout: Layout, bound: int | None, taken: int) -> None:
    """Raise unless the scratch area fits beside `taken` bytes of other arrays."""
    if layout.size + taken <= MAX_STATIC:
        return
    sizes = range(layout.threads // 32 * 32, 0, -32)
    most = next((n for n in sizes if layout._replace(threads=n).size + taken <= MAX_STATIC), 0)
    others = f", and its other arrays {taken:,} B" if taken else ""
    remedy = "Give each thread fewer items"
    if most:
        verb = "Lower launch_bounds" if bound else "Set launch_bounds to the size of its blocks"
        remedy = f"{verb} (up to {most:,} fits), or give each thread fewer items"
    raise Error(
        f"{title} needs {layout.size:,} B of shared memory for block.sort of {layout.rows} items "
        f"in each of {layout.threads:,} threads{others}; a kernel may declare {MAX_STATIC:,}. "
        f"{remedy}."
    )


def _define(sort: Sort, layouts: list[Layout], scratch: ir.GlobalVariable) -> ir.Function:
    """Define a function with a branch for each length. Inlining leaves only the caller's."""
    function = cgutils.get_or_insert_function(scratch.parent, PROTOTYPE, sort.symbol)
    function.attributes.add("alwaysinline")
    function.attributes.add("convergent")
    builder = ir.IRBuilder(function.append_basic_block())
    emit = Emitter(None, builder)
    keys, key_count, values, value_count, descending = function.args
    for layout in layouts:
        matches = (
            builder.icmp_unsigned("==", x, LONG(layout.rows)) for x in (key_count, value_count)
        )
        with builder.if_then(builder.and_(*matches)):
            slots = [
                _slots(builder, keys, sort.items.key, layout.rows),
                _slots(builder, values, sort.items.value, layout.rows),
            ]
            given = [
                [[Unsigned(builder, builder.load(x)) for x in item] for item in each]
                for each in slots
            ]
            thread, direction = DeviceThread(emit, scratch), Unsigned(builder, descending)
            results = sort.items.sort(thread, layout, given[0], given[1], direction)
            for array, result in zip(slots, results, strict=True):
                for item, parts in zip(array, result, strict=True):
                    for slot, part in zip(item, parts, strict=True):
                        builder.store(part.value, slot)
            builder.ret_void()
    # Only keys and values that trade lengths from call to call get here.
    emit.asm("trap;", "", ir.VoidType())
    builder.ret_void()
    return function


def _slots(
    builder: ir.IRBuilder, address: Value, parts: tuple[Format, ...], length: int
) -> list[list[Value]]:
    """Return a pointer to the bits of each part of each item of an array."""
    if not parts:
        return [[]] * length
    first, count = builder.bitcast(address, ir.IntType(parts[0].bits).as_pointer()), len(parts)
    pointers = [builder.gep(first, [LONG(n)], inbounds=True) for n in range(length * count)]
    return [pointers[n : n + count] for n in range(0, len(pointers), count)]
