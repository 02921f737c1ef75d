"""What users have added to Numba: overloads, typing, lowering, data models and rewrites.

No kernel refers to these, so they are found by what they are for.
"""

import functools
import itertools
import operator
from collections.abc import Iterable
from types import FunctionType
from typing import Any, Literal, NamedTuple

from numba_ext._numba import callees, registries
from numba_ext._numba.api import types
from numba_ext._toolchain.inert import is_a, of_class
from numba_ext._toolchain.user_code import home_of, is_trusted, is_users, label_of, unwrapped
from numba_ext.compiler.cache.records import is_jitable

# Numba's thousands of registrations are for a few hundred objects.
_trusted_keys: dict[int, object] = {}


class Registration(NamedTuple):
    anchors: tuple[object, ...]
    """The user's own functions and classes that it is for. Without them all, it cannot apply."""
    content: object
    word: str | None = None
    """For one with no anchors, the name that code would use it by. An operator has none."""

    @property
    def templates(self) -> tuple[Any, ...]:
        """The templates that type its calls. A lowering, a model or a rewrite has none."""
        if isinstance(self.content, type):
            return (self.content,)
        last = self.content[-1]  # type: ignore[index]
        return tuple(last.templates) if is_a(last, types.Function) else ()

    @property
    def typers(self) -> list[FunctionType]:
        found = (getattr(self.content, name, None) for name in registries.TYPERS)
        return [each for each in found if type(each) is FunctionType]


class Registrations:
    """All registrations at one time, in an order that does not depend on what is compiled."""

    def __init__(self, found: Iterable[Registration]) -> None:
        self.listed = list(found)
        self.unanchored = [n for n, each in enumerate(self.listed) if not each.anchors]
        self._by_anchor: dict[int, list[int]] = {}
        for number, each in enumerate(self.listed):
            for anchor in each.anchors:
                self._by_anchor.setdefault(id(anchor), []).append(number)

    def anchored_on(self, value: object) -> list[Registration]:
        return [self.listed[number] for number in self._by_anchor.get(id(value), ())]

    def candidates(self, values: Iterable[object]) -> list[Registration]:
        """Return, in order, those with no anchors and those with one among `values`."""
        numbers = {number for value in values for number in self._by_anchor.get(id(value), ())}
        return [self.listed[number] for number in sorted(numbers.union(self.unanchored))]

    def use_of_body(self, function: FunctionType) -> Literal["device", "host"] | None:
        """Return what may run the body of a function that device code calls, if anything does."""
        own = self.anchored_on(function)
        typers = [x for each in own for x in each.typers if function in unwrapped(x)]
        if own and not typers:
            return None
        return "device" if own and all(map(is_jitable, typers)) else "host"

    def may_have_been_used(self, registration: Registration) -> bool:
        """Whether compiling may have asked it anything. Only overloads can tell that it has not."""
        # An attribute's overload passes the question on to one of its own typer.
        inner = (x for typer in registration.typers for x in self.anchored_on(typer))
        templates = [x for each in (registration, *inner) for x in each.templates]
        overloads = list(filter(callees.is_overload, templates))
        return not overloads or any(map(callees.was_asked, overloads))

    def sole_overload(self, function: object) -> type | None:
        """Return the template of a function registered only by an `overload` never inlined."""
        own = self.anchored_on(function)
        templates = {template for each in own for template in each.templates}
        is_only_typed = len(templates) == 1 and all(each.templates for each in own)
        if not is_only_typed or type(function) is not FunctionType:
            return None
        (template,) = templates
        is_apart = callees.is_overload(template) and not callees.is_inlined(template)
        return template if is_apart and is_users(callees.typer_of(template)) else None


class _Scanner:
    """Reads only what has been registered since it last looked."""

    def __init__(self) -> None:
        self._lists: dict[int, tuple[list[Any], int, list[Registration]]] = {}
        self._sizes: list[int] = []
        self._handlers: list[Any] = []
        self._by_handlers: list[Registration] = []
        self._latest = Registrations(())

    def scan(self) -> Registrations:
        lists, (keys, values) = registries.entry_lists(), registries.handlers()
        sizes, handlers, has_news = list(map(len, lists)), keys + values, False
        if not _is_same(handlers, self._handlers):
            relevant = (x for x in zip(keys, values, strict=True) if any(map(is_users, x)))
            self._by_handlers = [Registration(_anchors(x[0]), x) for x in relevant]
            self._handlers, has_news = handlers, True
        if has_news or sizes != self._sizes:
            found = [*itertools.chain(*map(self._read_list, lists)), *self._by_handlers]
            if not _is_same(found, self._latest.listed):
                self._latest = Registrations(found)
            self._sizes = sizes
        return self._latest

    def _read_list(self, entries: list[Any]) -> list[Registration]:
        _, count, found = self._lists.get(id(entries), (entries, 0, []))
        if fresh := entries[count:]:
            found = [*found, *filter(None, map(_read, fresh))]
            self._lists[id(entries)] = entries, count + len(fresh), found
        return found


registrations = _Scanner().scan


def _is_same(first: list[Any], second: list[Any]) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first, second))


def _read(entry: Any) -> Registration | None:
    if isinstance(entry, type):
        keys, is_relevant = getattr(entry, "key", None), _is_users_template(entry)
    elif len(entry) == 2 and is_a(entry[1], types.Type):
        templates = getattr(entry[1], "templates", None)
        keys = entry[0]
        is_relevant = any(map(_is_users_template, templates)) if templates else is_users(keys)
    else:
        keys = entry[1:]
        is_relevant = (is_users(entry[0]) or bool(_anchors(keys))) and not _is_derived(entry)
    if not is_relevant:
        return None
    anchors = _anchors(keys)
    return Registration(anchors, entry, None if anchors else _word(entry, keys))


def _word(entry: Any, keys: Any) -> str | None:
    key = keys[0] if type(keys) is tuple and keys else keys
    is_named = callable(key) and not is_a(key, type)
    word = registries.attribute_typed_by(entry) or (label_of(key, "__name__") if is_named else None)
    is_implied = label_of(key, "__module__") in ("builtins", "operator", "_operator")
    return None if is_implied or str(word).startswith("_") else word


@functools.cache
def _is_users_template(template: type) -> bool:
    if getattr(template, "metadata", {}).get("target") in ("cpu", "CPU", "npyufunc"):
        return False
    if not (is_trusted(template.__module__) and is_trusted(template.__mro__[1].__module__)):
        return True
    typers = (getattr(template, name) for name in vars(template).keys() & registries.TYPERS)
    return any(map(is_users, typers)) or bool(_anchors(getattr(template, "key", None)))


def _is_derived(lowering: tuple[Any, ...]) -> bool:
    """Whether compiling registered this lowering.

    It does so for an intrinsic or overload, which has an entry of its own.
    """
    homes = (str(home_of(each)) for each in unwrapped(lowering[0]))
    is_ours = any(x.endswith(".typing.templates") or x.startswith("numba_ext.") for x in homes)
    return is_ours or lowering[0] is lowering[1]


def _anchors(key: Any) -> tuple[object, ...]:
    """Return the user's functions and classes in what a registration is for."""
    found: tuple[object, ...] = ()
    for item in key if type(key) is tuple else (key,):
        if id(item) in _trusted_keys:
            continue
        if type(item) is tuple:
            found += _anchors(item)
        elif is_trusted(home_of(item)):
            _trusted_keys[id(item)] = item
        else:
            has_identity = is_a(item, type | FunctionType) or not _defines_equality(type(item))
            found += (item if has_identity else type(item),)
    return found


def _defines_equality(kind: type) -> bool:
    return any("__eq__" in of_class(base, "__dict__") for base in of_class(kind, "__mro__")[:-1])
