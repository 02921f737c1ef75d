"""`Launch`: what a subscript or `forall` gives while PyTorch traces.

Dynamo follows this code line by line. Other tracers run it, with fake tensors. Each global
that Dynamo sees read adds a guard to every compiled call. A method of `Launch` adds none.
"""

from collections.abc import Callable, Sequence
from numbers import Number
from typing import Any, Self

import numpy as np
import torch
from torch import Stream, SymBool, SymFloat, SymInt
from torch.compiler import is_dynamo_compiling
from torch.fx.experimental.symbolic_shapes import has_static_value

from numba_ext._errors import Error
from numba_ext._numba.api import NumbaError
from numba_ext.interop.pytorch._descriptions import Description, describe, describe_constant
from numba_ext.interop.pytorch._operators import TRACED_TENSORS, launch
from numba_ext.interop.pytorch._sites import ROLES, padded, text_of
from numba_ext.runtime import tracers

_TRACED = *TRACED_TENSORS, SymInt, SymFloat, SymBool
_GIVEN = object()


class Launch:
    def __init__(self, dispatcher: Any, key: Any, is_forall: bool, made: Any = None) -> None:
        """`key` is the subscript, or all four arguments of `forall`.

        `made` is the configuration that it stands for, if that was made outside the trace.
        """
        self.dispatcher, self.key, self.is_forall, self.made = dispatcher, key, is_forall, made

    @classmethod
    def is_tracing(cls, value: Any) -> bool:
        """Whether Dynamo is following this call, or the value holds another tracer's tensors."""
        if is_dynamo_compiling() or isinstance(value, _TRACED):
            return True
        return isinstance(value, tuple | list) and any(map(cls.is_tracing, value))

    @classmethod
    def like(cls, configuration: Any) -> Self:
        dispatcher, tasks = configuration.dispatcher, configuration.tasks
        grid, block = configuration.griddim, configuration.blockdim
        shape = (grid, block) if tasks is None else (tasks, block[0])
        key = *shape, configuration.named_stream, configuration.sharedmem
        return cls(dispatcher, key, tasks is not None, configuration)

    @staticmethod
    def must_stay_open(size: Any) -> bool:
        """Whether it is a dynamic size in an export, which a comparison would restrict."""
        return bool(_is_exporting()) and not has_static_value(size)

    @staticmethod
    def untraced(function: Callable[..., str], *constants: Any) -> str:
        """Have Dynamo call a function once, as it is, and take the result for a constant."""
        return _call(function, *constants)

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        if self.is_tracing((self.key, args, *kwargs.values())):
            self.trace(args, kwargs)
        else:
            self._launch_now(args, kwargs)

    def trace(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Put the launch in the graph, or else break the graph and say why."""
        if not (obstacle := self._add_to_graph(args, kwargs)):
            return
        message = f"PyTorch cannot trace this launch. {obstacle}"
        if not is_dynamo_compiling():
            raise TypeError(message)
        torch._dynamo.graph_break(msg=message)
        self._launch_now(args, kwargs)

    @torch.compiler.disable
    def _launch_now(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        dispatcher, key = self.dispatcher, self.key
        configured = self.made or (dispatcher.forall(*key) if self.is_forall else dispatcher[key])
        configured(*args, **kwargs)

    def _add_to_graph(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        """Call the operator and return "", or return what is in the way."""
        edition = self.dispatcher._edition
        if self.made is not None and self.made.core_config is not None:
            return f"{self.dispatcher._name}: its LaunchConfig has more than sizes"
        if not (sizes := self._sizes()):
            return f"{self.dispatcher._name}: its grid, block and shared size are not all integers"
        if len(self.key) > 2 and not _is_current(self.key[2]):
            return f"{self.dispatcher._name}: its stream is not PyTorch's current stream"
        mismatch, *parameters = _bind(edition, len(args), tuple(kwargs))
        if mismatch:
            return mismatch
        operands: list[Any] = [0]  # Place 0 holds what fills an empty list of numbers.
        described: list[Description] = []
        for parameter in parameters:
            (name, source, kind), place = parameter.split(), len(described)
            if source == "fixed":
                description: Description = "default", name
            else:
                value = self._argument(source, name, place, args, kwargs)
                is_constant = kind == "constant"
                description = describe_constant(value) if is_constant else describe(value, operands)
            described.append(description)
        obstacle, site, *places = _plan(edition, tuple(described), is_dynamo_compiling())
        if not obstacle:
            launch(site, sizes, *[[operands[int(n)] for n in each.split()] for each in places])
        return obstacle

    def _argument(self, source: str, name: str, place: int, args: Any, kwargs: Any) -> Any:
        if source == "default":
            return self.dispatcher._parameters.default_of[name]
        if source == "keyword":
            return kwargs[name]
        return args[place:] if source == "rest" else args[place]

    def _sizes(self) -> list[Any]:
        """Return the sizes as a site takes them, or none if they are not well formed."""
        key = self.key
        if not (isinstance(key, tuple | list) and 2 <= len(key) <= 4):
            return []
        shape = key[:2] if self.is_forall else [*self._three(key[0]), *self._three(key[1])]
        given = [*shape, key[3] if len(key) == 4 else 0]
        sizes: list[Any] = []
        others = [size for size in given if describe(size, sizes)[0] != "integer"]
        return [] if others or len(shape) > 6 else sizes

    def _three(self, dimensions: Any) -> list[Any]:
        given = list(dimensions) if isinstance(dimensions, tuple | list) else [dimensions]
        return given + [1] * (3 - len(given))


def _is_current(stream: Any) -> bool:
    if isinstance(stream, Stream):
        return stream == torch.cuda.current_stream()
    return stream is None or (isinstance(stream, int) and stream == 0)


# Dynamo runs these as they are. They return only strings, which it never makes symbolic.


@torch.compiler.assume_constant_result
def _call(function: Callable[..., str], *constants: Any) -> str:
    return function(*constants)


@torch.compiler.assume_constant_result
def _is_exporting() -> str:
    """Where Dynamo follows this question, it answers yes under `torch.compile` too."""
    return "yes" * torch.compiler.is_exporting()


@torch.compiler.assume_constant_result
def _bind(edition: str, count: int, keywords: tuple[str, ...]) -> tuple[str, ...]:
    """Return why such a call is wrong or "", and then "name source kind" for each parameter.

    Read from the dispatcher, each would cost a guard. The source is "position", "keyword", "rest"
    for `*args`, "default" or "fixed". A fixed one defaults to a constant, or to a number, which
    Dynamo would make an input of the graph.
    """
    parameters = tracers.dispatchers[edition]._parameters
    try:
        given = parameters.bind((_GIVEN,) * count, dict.fromkeys(keywords, _GIVEN)).arguments
    except TypeError as error:
        return (str(error),)

    def source_of(name: str) -> str:
        if name == parameters.star:
            return "rest"
        if given[name] is _GIVEN:
            return "keyword" if name in keywords else "position"
        is_fixed = name in parameters.constants or isinstance(given[name], Number | np.generic)
        return "fixed" if is_fixed else "default"

    return "", *(
        f"{name} {source_of(name)} {'constant' if name in parameters.constants else 'variable'}"
        for name in parameters.names
    )


@torch.compiler.assume_constant_result
def _plan(edition: str, described: Sequence[Description], by_dynamo: bool) -> tuple[str, ...]:
    """Return what is in the way or "", the site, and for each role its operands' places.

    The places are a string, as in "1 3". They count from 1, since `padded` gives place 0.
    """
    may_be_saved = torch.compiler.is_exporting() or not by_dynamo
    try:
        with tracers.real_builtins():
            site, roles = text_of(tracers.dispatchers[edition], described, may_be_saved)
    except (Error, NumbaError, OverflowError, RuntimeError, TypeError) as error:
        # After the graph break, the launch itself raises it.
        return str(error), ""
    lists = (padded(role, [n for n, x in enumerate(roles, 1) if x == role]) for role in ROLES)
    return "", site, *(" ".join(map(str, each)) for each in lists)
