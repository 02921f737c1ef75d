"""What FFT, Matmul and Cholesky have in common, and the checking of their arguments.

Stored pickles name this module.
"""

import contextlib
import operator
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from numba_ext._numba.api import IN_SIMULATOR, Type, types
from numba_ext.mathdx import _libmathdx
from numba_ext.mathdx._recipe import Recipe

# The most that a block has on any GPU, less what aligning the scratch area can take.
MAX_SHARED = 227 * 1024 - 16
WARP, MAX_THREADS = 32, 1024


class Operation(Recipe):
    """A recipe as users hold it: a value that kernels can call, and that can be pickled."""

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
        """Return what stands for this object in a cached kernel's key."""
        return repr(self), _libmathdx.identity()

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_v1, (type(self), self._sizes, self._dtype.name, self._options())


def _load_v1(
    kind: type[Any], sizes: tuple[int, ...], dtype: str, options: dict[str, int]
) -> Operation:
    """Rebuild an operation. Stored pickles name this function: keep its place and parameters."""
    return kind(*sizes, dtype, **options)


def whole(owner: str, name: str, value: Any, least: int = 1, most: int = 2**24) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{owner}: {name} must be an integer, got {value!r}")
    if not least <= (number := operator.index(value)) <= most:
        limit = f"at least {least}" if number < least else f"at most {most:,}"
        raise ValueError(f"{owner}: {name} must be {limit}, got {number:,}")
    return number


def dtype_among(owner: str, given: Any, allowed: Sequence[str]) -> np.dtype:
    """Return a NumPy dtype, Numba type or name as a dtype. Raise TypeError if not allowed."""
    with contextlib.suppress(TypeError, ValueError):
        dtype = np.dtype(str(given) if isinstance(given, types.Type | None) else given)
        if dtype.name in allowed and dtype.isnative:
            return dtype
    shown = getattr(given, "__name__", given)
    raise TypeError(
        f"{owner}: dtype must be {', '.join(allowed[:-1])} or {allowed[-1]}, got {shown}"
    )
