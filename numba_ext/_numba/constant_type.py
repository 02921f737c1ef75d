"""`ConstantType`: the type of a parameter whose value is compiled in.

Stored pickles name this module.
"""

import enum
from collections.abc import Hashable
from types import ModuleType
from typing import Any

import numpy as np

from numba_ext._numba.api import IN_SIMULATOR, types

_PUBLIC_NAME = "numba_ext.Constant"


class Constant:
    """Annotate a parameter with this to have its value compiled in, once for each value.

    The value is an int, a bool, a float, a string, a dtype, or a tuple of those. It can size shared
    and local arrays, and the branches that it rules out are not compiled.
    """


class ConstantType(types.Omitted):
    """Like an omitted argument, it holds a value and takes no place among a kernel's parameters."""

    def __init__(self, value: Any) -> None:
        super().__init__(value)
        self.name = f"Constant({spell_constant(value)})"

    @property
    def key(self) -> Hashable:
        return exact_key(self.value)

    def __reduce__(self) -> tuple[Any, ...]:
        return ConstantType, (self.value,)


def exact_key(value: Any) -> tuple[Any, ...]:
    """Return what tells apart values that `==` does not: 1, 1.0 and True, or 0.0 and -0.0."""
    if isinstance(value, tuple):
        return type(value), *map(exact_key, value)
    return type(value), float(value).hex() if is_float(value) else value


def is_float(value: object) -> bool:
    """Whether it is a float of Python's, NumPy's or ml_dtypes'."""
    is_numpy = isinstance(value, np.generic) and "float" in type(value).__name__
    return is_numpy or type(value) is float


def dtype_name(value: object) -> str | None:
    """Return NumPy's name for a constant that is a dtype, or None for any other."""
    if isinstance(value, types.Type):
        return "bfloat16" if value == types.bfloat16 else value.name
    is_numpy = isinstance(value, type) and issubclass(value, np.generic)
    return np.dtype(value).name if is_numpy else None  # type: ignore[call-overload]


def spell_constant(value: Any) -> str:
    """Return a constant as a signature would write it, whatever NumPy's version."""
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    if isinstance(value, tuple):
        items = ", ".join(map(spell_constant, value))
        if hasattr(value, "_make"):
            return f"{type(value).__name__}({items})"
        return f"({items}{',' * (len(value) == 1)})"
    if isinstance(value, np.generic):
        return f"{value.dtype.name}({value!s})"
    return dtype_name(value) or repr(value)


def constant_parameters(function: Any) -> frozenset[str]:
    """Return the names of the parameters that are annotated `Constant`. No user's code runs."""
    code, annotations = function.__code__, function.__annotations__
    # `functools.wraps` brings the annotations of parameters that the function may lack.
    named = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return frozenset(x for x in named if means_constant(annotations.get(x), function.__globals__))


def means_constant(annotation: object, namespace: dict[str, Any]) -> bool:
    """Whether an annotation is `Constant`, or is text that names it among these globals.

    Text cannot reach the names of an enclosing function. So an unknown name goes by its last word.
    """
    if type(annotation) is not str:
        return annotation is Constant
    first, *rest = words = annotation.strip("'\" ").split(".")
    if first not in namespace:
        return words[-1] == "Constant"
    found = namespace[first]
    for word in rest:
        if not issubclass(type(found), ModuleType | type):
            return False
        members = object.__getattribute__(found, "__dict__")
        # The package imports each of its names at the first use.
        is_ours = members.get("__name__") == "numba_ext" and word == "Constant"
        found = Constant if is_ours else members.get(word)
    return found is Constant


def portable_annotations(function: Any) -> dict[str, Any]:
    """Return annotations that mark the same constants without the function's globals."""
    portable = {}
    for name, annotation in function.__annotations__.items():
        is_constant = means_constant(annotation, function.__globals__)
        if is_constant == means_constant(annotation, {}):
            portable[name] = annotation
        elif is_constant:
            portable[name] = _PUBLIC_NAME
    return portable


if not IN_SIMULATOR:
    from numba.cuda.datamodel.models import OmittedArgDataModel
    from numba.cuda.extending import register_model

    register_model(ConstantType)(OmittedArgDataModel)
