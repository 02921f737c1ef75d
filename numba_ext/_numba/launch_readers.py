"""Noticing a compiler extension that asks which launch a kernel is being compiled for."""

import contextlib
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any

from numba.cuda import compiler, launchconfig

_launch_readers: ContextVar[list[None] | None] = ContextVar("launch_readers", default=None)
_get_launch_config = launchconfig._dispatcher.get_current_launch_config


def _launch_being_compiled_for() -> Any:
    # Stock's own pipeline asks in every compile, only to see whether an extension has marked it.
    if (readers := _launch_readers.get()) is not None and (
        sys._getframe(2).f_globals is not vars(compiler)
    ):
        readers.append(None)
    return _get_launch_config()


# An extension that asks for the launch can build its sizes into the code, or add callbacks to it.
launchconfig._dispatcher = SimpleNamespace(get_current_launch_config=_launch_being_compiled_for)


@contextlib.contextmanager
def counting_launch_readers() -> Iterator[list[None]]:
    readers: list[None] = []
    token = _launch_readers.set(readers)
    try:
        yield readers
    finally:
        _launch_readers.reset(token)
