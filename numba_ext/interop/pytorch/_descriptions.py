"""Describing arguments by constants, which Dynamo can hand to code that it does not trace.

What Dynamo follows here names no module: each would add a slow guard to every call.
"""

from collections.abc import Sequence
from enum import Enum
from typing import Any

import numpy as np
from numpy import generic, ndarray
from torch import SymBool, SymFloat, SymInt, Tensor, as_tensor
from torch._dynamo import patch_dynamo_config
from torch.compiler import is_dynamo_compiling
from torch.fx.experimental.symbolic_shapes import guard_or_true, guard_scalar

from numba_ext._numba.api import types
from numba_ext._numba.constant_values import dtype_named
from numba_ext.runtime.arguments import matching, readers
from numba_ext.runtime.arguments.arrays import ArrayDescription
from numba_ext.runtime.choosing import kernel_for

Description = tuple[Any, ...]
"""One of these:

- ("tensor", dtype, rank, layout)
- ("integer", "real" or "complex", the name of its NumPy dtype or None)
- ("tuple", its class, its items' descriptions)
- ("object", None or a member of an enum)
- ("constant", a value that is compiled in, the name of a NumPy dtype to give it or None)
- ("dtype", the name of one of Numba's types that is compiled in)
- ("default", the name of a parameter whose default is a number or a constant)
- ("unknown", what is given for a constant)
- ("untraceable", what it is)
"""

_NUMBERS = int, float, SymBool, SymInt, SymFloat
_NUMBAS_NUMBERS = types.Boolean, types.Number, type(types.bfloat16)


def describe(value: Any, operands: list[Any]) -> Description:
    """Return a description, and add the value's tensors and numbers to `operands`.

    Dynamo traces this, and so guards on all that it looks at.
    """
    # The commonest kinds come first: each class that is tried costs a guard.
    if isinstance(value, Tensor):
        return _describe_tensor(value, operands)
    if type(value) is int or type(value) is float:
        operands.append(value)
        return "integer" if type(value) is int else "real", None
    if value is None or isinstance(value, Enum):
        return "object", value
    if isinstance(value, tuple):
        return "tuple", type(value), tuple([describe(item, operands) for item in value])
    dtype = None
    if is_dynamo_compiling():
        # To Dynamo, a NumPy scalar is an array.
        if isinstance(value, ndarray) and value.ndim == 0:
            tensor = as_tensor(value)
            # Without `fullgraph`, Dynamo would break the graph here, and pass the kernel the array.
            with patch_dynamo_config(capture_scalar_outputs=True):
                value, dtype = tensor.item(), str(tensor.dtype).removeprefix("torch.")
    elif isinstance(value, np.generic) and value.dtype.kind in "biufc":
        value, dtype = value.item(), value.dtype.name
    if isinstance(value, bool | SymBool):
        value, dtype = value * 1, "bool"
    if isinstance(value, int | SymInt | float | SymFloat):
        operands.append(value)
        return "integer" if isinstance(value, int | SymInt) else "real", dtype
    if isinstance(value, complex):
        operands += value.real, value.imag
        return "complex", dtype or "complex128"
    is_numpy = isinstance(value, ndarray)
    return "untraceable", "is a NumPy array" if is_numpy else f"is a {type(value).__name__}"


def describe_constant(value: Any) -> Description:
    """Return the description of a constant. The graph is then good only for this value."""
    if isinstance(value, tuple):
        return "tuple", type(value), tuple([describe_constant(item) for item in value])
    if isinstance(value, Tensor):
        return "unknown", "is a tensor"
    if isinstance(value, Enum):
        return "constant", value, None
    if isinstance(value, _NUMBAS_NUMBERS):
        return "dtype", value.name
    if is_dynamo_compiling() and isinstance(value, ndarray):
        numbers: list[Any] = []
        kind, dtype = describe(value, numbers)
        if kind not in ("integer", "real"):
            return "unknown", "is a NumPy array"
        return _describe_number(numbers[0], dtype)
    is_number = isinstance(value, _NUMBERS) and not isinstance(value, generic)
    return _describe_number(value, None) if is_number else ("constant", value, None)


def _describe_number(number: Any, dtype: str | None) -> Description:
    # Both hold only if PyTorch can decide neither.
    if guard_or_true(number * 1 > 2) and guard_or_true(number * 1 <= 2):
        return "unknown", "is a number that depends on an input's data"
    return "constant", guard_scalar(number), dtype


def _describe_tensor(tensor: Any, operands: list[Any]) -> Description:
    if tensor.is_nested or tensor.is_sparse:
        return "untraceable", "is not a plain strided tensor"
    operands.append(tensor)
    # As a method, in a backward pass, it has Dynamo copy every gradient.
    if Tensor.is_contiguous(tensor):
        layout = "C"
    else:
        layout = "F" if Tensor.is_contiguous(tensor.permute([*range(tensor.ndim)][::-1])) else "A"
    return "tensor", tensor.dtype, tensor.ndim, layout


def kernel_described(dispatcher: Any, described: Sequence[Description]) -> Any:
    """Return the kernel for a description of each argument, compiling it if need be."""
    if dispatcher._options.extensions:
        raise TypeError(f"{dispatcher._name} has extensions=, which may pass it anything")
    parameters, stand_ins = dispatcher._parameters, []
    for name, description in zip(parameters.names, described, strict=True):
        is_default = description[0] == "default"
        try:
            stand_ins.append(parameters.default_of[name] if is_default else _stand_in(description))
        except TypeError as error:
            raise matching.blame(error, dispatcher._name, name) from None
    return kernel_for(dispatcher, parameters.with_constants(stand_ins))


def _stand_in(description: Description) -> Any:
    match description:
        case "tensor", dtype, rank, layout:
            element, itemsize, alignment = readers.torch_element(dtype)
            steps = [itemsize * (2 if layout == "A" else 1) << axis for axis in range(rank)]
            strides = tuple(steps if layout == "F" else reversed(steps))
            return ArrayDescription((2,) * rank, strides, element, itemsize, alignment)
        case ("integer" | "real" | "complex") as kind, dtype:
            return np.dtype(dtype).type(0) if dtype else 0 if kind == "integer" else 0.0
        case "tuple", kind, items:
            return getattr(kind, "_make", tuple)(map(_stand_in, items))
        case "object", value:
            return value
        case "constant", value, dtype:
            return np.dtype(dtype).type(value) if dtype else value
        case "dtype", name:
            return types.bfloat16 if name == types.bfloat16.name else dtype_named(name)
        case "unknown", what:
            raise TypeError(f"{what}, but a constant's value must be known when tracing")
    raise TypeError(f"{description[1]}, and a graph can hold only tensors, numbers and tuples")
