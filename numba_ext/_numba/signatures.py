"""Reading a signature, in any form that numba-cuda takes, and a function's own parameters."""

import ast
import contextlib
import functools
import inspect
import math
from collections.abc import Iterator
from types import FunctionType
from typing import Any

import numpy as np
from numba.cuda.core.sigutils import is_signature, normalize_signature
from numba.cuda.typing import signature as make_signature

from numba_ext._numba.api import Type, types
from numba_ext._numba.constant_type import constant_parameters

__all__ = [
    "Parsed",
    "as_written",
    "blame",
    "copy_of",
    "is_signature",
    "parse_signature",
    "signature_of",
    "without_dispatcher",
]

Parsed = tuple[tuple[Type, ...], Type | None]
"""The argument types, and the return type if there is one."""

_NEEDS_TYPES = "it needs Numba's types, such as int32 and float32[::1]"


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
    copy = copy_of(function)
    vars(copy).update({name: x for name, x in attributes.items() if name not in borrowed})
    return copy


def copy_of(function: Any) -> Any:
    """Return another function with the same code and names, and none of its attributes."""
    copy = FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    for name in (*functools.WRAPPER_ASSIGNMENTS, "__kwdefaults__"):
        setattr(copy, name, getattr(function, name))
    return copy


def blame(error: TypeError | OverflowError, kernel: str, parameter: str) -> Exception:
    """Return an error about a value, with the names of its kernel and parameter in front."""
    kind = OverflowError if isinstance(error, OverflowError) else TypeError
    return kind(f"{kernel}: '{parameter}' {error}")


def parse_signature(signature: Any) -> Parsed:
    """Return the argument types, and the return type if it has one. Raises TypeError."""
    with _reading(signature):
        arguments, returns = normalize_signature(signature)
    return tuple(arguments), returns


def signature_of(function: Any, signature: Any, keeps_float32: bool = False) -> Parsed:
    """Parse the signature of a function, which has a value in the place of each constant.

    It may also name the float8 types and, with `keeps_float32`, Python's `float`.
    """
    constants = constant_parameters(function)
    with _reading(signature):
        # Only the globals can name an enum or a named tuple.
        given, returns = _parts(signature, function.__globals__ if constants else {})
    names = list(inspect.signature(as_written(function)).parameters)
    if constants and len(names) != len(given):
        raise TypeError(
            f"{function.__name__} has {len(names)} parameters, but the signature has {len(given)}; "
            "a constant's value goes in its place"
        )
    arguments = list(given)
    for index, (name, item) in enumerate(zip(names, given, strict=False)):
        try:
            arguments[index] = _argument_type(item, name in constants, keeps_float32)
        except (TypeError, OverflowError) as error:
            raise blame(error, function.__name__, name) from None
    with _reading(signature):
        results = [] if returns is None else [returns]
        if not all(isinstance(each, types.Type) for each in arguments + results):
            raise TypeError(_NEEDS_TYPES)
    return tuple(arguments), returns


@contextlib.contextmanager
def _reading(signature: Any) -> Iterator[None]:
    if not is_signature(signature):
        raise TypeError(f"expected a signature such as 'void(float32[::1])', got {signature!r}")
    try:
        yield
    except Exception as error:  # The text is evaluated.
        reason = str(error) or _NEEDS_TYPES
        raise TypeError(f"cannot read the signature {signature!r}: {reason}") from None


def _parts(signature: Any, outer: dict[str, Any]) -> tuple[tuple[Any, ...], Any]:
    """Return what stands for each argument and for the result, whether or not they are types."""
    if isinstance(signature, str):
        signature = _evaluated(signature, outer)
    if isinstance(signature, tuple):
        return signature, None
    if isinstance(signature, str) or not is_signature(signature):
        raise TypeError(f"it gives {signature!r}, not a tuple or a signature")
    return signature.args, signature.return_type


def _evaluated(text: str, outer: dict[str, Any]) -> Any:
    names = {"np": np, "inf": math.inf, "nan": math.nan, **outer, **vars(types)}
    if "float8" in text:
        from numba_ext._numba.float8 import FLOAT8_TYPES

        names.update(FLOAT8_TYPES)
    tree = ast.parse(text.strip(), "<signature>", "eval")
    if isinstance(tree.body, ast.Call) and not tree.body.keywords:
        # Numba would take `void(4096)` for a cast.
        parts = ast.Expression(ast.Tuple([tree.body.func, *tree.body.args], ast.Load()))
        callee, *given = eval(compile(ast.fix_missing_locations(parts), "", "eval"), names)
        return make_signature(callee, *given) if isinstance(callee, types.Type) else callee(*given)
    return eval(compile(tree, "", "eval"), names)


def _argument_type(item: Any, is_constant: bool, keeps_float32: bool) -> Any:
    if is_constant:
        from numba_ext._numba.constant_values import constant_type_of

        return constant_type_of(item)
    if item is float and keeps_float32:
        from numba_ext._numba.weak_float import weak_float

        return weak_float
    if isinstance(item, int | float | str):
        raise TypeError(
            f"has the value {item!r} in the signature; give a type, or annotate it nx.Constant"
        )
    return item
