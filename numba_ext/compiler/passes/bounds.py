"""Checking a kernel's bounds, if it or a function that it calls asks for that."""

from numba_ext._errors import Error
from numba_ext._numba.dispatch import asks_for_checks
from numba_ext.compiler.lowered import Lowered
from numba_ext.compiler.passes.draft import Draft


def check_bounds(draft: Draft) -> None:
    options = draft.request.options
    is_asked = options.boundscheck or any(map(asks_for_checks, draft.modules))
    if options.device and is_asked:
        raise Error(
            f"{draft.request.title} cannot be compiled alone with boundscheck=True: only a "
            "kernel's launch can raise its errors."
        )
    if is_asked or (options.checks_bounds and not options.device):
        from numba_ext.compiler.passes.checking.inserting import insert_checks

        insert_checks(draft)


def drop_needless_looks(lowered: Lowered) -> Lowered:
    """Keep threads from looking for another's failure, in a variant in which nothing can fail."""
    if lowered.sites is None:
        return lowered
    from numba_ext.compiler.passes.checking.helpers import without_needless_looks

    return lowered._replace(modules=without_needless_looks(lowered.modules))
