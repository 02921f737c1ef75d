"""`Recipe`: all that generating, linking and calling an operation's code must know of it."""

import abc
from collections.abc import Mapping
from typing import ClassVar, NamedTuple

import numpy as np

from numba_ext._toolchain import store

OLDEST_GPU = 75

Defines = dict[str, int | str]


class Operand(NamedTuple):
    """An array parameter. A size of None is the caller's choice, and that axis is optional."""

    name: str
    shape: tuple[int | None, ...]
    is_written: bool = False


class Method(NamedTuple):
    """A function of the glue, as kernels see it."""

    operands: tuple[Operand, ...]
    scratch_bytes: int = 0
    scalars: Mapping[str, int] = {}
    """With their defaults."""
    returns_status: bool = False


class Recipe(abc.ABC):
    """How to generate one operation's code. Equal recipes give equal code."""

    _glue: ClassVar[str]
    """The C++ file that moves a kernel's arrays to the generated code and back."""
    _constants: ClassVar[tuple[str, ...]] = ("block_dim",)
    _capabilities: ClassVar[tuple[int, ...]] = (OLDEST_GPU,)
    """Code is generated for the latest of these that the GPU can run."""
    _sizes: tuple[int, ...]
    _dtype: np.dtype
    _threads: int

    @property
    def block_dim(self) -> int:
        """The number of threads that a block must have, all along x."""
        return self._threads

    @abc.abstractmethod
    def _methods(self) -> dict[str, Method]: ...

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

    def _options(self) -> dict[str, int]:
        return {"block_dim": self._threads}

    @property
    def _title(self) -> str:
        return f"{type(self).__name__}({', '.join(map(str, self._sizes))}, {self._dtype})"

    @property
    def _label(self) -> str:
        """The part of a symbol's name that tells this recipe from others."""
        return f"{type(self).__name__}_{store.digest([repr(self)]).hex()[:16]}"

    def __repr__(self) -> str:
        options = "".join(f", {name}={value}" for name, value in self._options().items())
        return f"{self._title[:-1]}{options})"

    def __eq__(self, other: object) -> bool:
        return repr(self) == repr(other) if type(other) is type(self) else NotImplemented

    def __hash__(self) -> int:
        return hash(repr(self))
