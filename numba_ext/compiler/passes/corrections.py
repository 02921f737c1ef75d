"""Replacing the instructions of numba-cuda's that give wrong numbers: see `_numba/faults.py`."""

from typing import Any

from llvmlite import ir

from numba_ext._numba import faults
from numba_ext._numba.api import cgutils
from numba_ext._numba.halves import bfloat16_bits
from numba_ext._numba.llvm_modules import builder_beside, with_own_blocks
from numba_ext.compiler.passes.draft import Draft

Faults = dict[ir.Instruction, faults.Fault]


def correct_faults(draft: Draft) -> None:
    """Correct the function's own module in place, and copies of its callees' modules."""
    for index, module in enumerate(draft.modules):
        if found := faults.faults_in(module, bool(draft.request.options.fastmath)):
            if index:
                module = draft.modules[index] = with_own_blocks(module)
            for block in [block for function in module.functions for block in function.blocks]:
                block.instructions = _corrected(module, block, found)


def _corrected(module: ir.Module, block: ir.Block, found: Faults) -> list[ir.Instruction]:
    # A replacement takes the name by which its readers know the original.
    builder = builder_beside(block)
    scratch = builder.block
    for instruction in block.instructions:
        if instruction in found:
            builder.position_at_end(scratch)
            builder.debug_metadata = instruction.metadata.get("dbg")
            _replace(module, builder, instruction, *found[instruction])
        else:
            scratch.instructions.append(instruction)
    return list(scratch.instructions)


def _replace(module: ir.Module, builder: Any, wrong: Any, kind: str, constant: Any) -> None:
    source, name, step = wrong.operands[-1], wrong.name, f"{wrong.name}.corrected"

    def call_libdevice(function: str, arguments: list[Any], result_name: str) -> Any:
        prototype = ir.FunctionType(source.type, [each.type for each in arguments])
        callee = cgutils.get_or_insert_function(module, prototype, function)
        return builder.call(callee, arguments, result_name)

    match kind:
        case faults.ROUNDED_TO_INTEGER:
            old = wrong.callee
            text = old.asm.replace("cvt.rni.", "cvt.rzi.")
            builder.call(ir.InlineAsm(old.function_type, text, old.constraint), [source], name)
        case faults.LOW_HALF_OF_LITERAL:
            builder.trunc(source.type(bfloat16_bits(constant)), wrong.type, name)
        case faults.CONVERTED_KEY:
            bits = builder.zext(source, ir.IntType(32), step) if source.type.width == 16 else source
            builder.bitcast(bits, wrong.type, name)
        case faults.TRUNCATED_PREDICATE:
            truth = builder.icmp_unsigned("!=", source, source.type(0), step)
            builder.zext(truth, wrong.type, name)
        case faults.INEXACT_REMAINDER:
            suffix = "f" if source.type == ir.FloatType() else ""
            call_libdevice(f"__nv_fmod{suffix}", list(wrong.operands), name)
        case faults.DIGITS_TO_INT64:
            builder.bitcast(call_libdevice("__nv_rint", [source], step), wrong.type, name)
        case faults.DIGITS_FROM_INT64:
            builder.bitcast(source, wrong.type, name)
