"""Import hooks, run from a .pth or .start file whenever Python starts.

Every Python program in the environment pays for this file, so it imports only modules that
the interpreter has already loaded.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

    Wrapper = Callable[[Callable[[], None]], None]


class _ImportHook:
    """A finder that lets a function run around the body of a module, whoever loads it."""

    def __init__(self) -> None:
        self.wrappers: dict[str, Wrapper] = {}
        self._searching: set[str] = set()

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        # numba-cuda's own finder asks all the others again, this one included.
        if name not in self.wrappers or name in self._searching:
            return None
        self._searching.add(name)
        try:
            for finder in sys.meta_path:
                spec = hasattr(finder, "find_spec") and finder.find_spec(name, path, target)
                if spec:
                    spec.loader = _Loader(spec.loader, self.wrappers[name])  # type: ignore[assignment]
                    return spec
            return None
        finally:
            self._searching.discard(name)


class _Loader:
    def __init__(self, loader: "Any", wrapper: "Wrapper") -> None:
        self._loader = loader
        self._wrapper = wrapper

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "ModuleType") -> None:
        if module.__spec__ is not None:
            module.__loader__ = module.__spec__.loader = self._loader
        self._wrapper(lambda: self._loader.exec_module(module))


_hook = _ImportHook()


def wrap_import(name: str, wrapper: "Wrapper") -> None:
    """If the module `name` is imported later, have `wrapper` run its body."""
    _hook.wrappers[name] = wrapper
    if _hook not in sys.meta_path:
        sys.meta_path.insert(0, _hook)


def after_import(name: str, action: "Callable[[], None]") -> None:
    """Call `action` once the module `name` is imported, which may be now."""

    def then_act(run_module: "Callable[[], None]") -> None:
        run_module()
        action()

    if name in sys.modules:
        action()
    else:
        wrap_import(name, then_act)


def _lend_row_stack(run_module: "Callable[[], None]") -> None:
    names = vars(sys.modules.get("numpy") or __import__("numpy"))
    if "row_stack" in names:
        run_module()
        return
    # Only a key for numba-cuda to register an overload under. Nothing can call it later.
    names["row_stack"] = lambda tup: None
    try:
        run_module()
    finally:
        del names["row_stack"]


def repair_numpy() -> None:
    """Arrange for NumPy to have a `row_stack` while `numba.cuda.np.arrayobj` is imported.

    numba-cuda names `np.row_stack` there, and NumPy 2.5 removed it.
    """
    wrap_import("numba.cuda.np.arrayobj", _lend_row_stack)


def start() -> None:
    repair_numpy()
    switches = "NUMBA_EXT_INSTALL", "NUMBA_EXT_BOUNDSCHECK"
    if any(os.environ.get(name, "0") not in ("", "0") for name in switches):
        after_import("numba.cuda", lambda: __import__("numba_ext").install())
