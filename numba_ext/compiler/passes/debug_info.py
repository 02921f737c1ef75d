"""Getting debug and line information through NVVM, the assembler and the linker unharmed."""

from typing import Any

from numba_ext._binary.elf import read_elf
from numba_ext._numba import llvm_modules
from numba_ext._toolchain.targets import Target
from numba_ext.compiler.passes.draft import Draft
from numba_ext.debug.frame_table import repair_frames
from numba_ext.debug.line_table import QUOTE_STAND_IN, repair_paths


def match_nvrtc_debug_flag(draft: Draft) -> None:
    """Let LTO merge these modules with C++ that has line information."""
    draft.modules = list(map(llvm_modules.with_nvrtc_debug_flag, draft.modules))


def hide_quotes_in_paths(draft: Draft) -> None:
    """Replace the quotation marks in source paths, until `repair_debug_tables` restores them."""

    def edit(node: Any) -> Any:
        if getattr(node, "kind", None) != "DIFile":
            return node
        operands = tuple((key, text.replace('"', QUOTE_STAND_IN)) for key, text in node.operands)
        return llvm_modules.edited(node, operands=operands)

    draft.modules = [
        llvm_modules.with_metadata(each, edit) if llvm_modules.has_line_tables(each) else each
        for each in draft.modules
    ]


def repair_debug_tables(title: str, cubin: bytes, target: Target) -> bytes:
    """Mend a linked cubin's table of frames, and the paths in its table of lines."""
    if not (target.debug or target.lineinfo):
        return cubin
    mended: Any = bytearray(cubin)
    for section in read_elf(title, mended).sections:
        if section.name == ".debug_frame":
            repair_frames(section.data)
        elif section.name == ".debug_line":
            repair_paths(section.data)
    return bytes(mended)
