"""Reading the arrays of every library, as they are at the moment of a launch."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from cuda.core import Buffer
from cuda.core.utils import StridedMemoryView

from numba_ext._numba import dlpack, memory
from numba_ext._numba.api import Type, config, has_cuda_interface, has_own_typing, typeof
from numba_ext._numba.constant_type import ConstantType
from numba_ext._numba.type_kinds import tuple_like
from numba_ext.runtime import streams
from numba_ext.runtime.arguments.arrays import Array, element_of, host_array

_SCALARS = (int, float, complex, np.number, type(None), ConstantType)
_BUILT_IN = (np.ndarray, np.void, memory.DeviceNDArrayBase)
_EXPORT_ERRORS = (BufferError, NotImplementedError, RuntimeError, ValueError)
_JAX_CALLBACKS = "jax.experimental.buffer_callback"


def _from_numpy(value: np.ndarray | np.void) -> Array:
    array = host_array(value)
    if isinstance(value, memory.DeviceNDArrayBase) and value.base is not None:
        # Mapped and managed arrays may be sliced or copied, so go by the host's address for now.
        array.host, array.readonly = None, False
        array.stream = streams.handle_of(getattr(value, "stream", 0))
    return array


def from_numba(value: Any) -> Array:
    element = element_of(value.dtype)
    array = Array(
        value.shape, value.strides, *element, source=value, address=memory.address_of(value)
    )
    array.is_record = isinstance(value, memory.DeviceRecord)
    array.stream = streams.handle_of(value.stream)
    return array


@functools.cache
def torch_element(dtype: Any) -> tuple[Type, int, int]:
    """Return the Numba type, size and alignment of a tensor's item."""
    if element := dlpack.element_named(str(dtype).removeprefix("torch.")):
        return element
    raise TypeError(f"has dtype {dtype}, which kernels cannot use")


def describe_tensor(tensor: Any) -> Array:
    """Read a PyTorch tensor's layout and address, on whatever device it is."""
    for is_lazy, what, remedy in (
        (tensor.is_conj(), "conjugated", "resolve_conj"),
        (tensor.is_neg(), "negated", "resolve_neg"),
    ):
        if is_lazy:
            raise TypeError(f"is a lazily {what} view; pass tensor.{remedy}()")
    element, itemsize, alignment = torch_element(tensor.dtype)
    try:
        address, strides = tensor.data_ptr(), tuple(step * itemsize for step in tensor.stride())
        shape, storage = tuple(tensor.shape), tensor.untyped_storage()
        storage_end = storage.data_ptr() + storage.nbytes()
    except RuntimeError as error:
        raise TypeError(f"is not a plain strided tensor ({error})") from None
    array = Array(shape, strides, element, itemsize, alignment, source=tensor, address=address)
    if array.size and array.byte_bounds()[1] > storage_end:
        raise TypeError("has no storage for its items; it was freed or shrunk")
    return array


def _from_torch(tensor: Any) -> Array:
    if not tensor.is_cuda:
        raise TypeError(
            f"is a tensor on the {tensor.device.type} device, expected one on the GPU; "
            "move it with .cuda()"
        )
    array = describe_tensor(tensor)
    array.device_id, array.follows_current_stream = tensor.get_device(), True
    return array


def _from_cupy(value: Any) -> Array:
    element = element_of(value.dtype)
    array = Array(value.shape, value.strides, *element, source=value, address=value.data.ptr)
    array.device_id, array.follows_current_stream = value.data.device_id, True
    return array


def current_stream(array: Array, device_id: int) -> int:
    """Return PyTorch's or CuPy's current stream on the launch's GPU, for an array that follows it.

    An empty array may be on another GPU.
    """
    if is_tensor(array.source):
        handle = sys.modules["torch"].cuda.current_stream(device_id).cuda_stream
    else:
        handle = sys.modules["cupy"].cuda.get_current_stream().ptr
    return int(handle) or streams.LEGACY


def _from_view(view: StridedMemoryView) -> Array:
    if not view.is_device_accessible:
        raise TypeError("is a view of CPU memory, expected GPU memory or a NumPy array")
    if view.dtype is None:
        raise TypeError("is a view with no dtype")
    shape = tuple(view.shape)
    strides = dlpack.byte_strides(shape, view.strides, view.dtype.itemsize)
    return Array(
        shape, strides, *element_of(view.dtype), view.readonly, source=view, address=view.ptr
    )


def _from_buffer(buffer: Buffer) -> Array:
    element = element_of(np.dtype(np.uint8))
    return Array((buffer.size,), (1,), *element, source=buffer, address=int(buffer.handle))


def _from_dlpack(value: Any) -> Array:
    """Read an array without making any stream wait, where its producer allows that."""

    def read() -> Array:
        with contextlib.suppress(*_EXPORT_ERRORS):
            return _exported(value, dlpack.NO_STREAM)
        return _exported(value, streams.LEGACY)

    try:
        return _lent(value, read)
    except _EXPORT_ERRORS as error:
        if hasattr(type(value), "__cuda_array_interface__"):  # DLPack lacks some dtypes.
            return _from_interface(value)
        raise _not_exported(error) from None


def _from_jax(value: Any) -> Array:
    """Read one of JAX's arrays. Its interface names no stream, so it is lent through DLPack."""

    def read() -> Array:
        # JAX hands DLPack's -1, "no stream", to the driver as if it were one.
        # Its interface lacks bfloat16 and float8.
        with contextlib.suppress(AttributeError, TypeError):
            return _from_interface(value)
        return _exported(value, streams.LEGACY)

    try:
        array = _lent(value, read)
    except _EXPORT_ERRORS as error:
        raise _not_exported(error) from None
    array.readonly = True  # JAX shares and caches its arrays' values, and DLPack does not say so.
    return array


def _from_jax_buffer(value: Any) -> Array:
    """Read what `buffer_callback` is given. It says if it is writable, but ignores streams."""
    array = _from_dlpack(value)
    array.hand_over, array.has_unknown_stream = None, True
    return array


def _lent(value: Any, read: Callable[[], Array]) -> Array:
    """Return what `read` makes of a DLPack producer, with its device and its way to hand over."""
    device_type, device_id = value.__dlpack_device__()
    if device_type not in dlpack.GPU_DEVICES:
        raise TypeError("is on the CPU, expected GPU memory or a NumPy array")
    array = read()
    array.device_id = device_id if device_type == dlpack.CUDA else None
    # An empty array has no work to wait for, and may be on a GPU that our stream is not of.
    array.hand_over = functools.partial(dlpack.export, value) if array.size else None
    return array


def _exported(value: Any, stream: int) -> Array:
    export = dlpack.export(value, stream)
    description = export.shape, export.strides, *export.element, export.readonly
    return Array(*description, source=export, address=export.address)


def _not_exported(error: Exception) -> TypeError:
    return TypeError(f"cannot be exported through DLPack ({error})")


def _from_interface(value: Any) -> Array:
    try:
        interface = value.__cuda_array_interface__
        address, readonly = interface["data"]
        shape = tuple(map(int, interface["shape"]))
        dtype = np.dtype(interface["typestr"])
        if dtype.kind == "V" and interface.get("descr"):
            dtype = np.lib.format.descr_to_dtype(interface["descr"])
        given = interface.get("strides") or dlpack.byte_strides(shape, None, dtype.itemsize)
        strides = tuple(map(int, given))
        if len(strides) != len(shape) or min(shape, default=0) < 0:
            raise ValueError(f"shape {shape}, strides {strides}")
    except (KeyError, RuntimeError, TypeError, ValueError) as error:
        raise TypeError(f"has an invalid __cuda_array_interface__ ({error!r})") from None
    if interface.get("mask") is not None:
        raise TypeError("has a mask, which a kernel cannot see")
    element = element_of(dtype)
    array = Array(shape, strides, *element, bool(readonly), source=value, address=int(address or 0))
    if config.CUDA_ARRAY_INTERFACE_SYNC and interface.get("stream") is not None:
        array.stream = int(interface["stream"]) or streams.LEGACY
    return array


def is_tensor(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


@functools.lru_cache(maxsize=256)
def _reader_for(kind: type) -> Callable[[Any], Array] | None:
    # A library that is not imported has made no arrays.
    readers: list[tuple[Any, Callable[[Any], Array]]] = [
        (np.ndarray | np.void, _from_numpy),
        (memory.DeviceNDArrayBase, from_numba),
        (getattr(sys.modules.get("torch"), "Tensor", ()), _from_torch),
        (getattr(sys.modules.get("cupy"), "ndarray", ()), _from_cupy),
        (StridedMemoryView, _from_view),
        (Buffer, _from_buffer),
        (getattr(sys.modules.get(_JAX_CALLBACKS), "Buffer", ()), _from_jax_buffer),
    ]
    return next((reader for base, reader in readers if issubclass(kind, base)), None)


def describe(value: Any) -> Array | None:
    """Return `value` as an `Array`, or None if it is no array. This asks nothing of the driver."""
    if reader := _reader_for(value.__class__):
        return reader(value)
    if hasattr(value, "__dlpack__") and hasattr(value, "__dlpack_device__"):
        is_jax = isinstance(value, getattr(sys.modules.get("jax"), "Array", ()))
        return _from_jax(value) if is_jax else _from_dlpack(value)
    if has_cuda_interface(value):
        return _from_interface(value)
    return None


def resolve(value: Any, keeps_own_types: bool = False) -> Any:
    """Return `value` with every array in it replaced by an `Array`.

    With `keeps_own_types`, one that an extension has typed keeps that type, for its handler.
    """
    if isinstance(value, _SCALARS):
        return value
    if isinstance(value, tuple):
        return tuple_like(value, (resolve(item, keeps_own_types) for item in value))
    if isinstance(value, memory.ArgHint):
        directions = memory.hint_directions(value)
        resolved = value if directions is None else resolve(value.value, keeps_own_types)
        if directions and isinstance(resolved, Array):
            resolved.copies_in = directions[0]
            resolved.copies_back &= directions[1]
        return resolved
    array = describe(value)
    if array and keeps_own_types and not isinstance(value, _BUILT_IN) and has_own_typing(value):
        array.own_type = typeof(value)
    return array or value


def flattened(resolved: Iterable[Any]) -> Iterator[Any]:
    """Yield resolved values, with each tuple's items in its place, at any depth."""
    for value in resolved:
        if isinstance(value, tuple):
            yield from flattened(value)
        else:
            yield value


def arrays_among(resolved: Iterable[Any]) -> list[Array]:
    return [each for each in flattened(resolved) if isinstance(each, Array)]
