"""What users have added to Numba: overloads, typing, lowering, data models and rewrites.

No kernel refers to these. They are read from the lists that Numba's decorators append to, which
needs no registry to be loaded into a context.
"""

import functools
import sys
from collections.abc import Iterator
from types import FunctionType
from typing import Any, NamedTuple

from numba.cuda import types
from numba.cuda.descriptor import cuda_target

from numba_ext._numba.authors import home_of, is_trusted, is_users, unwrapped

_REGISTRY_NAMES = [
    "builtin_registry",
    "impl_registry",
    "registry",
    "target_registry",
    "typing_registry",
]
# Of the CPU's registries, the GPU takes from these two only.
_HOMES = ("numba.cuda.", "numba.core.imputils", "numba.core.typing.templates")
_LISTS = ("functions", "attributes", "globals", "getattrs", "setattrs", "casts", "constants")
_TYPERS = ("_overload_func", "_definition_func", "generic")


class Registration(NamedTuple):
    anchors: tuple[object, ...]
    """The user's own functions and classes that it is for. Without them all, it cannot apply."""
    content: object
    word: str | None = None
    """For one with no anchors, the name that code would use it by. An operator has none."""

    def mentions(self, function: FunctionType) -> bool:
        """Whether its typer may return or call `function`."""
        typers = (getattr(self.content, name, None) for name in _TYPERS)
        return any(
            function in unwrapped(each)
            or any(each.__globals__.get(name) is function for name in each.__code__.co_names)
            for each in typers
            if isinstance(each, FunctionType)
        )


_scanned: dict[int, tuple[list[Any], int, list[Registration]]] = {}


def registrations() -> Iterator[Registration]:
    """In an order that does not depend on what has been compiled."""
    for registry in _registries():
        for entries in filter(None, (getattr(registry, name, None) for name in _LISTS)):
            _, count, found = _scanned.get(id(entries), (entries, 0, []))
            fresh = entries[count:]
            found = [*found, *filter(None, map(_read, fresh))]
            _scanned[id(entries)] = entries, count + len(fresh), found
            yield from found
    for key, handler in _handlers():
        if is_users(key) or is_users(handler):
            yield Registration(tuple(_anchors(key)), (key, handler))


@functools.lru_cache(1)
def _module_registries(module_count: int) -> list[Any]:
    names = sorted(x for x in list(sys.modules) if x.startswith(_HOMES) and is_trusted(x))
    namespaces = (getattr(sys.modules.get(name), "__dict__", {}) for name in names)
    found = (each.get(name) for each in namespaces for name in _REGISTRY_NAMES)
    return [each for each in found if type(each).__name__ == "Registry"]


def _registries() -> list[Any]:
    contexts = cuda_target.typing_context, cuda_target.target_context
    installed = [registry for context in contexts for registry in context._registries]
    return list(dict.fromkeys([*_module_registries(len(sys.modules)), *installed]))


def _handlers() -> Iterator[tuple[Any, Any]]:
    yield from cuda_target.target_context.data_model_manager._handlers.items()
    for package in ("numba.core", "numba.cuda"):
        if typeof := sys.modules.get(f"{package}.typing.typeof"):
            yield from typeof.typeof_impl.registry.items()
    rewrites = sys.modules["numba.cuda.core.rewrites.registry"].rewrite_registry.rewrites
    yield from ((kind, each) for kind in sorted(rewrites) for each in rewrites[kind])


def _read(entry: Any) -> Registration | None:
    if isinstance(entry, type):
        keys, is_relevant = getattr(entry, "key", None), _is_users_template(entry)
    elif len(entry) == 2 and isinstance(entry[1], types.Type):
        templates = getattr(entry[1], "templates", None)
        keys = entry[0]
        is_relevant = any(map(_is_users_template, templates)) if templates else is_users(keys)
    else:
        keys = entry[1:]
        is_relevant = not _is_derived(entry) and (is_users(entry[0]) or _has_anchors(keys))
    if not is_relevant:
        return None
    anchors = tuple(_anchors(keys))
    return Registration(anchors, entry, None if anchors else _word(entry, keys))


def _word(entry: Any, keys: Any) -> str | None:
    key = keys[0] if isinstance(keys, tuple) and keys else keys
    is_named = callable(key) and not isinstance(key, type)
    word = getattr(entry, "_attr", None) or (getattr(key, "__name__", None) if is_named else None)
    is_implied = getattr(key, "__module__", None) in ("builtins", "operator", "_operator")
    return None if is_implied or str(word).startswith("_") else word


@functools.cache
def _is_users_template(template: type) -> bool:
    if getattr(template, "metadata", {}).get("target") in ("cpu", "CPU", "npyufunc"):
        return False
    if not (is_trusted(template.__module__) and is_trusted(template.__mro__[1].__module__)):
        return True
    typers = (getattr(template, name) for name in vars(template).keys() & _TYPERS)
    return any(map(is_users, typers)) or _has_anchors(getattr(template, "key", None))


def _is_derived(lowering: tuple[Any, ...]) -> bool:
    """Compiling registers these, for an intrinsic or overload that has an entry of its own."""
    homes = (str(home_of(each)) for each in unwrapped(lowering[0]))
    is_ours = any(x.endswith(".typing.templates") or x.startswith("numba_ext.") for x in homes)
    return is_ours or lowering[0] is lowering[1]


def _anchors(key: Any) -> Iterator[object]:
    if isinstance(key, tuple):
        for item in key:
            yield from _anchors(item)
    elif not is_trusted(home_of(key)):
        has_identity = isinstance(key, type | FunctionType) or type(key).__eq__ is object.__eq__
        yield key if has_identity else type(key)


def _has_anchors(key: Any) -> bool:
    return bool([*_anchors(key)])
