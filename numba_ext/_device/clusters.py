"""The cluster intrinsics on the device. Before sm_90, each block is a cluster of one."""

from llvmlite import ir

from numba_ext._device import values
from numba_ext._device.emitter import Emitter
from numba_ext._device.intrinsics import Generator, Typer
from numba_ext._numba.api import Type, TypingError, Value, types

_Typed = tuple[Type, Generator]
_FIRST_ARCHITECTURE = 90


def _special_register(name: str, alone: int) -> Typer:
    def generate(emit: Emitter) -> Value:
        return emit.either(
            emit.architecture_at_least(_FIRST_ARCHITECTURE),
            lambda: emit.asm(f"mov.u32 $0, %{name};", "=r", values.WORD, pure=True),
            lambda: values.WORD(alone),
        )

    return lambda: (types.int32, generate)


type_rank = _special_register("cluster_ctarank", alone=0)
type_size = _special_register("cluster_nctarank", alone=1)


def type_sync() -> _Typed:
    return types.none, _emit_sync


def _emit_sync(emit: Emitter) -> None:
    with emit.builder.if_else(emit.architecture_at_least(_FIRST_ARCHITECTURE)) as (new, old):
        with new:
            emit.asm("barrier.cluster.arrive; barrier.cluster.wait;", "~{memory}", ir.VoidType())
        with old:
            emit.barrier()


def type_map_shared(array: Type, rank: Type) -> _Typed:
    if not isinstance(array, types.Array):
        raise TypingError(f"'array' must be an array in shared memory, got {array}")
    values.check_integer("rank", rank)

    def generate(emit: Emitter, own: Value, number: Value) -> Value:
        view = emit.context.make_array(array)(emit.context, emit.builder, own)
        address = emit.builder.ptrtoint(view.data, values.LONG)
        owner = values.low_word(emit, rank, number)
        mapped = emit.either(
            emit.architecture_at_least(_FIRST_ARCHITECTURE),
            lambda: emit.asm("mapa.u64 $0, $1, $2;", "=l,l,r", values.LONG, address, owner),
            lambda: address,
        )
        view.data = emit.builder.inttoptr(mapped, view.data.type)
        return view._getvalue()

    return array, generate
