"""`Parameters`: matching a call's arguments with a function's parameters."""

import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any


class Parameters:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._title, self._signature = function.__name__, inspect.signature(function)
        parameters = self._signature.parameters
        self.names = tuple(map(sys.intern, parameters))
        self.are_positional = all(x.kind == x.POSITIONAL_OR_KEYWORD for x in parameters.values())
        self.defaults = function.__defaults__ or ()
        self.default_of = {n: x.default for n, x in parameters.items() if x.default is not x.empty}
        self.star = next((n for n, x in parameters.items() if x.kind == x.VAR_POSITIONAL), "")
        """The name of its `*args`, if it has that."""

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> inspect.BoundArguments:
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self._title}({', '.join(self.names)}): {error}") from None
        bound.apply_defaults()
        return bound

    def values(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """Return one value for each parameter."""
        if self.are_positional and not kwargs and len(args) == len(self.names):
            return args
        return tuple(self.bind(args, kwargs).arguments.values())

    def as_call(self, values: Sequence[Any]) -> inspect.BoundArguments:
        """Return the arguments that `values` would give these values for."""
        arguments: Any = dict(zip(self.names, values, strict=True))
        return inspect.BoundArguments(self._signature, arguments)
