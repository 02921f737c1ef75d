"""Letting our builds capture a GPU array that has only DLPack, or only the CUDA array interface.

numba-cuda types the first and cannot lower it. It takes the second's item size in bits, so it can
find a strided array contiguous. One that has both is typed through DLPack and lowered through the
interface, which works.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba.cuda.np.numpy_support import is_contiguous, is_fortran

from numba_ext._numba import dlpack
from numba_ext._numba.api import TypingError, from_dtype, has_cuda_interface, has_own_typing, types
from numba_ext._numba.build_hooks import capability_being_built_for
from numba_ext._numba.patches import Patch
from numba_ext._numba.type_kinds import with_items_replaced

_LEGACY_STREAM = 1


class _Captured:
    """An array as numba-cuda reads it right. It keeps the memory alive."""

    def __init__(self, value: Any, export: dlpack.Export) -> None:
        address, shape, strides, (element, itemsize, _), readonly, _ = export
        self._owners = value, export
        is_c, is_f = (test(shape, strides, itemsize) for test in (is_contiguous, is_fortran))
        layout = "C" if is_c else "F" if is_f else "A"
        self._numba_type_ = types.Array(element, len(shape), layout, readonly=readonly)
        self.__cuda_array_interface__ = {
            "data": (address, readonly),
            "shape": shape,
            "strides": strides,
            "typestr": f"|V{itemsize}",
        }


def capture_any_gpu_array() -> None:
    """Have numba-cuda see such an array as a `_Captured` wherever a build of ours meets one."""
    Patch.CAPTURED_GLOBALS.wrap(_replacing_globals)
    Patch.CAPTURED_TYPES.wrap(_typing_replacements)
    Patch.CAPTURED_CONSTANTS.wrap(_lowering_replacements)


def _replaced(value: Any) -> Any:
    if not capability_being_built_for():
        return value
    if isinstance(value, tuple):
        return with_items_replaced(value, _replaced)
    if has_own_typing(value):
        return value
    has_interface = has_cuda_interface(value)
    if has_interface == hasattr(value, "__dlpack__"):
        return value
    return _Captured(value, _through_interface(value) if has_interface else _through_dlpack(value))


def _through_dlpack(value: Any) -> dlpack.Export:
    try:
        if value.__dlpack_device__()[0] not in dlpack.GPU_DEVICES:
            raise BufferError("it is on the CPU; make it a NumPy array")
        return dlpack.export(value, _LEGACY_STREAM)
    except BufferError as error:
        raise TypingError(f"cannot capture a {type(value).__name__}: {error}") from None


def _through_interface(value: Any) -> dlpack.Export:
    interface = value.__cuda_array_interface__
    dtype, shape = np.dtype(interface["typestr"]), tuple(interface["shape"])
    strides = tuple(interface.get("strides") or dlpack.byte_strides(shape, None, dtype.itemsize))
    element, (address, readonly) = (from_dtype(dtype), dtype.itemsize, 0), interface["data"]
    return dlpack.Export(address, shape, strides, element, bool(readonly), None)


def _replacing_globals(typeof_global: Callable[..., None]) -> Callable[..., None]:
    def typeof_replacement(inferer: Any, statement: Any, target: Any, variable: Any) -> None:
        variable.value = _replaced(variable.value)
        typeof_global(inferer, statement, target, variable)

    return typeof_replacement


# A module's attribute is fetched once to type it and again to lower it.


def _typing_replacements(resolve: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda context, value: resolve(context, _replaced(value))


def _lowering_replacements(lower: Callable[..., Any]) -> Callable[..., Any]:
    def lower_replacement(context: Any, builder: Any, ty: Any, val: Any) -> Any:
        return lower(context, builder, ty, _replaced(val) if isinstance(ty, types.Array) else val)

    return lower_replacement
