"""How Inductor lowers `numba_ext::run`, and the line that it writes for it."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch


def order_earlier_reads(lowering: Any) -> None:
    """Have Inductor compute what reads a written tensor's old values before the launch.

    It puts pointwise work off, and for an operator that writes, does that just too late.
    """
    from torch._inductor.virtualized import V

    run = torch.ops.numba_ext.run.default
    lowering.make_fallback(run, warn=False)
    call = lowering.lowerings[run]

    def lower(site: str, sizes: Any, reads: Any, writes: Any, *rest: Any, **named: Any) -> Any:
        for tensor in writes:
            tensor.realize()
            V.graph.mark_buffer_mutated(tensor.get_name())
        return call(site, sizes, reads, writes, *rest, **named)

    lowering.lowerings[run] = lower


def call_directly(registry: Any) -> None:
    """Have Inductor's code skip PyTorch's dispatcher, which would take longer than the launch."""

    def write_call(node: Any, write_line: Callable[[str], None]) -> None:
        way = "directly"  # It looks for aliases at each call.
        with contextlib.suppress(AttributeError, ValueError):  # A later Inductor may differ.
            if _is_unaliased(node):
                way = "unaliased"
        write_line(f"torch.ops.numba_ext.run.{way}({', '.join(node.codegen_args())})")

    writers = registry.CUSTOM_EXTERN_KERNEL_CODEGEN
    writers["torch.ops.numba_ext.run.default"] = registry.CustomCodegen(python=write_call)


def _is_unaliased(node: Any) -> bool:
    """Whether no tensor that a launch reads can share memory with one that it writes.

    That is so if each is a whole buffer of its own, such as one from `empty`. Only a read one may
    be an input.
    """
    from torch._inductor import ir
    from torch._inductor.virtualized import V

    def owns_memory(tensor: Any, kinds: tuple[type, ...]) -> bool:
        buffer = V.graph.try_get_buffer(tensor.get_name())
        while isinstance(buffer, ir.MutableBox):
            buffer = buffer.data
        return type(buffer) in kinds and type(buffer.layout) is ir.FixedLayout

    (_, _, reads, writes, _, _, views), _ = node.unflatten_args(node.inputs, node.constant_args)
    return (
        not views
        and all(owns_memory(each, (ir.ComputedBuffer,)) for each in writes)
        and all(owns_memory(each, (ir.ComputedBuffer, ir.InputBuffer)) for each in reads)
        and {each.get_name() for each in reads}.isdisjoint(each.get_name() for each in writes)
    )
