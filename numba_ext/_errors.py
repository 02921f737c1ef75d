"""The package's exceptions."""

from numba_ext._numba.api import LinkerError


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
