"""Telling users' code, which the cache must read, from code that a version number stands for.

Nothing here runs the code of an object that it is given.
"""

import functools
import gc
import os
import sys
import weakref
from abc import ABCMeta
from types import BuiltinFunctionType, FunctionType, GenericAlias, MethodType, ModuleType
from typing import Any

from numba_ext._toolchain.inert import is_a, namespace_of, of_class, plain_class, stored_attribute

_VERSIONED = "numba numba_cuda numba_ext llvmlite numpy ml_dtypes"
# These parts of Python give the same answer to the same question, or change no code.
_PURE = """__future__ _abc _collections _collections_abc _ctypes _functools _operator _struct
    _typing _warnings abc argparse bisect builtins cmath collections contextlib copy copyreg ctypes
    dataclasses enum fractions functools inspect itertools logging math numbers operator re reprlib
    string struct textwrap types typing warnings weakref"""
_TRUSTED = frozenset(f"{_VERSIONED} {_PURE}".split())
# These pass a question on to another object.
_FORWARDING = (GenericAlias, ModuleType, *weakref.ProxyTypes)
# By file. Numba's hundreds of registered functions are from a few dozen.
_trusted_namespaces: dict[str, dict[str, Any]] = {}


@functools.cache
def _is_trusted(module: str) -> bool:
    return module.partition(".")[0] in _TRUSTED and "tests" not in module.split(".")


def is_trusted(module: object) -> bool:
    """Whether this names a module whose code the cache does not read, but knows by its name."""
    return type(module) is str and _is_trusted(module)


@functools.cache
def is_trusted_file(path: str) -> bool:
    """Whether a file is in a package that its version number stands for, outside its tests.

    This is for inlined code, of which only the place is known.
    """
    for package in filter(None, map(sys.modules.get, _VERSIONED.split())):
        for folder in package.__path__:
            if path.startswith(folder + os.sep):
                return "tests" not in path.removeprefix(folder).split(os.sep)
    return False


def label_of(value: Any, name: str) -> str | None:
    """Return an object's ``__module__``, ``__name__`` or ``__qualname__``, if it has one."""
    kind = type(value)
    if kind is MethodType:
        return label_of(value.__func__, name)
    if issubclass(kind, type):
        label = of_class(value, name)
    elif has_trusted_class(value):
        label = getattr(value, name, None)
    else:
        label = stored_attribute(value, name)
    return label if type(label) is str else None


def has_trusted_class(value: object) -> bool:
    """Whether asking `value` for an attribute can run only trusted code."""
    is_forwarding = plain_class(value) in _FORWARDING
    return is_trusted(of_class(type(value), "__module__")) and not is_forwarding


def home_of(value: Any) -> object:
    """Return the name of the defining module, even where `functools.wraps` has given another."""
    if type(value) is FunctionType:
        namespace, file = value.__globals__, value.__code__.co_filename
        known = _trusted_namespaces.get(file)
        return known["__name__"] if known is namespace else _module_of(namespace, file)
    kind = type(value)
    # Most of what Numba registers is one of these, and none of them has hooks.
    is_plain = kind is type or kind is BuiltinFunctionType or kind is ABCMeta
    label = value.__module__ if is_plain else label_of(value, "__module__")
    return label if type(label) is str and label else of_class(kind, "__module__")


def _module_of(namespace: dict[str, Any], file: str) -> object:
    name = namespace.get("__name__")
    module = sys.modules.get(name) if type(name) is str else None
    # `eval` can give anyone's code a module's namespace, or a copy of it.
    is_real = is_a(module, ModuleType) and namespace_of(module) is namespace  # type: ignore[arg-type]
    if not (is_real and (file == namespace.get("__file__") or file.startswith("<frozen "))):
        return None
    if is_trusted(name):
        _trusted_namespaces[file] = namespace
    return name


def trusted_name(value: Any) -> str | None:
    """Return the name under which a trusted module offers a function, class or other object."""
    module = label_of(value, "__module__")
    if not (is_trusted(module) and is_trusted(home_of(value))):
        return None
    name = label_of(value, "__qualname__") or label_of(value, "__name__")
    return f"{module}:{name}" if name and find_named(f"{module}:{name}") is value else None


def find_named(name: str) -> Any:
    """Return the object that "module:qualname" names, or None if there is none.

    This imports nothing and runs nothing.
    """
    module, _, path = name.partition(":")
    found = sys.modules.get(module)
    for step in path.split("."):
        found = getattr(found, "__dict__", {}).get(step)
    return found


def closure_of(function: FunctionType) -> dict[str, Any]:
    """Return a function's free variables by name, less those with no value yet."""
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            values[name] = cell.cell_contents
        except ValueError:
            continue
    return values


def unwrapped(function: Any) -> list[FunctionType]:
    """Return a Python function and the functions in its closure, or [] for anything else.

    Numba's decorators wrap what they register.
    """
    if type(function) is not FunctionType:
        return []
    # This reads all the cells at once, and passes over empty ones.
    inner = gc.get_referents(*function.__closure__ or ())
    return [function, *[each for each in inner if type(each) is FunctionType]]


def is_users(function: Any) -> bool:
    """Whether it, or a function that it wraps, is from outside the trusted modules."""
    if type(function) is functools.partial:
        return any(map(is_users, (function.func, *function.args, *function.keywords.values())))
    if type(function) is not FunctionType:
        return not is_trusted(home_of(function))
    for each in unwrapped(function) if function.__closure__ else (function,):
        is_known = _trusted_namespaces.get(each.__code__.co_filename) is each.__globals__
        if not (is_known or is_trusted(home_of(each))):
            return True
    return False
