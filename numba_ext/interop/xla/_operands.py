"""Telling which of `jax_call`'s arguments are XLA's buffers, and which way each goes."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from numba_ext._numba.api import cuda
from numba_ext._numba.type_kinds import tuple_like

_DIRECTIONS = {cuda.In: (True, False), cuda.Out: (False, True), cuda.InOut: (True, True)}


class Operand:
    """An argument that lies in a buffer. `array` is None unless it is an input."""

    def __init__(self, value: Any, is_input: bool, is_output: bool) -> None:
        self.array = jnp.asarray(value) if is_input else None
        known = value if self.array is None else self.array
        self.shape = tuple(map(int, known.shape))
        self.dtype = known.dtype if is_input else jax.dtypes.canonicalize_dtype(known.dtype)
        self.is_input, self.is_output, self.is_number = is_input, is_output, False
        is_weak = getattr(known, "weak_type", False) and jnp.issubdtype(self.dtype, jnp.floating)
        self.is_python_float = is_weak and not self.shape
        """Whether JAX made it of Python's floats alone."""

    @property
    def struct(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(self.shape, self.dtype)


def require_static(launch: Any, args: tuple[Any, ...]) -> None:
    """Raise TypeError unless the value of each constant is known now, and is one."""
    parameters = getattr(getattr(launch, "dispatcher", launch), "_parameters", None)
    if parameters is None or not parameters.constants:
        return
    for name, value in zip(parameters.names, args, strict=False):
        items = jax.tree.leaves(value) if name in parameters.constants else ()
        if any(isinstance(item, jax.core.Tracer) for item in items):
            raise TypeError(
                f"{parameters.title}: '{name}' is traced, but a constant is compiled in; pass a "
                "Python value, such as a shape, or name the argument in jax.jit's static_argnames"
            )
    parameters.with_constants(args)


def read_arguments(args: tuple[Any, ...]) -> tuple[tuple[Any, ...], list[Operand]]:
    """Return the arguments with an `Operand` for each array, and those operands in order."""
    operands: list[Operand] = []

    def read(value: Any) -> Any:
        if operand := _operand_of(value):
            operands.append(operand)
        return operand or value

    return _map_items(args, read), operands


def _operand_of(value: Any) -> Operand | None:
    if isinstance(value, jax.ShapeDtypeStruct):
        return Operand(value, is_input=False, is_output=True)
    if directions := _DIRECTIONS.get(type(value)):
        is_input, _ = directions
        if isinstance(value.value, jax.ShapeDtypeStruct) and is_input:
            raise TypeError(
                f"jax_call: cuda.{type(value).__name__} needs an array with values, got "
                f"{value.value}; for a new output, pass that alone"
            )
        if not (is_input or hasattr(value.value, "shape")):
            raise TypeError(
                f"jax_call: cuda.Out needs an array or a ShapeDtypeStruct, got {value.value!r}"
            )
        return Operand(value.value, *directions)
    if not hasattr(value, "shape") or isinstance(value, np.generic | np.dtype | type):
        return None
    operand = Operand(value, is_input=True, is_output=False)
    operand.is_number = not operand.shape
    return operand


def replacing(value: Any, replacement: Callable[[Operand], Any]) -> Any:
    """Return an argument with something else for each of its operands."""
    return _map_items(value, lambda item: replacement(item) if isinstance(item, Operand) else item)


def _map_items(value: Any, change: Callable[[Any], Any]) -> Any:
    """Change each part of a value that is not a tuple, and keep the tuples' kinds."""
    if isinstance(value, tuple):
        return tuple_like(value, (_map_items(item, change) for item in value))
    return change(value)
