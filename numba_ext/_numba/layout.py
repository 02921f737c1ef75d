"""How numba-cuda lays values out in memory."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from llvmlite import ir
from numba.cuda.descriptor import cuda_target

from numba_ext._numba.names import Type

_measured: dict[str, tuple[int, int]] = {}


class Field(NamedTuple):
    name: str
    numba_type: Type
    position: int
    offset: int


def value_type(numba_type: Type) -> ir.Type:
    """In a variable."""
    return _model(numba_type).get_value_type()


def data_type(numba_type: Type) -> ir.Type:
    """In an array or a record."""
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


def fields_of(numba_type: Type, as_data: bool = False) -> list[Field]:
    """Of a tuple, an array or any other type that is held as a struct. Else empty."""
    model = _model(numba_type)
    llvm_type = model.get_data_type() if as_data else model.get_value_type()
    if isinstance(llvm_type, ir.ArrayType) and hasattr(model, "_elem_model"):
        members = [(f"f{index}", numba_type.dtype) for index in range(llvm_type.count)]
    elif isinstance(llvm_type, ir.BaseStructType) and hasattr(model, "_members"):
        members = list(zip(model._fields, model._members, strict=True))
    else:
        return []
    offsets = list(offsets_in(llvm_type))
    if len(members) != len(offsets):
        return []  # An extension's model with a layout of its own.
    placed = enumerate(zip(members, offsets, strict=True))
    return [Field(*member, position, offset) for position, (member, offset) in placed]


def _model(numba_type: Type) -> Any:
    return cuda_target.target_context.data_model_manager[numba_type]


def _measure(llvm_type: ir.Type) -> tuple[int, int]:
    # Each question makes llvmlite parse a module.
    if (key := str(llvm_type)) not in _measured:
        context = cuda_target.target_context
        _measured[key] = context.get_abi_sizeof(llvm_type), context.get_abi_alignment(llvm_type)
    return _measured[key]
