"""Defining an intrinsic: a typer for the device, and a Python body for the simulator."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from llvmlite import ir

from numba_ext._device.emitter import Emitter
from numba_ext._numba.api import Type, Value, types
from numba_ext._numba.callables import function_type, register_global

Function = TypeVar("Function", bound=Callable[..., Any])

Generator = Callable[..., Value]
"""Takes an `Emitter` and the arguments' values, and returns the result's value."""

Typer = Callable[..., tuple[Type, Generator]]
"""Takes the arguments' types, and returns the result's type and its generator."""


def callable_type(key: Any, name: str, fixed: inspect.Signature | None, typer: Typer) -> Type:
    """Return the Numba type of an object that kernels call. Constants reach `typer` as literals.

    Without `fixed` parameters it takes any number of positional arguments.
    """

    def lower(context: Any, builder: ir.IRBuilder, signature: Any, args: Sequence[Value]) -> Value:
        _, generate = typer(*signature.args)
        result = generate(Emitter(context, builder), *args)
        return context.get_dummy_value() if result is None else result

    return function_type(key, name, fixed, lambda given: typer(*given)[0], lower)


def on_device(typer: Typer, name: str | None = None) -> Callable[[Function], Function]:
    """Compile calls to the decorated function with `typer`. Its own body serves the simulator.

    Messages call it `name`, or else by its own.
    """

    def register(function: Function) -> Function:
        title, parameters = name or function.__name__, inspect.signature(function)
        register_global(function, callable_type(function, title, parameters, typer))
        return function

    return register


def public(module: str, typer: Typer) -> Callable[[Function], Function]:
    """Do as `on_device`, for a function that messages and pickles know as one of `module`'s."""

    def register(function: Function) -> Function:
        function.__module__ = f"numba_ext.{module}"
        return on_device(typer, f"{module}.{function.__name__}")(function)

    return register


def inlined(function: Function) -> Function:
    """Let kernels call a Python function whose result has the type of its first argument."""

    def typer(*given: Type) -> tuple[Type, Generator]:
        plain = [types.unliteral(each) for each in given]

        def generate(emit: Emitter, *values: Value) -> Value:
            return emit.run_python(function, plain[0], *zip(plain, values, strict=True))

        return plain[0], generate

    return on_device(typer)(function)
