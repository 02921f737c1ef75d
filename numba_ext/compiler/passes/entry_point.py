"""Making the compiled function something that a launch, or a later link, can enter."""

from numba_ext._numba import frontend
from numba_ext._numba.llvm_modules import keep_alive
from numba_ext.compiler.passes.draft import Draft


def make_entry_point(draft: Draft) -> None:
    """Make the function a kernel or, if it is a device function, keep LTO from dropping it."""
    options = draft.request.options
    if options.device:
        keep_alive(draft.entry.module, [draft.entry])
    else:
        frontend.make_kernel(draft.result, raises=bool(options.debug))
