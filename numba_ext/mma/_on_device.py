"""A tile's methods on the device: `clear` and `position` in line, and the others as C++."""

import functools
import inspect
from pathlib import Path
from typing import TYPE_CHECKING

from numba_ext._binary.containers import Compiled
from numba_ext._binary.kernel_facts import MAILBOX, REPORTING
from numba_ext._binary.pieces import Piece
from numba_ext._block_math.glue import as_ptx, common_defines, compile_glue
from numba_ext._block_math.operation import OLDEST_GPU, Defines
from numba_ext._device import intrinsics, values
from numba_ext._device.block_routines import TILE_PREFIX
from numba_ext._device.emitter import Emitter
from numba_ext._device.unsigned import Unsigned, resized
from numba_ext._device.values import LONG, WORD
from numba_ext._numba.api import Type, TypingError, Value, cgutils, types
from numba_ext._numba.loop_hints import unroll_fully
from numba_ext._toolchain.targets import Arch
from numba_ext.linking.content import Content

if TYPE_CHECKING:
    from numba_ext.mma._tile import Tile

_GLUE = Path(__file__).with_name("glue")
_FILES = {
    "accumulate": ("tile.cuh", "slices.cuh", "tensor_cores.cuh", "accumulate.cu"),
    "store": ("tile.cuh", "store.cu"),
}
_PORTABLE, _HOPPER = (Arch(OLDEST_GPU), Arch(80)), Arch(90, "a")


@functools.cache
def code_of(tile: "Tile", method: str, dtype: str) -> tuple[str, list[Content]]:
    """Return a method's symbol, and what is like a fatbin whose entries are made when read.

    `dtype` is that of the factors, or of the result. A link without LTO makes real calls, across
    which ptxas would serialise wgmma, so only LTO-IR has that form.
    """
    prefix = f"{TILE_PREFIX}{tile._label}_{dtype}_"
    symbol, files = prefix + method, [_GLUE / name for name in _FILES[method]]
    defines = common_defines(tile, prefix, dtype) | _defines(tile, symbol, dtype)
    pieces = [
        Piece(tile._title, "ltoir", arch, functools.partial(compile_glue, defines, files, arch))
        for arch in (*_PORTABLE, _HOPPER)
    ]
    pieces += [
        Piece(tile._title, "ptx", each.arch, functools.partial(as_ptx, [symbol], [each]))
        for each in pieces[: len(_PORTABLE)]
    ]
    content = Content(tile._title, "fatbin", symbol.encode(), is_generated=True)
    content.compiled = Compiled([pieces])
    return symbol, [content]


def _defines(tile: "Tile", symbol: str, dtype: str) -> Defines:
    layout = tile._layout
    return {
        "M": layout.m,
        "N": layout.n,
        "STAGES": tile._stages,
        "STORE_BYTES": layout.store_bytes,
        "IS_BFLOAT": int(dtype == "bfloat16"),
        **_wgmma_macros(layout.n),
        "LAST_REPORTED": f"{REPORTING}_launch",
        "MAILBOX": MAILBOX + symbol,
    }


def _wgmma_macros(width: int) -> Defines:
    """Spell out a thread's sums, since inline PTX has no way to take an array."""
    sums = range(width // 2)
    registers = ", ".join(f"%{i}" for i in sums)
    a, b, a_flag, b_flag = (f"%{len(sums) + i}" for i in range(4))
    return {
        "WGMMA_OPERANDS": f'"{{{registers}}}, {a}, {b}, 1, 1, 1, {a_flag}, {b_flag}"',
        "TIED(sums)": ", ".join(f'"+f"(sums[{i}])' for i in sums),
    }


def intrinsics_of(tile: "Tile") -> dict[str, Type]:
    found = {}
    for name, typer in ("clear", _type_clear), ("position", _type_position):
        method, title = getattr(tile, name), f"{tile._title}.{name}"
        bound = functools.partial(typer, tile)
        found[name] = intrinsics.callable_type(bound, title, inspect.signature(method), bound)
    return found


def _type_clear(_: "Tile", held: Type) -> tuple[Type, intrinsics.Generator]:
    if not (isinstance(held, types.Array) and (held.dtype, held.ndim) == (types.float32, 1)):
        raise TypingError(f"'held' is {held}, expected a 1-D float32 array")
    if not held.mutable:
        raise TypingError("'held' is read-only, but is written to")

    def generate(emit: Emitter, given: Value) -> None:
        context, builder = emit.context, emit.builder
        array = context.make_array(held)(context, builder, given)
        length = builder.extract_value(array.shape, 0)
        with cgutils.for_range_slice(builder, LONG(0), length, LONG(1)) as (i, _):
            address = cgutils.get_item_pointer(context, builder, held, array, [i])
            builder.store(address.type.pointee(0), address)
            latch = builder.block
        unroll_fully(latch.terminator)

    return types.none, generate


def _type_position(tile: "Tile", i: Type) -> tuple[Type, intrinsics.Generator]:
    values.check_integer("i", i)
    pair = types.UniTuple(types.int64, 2)

    def generate(emit: Emitter, index: Value) -> Value:
        words = emit.special_register("tid.x"), values.resize(emit, index, WORD)
        place = tile._layout.position(*(Unsigned(emit.builder, each) for each in words))
        return emit.context.make_tuple(emit.builder, pair, [resized(x, 64).value for x in place])

    return pair, generate
