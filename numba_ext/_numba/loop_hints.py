"""Asking NVVM to unroll a loop, for which llvmlite has no call."""

from llvmlite import ir

UNROLL_FULLY = "llvm.loop.unroll.full"


def unroll_fully(latch: ir.Instruction) -> None:
    """Have the loop that this branch closes unrolled, if its trips turn out to be constant."""
    module = latch.module
    hint = module.add_metadata([UNROLL_FULLY])
    loop = ir.MDValue(module, [hint], name=str(len(module.metadata)))
    loop.operands = (loop, hint)  # LLVM knows a loop's node by its reference to itself.
    latch.set_metadata("llvm.loop", loop)


def is_unrolled_fully(latch: ir.Instruction) -> bool:
    loop = latch.metadata.get("llvm.loop")
    return loop is not None and any(UNROLL_FULLY in str(hint) for hint in loop.operands[1:])
