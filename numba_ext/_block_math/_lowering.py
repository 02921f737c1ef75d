"""Typing an operation's methods in a kernel, and calling its glue."""

import functools
import inspect
from collections.abc import Iterator
from typing import TYPE_CHECKING

from numba_ext._block_math.glue import Routine
from numba_ext._device import block_routines, intrinsics, item_bits
from numba_ext._device.emitter import Emitter
from numba_ext._device.messages import one_of
from numba_ext._numba import host_objects
from numba_ext._numba.api import Type, TypingError, Value, cgutils, types
from numba_ext._numba.constant_type import dtype_name
from numba_ext._numba.type_kinds import is_half, is_real
from numba_ext.linking.plain_links import link_plain_kernels_too

if TYPE_CHECKING:
    from numba_ext._block_math.operation import BlockOperation, Method, Operand


@functools.cache
def type_of(operation: "BlockOperation") -> Type:
    members = {
        name: types.literal(getattr(operation, name)) for name in operation._kernel_constants
    }
    for name, method in operation._methods().items():
        members[name] = _Call(operation, name, method).as_type()
    return host_objects.ObjectType(repr(operation), operation, members | operation._intrinsics())


class _Call:
    def __init__(self, operation: "BlockOperation", name: str, method: "Method") -> None:
        self._operation, self._name, self._method = operation, name, method
        self._title = operation._title + ("" if name == "__call__" else f".{name}")
        item = getattr(types, str(operation._dtype))
        self._scalar = types.float32 if is_half(item) else item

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

    def _check_array(self, operand: "Operand", given: Type) -> None:
        ranks = sorted({len(operand.shape), len(operand.shape) - operand.shape.count(None)})
        is_array = isinstance(given, types.Array)
        names = operand.dtypes or [str(self._operation._dtype)]
        dtypes = [getattr(types, name) for name in names]
        if not (is_array and given.dtype in dtypes and given.ndim in ranks):
            wanted = f"{one_of([f'{rank}-D' for rank in ranks])} {one_of(names)}"
            raise TypingError(f"'{operand.name}' is {given}, expected a {wanted} array")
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
        operation, method = self._operation, self._method
        arguments, count = [block_routines.scratch(emit)], len(method.operands)
        for array, value in zip(given[:count], values[:count], strict=True):
            arguments += self._array_fields(emit, array, value)
        for scalar, value in zip(given[count:], values[count:], strict=True):
            arguments += self._parts(emit, scalar, value)
        symbol, contents = operation._code(
            self._name, [str(dtype_name(x.dtype)) for x in given[:count]]
        )
        link_plain_kernels_too()
        needs = operation._title, operation.block_dim, method.scratch_bytes, operation._feature
        for content in contents:
            emit.link(Routine(content, *needs))
        function = emit.declare(symbol, cgutils.int32_t, (each.type for each in arguments))
        # A real call would put `held` in memory, and hide which space each array is in.
        status = emit.builder.call(function, arguments, attrs=("alwaysinline", "convergent"))
        has_failed = emit.builder.icmp_signed("<", status, status.type(0))
        emit.raise_if_debugging(has_failed, ValueError, self._requirements())
        return status if method.returns_status else None

    def _requirements(self) -> str:
        """Return what the glue checks while it runs, as the message of a debug build."""
        operands = self._method.operands
        shapes = (f"'{x.name}' of shape " + str(x.shape).replace("'", "") for x in operands)
        has_held = any(each.name == "held" for each in operands)
        places = "and only 'held' is a local array" if has_held else "in global or shared memory"
        return f"{self._title} needs {', '.join(shapes)}, {places}".replace("None", "any")

    def _array_fields(self, emit: Emitter, kind: Type, value: Value) -> Iterator[Value]:
        """Yield an array as the fields of common.cuh's View. A vector is one column."""
        array = emit.context.make_array(kind)(emit.context, emit.builder, value)
        shape, strides = (
            cgutils.unpack_tuple(emit.builder, x) for x in (array.shape, array.strides)
        )
        item_size = cgutils.intp_t(item_bits.item_size(emit, kind.dtype))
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
