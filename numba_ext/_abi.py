"""What a launch owes a kernel: its parameter buffer, field by field, and its `LaunchNeeds`."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from numba_ext._numba.api import Type, types

_ADDRESS = np.dtype(np.uint64)
_INDEX = np.dtype(np.int64)


class LaunchNeeds(NamedTuple):
    """What a kernel's code requires of its block."""

    threads: int = 0
    """The only block that will do is (threads, 1, 1). With 0, any will."""
    reserved_shared: int = 0
    """Bytes of dynamic shared memory that a launch must add to the user's."""
    owner: str = ""
    """What messages name as the cause."""
    feature: str = ""
    """The public module that the owner is from."""


class ArrayField(NamedTuple):
    """One of the fields that an array is passed as. Strides are in bytes."""

    role: str
    axis: int | None = None

    @property
    def suffix(self) -> str:
        """What follows the array's name in the field's."""
        return f".{self.role}" if self.axis is None else f".{self.role}[{self.axis}]"

    @property
    def is_zero(self) -> bool:
        """Whether it points to one of Numba's objects on the host, and so is null in a kernel."""
        return self.role in ("meminfo", "parent")

    @property
    def dtype(self) -> np.dtype:
        return _ADDRESS if self.is_zero or self.role == "data" else _INDEX


@functools.cache
def array_fields(ndim: int) -> tuple[ArrayField, ...]:
    """Return the fields of an array, in order. Nothing else states this layout."""
    head = map(ArrayField, ("meminfo", "parent", "size", "itemsize", "data"))
    return *head, *(ArrayField(role, n) for role in ("shape", "strides") for n in range(ndim))


@dataclass(frozen=True)
class Field:
    """One parameter of the compiled entry point. `offset` is from the start of the buffer."""

    name: str
    dtype: np.dtype
    offset: int


@dataclass(frozen=True)
class Parameter:
    """One Python parameter, with its Numba type and the fields that it is flattened into."""

    name: str
    type: Type
    fields: tuple[Field, ...]


def flatten(name: str, numba_type: Type) -> Iterator[tuple[str, np.dtype]]:
    """The name and dtype of each field of a value, in order."""
    if isinstance(numba_type, types.Array):
        yield from ((name + field.suffix, field.dtype) for field in array_fields(numba_type.ndim))
    elif isinstance(numba_type, types.BaseTuple):
        for index, item in enumerate(numba_type):
            yield from flatten(f"{name}[{index}]", item)
    elif isinstance(numba_type, types.Omitted):
        return  # A constant is in the code.
    elif isinstance(numba_type, types.Complex):
        yield from flatten(f"{name}.real", numba_type.underlying_float)
        yield from flatten(f"{name}.imag", numba_type.underlying_float)
    elif isinstance(numba_type, types.EnumMember):
        yield from flatten(name, numba_type.dtype)
    elif isinstance(numba_type, types.Boolean | types.Integer | types.Float):
        yield name, np.dtype(numba_type.name)
    elif isinstance(numba_type, types.NPDatetime | types.NPTimedelta):
        yield name, _INDEX
    else:
        # Pointers, records (by address), bfloat16 (as its bits), None and extension types.
        from numba_ext._numba.data_models import argument_dtypes  # The simulator lacks this.

        dtypes = argument_dtypes(numba_type)
        for index, dtype in enumerate(dtypes):
            yield (name if len(dtypes) == 1 else f"{name}.{index}"), dtype


def lay_out(names: Iterable[str], numba_types: Iterable[Type]) -> tuple[Parameter, ...]:
    """Return the parameters, with every field placed at the next multiple of its own size."""
    parameters = []
    end = 0
    for name, numba_type in zip(names, numba_types, strict=True):
        fields = []
        for field_name, dtype in flatten(name, numba_type):
            offset = round_up(end, dtype.itemsize)
            fields.append(Field(field_name, dtype, offset))
            end = offset + dtype.itemsize
        parameters.append(Parameter(name, numba_type, tuple(fields)))
    return tuple(parameters)


class Item(NamedTuple):
    """An argument, or a part of a tuple among them, that is not itself a tuple.

    A constant is one item, with no fields.
    """

    parameter: int
    type: Type
    fields: slice
    """Where its fields are among all the kernel's."""


def items_of(numba_types: Iterable[Type]) -> list[Item]:
    items: list[Item] = []

    def visit(parameter: int, numba_type: Type) -> None:
        if isinstance(numba_type, types.BaseTuple):
            for item in numba_type:
                visit(parameter, item)
        else:
            start = items[-1].fields.stop if items else 0
            end = start + len([*flatten("", numba_type)])
            items.append(Item(parameter, numba_type, slice(start, end)))

    for parameter, numba_type in enumerate(numba_types):
        visit(parameter, numba_type)
    return items


def item_names(parameters: Iterable[Parameter]) -> list[str]:
    """Return what to call each of `items_of`, as in "pair[0]"."""

    def names(name: str, numba_type: Type) -> list[str]:
        if not isinstance(numba_type, types.BaseTuple):
            return [name]
        return [x for index, item in enumerate(numba_type) for x in names(f"{name}[{index}]", item)]

    return [name for each in parameters for name in names(each.name, each.type)]


def buffer_size(parameters: Iterable[Parameter]) -> int:
    ends = (field.offset + field.dtype.itemsize for each in parameters for field in each.fields)
    return max(ends, default=0)


def round_up(size: int, alignment: int) -> int:
    return size + -size % alignment
