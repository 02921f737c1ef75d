"""`Parameters`: matching a call's arguments with a function's parameters."""

import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any

from numba_ext._numba.constant_type import constant_parameters, means_constant
from numba_ext._numba.signatures import blame


class Parameters:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.title, self._signature = function.__name__, inspect.signature(function)
        parameters = self._signature.parameters
        self.names = tuple(map(sys.intern, parameters))
        kinds = [each.kind for each in parameters.values()]
        self.positional_count = kinds.count(inspect.Parameter.POSITIONAL_OR_KEYWORD)
        self.are_positional = self.positional_count == len(kinds)
        """Whether each can be given either by position or by name."""
        keyword_only_count = kinds.count(inspect.Parameter.KEYWORD_ONLY)
        self.take_keywords = self.positional_count + keyword_only_count == len(kinds)
        """Whether each can be given by its name."""
        self.default_of = {n: x.default for n, x in parameters.items() if x.default is not x.empty}
        self.star = next((n for n, x in parameters.items() if x.kind == x.VAR_POSITIONAL), "")
        """The name of its `*args`, if it has that."""
        self.constants = constant_parameters(function)
        self.are_constant = tuple(name in self.constants for name in self.names)
        if means_constant(function.__annotations__.get(self.star), function.__globals__):
            raise TypeError(
                f"{self.title}: '*{self.star}' cannot be a constant; use a parameter that takes "
                "a tuple"
            )

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> inspect.BoundArguments:
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self.title}({', '.join(self.names)}): {error}") from None
        bound.apply_defaults()
        return bound

    def values(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """Return one value for each parameter."""
        if self.are_positional and not kwargs and len(args) == len(self.names):
            return args
        return tuple(self.bind(args, kwargs).arguments.values())

    def with_constants(self, values: Sequence[Any]) -> Sequence[Any]:
        """Return the values of the first parameters, with a `ConstantType` for each constant."""
        if not self.constants:
            return values
        from numba_ext._numba.constant_values import constant_type_of

        settled = list(values)
        for index, (name, value) in enumerate(zip(self.names, values, strict=False)):
            try:
                settled[index] = constant_type_of(value) if name in self.constants else value
            except (TypeError, OverflowError) as error:
                raise blame(error, self.title, name) from None
        return settled

    def as_call(self, values: Sequence[Any]) -> inspect.BoundArguments:
        """Return the `args` and `kwargs` of a call with these values: the inverse of `values`."""
        arguments: Any = dict(zip(self.names, values, strict=True))
        return inspect.BoundArguments(self._signature, arguments)
