"""`install` and `uninstall`: making `numba.cuda.jit` behave as `nx.jit`, and undoing that.

NUMBA_EXT_INSTALL calls `install` while `numba.cuda` is being imported, perhaps by this package, so
nothing here imports Numba before it is called. Stored pickles name this module.
"""

from typing import Any

# Numba's overloads pass these to cuda.jit, as does code shared with the CPU. It ignores them.
_CPU_OPTIONS = frozenset(
    {
        "_dbg_extend_lifetimes",
        "_dbg_optnone",
        "_nrt",
        "error_model",
        "forceobj",
        "locals",
        "looplift",
        "no_cfunc_wrapper",
        "no_cpython_wrapper",
        "no_rewrites",
        "nogil",
        "nopython",
        "parallel",
        "target",
        "target_backend",
        "writable_args",
    }
)


def _jit_ignoring_cpu_options(*args: Any, **options: Any) -> Any:
    from numba_ext.runtime._jit import jit

    return jit(*args, **{name: x for name, x in options.items() if name not in _CPU_OPTIONS})


def install() -> None:
    """Make ``numba.cuda.jit`` behave as ``nx.jit``, for kernels defined from now on.

    It reaches modules that have already run ``from numba.cuda import jit``.
    """
    from numba_ext._numba.jit_redirect import redirect_jit

    redirect_jit(_jit_ignoring_cpu_options)


def uninstall() -> None:
    """Undo `install`. Kernels that are already defined stay as they are."""
    from numba_ext._numba.jit_redirect import restore_jit

    restore_jit()
