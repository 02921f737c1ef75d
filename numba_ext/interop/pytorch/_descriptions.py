"""Describing arguments by constants, which Dynamo can hand to code that it does not trace.

Traced code names no module, here or in `_tracing`: each would add a slow guard to every call.
"""

from collections.abc import Sequence
from enum import Enum
from typing import Any

import numpy as np
from numpy import ndarray
from torch import SymBool, SymFloat, SymInt, Tensor, as_tensor
from torch._dynamo import patch_dynamo_config
from torch.compiler import is_dynamo_compiling

from numba_ext.runtime.arguments import matching, readers
from numba_ext.runtime.arguments.arrays import ArrayDescription
from numba_ext.runtime.choosing import kernel_for

Description = tuple[Any, ...]
"""One of these:

- ("tensor", dtype, rank, layout)
- ("integer", "real" or "complex", the name of its NumPy dtype or None)
- ("tuple", its class, its items' descriptions)
- ("object", None or a member of an enum)
- ("default", the name of a parameter whose default is a number)
- ("untraceable", what it is)
"""


def describe(value: Any, operands: list[Any]) -> Description:
    """Return a description, and add the value's tensors and numbers to `operands`.

    Dynamo traces this, and so guards on all that it looks at.
    """
    if value is None or isinstance(value, Enum):
        return "object", value
    if isinstance(value, Tensor):
        return _describe_tensor(value, operands)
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
    return kernel_for(dispatcher, stand_ins)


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
    raise TypeError(f"{description[1]}, and a graph can hold only tensors, numbers and tuples")
