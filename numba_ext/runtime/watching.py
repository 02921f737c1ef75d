"""Letting the tuner see each launch of its trials, which the packer would make unseen."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from types import CodeType

from numba_ext.runtime import tracers
from numba_ext.runtime.arguments.arrays import Array

Watcher = Callable[[CodeType, int, list[Array]], None]
"""Is told, just before a launch, its kernel's code, its stream and the arrays that it may write."""

watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)
watchers: list[Watcher] = []
"""Those of all threads. While there is one, no launch may leave a plan."""
lock = threading.RLock()
"""Held from a look at `watchers` until the plan is left."""


@contextlib.contextmanager
def watched_by(new: Watcher) -> Iterator[None]:
    with lock:
        watchers.append(new)
        for dispatcher in list(tracers.dispatchers.values()):
            dispatcher._forget_plans()
    token = watcher.set(new)
    try:
        yield
    finally:
        watcher.reset(token)
        watchers.remove(new)
