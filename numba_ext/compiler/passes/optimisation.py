"""Running the optimiser on a draft, and asking it what the kernel does."""

import re
from typing import TYPE_CHECKING

from numba_ext._abi import items_of
from numba_ext._numba import frontend
from numba_ext._numba.linkables import has_callbacks
from numba_ext.compiler.assumptions import Assumptions, Variant, Writes
from numba_ext.compiler.lowered import Lowered
from numba_ext.compiler.passes.draft import Draft

if TYPE_CHECKING:
    from numba_ext.compiler.passes.optimiser.program import Program

_NEVER_WRAPS = re.compile(r'^( *%"[^"]*" = (?:add|sub|mul)) nsw ', re.MULTILINE)


def optimise(draft: Draft) -> None:
    """Do all that needs no assumptions. IR that the optimiser does not know is left as it is."""
    program = _read(draft) if draft.request.options.uses_optimiser else None
    draft.program = program if program and program.can_be_written else None


def most_assumed(draft: Draft) -> Assumptions:
    """Return what the best variant assumes. A kernel that must have one module assumes nothing."""
    if draft.program is None or draft.request.options.device or any(map(has_callbacks, draft.link)):
        return Assumptions()
    # A cooperative grid is sized for the registers of one build.
    return Assumptions() if frontend.is_cooperative(draft.result) else draft.program.most_assumed


def write_variant(draft: Draft, wanted: Variant) -> Lowered:
    """Print the IR of a variant or, if the function lacks that, of the next that it has."""
    assumptions = most_assumed(draft)
    variant = assumptions.nearest_variant(wanted)
    if draft.program is None or variant is Variant.UNOPTIMISED:
        # numba-cuda tells NVVM that signed arithmetic never wraps around, and Python code's does.
        return draft.finish(variant, (_NEVER_WRAPS.sub(r"\1 ", str(x)) for x in draft.modules))
    is_whole = not (draft.link or draft.request.options.device or draft.needs.reserved_shared)
    return draft.finish(variant, [draft.program.module(assumptions.for_variant(variant), is_whole)])


def writes_of(draft: Draft) -> Writes:
    if program := draft.program or _read(draft):
        return program.writes()
    return Writes((), tuple(range(len(items_of(draft.request.arguments)))))


def _read(draft: Draft) -> "Program | None":
    from numba_ext.compiler.passes.optimiser.graph import Unsupported
    from numba_ext.compiler.passes.optimiser.program import Program

    items = [] if draft.request.options.device else items_of(draft.request.arguments)
    try:
        return Program(draft.entry.get_reference(), draft.modules, items)
    except Unsupported:
        return None
