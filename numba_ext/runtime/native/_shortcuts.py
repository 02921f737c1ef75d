"""Faster ways for the packer to read PyTorch's and CuPy's arrays than through Python attributes.

PyTorch's getters are its stable C interface. Every other shortcut is found on sample arrays, and
used only if it gives their known answers. Without one, the packer uses DLPack or the attributes.
"""

import ctypes
import functools
import logging
import operator
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

_log = logging.getLogger("numba_ext")
_WORD = 8
_GETTERS = "dtype device_type device_index dim sizes strides data_ptr storage_offset storage_size"
_PLAIN_KEYS = "CPU", "CUDA", "AutogradCUDA", "ADInplaceOrView", "AutocastCPU", "AutocastCUDA"
_MOST_TENSOR_BYTES = 208


def torch_functions(torch: Any) -> tuple[int, int, int, tuple[int, ...]] | tuple[()]:
    """Return what torch.c needs to read a tensor directly, or nothing if it cannot be found.

    That is where a Python tensor holds ATen's, where that holds its dispatch keys, the keys that a
    plain tensor may have, and the addresses of the getters.
    """
    offset = object.__basicsize__
    try:
        library = ctypes.CDLL(
            str(Path(torch.__file__).with_name("lib") / "libtorch_cpu.so"), os.RTLD_NOLOAD
        )
        getters = [library[f"aoti_torch_get_{name}"] for name in _GETTERS.split()]
        plain = torch.zeros(1, dtype=torch.complex64, device="cpu")
        samples = plain, plain.conj(), plain.conj().imag
        keys = {each._cdata: torch._C._dispatch_keys(each).raw_repr() for each in samples}
        if [_word(id(each) + offset) for each in samples] == list(keys):
            places = range(0, _MOST_TENSOR_BYTES, _WORD)
            keys_offset = next(
                at for at in places if all(_word(tensor + at) == keys[tensor] for tensor in keys)
            )
            sets = (torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, x)) for x in _PLAIN_KEYS)
            plain_keys = functools.reduce(operator.or_, sets).raw_repr()
            addresses = (ctypes.cast(each, ctypes.c_void_p).value or 0 for each in getters)
            return offset, keys_offset, plain_keys, tuple(addresses)
    except (AttributeError, OSError, RuntimeError, StopIteration) as error:
        _log.debug("PyTorch's tensors will be read through DLPack: %r", error)
    return ()


def _word(address: int) -> int:
    return ctypes.c_int64.from_address(address).value


def _only_offset(holder: object, matches: Callable[[int], bool], step: int = _WORD) -> int:
    offsets = range(object.__basicsize__, type(holder).__basicsize__ - step + 1, step)
    (offset,) = (each for each in offsets if matches(id(holder) + each))
    return offset


def _vector_offset(array: Any, items: tuple[int, ...]) -> int:
    """Return the offset in `array` of the std::vector that holds `items`.

    A std::vector starts with the addresses of its first item and of its end.
    """
    last_word = id(array) + type(array).__basicsize__ - _WORD

    def matches(address: int) -> bool:
        start = _word(address)
        spans = address < last_word and _word(address + _WORD) - start == _WORD * len(items)
        is_heap = spans and start >= 2**16 and start % 16 == 0
        return is_heap and all(_word(start + _WORD * n) == item for n, item in enumerate(items))

    return _only_offset(array, matches)


def cupy_offsets(cupy: Any) -> tuple[int, ...]:
    """Return where CuPy's objects keep six fields, or six zeros if they cannot be found.

    The fields are an array's data, dtype, shape and strides, and its data's address and device.
    """
    device, shape, strides = 0x5A5A5A, (2, 3, 5, 7, 11), (16, 32, 96, 480, 3360)
    try:
        # Nothing is allocated, and the GPU is not touched.
        nowhere = cupy.cuda.UnownedMemory(2**44, 2**20, None, device_id=device)
        data = cupy.cuda.MemoryPointer(nowhere, 256)
        array = cupy.ndarray(shape, "int16", data, strides)
        return (
            _only_offset(array, lambda at: _word(at) == id(array.data)),
            _only_offset(array, lambda at: _word(at) == id(array.dtype)),
            _vector_offset(array, shape),
            _vector_offset(array, strides),
            _only_offset(data, lambda at: _word(at) == data.ptr),
            _only_offset(data, lambda at: ctypes.c_int32.from_address(at).value == device, step=4),
        )
    except (AttributeError, RuntimeError, TypeError, ValueError) as error:
        _log.debug("CuPy's arrays will be read through Python: %s", error)
        return (0,) * 6
