"""Typing an operation's methods in a kernel, and calling its glue."""

import functools
import inspect
from collections.abc import Iterator

import numpy as np

from numba_ext._device import block_routines, intrinsics
from numba_ext._device.emitter import Emitter
from numba_ext._numba import host_objects
from numba_ext._numba.api import Type, TypingError, Value, cgutils, from_dtype, types
from numba_ext._numba.type_kinds import is_half, is_real
from numba_ext.mathdx import _linked
from numba_ext.mathdx._recipe import Method, Operand, Recipe


@functools.cache
def type_of(operation: Recipe) -> Type:
    members = {name: types.literal(getattr(operation, name)) for name in operation._constants}
    for name, method in operation._methods().items():
        members[name] = _Call(operation, name, method).as_type()
    return host_objects.ObjectType(repr(operation), operation, members)


class _Call:
    def __init__(self, operation: Recipe, name: str, method: Method) -> None:
        self._operation, self._name, self._method = operation, name, method
        self._title = operation._title + ("" if name == "__call__" else f".{name}")
        self._item = from_dtype(operation._dtype)
        self._scalar = from_dtype(np.promote_types(operation._dtype, np.float32))

    def as_type(self) -> Type:
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        arrays = [inspect.Parameter(each.name, kind) for each in self._method.operands]
        scalars = [inspect.Parameter(x, kind, default=y) for x, y in self._method.scalars.items()]
        signature = inspect.Signature([*arrays, *scalars])
        return intrinsics.callable_type(self, self._title, signature, self._type)

    def _type(self, *given: Type) -> tuple[Type, intrinsics.Generator]:
        operands = self._method.operands
        for operand, array in zip(operands, given, strict=False):
            self._check_array(operand, array)
        for name, scalar in zip(self._method.scalars, given[len(operands) :], strict=True):
            self._check_scalar(name, types.unliteral(scalar))
        returns = types.int32 if self._method.returns_status else types.none
        return returns, functools.partial(self._emit, given)

    def _check_array(self, operand: Operand, given: Type) -> None:
        ranks = sorted({len(operand.shape), len(operand.shape) - operand.shape.count(None)})
        is_array = isinstance(given, types.Array)
        if not (is_array and given.dtype == self._item and given.ndim in ranks):
            wanted = " or ".join(f"{rank}-D" for rank in ranks)
            raise TypingError(
                f"'{operand.name}' is {given}, expected a {wanted} {self._item} array"
            )
        if operand.is_written and not given.mutable:
            raise TypingError(f"'{operand.name}' is read-only, but is written to")
        if not given.aligned:
            raise TypingError(f"'{operand.name}' is {given}, whose items are not aligned")

    def _check_scalar(self, name: str, given: Type) -> None:
        is_complex = isinstance(self._scalar, types.Complex)
        is_number = isinstance(given, types.Integer) or is_real(given)
        if not (is_number or (is_complex and isinstance(given, types.Complex))):
            raise TypingError(f"'{name}' is {given}, expected a {'real ' * (not is_complex)}number")

    def _emit(self, given: tuple[Type, ...], emit: Emitter, *values: Value) -> Value:
        method, arguments = self._method, [block_routines.scratch(emit)]
        for numba_type, value in zip(given, values, strict=True):
            spell = self._array_fields if isinstance(numba_type, types.Array) else self._parts
            arguments += spell(emit, numba_type, value)
        for routine in _linked.routines(self._operation, method.scratch_bytes):
            emit.link(routine)
        symbol = _linked.symbol_of(self._operation, self._name)
        function = emit.declare(symbol, cgutils.int32_t, (each.type for each in arguments))
        # A real call would put `held` in memory, and hide which space each array is in.
        status = emit.builder.call(function, arguments, attrs=("alwaysinline", "convergent"))
        shapes = (f"'{each.name}' of shape {each.shape}" for each in method.operands)
        message = f"{self._title} needs {', '.join(shapes)}".replace("None", "any")
        message += ", and only an FFT's 'held' is a local array"
        has_failed = emit.builder.icmp_signed("<", status, status.type(0))
        emit.raise_if_debugging(has_failed, ValueError, message)
        return status if method.returns_status else None

    def _array_fields(self, emit: Emitter, kind: Type, value: Value) -> Iterator[Value]:
        """Yield an array as the fields of common.cuh's View. A vector is one column."""
        array = emit.context.make_array(kind)(emit.context, emit.builder, value)
        shape, strides = (
            cgutils.unpack_tuple(emit.builder, x) for x in (array.shape, array.strides)
        )
        item_size = cgutils.intp_t(self._operation._dtype.itemsize)
        if kind.layout != "A":
            # As a constant, this lets the compiler drop the code for other strides.
            strides[-1 if kind.layout == "C" else 0] = item_size
        yield emit.builder.bitcast(array.data, cgutils.voidptr_t)
        yield from [*shape, cgutils.intp_t(1)][:2]
        yield from [*strides, item_size][:2]

    def _parts(self, emit: Emitter, kind: Type, value: Value) -> Iterator[Value]:
        """Yield a number's real part and its imaginary one."""
        if is_half(kind):
            kind, value = types.float32, emit.cast(value, kind, types.float32)
        number = emit.cast(value, kind, self._scalar)
        if isinstance(self._scalar, types.Complex):
            yield from (emit.builder.extract_value(number, index) for index in (0, 1))
        else:
            yield from (number, number.type(0))
