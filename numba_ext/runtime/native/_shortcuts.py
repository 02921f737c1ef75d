"""Faster ways for the packer to read PyTorch's and CuPy's arrays than through Python attributes.

PyTorch's getters are its stable C interface. Every other shortcut is found on sample arrays, and
used only if it gives their known answers. Without one, the packer uses DLPack or the attributes.
"""

import ctypes
import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

_log = logging.getLogger("numba_ext")
_WORD = 8
_GETTERS = "dtype device_type device_index dim sizes strides data_ptr storage_offset storage_size"


def torch_functions(torch: Any) -> tuple[int, tuple[int, ...]] | tuple[()]:
    """Return where a Python tensor holds ATen's, and the addresses of torch.c's functions.

    The result is empty if they are missing, or give a wrong answer for a sample.
    """
    offset = object.__basicsize__
    try:
        library = ctypes.CDLL(
            str(Path(torch.__file__).with_name("lib") / "libtorch_cpu.so"), os.RTLD_NOLOAD
        )
        tests = (
            library._ZN2at6native6is_negERKNS_6TensorE,
            library._ZN2at6native7is_conjERKNS_6TensorE,
        )
        getters = [library[f"aoti_torch_get_{name}"] for name in _GETTERS.split()]
        for test in tests:
            test.restype, test.argtypes = ctypes.c_bool, [ctypes.c_void_p]
        plain = torch.zeros(1, dtype=torch.complex64, device="cpu")
        samples = plain, plain.conj(), plain.conj().imag
        if all(
            ctypes.c_void_p.from_address(id(sample) + offset).value == sample._cdata
            and [test(id(sample) + offset) for test in tests] == [sample.is_neg(), sample.is_conj()]
            for sample in samples
        ):
            functions = (ctypes.cast(each, ctypes.c_void_p) for each in (*tests, *getters))
            return offset, tuple(each.value or 0 for each in functions)
    except (AttributeError, OSError, RuntimeError) as error:
        _log.debug("PyTorch's tensors will be read through DLPack: %s", error)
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
