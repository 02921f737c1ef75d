"""What FFT, Matmul and Cholesky have in common, and the checking of their arguments.

Stored pickles name this module.
"""

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from numba_ext._device.messages import one_of
from numba_ext._numba.api import types
from numba_ext.mathdx import _libmathdx
from numba_ext.mathdx._recipe import Recipe

if TYPE_CHECKING:
    from numba_ext.linking.content import Content


class Operation(Recipe):
    """A recipe as users hold it: a value that kernels can call, and that can be pickled."""

    def _code(self, method: str, dtypes: Sequence[str]) -> "tuple[str, list[Content]]":
        from numba_ext.mathdx import _linked

        return _linked.symbol_of(self, method), _linked.contents(self)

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


def dtype_among(owner: str, given: Any, allowed: Sequence[str]) -> np.dtype:
    """Return a NumPy dtype, Numba type or name as a dtype. Raise TypeError if not allowed."""
    with contextlib.suppress(TypeError, ValueError):
        dtype = np.dtype(str(given) if isinstance(given, types.Type | None) else given)
        if dtype.name in allowed and dtype.isnative:
            return dtype
    shown = getattr(given, "__name__", given)
    raise TypeError(f"{owner}: dtype must be {one_of(allowed)}, got {shown}")
