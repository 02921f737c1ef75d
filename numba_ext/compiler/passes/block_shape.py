"""Settling a kernel's block: its launch bounds, and what its block routines need."""

from typing import Any

from llvmlite import ir

from numba_ext._device import block_routines
from numba_ext._device.block_routines import READ_DYNAMIC_SIZE, BlockRoutine
from numba_ext._errors import Error
from numba_ext._numba import frontend
from numba_ext._numba.llvm_modules import edited, with_instructions
from numba_ext.compiler.passes.draft import Draft


def settle_block(draft: Draft) -> None:
    """Set the launch bounds, or else the one block size and the scratch area of the routines.

    First define what depends on those: `block.sort`, whose memory the routines must leave room for.
    """
    title, options = draft.request.title, draft.request.options
    items = frontend.linked_by(draft.result)
    # Nothing holds the callers of a lone device function to any bounds.
    bounds = None if options.device else options.launch_bounds
    late = block_routines.define_late_functions(title, items, draft.modules, bounds)
    draft.link = [item for item in draft.link if not any(item is each for each in late)]
    routines = block_routines.routines_among(items)
    if routines and options.device:
        raise Error(
            f"{title} uses numba_ext.{routines[0].feature}, so it cannot be compiled alone: its "
            "kernel must know the block size and shared memory it needs. Call it from Python."
        )
    if routines:
        from numba_ext.linking.content import Linkable

        # How much static shared memory a user's library has is not known before the link.
        has_library = any(
            isinstance(x, Linkable) and not isinstance(x, BlockRoutine) for x in items
        )
        is_static = not has_library and block_routines.fits_in_static(routines, draft.modules)
        draft.needs = block_routines.fit(title, draft.entry, routines, bounds, is_static)
    elif not options.device:
        frontend.set_launch_bounds(draft.entry, bounds)


def hide_reserved_shared(draft: Draft) -> None:
    """Make dynamic shared arrays end before the memory that launches add for the scratch area."""
    if not (reserved := draft.needs.reserved_shared):
        return
    smaller = f"{READ_DYNAMIC_SIZE} sub.u32 $0, $0, {reserved};"

    def edit(instruction: Any) -> Any:
        match instruction.operands:
            case [ir.InlineAsm() as called, *arguments] if READ_DYNAMIC_SIZE in called.asm:
                reading = edited(called, asm=called.asm.replace(READ_DYNAMIC_SIZE, smaller))
                return edited(instruction, operands=[reading, *arguments])
        return instruction

    draft.modules = [with_instructions(module, edit) for module in draft.modules]
    frontend.show_modules(draft.result, draft.modules)
