"""Kernels for traced numbers. Those are in the GPU's memory, where a launch cannot read them.

So a small kernel loads each one, and calls the user's function, which the optimiser copies in.
"""

import itertools
from collections.abc import Set
from typing import Any

import numpy as np

from numba_ext._abi import items_of
from numba_ext._numba.api import Type, types
from numba_ext._numba.constant_type import Constant, ConstantType


def require_in_range(given: np.dtype, wanted: Type) -> None:
    """Raise TypeError unless all integers of a dtype fit a type. A launch would check the value."""
    is_whole = isinstance(wanted, types.Boolean | types.Integer)
    if not (is_whole or isinstance(wanted, types.Number | type(types.bfloat16))):
        raise TypeError(f"is a traced {given}, expected {wanted}")
    if is_whole and not np.can_cast(given, wanted.name):
        raise TypeError(
            f"is a traced {given}, which may be outside the range of {wanted}; "
            "convert it with .astype"
        )


def loading_kernel(dispatcher: Any, kernel: Any, stored: dict[int, Type]) -> Any:
    """Return a kernel with a parameter for each item of another's, where tuples are taken apart.

    For each item whose number is in `stored`, it takes an array of that type with no axes.
    """
    key = tuple(stored.items())
    if key not in kernel.loading_kernels:
        options, make = dispatcher._options, type(dispatcher)
        body = make(kernel.py_func, options._replace(device=True, link=(), launch_bounds=None))
        signature = tuple(
            types.Array(stored[number], 0, "C") if number in stored else item.type
            for number, item in enumerate(items_of(kernel.argtypes))
        )
        entry = _entry(body, kernel.argtypes, stored.keys())
        kernel.loading_kernels[key] = make(entry, options).compile(signature)
    return kernel.loading_kernels[key]


def _entry(body: Any, argument_types: tuple[Type, ...], loaded: Set[int]) -> Any:
    """Write the function. Its text has only names that are made up here."""
    function, numbers = body.py_func, itertools.count()
    names = {"__name__": function.__module__, "body": body}

    def call(callee: object, arguments: str) -> str:
        names[name := f"global_{len(names)}"] = callee
        return f"{name}({arguments})"

    def expression(numba_type: Type) -> str:
        if isinstance(numba_type, types.BaseTuple):
            items = "".join(f"{expression(item)}, " for item in numba_type)
            kind = getattr(numba_type, "instance_class", None)
            return call(kind, items) if kind else f"({items})"
        number = next(numbers)
        return call(numba_type, f"item_{number}[()]") if number in loaded else f"item_{number}"

    values = list(map(expression, argument_types))
    if star := body._parameters.star:
        place = body._parameters.names.index(star)
        values[place] = f"*{values[place]}"
    arguments = ", ".join(values)
    parameters = ", ".join(f"item_{number}" for number in range(next(numbers)))
    exec(f"def entry({parameters}): body({arguments})", names)
    entry = names["entry"]
    entry.__name__, entry.__qualname__ = function.__name__, function.__qualname__
    items = enumerate(items_of(argument_types))
    entry.__annotations__ = {
        f"item_{n}": Constant for n, x in items if type(x.type) is ConstantType
    }
    return entry
