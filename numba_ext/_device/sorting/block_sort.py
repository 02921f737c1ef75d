"""`block.sort`: checking its arguments, calling it on the device, and running it in the simulator.

Its code depends on the arrays' lengths, which are not in their types, and on the size of the block.
A device function is compiled once for all its callers, so a call only names a function, and
`definitions` writes that function into each finished kernel.
"""

from typing import Any

import numpy as np

from numba_ext._device import block_routines, ranks, values
from numba_ext._device.emitter import Emitter
from numba_ext._device.intrinsics import Generator
from numba_ext._device.simulator import scheduler
from numba_ext._device.sorting import _arguments
from numba_ext._device.sorting._items import Items, Parts
from numba_ext._device.sorting._merging import Layout
from numba_ext._device.sorting._threads import SimulatedThread
from numba_ext._device.sorting.definitions import NOT_LOCAL, PROTOTYPE, UNEQUAL, Sort, require_room
from numba_ext._numba.api import Type, TypingError, Value, cgutils, types
from numba_ext._numba.type_kinds import is_real

_NAME = "block.sort"
_ARRAY = "a 1-D local array of numbers"


def _formats(name: str, array: Type) -> tuple[ranks.Format, ...]:
    is_vector = isinstance(array, types.Array) and array.ndim == 1 and array.mutable
    if not is_vector or not (
        isinstance(array.dtype, types.Boolean | types.Integer | types.Complex)
        or is_real(array.dtype)
    ):
        raise TypingError(f"'{name}' must be {_ARRAY}, got {types.unliteral(array)}")
    return tuple(map(ranks.format_of_type, values.part_types(array.dtype)))


def typer(keys: Type, payload: Type, descending: Type) -> tuple[Type, Generator]:
    arrays = [keys] if payload == types.none else [keys, payload]
    items = Items(_formats("keys", keys), _formats("values", payload) if arrays[1:] else ())
    values.check_flag("descending", descending)
    sort = Sort("_".join(str(array.dtype) for array in arrays), items)

    def generate(emit: Emitter, *arguments: Value) -> None:
        fields: list[Value] = []
        for kind, value in zip(arrays, arguments, strict=False):
            array = emit.context.make_array(kind)(emit.context, emit.builder, value)
            fields += emit.builder.bitcast(array.data, cgutils.voidptr_t), array.nitems
        # With no values, the keys stand in for them.
        fields = [*fields[:2], *fields[-2:], values.truth(emit, descending, arguments[-1])]
        block_routines.request(emit, sort)
        function = emit.declare(sort.symbol, PROTOTYPE.return_type, PROTOTYPE.args)
        emit.builder.call(function, fields, attrs=("convergent",))

    return types.none, generate


def simulate(keys: Any, payload: Any, descending: Any) -> None:
    arrays = {"keys": keys} if payload is None else {"keys": keys, "values": payload}
    formats = [_simulated_formats(name, array) for name, array in arrays.items()]
    items = Items(formats[0], formats[1] if payload is not None else ())
    if payload is not None and len(keys) != len(payload):
        raise TypingError(UNEQUAL.format(len(keys), len(payload)))
    descending = _arguments.flag(_NAME, "descending", descending)
    _join(arrays, descending)
    thread = SimulatedThread()
    layout = Layout(thread.block_size, len(keys), items.words)
    # No kernel can have more, whatever its bounds and other arrays.
    require_room("the kernel", layout._replace(planes=items.rank_words), thread.block_size, 0)
    views = [
        array.view(f"u{forms[0].bits // 8}").reshape(len(array), -1)
        for array, forms in zip(arrays.values(), formats, strict=True)
    ]
    absent: list[Parts] = [[]] * len(keys)
    given = [*(view.tolist() for view in views), absent]
    results = items.sort(thread, layout, given[0], given[1], descending)
    for view, result in zip(views, results, strict=False):
        view[:] = np.array(result, view.dtype)


def _simulated_formats(name: str, array: Any) -> tuple[ranks.Format, ...]:
    if not (getattr(array, "ndim", 0) == 1 and (formats := ranks.formats_of_dtype(array.dtype))):
        raise TypingError(f"{_NAME}: '{name}' must be {_ARRAY}, got {type(array).__name__}")
    is_whole = isinstance(array, np.ndarray) and array.flags.c_contiguous
    if not is_whole or getattr(array.base, "nbytes", array.nbytes) != array.nbytes:
        raise TypingError(NOT_LOCAL.format(name))
    return formats


def _join(arrays: dict[str, np.ndarray], descending: bool) -> None:
    """Wait for the block, and raise unless all its threads are here with arrays of their own."""
    present = scheduler.meet_block(_NAME, (arrays, descending))
    scheduler.require_present(_NAME, range(scheduler.block_size()), present)
    others, direction = present[(scheduler.thread_index() + 1) % len(present)]
    for name, array in arrays.items():
        if len(present) > 1 and np.shares_memory(array, others[name]):
            raise TypingError(NOT_LOCAL.format(name))
    _arguments.require_one_direction(_NAME, direction, descending)
