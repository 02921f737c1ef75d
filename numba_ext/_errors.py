"""The package's exceptions."""

import contextlib
from collections.abc import Iterator
from typing import TypeVar

from numba_ext._numba.api import LinkerError

_Raised = TypeVar("_Raised", bound=BaseException)
_PAST_LIMIT = "_numba_ext_past_limit"


class Error(RuntimeError):
    """Base class of numba_ext's own errors."""

    __module__ = "numba_ext"


class LinkError(Error, LinkerError):
    """Device code could not be read, compiled or linked.

    Handlers written for numba-cuda's ``LinkerError`` catch it too.
    """

    __module__ = "numba_ext"


class LaunchError(Error):
    """A launch is past a limit of the kernel or the GPU, or the driver refused it."""

    __module__ = "numba_ext"


def past_limit(error: _Raised) -> _Raised:
    """Mark an error as one that other sizes might avoid, so that the tuner goes on to those."""
    setattr(error, _PAST_LIMIT, True)
    return error


def is_past_limit(error: BaseException) -> bool:
    return hasattr(error, _PAST_LIMIT)


@contextlib.contextmanager
def checking_limits() -> Iterator[None]:
    """Mark the package's errors and any ValueError, from code that only checks sizes."""
    try:
        yield
    except (Error, ValueError) as error:
        past_limit(error)
        raise
