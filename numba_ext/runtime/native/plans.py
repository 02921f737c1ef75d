"""Teaching the native packer to repeat a launch that the Python path has checked."""

import functools
import itertools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from numba_ext import _abi
from numba_ext._numba import memory
from numba_ext._numba.api import Type, types
from numba_ext._numba.constant_type import ConstantType
from numba_ext.runtime import contexts, streams
from numba_ext.runtime.arguments import placement, readers
from numba_ext.runtime.arguments.arrays import Array, element_of
from numba_ext.runtime.arguments.binding import Parameters
from numba_ext.runtime.native import _packer as packer
from numba_ext.runtime.native import _shortcuts


# Both follow packer.h. An enum takes too long to create for a first launch.
class _Read:
    NONE, INT, FLOAT, COMPLEX, TUPLE = range(5)
    NUMPY_SIGNED, NUMPY_UNSIGNED, NUMPY_BITS, NUMBA, TORCH, CUPY = range(5, 11)


class _Convert:
    COPY, CHECKED_INT, INT_TO_FLOAT32, INT_TO_FLOAT64, FLOAT64_TO_FLOAT32 = range(5)


_BUILTIN_READERS = {
    type(None): (_Read.NONE, 8),
    bool: (_Read.INT, 8),
    int: (_Read.INT, 8),
    float: (_Read.FLOAT, 8),
    complex: (_Read.COMPLEX, 16),
}
_NUMPY_READERS = {
    "i": _Read.NUMPY_SIGNED,
    "u": _Read.NUMPY_UNSIGNED,
    "b": _Read.NUMPY_UNSIGNED,
    "f": _Read.NUMPY_BITS,
    "c": _Read.NUMPY_BITS,
}
# In the order of launch.c's `driver`.
_DRIVER_FUNCTIONS = (
    "cuCtxGetId",
    "cuLaunchKernel",
    "cuStreamGetFlags",
    "cuStreamIsCapturing",
    "cuEventRecord",
    "cuStreamWaitEvent",
    "cuStreamGetCtx",
)
_MAX_TYPES = 96  # read.c's MAX_READERS
_MAX_ELEMENTS = 2**21  # read.c gives the codes from here on to PyTorch's dtypes.
_INT64_MAX = 2**63 - 1

Step = tuple[int, int, int, int, int, int]
"""The conversion, the source word, the offset and size in the buffer, and an integer's range."""

_is_readable: dict[type, bool] = {}
_element_codes: dict[tuple[Type, int, int], int] = {}
_unused_codes = itertools.count()


def table_for(parameters: Parameters) -> packer.Table:
    # No launch can take `...`, so the packer declines one that leaves out such an argument.
    defaults = tuple(parameters.default_of.get(name, ...) for name in parameters.names)
    are_constant = bytes(parameters.are_constant)
    return packer.Table(parameters.names, defaults, are_constant, parameters.positional_count)


def teach(
    table: packer.Table,
    values: tuple[Any, ...],
    leaves: Sequence[tuple[str, Type, Any]],
    parameters: Sequence[_abi.Parameter],
    **facts: object,
) -> bool:
    """Leave a plan for arguments of the same kinds as `values`, if the packer can read them."""
    _explain_arrays()
    for value, parameter in zip(values, parameters, strict=True):
        if isinstance(parameter.type, ConstantType):
            _introduce_constant(value)
        elif not _introduce(value):
            return False
    fields = [field for parameter in parameters for field in parameter.fields]
    steps: list[Step] = []
    word = 0
    for _, numba_type, value in leaves:
        if isinstance(numba_type, ConstantType):
            continue
        if isinstance(value, Array):
            count = words = len(_abi.array_fields(len(value.shape)))
            steps.append((_Convert.COPY, word, fields[0].offset, 8 * count, 0, 0))
        else:
            count = 2 if isinstance(numba_type, types.Complex) else 1
            words = 2 if isinstance(value, complex) else 1
            scalar_steps = _scalar_steps(value, word, fields[:count])
            # A bfloat16 field holds bits, and looks like a uint16.
            if not scalar_steps or numba_type == types.bfloat16:
                return False
            steps += scalar_steps
        word += words
        del fields[:count]
    return table.learn(values, _joined(steps), _abi.buffer_size(parameters), **facts)


@functools.cache
def _explain_arrays() -> None:
    """Tell the packer whom to ask about dtypes, and in which order to read an array's fields.

    It is the kernel's order, so that one copy moves them.
    """
    packer.set_dtype_describer(_describe_dtype)
    roles = [field.role for field in _abi.array_fields(1)]
    assert roles[-2:] == ["shape", "strides"]
    packer.set_array_layout(*map(roles.index, ("size", "itemsize", "data", "shape")))


def _describe_dtype(dtype: Any) -> tuple[int, int, int, Any, tuple[str, ...] | None] | None:
    """Return what dtypes.c keeps of a NumPy or PyTorch dtype, or None if kernels cannot use it.

    Dtypes share a code if they give the same Numba type. Comparing equal would not do: such records
    can still differ in alignment.
    """
    try:
        element = (element_of if isinstance(dtype, np.dtype) else readers.torch_element)(dtype)
    except TypeError:
        return None
    if element not in _element_codes:
        _element_codes.setdefault(element, next(_unused_codes))
    code, (_, itemsize, alignment) = _element_codes[element], element
    names = getattr(dtype, "names", None)
    return (code, itemsize, alignment, dtype, names) if code < _MAX_ELEMENTS else None


def _joined(steps: list[Step]) -> tuple[Step, ...]:
    """Return the steps, with copies that are neighbours in both source and buffer made one."""
    joined = steps[:1]
    for step in steps[1:]:
        conversion, word, offset, size, *_ = joined[-1]
        if conversion == step[0] == _Convert.COPY and (
            (8 * step[1], step[2]) == (8 * word + size, offset + size)
        ):
            joined[-1] = (conversion, word, offset, size + step[3], 0, 0)
        else:
            joined.append(step)
    return tuple(joined)


def _scalar_steps(value: Any, word: int, fields: list[_abi.Field]) -> list[Step]:
    """Return the steps that put a scalar in its fields.

    There are none for the rarer conversions, which stay on the Python path.
    """
    dtype, offset, size = fields[0].dtype, fields[0].offset, fields[0].dtype.itemsize
    is_complex = isinstance(value, complex | np.complexfloating)
    if is_complex != (len(fields) == 2):
        return []
    if value is None:
        return [(_Convert.COPY, word, offset, size, 0, 0)]
    if isinstance(value, int | np.integer | np.bool_):
        if int(value) > _INT64_MAX:
            return [(_Convert.COPY, word, offset, size, 0, 0)] if dtype == np.uint64 else []
        if dtype.kind in "iub":
            low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            return [(_Convert.CHECKED_INT, word, offset, size, low, min(high, _INT64_MAX))]
        conversion = {4: _Convert.INT_TO_FLOAT32, 8: _Convert.INT_TO_FLOAT64}.get(size)
        return [] if conversion is None else [(conversion, word, offset, size, 0, 0)]
    source = np.asarray(value).real.dtype
    if source == dtype:
        return [(_Convert.COPY, word, offset, size * len(fields), 0, 0)]
    if source == np.float64 and dtype == np.float32:
        narrow = _Convert.FLOAT64_TO_FLOAT32
        return [(narrow, word + n, field.offset, size, 0, 0) for n, field in enumerate(fields)]
    return []


def _introduce(value: Any) -> bool:
    """Register the type of a value, and of what is in it. Returns whether all can be read."""
    if not _introduce_type(value):
        return False
    if isinstance(value, tuple):
        return all(map(_introduce, value))
    if type(value) is memory.DeviceNDArray and value.stream:
        introduce_stream(value.stream)
    return True


def _introduce_constant(value: Any) -> None:
    """Register the types of a constant's numbers and tuples. The packer needs no others'."""
    if _reader_for(value) and _introduce_type(value) and isinstance(value, tuple):
        for item in value:
            _introduce_constant(item)


def _introduce_type(value: Any) -> bool:
    kind = type(value)
    if kind not in _is_readable and len(_is_readable) < _MAX_TYPES:
        reader = _reader_for(value)
        _is_readable[kind] = reader is not None
        if reader is not None:
            packer.add_reader(kind, *reader)
    return _is_readable.get(kind, False)


def _reader_for(value: Any) -> tuple[int, int] | None:
    """Return the packer's method and size for reading values of this type, or None.

    Subclasses of array types may override what the packer reads, so they get None.
    """
    kind = type(value)
    if kind in _BUILTIN_READERS:
        return _BUILTIN_READERS[kind]
    if isinstance(value, tuple):
        return _Read.TUPLE, 0
    if isinstance(value, np.generic) and kind is value.dtype.type:
        method = _NUMPY_READERS.get(value.dtype.kind)
        return None if method is None else (method, value.itemsize)
    if kind is memory.DeviceNDArray:
        return _Read.NUMBA, 0
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and kind in (torch.Tensor, torch.nn.Parameter) and _connect_torch():
        return _Read.TORCH, 0
    if cupy and kind is cupy.ndarray and _connect_cupy():
        return _Read.CUPY, 0
    return None


def introduce_stream(stream: Any) -> None:
    kind = type(stream)
    if kind not in packer.stream_access and len(packer.stream_access) < _MAX_TYPES:
        if access := streams.access_to(stream):
            packer.stream_access[kind] = access
        elif hasattr(kind, "__cuda_stream__"):
            packer.stream_access[kind] = None


@functools.cache
def connect_driver() -> None:
    packer.set_driver(*map(contexts.address_of, _DRIVER_FUNCTIONS), streams.DEFAULT)
    packer.set_numba_check(_check_numba_array)


def _check_numba_array(value: Any) -> tuple[int, int] | None:
    """Check a Numba array's placement for the packer, and return the mark that this leaves.

    None makes the packer decline, and the Python path then says what is wrong.
    """
    try:
        placement.check(readers.from_numba(value), contexts.current())
    except TypeError:
        return None
    return memory.checked_mark(value)


@functools.cache
def _connect_cupy() -> bool:
    exported = getattr(sys.modules.get("cupy_backends.cuda.stream"), "__pyx_capi__", {})
    offsets = _shortcuts.cupy_offsets(sys.modules["cupy"])
    current_stream = exported.get("get_stream_ptr") or exported.get("get_current_stream_ptr")
    return packer.set_cupy(current_stream, *offsets)


@functools.cache
def _connect_torch() -> bool:
    torch = sys.modules["torch"]
    exchange = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
    return packer.set_torch(exchange, *_shortcuts.torch_functions(torch))
