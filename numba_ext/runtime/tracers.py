"""Where a dispatcher hands a launch to `interop.pytorch`, once the user has imported its tracer."""

import builtins
import contextlib
import functools
import importlib
import itertools
import math
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from numba_ext import _boot

TracedLaunch: Any = None
"""What a subscript gives while PyTorch traces. That package puts its class here."""

dispatchers: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
"""Each by its editions. Traced code can hand a string to other code, but not an object."""

_editions = itertools.count()
_REAL_FUNCTIONS = (builtins, max), (builtins, min), (math, math.pow)


def new_edition(dispatcher: object) -> str:
    """Return a name for a dispatcher's present code. `torch.compile` traces again if it changes."""
    edition = str(next(_editions))
    dispatchers[edition] = dispatcher
    return edition


@functools.cache
def await_pytorch(dispatcher_class: type, import_configuration: Callable[[], type]) -> None:
    def install() -> None:
        # By name, as for a plugin: that package is built on this one.
        hooks = importlib.import_module("numba_ext.interop.pytorch.hooks")
        hooks.install(dispatcher_class, import_configuration())

    _boot.after_import("torch._dynamo", install)


@contextlib.contextmanager
def real_builtins() -> Iterator[None]:
    """Put back the functions that `torch.export` replaces. Numba knows them by their identity."""
    with contextlib.ExitStack() as afterwards:
        for module, function in _REAL_FUNCTIONS:
            name = function.__name__
            afterwards.callback(setattr, module, name, getattr(module, name))
            setattr(module, name, function)
        yield
