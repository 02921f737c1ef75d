"""Reading a signature, in any form that numba-cuda takes, and a function's own parameters."""

import functools
from types import FunctionType
from typing import Any

from numba.cuda.core.sigutils import is_signature, normalize_signature

from numba_ext._numba.api import Type

__all__ = ["as_written", "is_signature", "parse_signature", "without_dispatcher"]


def without_dispatcher(given: Any) -> Any:
    """Return a dispatcher's Python function, and anything else as it is."""
    # A function that wraps a kernel has that kernel's `py_func`.
    return given if isinstance(given, FunctionType) else getattr(given, "py_func", given)


def as_written(function: Any) -> Any:
    """Return the function or, if it poses as another, a copy that does not.

    After `functools.wraps`, Numba would compile its code with the other's parameters and defaults.
    If the other is a kernel, the function also has all of that kernel's state.
    """
    attributes = vars(function)
    if "__wrapped__" not in attributes and "__signature__" not in attributes:
        return function
    borrowed = {"__wrapped__", "__signature__"}
    if "py_func" in attributes:
        borrowed.update(getattr(attributes.get("__wrapped__"), "__dict__", ()))
    copy = FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    for name in (*functools.WRAPPER_ASSIGNMENTS, "__kwdefaults__"):
        setattr(copy, name, getattr(function, name))
    vars(copy).update({name: x for name, x in attributes.items() if name not in borrowed})
    return copy


def parse_signature(signature: Any) -> tuple[tuple[Type, ...], Type | None]:
    """Return the argument types, and the return type if it has one. Raises TypeError."""
    if not is_signature(signature):
        raise TypeError(f"expected a signature such as 'void(float32[::1])', got {signature!r}")
    try:
        arguments, returns = normalize_signature(signature)
    except Exception as error:  # Numba evaluates the text.
        reason = str(error) or "it needs Numba's types, such as int32 and float32[::1]"
        raise TypeError(f"cannot read the signature {signature!r}: {reason}") from None
    return tuple(arguments), returns
