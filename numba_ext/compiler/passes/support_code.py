"""Supplying what numba-cuda's generated code calls, and leaves to others to define."""

import re

from numba_ext._numba import frontend
from numba_ext._numba.linkables import without_history
from numba_ext.compiler.lowered import Lowered
from numba_ext.compiler.passes.draft import Draft
from numba_ext.compiler.passes.symbol_names import renamed

_DECLARED = re.compile(r'^declare [^@\n]*@"([^"]+)"\(.*\)', re.MULTILINE)
_GRID_FUNCTIONS = {
    "cudaCGGetIntrinsicHandle": "__nx_grid_handle",
    "cudaCGSynchronize": "__nx_grid_sync",
}


def link_support_code(draft: Draft) -> None:
    """Link numba-cuda's reshaping and memory management, and cudadevrt, where they are needed."""
    called = {name for module in draft.modules for name in module.globals}
    draft.link += frontend.support_code(draft.result, called, draft.link)
    if frontend.is_cooperative(draft.result):
        draft.link.append(frontend.device_runtime())


def define_atomics(lowered: Lowered) -> Lowered:
    """Fill in the atomics that numba-cuda writes as loops. It has those only as text."""
    return lowered._replace(modules=tuple(map(frontend.define_atomics, lowered.modules)))


def mark_as_convergent(lowered: Lowered) -> Lowered:
    """Keep NVVM from copying calls to linked code, which may have a barrier. C++ does the same."""

    def marked(found: re.Match[str]) -> str:
        return f"{found[0]} convergent" if found[1] in lowered.externals else found[0]

    if not lowered.externals:
        return lowered
    return lowered._replace(modules=tuple(_DECLARED.sub(marked, x) for x in lowered.modules))


def replace_cudadevrt(lowered: Lowered, substitute: object) -> Lowered:
    """Have a cooperative kernel link `substitute`, which defines our `_GRID_FUNCTIONS`."""
    if not lowered.cooperative:
        return lowered
    runtime = frontend.device_runtime()
    link = (*(item for item in lowered.link if item != runtime), substitute)
    return lowered._replace(modules=renamed(lowered.modules, _GRID_FUNCTIONS), link=link)


def forget_history(lowered: Lowered) -> Lowered:
    """Make the linked code independent of what else this process has compiled."""
    return lowered._replace(link=tuple(map(without_history, lowered.link)))
