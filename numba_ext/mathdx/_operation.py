"""What FFT, Matmul and Cholesky have in common, and the checking of their arguments."""

import abc
import contextlib
import operator
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, NoReturn

import numpy as np
from numba.cuda import types

from numba_ext import _store
from numba_ext._numba.names import IN_SIMULATOR, Type
from numba_ext.mathdx import _libmathdx

OLDEST_GPU = 75
# The most that a block has on any GPU, less what aligning the scratch area can take.
MAX_SHARED = 227 * 1024 - 16
WARP, MAX_THREADS = 32, 1024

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


class Operation(abc.ABC):
    """A value: equal ones give equal code."""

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
        """All that `_generate` asks of libmathdx, for the cache's key."""

    @abc.abstractmethod
    def _generate(self, capability: int) -> tuple[bytes, Defines]:
        """LTO-IR, and what the glue must know of it."""

    @abc.abstractmethod
    def _defines(self) -> Defines:
        """What the glue must know of this object."""

    def _fatbin(self) -> bytes | None:
        """What the generated code calls, if anything."""
        return None

    def _options(self) -> dict[str, int]:
        return {"block_dim": self._threads}

    @property
    def _title(self) -> str:
        return f"{type(self).__name__}({', '.join(map(str, self._sizes))}, {self._dtype})"

    @property
    def _label(self) -> str:
        """For symbols."""
        return f"{type(self).__name__}_{_store.digest([repr(self)]).hex()[:16]}"

    def _require_room(self) -> None:
        needed = max(method.scratch_bytes for method in self._methods().values())
        if needed > MAX_SHARED:
            raise ValueError(
                f"{self._title} needs {needed:,} B of shared memory; no GPU allows more than "
                f"{MAX_SHARED:,}. Use smaller tiles."
            )

    def _on_host(self, method: str) -> NoReturn:
        if IN_SIMULATOR:
            raise NotImplementedError(f"the simulator cannot run {self._title}")
        raise TypeError(f"{self._title}{method} is device code; call it from a kernel")

    @property
    def _numba_type_(self) -> Type:
        from numba_ext.mathdx._lowering import type_of

        return type_of(self)

    def _ingredients(self) -> tuple[object, ...]:
        """For the key of a cached kernel."""
        return repr(self), _libmathdx.identity()

    def __repr__(self) -> str:
        options = "".join(f", {name}={value}" for name, value in self._options().items())
        return f"{self._title[:-1]}{options})"

    def __eq__(self, other: object) -> bool:
        return repr(self) == repr(other) if type(other) is type(self) else NotImplemented

    def __hash__(self) -> int:
        return hash(repr(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_v1, (type(self), self._sizes, self._dtype.name, self._options())


def _load_v1(
    kind: type[Any], sizes: tuple[int, ...], dtype: str, options: dict[str, int]
) -> Operation:
    """Stored pickles name this function: keep its place and its parameters."""
    return kind(*sizes, dtype, **options)


def whole(owner: str, name: str, value: Any, least: int = 1, most: int = 2**24) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{owner}: {name} must be an integer, got {value!r}")
    if not least <= (number := operator.index(value)) <= most:
        limit = f"at least {least}" if number < least else f"at most {most:,}"
        raise ValueError(f"{owner}: {name} must be {limit}, got {number:,}")
    return number


def dtype_among(owner: str, given: Any, allowed: Sequence[str]) -> np.dtype:
    """It may be NumPy's, Numba's or a name."""
    with contextlib.suppress(TypeError, ValueError):
        dtype = np.dtype(str(given) if isinstance(given, types.Type | None) else given)
        if dtype.name in allowed and dtype.isnative:
            return dtype
    shown = getattr(given, "__name__", given)
    raise TypeError(
        f"{owner}: dtype must be {', '.join(allowed[:-1])} or {allowed[-1]}, got {shown}"
    )


def round_up(number: int, step: int) -> int:
    return -(-number // step) * step
