"""What a tuned function's choice depends on, among its arguments."""

import enum
import inspect
import operator
import sys
from collections.abc import Callable
from typing import Any

from numba_ext._numba.constant_type import constant_parameters
from numba_ext.runtime import tracers

_SETTINGS = (bool, str, type(None), enum.Enum)
"""These have few values, and select code. Numbers count only if they are marked as constants."""
_of_array = operator.attrgetter("dtype", "shape")
_readers: dict[type, Callable[[Any], object]] = {}
"""For each type of argument, the function that gives its part of `Keys.exact`."""


class Keys:
    """`custom` is the user's `key=`. `tuned` are the names of the parameters to choose."""

    def __init__(self, function: Callable[..., Any], custom: Any, tuned: tuple[str, ...]) -> None:
        parameters = inspect.signature(function).parameters
        takes_any = any(x.kind == x.VAR_KEYWORD for x in parameters.values())
        keywords = [
            name
            for name, x in parameters.items()
            if x.kind in (x.POSITIONAL_OR_KEYWORD, x.KEYWORD_ONLY)
        ]
        if unknown := [name for name in tuned if name not in keywords and not takes_any]:
            raise TypeError(f"autotune: {function.__name__} has no parameter {unknown[0]!r}")
        self._custom, self._tuned = custom, tuned
        self._positional = tuple(n for n, x in parameters.items() if x.kind < x.VAR_POSITIONAL)
        self._constants = (*constant_parameters(inspect.unwrap(function)), *tuned)
        self._constant_places = [
            n for n, name in enumerate(self._positional) if name in self._constants
        ]
        self._tuned_places = [n for n, name in enumerate(self._positional) if name in tuned]
        self._first_tuned = min(self._tuned_places, default=sys.maxsize)
        self._defaults = {
            n: x.default
            for n, x in parameters.items()
            if x.default is not x.empty and n not in tuned
        }

    def exact(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[object, ...]:
        """Return what is quick to compute, and equal for two calls only if their keys are."""
        if self._custom is None:
            facts = [_readers.get(type(x), _read_new_type)(x) for x in args]
        else:
            facts = [self._ask_custom(args, kwargs), len(args)]
        for place in self._constant_places:
            facts += args[place : place + 1]
        for name, x in kwargs.items():
            is_constant = name in self._constants
            facts += name, x if is_constant else _readers.get(type(x), _read_new_type)(x)
        return tuple(facts)

    # Dynamo follows the rest, so it keeps to plain Python.

    def _ask_custom(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if kwargs:
            kwargs = {name: x for name, x in kwargs.items() if name not in self._tuned}
        if len(args) > self._first_tuned:
            args = tuple([x for n, x in enumerate(args) if n not in self._tuned_places])
        return self._custom(*args, **kwargs)

    def by_hand(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Return the tuned parameters that a call gives."""
        named = {**dict(zip(self._positional, args, strict=False)), **kwargs}
        return {name: named[name] for name in self._tuned if name in named}

    def key(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[str, Any], ...]:
        """Return the names and values that tell one call's choice from another's."""
        by_hand = self.by_hand(args, kwargs)
        if self._custom is not None:
            named = {"key": self._ask_custom(args, kwargs), **by_hand}
            return tuple([(name, _concrete(x)) for name, x in named.items()])
        named = {**self._defaults, **dict(zip(self._positional, args, strict=False)), **kwargs}
        named["*"] = args[len(self._positional) :]
        key = []
        for name in sorted(named):
            if name in self._constants or isinstance(named[name], _SETTINGS):
                key.append((name, _concrete(named[name])))
            elif arrays := _arrays_in(named[name]):
                key.append((name, arrays))
        return tuple(key)


def _read_new_type(value: Any) -> object:
    if isinstance(value, _SETTINGS):
        reader: Callable[[Any], object] = _itself
    elif isinstance(value, tuple | list):
        reader = _read_items
    elif _is_array(value):
        reader = _of_array
    else:
        reader = type
    _readers[type(value)] = reader
    return reader(value)


def _itself(value: object) -> object:
    return value


def _read_items(items: Any) -> object:
    return tuple([_readers.get(type(x), _read_new_type)(x) for x in items])


def _is_array(value: Any) -> bool:
    return hasattr(value, "dtype") and hasattr(value, "shape") and not isinstance(value, type)


def _arrays_in(value: Any) -> str:
    """Return the like of "float32[64, 1024]" for each array, with its extents rounded up."""
    if isinstance(value, tuple | list):
        return " ".join([text for text in [_arrays_in(each) for each in value] if text])
    if not _is_array(value):
        return ""
    extents = ", ".join([str(_rounded_up(extent)) for extent in value.shape])
    return f"{str(value.dtype).removeprefix('torch.')}[{extents}]"


def _rounded_up(extent: Any) -> int:
    """By comparisons, so that a traced graph with a symbolic extent serves that whole range."""
    if tracers.TracedLaunch and tracers.TracedLaunch.must_stay_open(extent):
        return 0  # No tuned key has that.
    power = 1
    while power < extent:
        power *= 2
    return power


def _concrete(value: Any) -> Any:
    """Return a value with each integer, which may be symbolic, as an `int`."""
    if isinstance(value, tuple | list):
        return tuple([_concrete(each) for each in value])
    is_integer = isinstance(value, int) or type(value).__name__ == "SymInt"
    return operator.index(value) if is_integer and not isinstance(value, _SETTINGS) else value
