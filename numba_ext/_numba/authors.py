"""Telling users' code, which the cache must read, from code that a version number stands for."""

import functools
import os
import sys
from types import FunctionType
from typing import Any

_VERSIONED = "numba numba_cuda numba_ext llvmlite numpy ml_dtypes"
# These parts of Python give the same answer to the same question, or change no code.
_PURE = """__future__ _abc _collections _collections_abc _ctypes _functools _operator _struct
    _typing _warnings abc bisect builtins cmath collections contextlib copy copyreg ctypes
    dataclasses enum fractions functools inspect itertools logging math numbers operator re reprlib
    string struct textwrap types typing warnings weakref"""
_TRUSTED = frozenset(f"{_VERSIONED} {_PURE}".split())


@functools.cache
def _is_trusted(module: str) -> bool:
    return module.partition(".")[0] in _TRUSTED and "tests" not in module.split(".")


def is_trusted(module: object) -> bool:
    return isinstance(module, str) and _is_trusted(module)


@functools.cache
def is_trusted_file(path: str) -> bool:
    """For inlined code, of which only the place is known."""
    for package in filter(None, map(sys.modules.get, _VERSIONED.split())):
        for folder in package.__path__:
            if path.startswith(folder + os.sep):
                return "tests" not in path.removeprefix(folder).split(os.sep)
    return False


def home_of(value: Any) -> object:
    """The name of the defining module. `functools.wraps` gives a function another's."""
    if isinstance(value, FunctionType):
        name, file = value.__globals__.get("__name__"), value.__code__.co_filename
        # `eval` can give anyone's code a module's namespace, or a copy of it.
        is_real = getattr(sys.modules.get(str(name)), "__dict__", None) is value.__globals__
        is_its = file == value.__globals__.get("__file__") or file.startswith("<frozen ")
        return name if is_real and is_its else None
    return getattr(value, "__module__", None) or type(value).__module__


def trusted_name(value: Any) -> str | None:
    """The name under which a trusted module offers a function, class or other named object."""
    module = getattr(value, "__module__", None)
    name = getattr(value, "__qualname__", None) or getattr(value, "__name__", None)
    if not (isinstance(name, str) and is_trusted(module) and is_trusted(home_of(value))):
        return None
    return f"{module}:{name}" if find_named(f"{module}:{name}") is value else None


def find_named(name: str) -> Any:
    """None if there is no such object. This imports nothing and runs nothing."""
    module, _, path = name.partition(":")
    found = sys.modules.get(module)
    for step in path.split("."):
        found = getattr(found, "__dict__", {}).get(step)
    return found


def closure_of(function: FunctionType) -> dict[str, Any]:
    """Its free variables, less those with no value yet."""
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            values[name] = cell.cell_contents
        except ValueError:
            continue
    return values


def unwrapped(function: Any) -> list[FunctionType]:
    """A function, and those in its closure: Numba's decorators wrap what they register."""
    if not isinstance(function, FunctionType):
        return []
    inner = closure_of(function).values() if function.__closure__ else ()
    return [function, *(each for each in inner if isinstance(each, FunctionType))]


def is_users(function: Any) -> bool:
    if isinstance(function, functools.partial):
        return any(map(is_users, (function.func, *function.args, *function.keywords.values())))
    if not isinstance(function, FunctionType):
        return not is_trusted(home_of(function))
    return not all(is_trusted(home_of(each)) for each in unwrapped(function))
