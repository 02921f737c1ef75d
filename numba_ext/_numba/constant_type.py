"""`ConstantType`: the type of a parameter whose value is compiled in."""

import inspect
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from numba_ext._numba.api import IN_SIMULATOR, types


class Constant:
    """Annotate a parameter with this to have its value compiled in, once for each value.

    The value is an int, a bool, a float, a string, a dtype, or a tuple of those. It can size shared
    and local arrays, and the branches that it rules out are not compiled.
    """


class ConstantType(types.Omitted):
    """Like an omitted argument, it holds a value and takes no place among a kernel's parameters."""

    def __init__(self, value: Any) -> None:
        super().__init__(value)
        self.name = f"Constant({value!r})"

    @property
    def key(self) -> Hashable:
        return exact_key(self.value)


def exact_key(value: Any) -> Hashable:
    """Return what tells apart values that `==` does not: 1, 1.0 and True, or 0.0 and -0.0."""
    if isinstance(value, tuple):
        return type(value), *map(exact_key, value)
    return type(value), repr(value) if isinstance(value, float | np.floating) else value


def constant_parameters(function: Callable[..., Any]) -> frozenset[str]:
    """Return the names of the parameters that are annotated `Constant`."""
    parameters = inspect.signature(function).parameters.values()
    return frozenset(each.name for each in parameters if each.annotation is Constant)


if not IN_SIMULATOR:
    from numba.cuda.datamodel.models import OmittedArgDataModel
    from numba.cuda.extending import register_model

    register_model(ConstantType)(OmittedArgDataModel)
