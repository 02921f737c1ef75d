"""Warp intrinsics, LTO-IR linking and driver-speed launches for numba-cuda.

The names in ``__all__`` are the public API. Each is imported at its first use.
"""

from importlib import import_module as _import_module
from os import environ as _environ
from typing import TYPE_CHECKING

from numba_ext import _boot

__version__ = "0.2.0"

__all__ = [
    "Constant",
    "Error",
    "LaunchError",
    "Library",
    "LinkError",
    "atomic",
    "autotune",
    "block",
    "cluster",
    "compile",
    "debug",
    "export",
    "inline_ptx",
    "install",
    "jax_call",
    "jit",
    "launch",
    "mathdx",
    "memory",
    "mma",
    "uninstall",
    "unroll",
    "warp",
]

_HOMES = {
    "Constant": "_numba.constant_type",
    "Error": "_errors",
    "LaunchError": "_errors",
    "LinkError": "_errors",
    "Library": "linking._library",
    "autotune": "_tuning._autotune",
    "compile": "compiler._compile",
    "export": "aot._export",
    "inline_ptx": "_inline_ptx",
    "install": "runtime._install",
    "uninstall": "runtime._install",
    "unroll": "_numba.folding.unroll",
    "jax_call": "interop.xla._call",
    "jit": "runtime._jit",
    "launch": "runtime._jit",
}

if TYPE_CHECKING:
    from typing import Any, TypeAlias

    from numba_ext import atomic, block, cluster, debug, mathdx, memory, mma, warp
    from numba_ext._errors import Error, LaunchError, LinkError
    from numba_ext._inline_ptx import inline_ptx
    from numba_ext._numba.folding.unroll import unroll
    from numba_ext._tuning._autotune import autotune
    from numba_ext.aot._export import export
    from numba_ext.compiler._compile import compile
    from numba_ext.compiler.cache.records import Snapshot
    from numba_ext.interop.xla._call import jax_call
    from numba_ext.linking._library import Library
    from numba_ext.runtime._install import install, uninstall
    from numba_ext.runtime._jit import jit, launch

    Constant: TypeAlias = Any
    """Annotate a parameter with this to have its value compiled in, once for each value."""
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        _import_module("numba.cuda")  # Its hook imports our modules, so none may be half-run.
        if name not in _HOMES:
            return _import_module(f"{__name__}.{name}")
        found = globals()[name] = getattr(_import_module(f"{__name__}.{_HOMES[name]}"), name)
        found.__module__ = __name__  # For pickles, which must not name a private module.
        return found

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]


# Installs such as `pip install --target` do not run .pth files.
_boot.repair_numpy()


def _take_snapshot(subject: object) -> "Snapshot | None":
    from numba_ext.compiler.cache.fingerprint import snapshot_of

    return snapshot_of(subject)


def _extend_numba() -> None:
    """Apply the patches that cannot wait for a first use: see `_numba.patches`."""
    if _import_module("numba.cuda").config.ENABLE_CUDASIM:
        from numba_ext._device import cuda_names
        from numba_ext._device.simulator import scheduler

        scheduler.take_over_blocks()
        cuda_names.add_to_the_simulator()
    else:
        from numba_ext._numba import faults, front_passes, source_notes
        from numba_ext._numba.repairs.hooks import apply_repairs
        from numba_ext.compiler.cache import records

        apply_repairs()
        faults.watch()
        source_notes.watch()
        front_passes.add_passes()
        records.watch(_take_snapshot)


_boot.after_import("numba.cuda", _extend_numba)
if _environ.get("NUMBA_ENABLE_CUDASIM", "0") != "0":
    _import_module("numba.cuda")
