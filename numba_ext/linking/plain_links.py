"""Linking a plain ``@cuda.jit`` kernel that uses something of ours, with all our checks."""

from typing import TYPE_CHECKING

from numba_ext._numba.api import IN_SIMULATOR
from numba_ext._numba.plain_kernels import PlainLink, take_over_links
from numba_ext.linking.content import Linkable

if TYPE_CHECKING:
    from numba_ext._binary.pieces import Form


def link_plain_kernels_too() -> None:
    """Take over the link of each plain ``@cuda.jit`` kernel that uses a `Linkable`.

    Call this before any `Linkable` can reach a kernel.
    """
    if not IN_SIMULATOR:
        take_over_links(Linkable, _link)


def _link(link: PlainLink) -> tuple[bytes, str]:
    from numba_ext._binary.pieces import Piece
    from numba_ext._toolchain.dumps import Dump
    from numba_ext._toolchain.targets import Target
    from numba_ext.linking.plan import Plan, read_items

    target = Target(**link.settings)
    dump = Dump(link.title, target.arch)
    plan = Plan(link.title, read_items(link.items), link.externals, target, dump)
    form: Form = "ltoir" if target.lto else "ptx"
    pieces = [Piece.of(link.title, form, target.arch, x) for x in link.code] + plan.pieces
    return (plan.as_ptx(pieces).data, "") if link.wants_ptx else plan.as_cubin(pieces)
