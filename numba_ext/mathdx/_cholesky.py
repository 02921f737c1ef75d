"""`Cholesky`, on cuSolverDx."""

from typing import Any

from numba_ext._abi import round_up
from numba_ext._block_math.arguments import whole
from numba_ext._block_math.operation import MAX_THREADS, WARP, Defines, Method, Operand
from numba_ext.mathdx import _descriptors, _libmathdx
from numba_ext.mathdx._descriptors import Operators
from numba_ext.mathdx._operation import Operation, dtype_among

# This only tunes the code, and its limit on shared memory is the highest.
_TUNED_FOR = 900
_COLUMNS_AT_ONCE = 8
_FUNCTIONS = {
    "FACTOR": ("POTRF", 1),
    "SOLVE_ONE": ("POTRS", 1),
    "SOLVE_MANY": ("POTRS", _COLUMNS_AT_ONCE),
}
"""By the glue's macros: LAPACK's name for each function, and the columns of `b` that it takes."""


class Cholesky(Operation):
    """The factor ``L`` of a symmetric positive definite matrix ``L @ L.T``, computed by a block.

    As in LAPACK, only the lower triangle of a matrix is read or written.

    Parameters
    ----------
    n : int
        The number of rows. The matrix must fit in shared memory.
    dtype
        float32 or float64.
    block_dim : int, optional
        From 32 to 1,024.
    """

    __module__ = "numba_ext.mathdx"
    _glue = "cholesky.cu"

    def __init__(self, n: int, dtype: Any, *, block_dim: int | None = None) -> None:
        n = whole("Cholesky", "n", n)
        self._sizes = (n,)
        self._dtype = dtype_among("Cholesky", dtype, ("float32", "float64"))
        if block_dim is None:
            block_dim = 32 if n <= 32 else 64 if n <= 64 else 128 if n <= 96 else 256
        self._threads = whole("Cholesky", "block_dim", block_dim, WARP, MAX_THREADS)
        self._require_room()
        _libmathdx.identity()

    def factor(self, a: Any) -> int:
        """Replace the lower triangle of `a` with the factor, and give every thread LAPACK's info.

        That is 0, or ``i`` if the leading minor of order ``i`` is not positive definite. The
        factor's rows from ``i - 1`` on are then NaN.
        """
        self._on_host(".factor")

    def solve(self, a: Any, b: Any) -> None:
        """Replace `b` with the solution, given the factor in `a`.

        `b` is a vector of `n` items, or a matrix with `n` rows and any number of columns.
        """
        self._on_host(".solve")

    @property
    def _stride(self) -> int:
        """The items from row to row. It is odd, so no row or column has two in one bank."""
        return self._sizes[0] | 1

    def _methods(self) -> dict[str, Method]:
        n, column = self._sizes[0], self._stride * self._dtype.itemsize
        matrix, a = round_up(n * column, 16), Operand("a", (n, n))
        return {
            "factor": Method((a._replace(is_written=True),), matrix + 16, returns_status=True),
            "solve": Method(
                (a, Operand("b", (n, None), is_written=True)), matrix + _COLUMNS_AT_ONCE * column
            ),
        }

    def _defines(self) -> Defines:
        symbols = {macro: self._symbol(*each) for macro, each in _FUNCTIONS.items()}
        sizes: Defines = {"N": self._sizes[0], "STRIDE": self._stride, "MANY": _COLUMNS_AT_ONCE}
        return {**sizes, **symbols}

    def _symbol(self, function: str, columns: int) -> str:
        return f"__nx_{self._label}_{function}{columns}"

    def _recipe(self, capability: int) -> dict[str, Operators]:
        (n,) = self._sizes
        return {
            self._symbol(function, columns): {
                "API": "CusolverdxApi.SMEM",
                "EXECUTION": "CommondxExecution.BLOCK",
                "FUNCTION": f"CusolverdxFunction.{function}",
                "TYPE": "CusolverdxType.REAL",
                "SM": _TUNED_FOR,
                "SIZE": [n, n, columns],
                "PRECISION": _descriptors.precision_of(self._dtype),
                "FILL_MODE": "CusolverdxFillMode.LOWER",
                "ARRANGEMENT": ["CusolverdxArrangement.COL_MAJOR"] * 2,
                "LEADING_DIMENSION": [self._stride] * 2,
                "BLOCK_DIM": [self._threads, 1, 1],
            }
            for function, columns in _FUNCTIONS.values()
        }

    def _generate(self, capability: int) -> tuple[bytes, Defines]:
        functions = self._recipe(capability)
        return _descriptors.functions_to_ltoir("cusolverdx", functions, capability), {}

    def _fatbin(self) -> bytes:
        return _libmathdx.remembered("the solver's fatbin", _read_fatbin)[0]


def _read_fatbin() -> list[bytes]:
    api = _libmathdx.bindings()
    with _descriptors.descriptor("cusolverdx", {}) as handle:
        data = bytearray(api.cusolverdx_get_universal_fatbin_size(handle))
        api.cusolverdx_get_universal_fatbin(handle, len(data), data)
    return [bytes(data)]
