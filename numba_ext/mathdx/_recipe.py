"""`Recipe`: all that generating an operation's code with libmathdx must know of it."""

import abc
from typing import ClassVar

import numpy as np

from numba_ext._block_math.operation import OLDEST_GPU, BlockOperation, Defines


class Recipe(BlockOperation):
    _feature = "mathdx"
    _glue: ClassVar[str]
    """The C++ file that moves a kernel's arrays to the generated code and back."""
    _capabilities: ClassVar[tuple[int, ...]] = (OLDEST_GPU,)
    """Code is generated for the latest of these that the GPU can run."""
    _dtype: np.dtype

    @abc.abstractmethod
    def _recipe(self, capability: int) -> object:
        """Return all that `_generate` asks of libmathdx, for the cache's key."""

    @abc.abstractmethod
    def _generate(self, capability: int) -> tuple[bytes, Defines]:
        """Return the generated LTO-IR, and what the glue must know of it."""

    @abc.abstractmethod
    def _defines(self) -> Defines:
        """Return the macros that tell the glue about this object."""

    def _fatbin(self) -> bytes | None:
        """Return the library that the generated code calls, if there is one."""
        return None
