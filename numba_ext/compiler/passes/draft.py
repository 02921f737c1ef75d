"""`Draft`: a function on its way from numba-cuda to NVVM, as llvmlite's objects."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from llvmlite import ir

from numba_ext._abi import LaunchNeeds
from numba_ext._numba import frontend
from numba_ext._numba.llvm_modules import externals_of, has_line_tables
from numba_ext.compiler.assumptions import Variant
from numba_ext.compiler.lowered import Lowered
from numba_ext.compiler.request import Request
from numba_ext.compiler.sites import Site

if TYPE_CHECKING:
    from numba_ext.compiler.passes.optimiser.program import Program


@dataclass
class Draft:
    """A compiled function's modules and link items, which the passes change in place."""

    request: Request
    result: Any
    """numba-cuda's own compile result."""
    entry: ir.Function
    modules: list[ir.Module]
    """Its modules, callers first. Other kernels share all but the first: a pass edits copies."""
    link: list[object]
    why_not_portable: str | None
    needs: LaunchNeeds = field(default_factory=LaunchNeeds)
    program: "Program | None" = None
    """The optimiser's form of it, if it is optimised."""
    sites: tuple[Site, ...] | None = None

    @property
    def has_line_tables(self) -> bool:
        """Whether any function, even just a callee, has debug or line information."""
        return any(map(has_line_tables, self.modules))

    def finish(self, variant: Variant, texts: Iterable[str]) -> Lowered:
        """Return it with the modules of one variant, which ends the passes on objects."""
        return Lowered(
            self.entry.name,
            tuple(texts),
            tuple(self.link),
            externals_of(self.modules),
            frontend.is_cooperative(self.result),
            self.needs,
            self.result,
            self.why_not_portable,
            variant,
            self,
            self.sites,
        )
