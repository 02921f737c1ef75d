"""Refusing memory that a kernel would fault on, since a fault ends the context."""

from cuda.bindings import driver

from numba_ext._numba import memory
from numba_ext.runtime.arguments.arrays import Array
from numba_ext.runtime.contexts import Context

_Attribute = driver.CUpointer_attribute
_NUMBA_ARRAYS = (memory.DeviceNDArray, memory.DeviceRecord)


def check_alignment(array: Array) -> None:
    if not array.is_aligned():
        raise TypeError(
            f"is not aligned to the {array.alignment} B that {array.element} needs; pass a copy"
        )


def check(array: Array, context: Context) -> None:
    """Raise TypeError unless an array is aligned, and in memory that the context's GPU can reach.

    It is for arrays that claim to be there, not for host arrays. One in pinned memory is given the
    GPU's address for it, which is not always the host's.
    """
    is_empty = 0 in array.shape
    if not is_empty:
        if not array.address:
            raise TypeError("has no storage")
        check_alignment(array)
    if array.device_id is not None:
        if not is_empty:
            _check_device(array.device_id, context)
        return
    is_numba = isinstance(array.source, _NUMBA_ARRAYS)
    if is_numba and memory.checked_mark(array.source) == (array.address, context.serial):
        return
    if not is_empty:
        first, end = array.byte_bounds()
        _reach(end - 1, context)
        if shift := _reach(first, context) - first:
            array.address += shift
            return  # A mark would have the packer use the host's address.
    # An empty view proves nothing about memory that it may share with other arrays.
    if is_numba and not (is_empty and array.address):
        memory.mark_checked(array.source, context.serial)


def _check_device(device_id: int, context: Context) -> None:
    if device_id != context.device_id:
        raise TypeError(
            f"is on GPU {device_id}, but the launch is on GPU {context.device_id}; "
            "make its GPU current, or copy it"
        )


def _reach(address: int, context: Context) -> int:
    """Return the address by which the context's GPU reaches this one, or raise TypeError."""

    def ask(attribute: object) -> int | None:
        status, answer = driver.cuPointerGetAttribute(attribute, address)
        return int(answer) if status == driver.CUresult.CUDA_SUCCESS else None

    kind = ask(_Attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE) if 0 < address < 2**64 else None
    if kind is None:
        raise TypeError(
            f"reaches address {address:#x}, which is not GPU memory: it is on the CPU, "
            "was freed, or belongs to a closed context"
        )
    if kind == driver.CUmemorytype.CU_MEMORYTYPE_HOST:
        if not (mapped := ask(_Attribute.CU_POINTER_ATTRIBUTE_DEVICE_POINTER)):
            raise TypeError(f"is in pinned memory that is not mapped for GPU {context.device_id}")
        return mapped
    if not ask(_Attribute.CU_POINTER_ATTRIBUTE_IS_MANAGED):
        _check_device(ask(_Attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) or 0, context)
    return address
