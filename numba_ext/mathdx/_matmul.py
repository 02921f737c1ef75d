"""`Matmul`, on cuBLASDx."""

import contextlib
from typing import Any

import numpy as np

from numba_ext._abi import round_up
from numba_ext._block_math.arguments import whole
from numba_ext._block_math.operation import MAX_THREADS, OLDEST_GPU, WARP, Defines, Method, Operand
from numba_ext.mathdx import _descriptors, _libmathdx
from numba_ext.mathdx._descriptors import Operators
from numba_ext.mathdx._operation import Operation, dtype_among

_CHUNK = 16
# How many items of the result a thread should have.
_BEST_SHARE = {"float16": 32, "float32": 8, "float64": 8, "complex64": 8, "complex128": 8}
_MOST_BY_DEFAULT = 256

_TENSORS = {"A": "SUGGESTED_SMEM_A", "B": "SUGGESTED_SMEM_B", "C": "SUGGESTED_RMEM_C"}
_FUNCTIONS = {
    "EXECUTE": ("EXECUTE", "ABC"),
    "PLACE_IN_A": ("MAP_CRD2IDX", "A"),
    "PLACE_IN_B": ("MAP_CRD2IDX", "B"),
    "PLACE_IN_C": ("MAP_IDX2CRD_PARTITIONER", "C"),
    "IS_ACTIVE": ("IS_THREAD_ACTIVE", "C"),
    "IS_IN_BOUNDS": ("IS_INDEX_IN_BOUNDS", "C"),
}


class Matmul(Operation):
    """The product of an (m, k) matrix and a (k, n) one, computed by a block.

    Parameters
    ----------
    m, n, k : int
        Both factors together must fit in shared memory, and so must the result.
    dtype
        float16, float32, float64, complex64 or complex128. float16 is summed in float32.
    block_dim : int, optional
        From 32 to 1,024.
    """

    __module__ = "numba_ext.mathdx"
    _glue = "matmul.cu"
    # Where tensor cores gained new instructions that a block can use synchronously.
    _capabilities = (OLDEST_GPU, 80, 90)

    def __init__(self, m: int, n: int, k: int, dtype: Any, *, block_dim: int | None = None) -> None:
        self._sizes = tuple(whole("Matmul", *each) for each in zip("mnk", (m, n, k), strict=True))
        self._dtype = dtype_among("Matmul", dtype, tuple(_BEST_SHARE))
        if block_dim is None:
            wanted = max(self._sizes[0] * self._sizes[1] // _BEST_SHARE[self._dtype.name], WARP)
            block_dim = min(1 << (wanted.bit_length() - 1), _MOST_BY_DEFAULT)
        self._threads = whole("Matmul", "block_dim", block_dim, WARP, MAX_THREADS)
        self._require_room()
        _libmathdx.identity()

    def __call__(self, a: Any, b: Any, c: Any, alpha: complex = 1, beta: complex = 0) -> None:
        """Set ``c = alpha * a @ b + beta * c``. With a `beta` of 0, `c` is not read.

        The arrays may have any strides, be in global or shared memory, and overlap.
        """
        self._on_host("")

    @property
    def _result_stride(self) -> int:
        """The items from row to row, padded to put neighbouring rows in different banks."""
        per_chunk = _CHUNK // self._dtype.itemsize
        return round_up(self._sizes[1], per_chunk) + per_chunk

    @property
    def _scratch_bytes(self) -> int:
        """The shared memory for the factors, or for the result that takes their place."""
        (m, n, k), item = self._sizes, self._dtype.itemsize
        factors = round_up(m * k * item, _CHUNK) + round_up(k * n * item, _CHUNK)
        return max(factors, m * self._result_stride * item)

    def _methods(self) -> dict[str, Method]:
        m, n, k = self._sizes
        operands = Operand("a", (m, k)), Operand("b", (k, n)), Operand("c", (m, n), is_written=True)
        return {"__call__": Method(operands, self._scratch_bytes, {"alpha": 1, "beta": 0})}

    def _defines(self) -> Defines:
        sizes: Defines = dict(zip("MNK", self._sizes, strict=True))
        return {**sizes, "RESULT_STRIDE": self._result_stride, "SCRATCH_BYTES": self._scratch_bytes}

    def _operators(self, capability: int) -> Operators:
        sums = np.promote_types(self._dtype, np.float32)
        return {
            "API": "CublasdxApi.TENSORS",
            "EXECUTION": "CommondxExecution.BLOCK",
            "FUNCTION": "CublasdxFunction.MM",
            "TYPE": f"CublasdxType.{'COMPLEX' if self._dtype.kind == 'c' else 'REAL'}",
            "SM": 10 * capability,
            "SIZE": self._sizes,
            "PRECISION": [*map(_descriptors.precision_of, (self._dtype, self._dtype, sums))],
            "ARRANGEMENT": ["CublasdxArrangement.ROW_MAJOR"] * 3,
            "ALIGNMENT": [_CHUNK] * 3,
            "BLOCK_DIM": [self._threads, 1, 1],
            "STATIC_BLOCK_DIM": 1,
        }

    def _recipe(self, capability: int) -> object:
        return self._operators(capability), _TENSORS, _FUNCTIONS

    def _generate(self, capability: int) -> tuple[bytes, Defines]:
        api = _libmathdx.bindings()
        with contextlib.ExitStack() as stack:
            operators = self._operators(capability)
            handle = stack.enter_context(_descriptors.descriptor("cublasdx", operators))
            tensors = {}
            for name, kind in _TENSORS.items():
                tensors[name] = api.cublasdx_create_tensor(handle, api.CublasdxTensorType[kind])
                stack.callback(api.cublasdx_destroy_tensor, tensors[name])
            api.cublasdx_finalize_tensors(len(tensors), list(tensors.values()))
            size = api.CublasdxTensorTrait.STORAGE_BYTES
            defines: Defines = {
                f"{name}_BYTES": api.cublasdx_get_tensor_trait_int64(tensor, size)
                for name, tensor in tensors.items()
            }
            functions = []
            for macro, (kind, names) in _FUNCTIONS.items():
                function = api.cublasdx_create_device_function(
                    handle,
                    api.CublasdxDeviceFunctionType[kind],
                    len(names),
                    [tensors[name] for name in names],
                )
                stack.callback(api.cublasdx_destroy_device_function, function)
                functions.append(function)
                defines[macro] = _symbol_of(function)
            finalize = api.cublasdx_finalize_device_functions
            return _descriptors.to_ltoir(finalize, functions, capability), defines


def _symbol_of(function: int) -> str:
    api = _libmathdx.bindings()
    trait = api.CublasdxDeviceFunctionTrait.SYMBOL
    text = bytearray(api.cublasdx_get_device_function_trait_str_size(function, trait))
    api.cublasdx_get_device_function_trait_str(function, trait, len(text), text)
    return text.rstrip(b"\0").decode()
