"""`Lowered`: the result of the pipeline's first half."""

from typing import Any, NamedTuple

from llvmlite import ir

from numba_ext._abi import LaunchNeeds
from numba_ext.compiler.assumptions import Variant
from numba_ext.compiler.sites import Site


class Lowered(NamedTuple):
    """A function and all that it calls, as NVVM IR that suits any architecture."""

    name: str
    modules: tuple[str, ...]
    link: tuple[object, ...]
    externals: dict[str, ir.FunctionType]
    """The functions that linked code must define."""
    cooperative: bool
    needs: LaunchNeeds
    result: Any
    """numba-cuda's own compile result."""
    why_not_portable: str | None = None
    """Why the code is good only in this process, or only for this launch."""
    variant: Variant = Variant.GENERAL
    draft: Any = None
    """The `Draft` that the other variants are written from. A build from the cache has none."""
    sites: tuple[Site, ...] | None = None
    """Where it can fail, if its bounds are checked."""
