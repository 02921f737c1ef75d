"""A planned launch as an operation of JAX's, with its rule for `vmap`."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from numba_ext.interop.xla import _handler
from numba_ext.interop.xla._operands import Operand
from numba_ext.interop.xla._plans import Plan, plan_for

_TARGET = "numba_ext_launch"

# On the CPU, it can only say that it needs a GPU.
for _platform in ("CUDA", "cpu"):
    jax.ffi.register_ffi_target(_TARGET, _handler.capsule(), platform=_platform)


def run(launch: Any, values: tuple[Any, ...], operands: list[Operand]) -> list[Any]:
    if not hasattr(getattr(launch, "dispatcher", None), "_options"):
        raise TypeError(
            "jax_call takes kernel[grid, block] or kernel.forall(n), for a kernel from nx.jit; "
            f"got {type(launch).__name__}"
        )
    if launch.tasks == 0:
        outputs = (x for x in operands if x.is_output)
        return [x.array if x.is_input else jnp.empty(x.shape, x.dtype) for x in outputs]
    plan = plan_for(getattr(launch, "_twin", launch), values, operands)
    return _apply(plan, *(operand.array for operand in operands if operand.is_input))


@functools.partial(jax.jit, static_argnums=0, inline=True)
def _apply(plan: Plan, *inputs: Any) -> list[Any]:
    return _batched(plan, (), [()] * len(inputs))(*inputs)


def _batched(plan: Plan, sizes: tuple[int, ...], mapped: Sequence[tuple[bool, ...]]) -> Any:
    """Return the operation over a batch with axes of these sizes. See `Plan.words`."""
    inputs = [slot for slot in plan.slots if slot.is_input]
    outputs = [slot for slot in plan.slots if slot.is_output]

    @jax.custom_batching.custom_vmap
    def operation(*arrays: Any) -> list[Any]:
        # In `shard_map`, outputs vary over all the axes that any input does. These zeros are typed
        # so, and are never computed.
        zeros = (jnp.zeros_like(array, bool, shape=()) for array in arrays)
        zero = functools.reduce(jnp.logical_or, zeros, jnp.zeros((), bool))
        results = [jnp.broadcast_to(zero.astype(x.dtype), (*sizes, *x.shape)) for x in outputs]
        aliases = {n: outputs.index(slot) for n, slot in enumerate(inputs) if slot.is_output}
        call = jax.ffi.ffi_call(_TARGET, results, input_output_aliases=aliases)
        return call(*arrays, kernel=plan.name, plan=plan.words(sizes, mapped))

    @operation.def_vmap
    def add_axis(size: int, are_mapped: Sequence[bool], *arrays: Any) -> tuple[Any, Any]:
        # Every item reads the one copy of an input that is not mapped, but each writes its own.
        given, axes = [], []
        for slot, array, is_mapped, inner in zip(inputs, arrays, are_mapped, mapped, strict=True):
            needs_copies = slot.is_output and not is_mapped
            given.append(jax.lax.broadcast(array, (size,)) if needs_copies else array)
            axes.append((is_mapped or needs_copies, *inner))
        return _batched(plan, (size, *sizes), axes)(*given), [True] * len(outputs)

    return operation
