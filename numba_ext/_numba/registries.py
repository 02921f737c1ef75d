"""The lists that Numba's decorators append to. Reading them loads no registry into a context."""

import functools
import sys
from collections import ChainMap
from types import FunctionType
from typing import Any

from numba.cuda.descriptor import cuda_target

TYPERS = ("_overload_func", "_definition_func", "generic")
"""Where a template may keep the function that types its calls."""

_NAMES = ("builtin_registry", "impl_registry", "registry", "target_registry", "typing_registry")
# Of the CPU's registries, the GPU takes from these two only.
_HOMES = ("numba.cuda.", "numba.core.imputils", "numba.core.typing.templates")
_LISTS = ("functions", "attributes", "globals", "getattrs", "setattrs", "casts", "constants")


def entry_lists() -> list[list[Any]]:
    """Return each list of templates or lowerings, in an order that compiling does not change."""
    contexts = cuda_target.typing_context, cuda_target.target_context
    installed = (registry for context in contexts for registry in context._registries)
    return _lists_of(tuple(dict.fromkeys([*_module_registries(len(sys.modules)), *installed])))


def overloads_of(function: object) -> list[Any]:
    """Return the typers of a function's overloads, or none if anything else types it."""
    pairs = (x for entries in entry_lists() for x in entries if type(x) is tuple and len(x) == 2)
    kinds = (kind for key, kind in pairs if key is function)
    templates = (template for kind in kinds for template in getattr(kind, "templates", [None]))
    typers = [getattr(template, "_overload_func", None) for template in templates]
    return typers if all(type(each) is FunctionType for each in typers) else []


def handlers() -> tuple[list[Any], list[Any]]:
    """Return what each data model, `typeof` implementation and rewrite is for, and those things."""
    tables = _layers(cuda_target.target_context.data_model_manager._handlers)
    for package in ("numba.core", "numba.cuda"):
        if typeof := sys.modules.get(f"{package}.typing.typeof"):
            tables.append(typeof.typeof_impl.registry)
    keys, values = [], []
    for table in tables:
        keys += table.keys()
        values += table.values()
    rewrites = sys.modules["numba.cuda.core.rewrites.registry"].rewrite_registry.rewrites
    for kind in sorted(rewrites):
        keys += [kind] * len(rewrites[kind])
        values += rewrites[kind]
    return keys, values


def _layers(table: Any) -> list[Any]:
    """Return the dictionaries behind a ChainMap, which are many times quicker to read."""
    if not isinstance(table, ChainMap):
        return [table]
    return [layer for each in table.maps for layer in _layers(each)]


def attribute_typed_by(entry: Any) -> str | None:
    """Return the name of the attribute or method that an overload's template is for."""
    return getattr(entry, "_attr", None)


@functools.lru_cache(1)
def _lists_of(registries: tuple[Any, ...]) -> list[list[Any]]:
    found = (getattr(registry, name, None) for registry in registries for name in _LISTS)
    return [each for each in found if each is not None]


@functools.lru_cache(1)
def _module_registries(module_count: int) -> list[Any]:
    names = [x for x in list(sys.modules) if x.startswith(_HOMES) and ".tests." not in f"{x}."]
    namespaces = [getattr(sys.modules.get(name), "__dict__", {}) for name in sorted(names)]
    found = [each[name] for each in namespaces for name in _NAMES if name in each]
    return [each for each in found if type(each).__name__ == "Registry"]
