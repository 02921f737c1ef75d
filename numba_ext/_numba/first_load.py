"""Loading what numba-cuda knows of Python, NumPy and CUDA, which is most of a first compile.

The modules and their order are numba-cuda's own: the order decides which template types a call.
"""

import functools
from collections.abc import Callable
from typing import Any

from numba.cuda import utils
from numba.cuda.descriptor import cuda_target

from numba_ext._numba import rare_features
from numba_ext._numba.api import config, global_compiler_lock
from numba_ext._numba.collector import collector_paused
from numba_ext._numba.patches import Patch


@functools.cache
@global_compiler_lock
def load_registries() -> None:
    """Do what numba-cuda does at the start of its first compile, in less time."""
    Patch.UNCHANGED_REGISTRIES.wrap(_skipping_unchanged)
    rare_features.defer()
    config.reload_config()
    with collector_paused(), utils.numba_target_override():
        cuda_target.typing_context.refresh()
        cuda_target.target_context.refresh()


def _skipping_unchanged(install: Callable[..., None]) -> Callable[..., None]:
    """Skip a registry that has not grown, since a context reads only what was appended."""

    @functools.wraps(install)
    def install_if_grown(context: Any, registry: Any, *args: Any, **kwargs: Any) -> None:
        # A context's copies share its loaders, so the loader is what remembers.
        loader = context._registries.get(registry)
        if loader is None:
            return install(context, registry, *args, **kwargs)
        lists, installed = getattr(loader, "_numba_ext_seen", None) or (
            [getattr(registry, name) for name in loader.registry_items],
            None,
        )
        if (size := sum(map(len, lists))) != installed:
            install(context, registry, *args, **kwargs)
            # Not before: installing a template refreshes the contexts, which must read on.
            loader._numba_ext_seen = lists, size

    return install_if_grown
