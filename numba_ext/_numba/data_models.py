"""How numba-cuda lays values out in memory, and how to tell it of a new type."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.cuda.datamodel.models import TupleModel
from numba.cuda.descriptor import cuda_target
from numba.cuda.extending import lower_cast, register_model
from numba.cuda.typeconv import Conversion

from numba_ext._numba.api import Type

__all__ = ["Conversion", "TupleModel", "lower_cast", "register_model"]

_measured: dict[str, tuple[int, int]] = {}


class Field(NamedTuple):
    name: str
    numba_type: Type
    position: int
    offset: int


def value_type(numba_type: Type) -> ir.Type:
    """Return the LLVM type that a value has in a variable."""
    return _model(numba_type).get_value_type()


def data_type(numba_type: Type) -> ir.Type:
    """Return the LLVM type that a value has in an array or a record."""
    return _model(numba_type).get_data_type()


def size_of(llvm_type: ir.Type) -> int:
    return _measure(llvm_type)[0]


def offsets_in(aggregate: ir.Type) -> Iterator[int]:
    end = 0
    for member in aggregate.elements:
        size, alignment = _measure(member)
        start = end + -end % alignment
        yield start
        end = start + size


@functools.lru_cache(1024)
def fields_of(numba_type: Type, as_data: bool = False) -> tuple[Field, ...]:
    """Return the members of a tuple, an array or any other type that is held as a struct."""
    model = _model(numba_type)
    llvm_type = model.get_data_type() if as_data else model.get_value_type()
    if isinstance(llvm_type, ir.ArrayType) and hasattr(model, "_elem_model"):
        members = [(f"f{index}", numba_type.dtype) for index in range(llvm_type.count)]
    elif isinstance(llvm_type, ir.BaseStructType) and hasattr(model, "_members"):
        members = list(zip(model._fields, model._members, strict=True))
    else:
        return ()
    offsets = list(offsets_in(llvm_type))
    if len(members) != len(offsets):
        return ()  # An extension's model with a layout of its own.
    placed = enumerate(zip(members, offsets, strict=True))
    return tuple(Field(*member, position, offset) for position, (member, offset) in placed)


def argument_dtypes(numba_type: Type) -> list[np.dtype]:
    """Return the machine values that a kernel is passed for a type."""
    context = cuda_target.target_context
    # Asking the context for a size loads libNVVM, which a kernel from the cache has no use for.
    usual = {"float": "f4", "double": "f8", "i8": "u1", "i16": "u2", "i32": "u4", "i64": "u8"}
    return [
        np.dtype(
            usual.get("i64" if isinstance(field, ir.PointerType) else str(field))
            or f"u{context.get_abi_sizeof(field)}"
        )
        for field in context.get_arg_packer([numba_type]).argument_types
    ]


def _model(numba_type: Type) -> Any:
    return cuda_target.target_context.data_model_manager[numba_type]


def _measure(llvm_type: ir.Type) -> tuple[int, int]:
    # Each question makes llvmlite parse a module.
    if (key := str(llvm_type)) not in _measured:
        context = cuda_target.target_context
        _measured[key] = context.get_abi_sizeof(llvm_type), context.get_abi_alignment(llvm_type)
    return _measured[key]
