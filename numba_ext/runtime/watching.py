"""Letting the tuner see each launch of its trials, which the packer would make unseen."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from types import CodeType
from typing import NamedTuple

from numba_ext.runtime import tracers
from numba_ext.runtime.arguments.arrays import Array


class Launched(NamedTuple):
    """What a watcher is told, just before a launch."""

    code: CodeType | None
    """That of the kernel's function. A kernel from numba-cuda's own cache has none."""
    stream: int
    named_stream: object
    written: list[Array]
    """The arrays that it may write."""


Watcher = Callable[[Launched], None]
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
