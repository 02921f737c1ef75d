"""`BlockOperation`: a value that is made on the host, and that kernels can call."""

import abc
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, NoReturn

from numba_ext._errors import checking_limits
from numba_ext._numba.api import IN_SIMULATOR, Type
from numba_ext._toolchain import store

if TYPE_CHECKING:
    from numba_ext.linking.content import Content

# The most that a block has on any GPU, less what aligning the scratch area can take.
MAX_SHARED = 227 * 1024 - 16
WARP, MAX_THREADS = 32, 1024
OLDEST_GPU = 75

Defines = dict[str, int | str]


class Operand(NamedTuple):
    """An array parameter. A size of None is the caller's choice, and that axis is optional."""

    name: str
    shape: tuple[int | str | None, ...]
    """Text stands for a size that only messages need."""
    is_written: bool = False
    dtypes: tuple[str, ...] = ()
    """By default, only the operation's own."""


class Method(NamedTuple):
    """A function of the glue, as kernels see it."""

    operands: tuple[Operand, ...]
    scratch_bytes: int = 0
    scalars: Mapping[str, int] = {}
    """With their defaults."""
    returns_status: bool = False


class BlockOperation(abc.ABC):
    """Equal operations give equal code."""

    _feature: ClassVar[str]
    """The public module that it is from."""
    _kernel_constants: ClassVar[tuple[str, ...]] = ("block_dim",)
    _sizes: tuple[int, ...]
    _dtype: Any
    """A dtype, or the name of one."""
    _threads: int

    @property
    def block_dim(self) -> int:
        """The number of threads that a block must have, all along x."""
        return self._threads

    @abc.abstractmethod
    def _methods(self) -> dict[str, Method]: ...

    @abc.abstractmethod
    def _code(self, method: str, dtypes: Sequence[str]) -> "tuple[str, list[Content]]":
        """Return the symbol of a method's function for arrays of these dtypes, and what to link."""

    def _intrinsics(self) -> dict[str, Type]:
        """Return the Numba types of its methods that need no glue."""
        return {}

    def _options(self) -> dict[str, int]:
        return {"block_dim": self._threads}

    @property
    def _title(self) -> str:
        return f"{type(self).__name__}({', '.join(map(str, self._sizes))}, {self._dtype})"

    @property
    def _label(self) -> str:
        """The part of a symbol's name that tells this operation from others."""
        return f"{type(self).__name__}_{store.digest([repr(self)]).hex()[:16]}"

    @checking_limits()
    def _require_room(self, remedy: str = "Use smaller tiles.") -> None:
        needed = max(method.scratch_bytes for method in self._methods().values())
        if needed > MAX_SHARED:
            raise ValueError(
                f"{self._title} needs {needed:,} B of shared memory; no GPU allows more than "
                f"{MAX_SHARED:,}. {remedy}"
            )

    def _on_host(self, method: str) -> NoReturn:
        if IN_SIMULATOR:
            raise NotImplementedError(f"the simulator cannot run {self._title}")
        raise TypeError(f"{self._title}{method} is device code; call it from a kernel")

    @property
    def _numba_type_(self) -> Type:
        from numba_ext._block_math._lowering import type_of

        return type_of(self)

    def __repr__(self) -> str:
        options = "".join(f", {name}={value}" for name, value in self._options().items())
        return f"{self._title[:-1]}{options})"

    def __eq__(self, other: object) -> bool:
        return repr(self) == repr(other) if type(other) is type(self) else NotImplemented

    def __hash__(self) -> int:
        return hash(repr(self))
