"""Getting a build, from the store or the pipeline. A hit imports neither compiler nor linker."""

import functools
import importlib
from typing import TYPE_CHECKING

from numba_ext._numba.api import global_compiler_lock
from numba_ext._numba.collector import collector_paused
from numba_ext.compiler.assumptions import Variant
from numba_ext.compiler.options import Options
from numba_ext.compiler.request import Request

if TYPE_CHECKING:
    from numba_ext.compiler.cache.stored_builds import Restored
    from numba_ext.compiler.pipeline import Build


def prepare(options: Options) -> None:
    """Learn the toolkit's architectures from the store if allowed, which spares loading NVRTC."""
    if options.cache:
        from numba_ext._toolchain import identity

        identity.recalled()


def build(request: Request) -> "Build | Restored":
    if not request.options.cache:
        return build_afresh(request)
    from numba_ext.compiler.cache import lookup

    with global_compiler_lock:
        return lookup.fetch(request, build_afresh)


@functools.cache
def _load_pipeline() -> None:
    with collector_paused():
        importlib.import_module("numba_ext.compiler.pipeline")


def build_afresh(request: Request) -> "Build":
    _load_pipeline()
    from numba_ext.compiler.pipeline import Build, lower

    first = Build(request.title, lower(request), request.options, request.arch)
    return first if request.variant is Variant.GENERAL else first.for_variant(request.variant)
