"""Generating the Python side of a call: values into C's layout, and the result out of it."""

import collections
import functools
from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from numba_ext._device import fixed_calls
from numba_ext._device.emitter import Emitter
from numba_ext._numba.api import Type, Value, cgutils, types
from numba_ext._numba.data_models import Conversion, TupleModel, lower_cast, register_model
from numba_ext._numba.type_kinds import is_pointer
from numba_ext.linking.abi.c_types import c_type, members
from numba_ext.linking.abi.calls import Call

_ADDRESS = cgutils.voidptr_t
_MIN_ALIGNMENT, _MAX_ALIGNMENT = 16, 128


class RecordValue(types.NamedTuple):
    """The type of a record that C returned, which is held by value.

    Numba's own records are addresses, and each call would overwrite the last one's result.
    """

    def __init__(self, record: Type) -> None:
        self.record = record
        fields = [value_type(item) for _, item in record.members]
        super().__init__(fields, _tuple_class(tuple(name for name, _ in record.members)))

    @property
    def key(self) -> Any:
        return self.record

    @property
    def __unliteral__(self) -> Any:
        return lambda: self

    def can_convert_to(self, typingctx: Any, other: Type) -> Any:
        # Enough for `records[i] = value`, but not for one variable to hold either.
        return Conversion.unsafe if other == self.record else None


register_model(RecordValue)(TupleModel)


@lower_cast(RecordValue, types.Record)
def _as_record(context: Any, builder: Any, have: Type, want: Type, value: Value) -> Value:
    address = _spill(Emitter(context, builder), value, have, want)
    return builder.bitcast(address, context.get_value_type(want))


@functools.cache
def _tuple_class(names: tuple[str, ...]) -> Any:
    return collections.namedtuple("Record", names, rename=True)


def value_type(declared: Type) -> Type:
    """The type that a kernel gets for a declared result."""
    if isinstance(declared, types.Record):
        return RecordValue(declared)
    if is_pointer(declared) and isinstance(declared, types.Array):
        return types.CPointer(declared.dtype)
    if (placed := members(declared)) is None:
        return declared
    items = [value_type(item) for _, item in placed]
    return types.BaseTuple.from_types(items, getattr(declared, "instance_class", None))


def emit_call(emit: Emitter, call: Call, values: Sequence[Value], given: Sequence[Type]) -> Value:
    arguments = [_argument(emit, *each) for each in zip(values, given, call.arguments, strict=True)]
    extensions = list(map(_extension, call.arguments))
    result, returns = None, ir.VoidType()
    if call.has_result_address:
        result = _room(emit, call.returns)
        arguments, extensions = [result, *arguments], [(), *extensions]
    elif call.returns != types.void:
        returns = _ADDRESS if is_pointer(call.returns) else emit.context.get_data_type(call.returns)

    prototype = ir.FunctionType(returns, [argument.type for argument in arguments])
    function = emit.declare(call.symbol, returns, prototype.args)
    if function.ftype == prototype:
        for parameter, extension in zip(function.args, extensions, strict=True):
            parameter.attributes.update(extension)
    else:
        # It is declared twice, differently. The link says which of the two is wrong.
        function = emit.builder.bitcast(function, prototype.as_pointer())
    emit.link(call)
    returned = emit.builder.call(function, arguments, arg_attrs=dict(enumerate(extensions)))

    if call.returns == types.void:
        return None
    if result is not None:
        return _load(emit, call.returns, result, 0)
    if call.returns == types.boolean:
        return cgutils.as_bool_bit(emit.builder, returned)
    return emit.builder.bitcast(returned, emit.context.get_value_type(value_type(call.returns)))


def _extension(numba_type: Type) -> tuple[str, ...]:
    """Return the LLVM attributes that widen an argument of this type.

    C widens small integers at a call, and the callee relies on it.
    """
    if isinstance(numba_type, types.Boolean):
        return ("zeroext",)
    if isinstance(numba_type, types.Integer) and numba_type.bitwidth < 32:
        return ("signext" if numba_type.signed else "zeroext",)
    return ()


def _argument(emit: Emitter, value: Value, have: Type, want: Type) -> Value:
    if isinstance(have, types.Record):
        return emit.builder.bitcast(value, _ADDRESS)
    if is_pointer(want):
        return fixed_calls.convert(emit, [value], [have], [types.voidptr])[0]
    if c_type(want).scalar is None:
        return _spill(emit, value, have, want)
    value = emit.cast(value, have, want)
    # To nvcc a bool has 8 bits, and LTO inlines no call whose types differ.
    return emit.builder.zext(value, ir.IntType(8)) if want == types.boolean else value


def _room(emit: Emitter, numba_type: Type) -> Value:
    # C's type may be over-aligned, as float4 is, but its alignment divides its size.
    size = max(c_type(numba_type).size, 1)
    room = cgutils.alloca_once(emit.builder, ir.ArrayType(ir.IntType(8), size))
    room.align = min(max(size & -size, _MIN_ALIGNMENT), _MAX_ALIGNMENT)
    return emit.builder.bitcast(room, _ADDRESS)


def _spill(emit: Emitter, value: Value, have: Type, want: Type) -> Value:
    address = _room(emit, want)
    _store(emit, value, have, want, address, 0)
    return address


def _field(emit: Emitter, numba_type: Type, base: Value, offset: int) -> tuple[Value, int]:
    """Return a typed pointer to the field at `offset`, and its alignment.

    A packed record's field can have less alignment than its type.
    """
    address = emit.builder.gep(base, [cgutils.int32_t(offset)])
    bits = offset | c_type(numba_type).alignment
    held = emit.context.get_data_type(numba_type)
    return emit.builder.bitcast(address, held.as_pointer()), bits & -bits


def _store(emit: Emitter, value: Value, have: Type, want: Type, base: Value, offset: int) -> None:
    if isinstance(have, types.BaseTuple):
        for index, (at, item) in enumerate(members(want) or ()):
            part = emit.builder.extract_value(value, index)
            _store(emit, part, have[index], item, base, offset + at)
    elif isinstance(want, types.Record):
        address, _ = _field(emit, want, base, offset)
        emit.builder.store(emit.builder.load(value, align=1), address, align=1)
    else:
        held = value_type(want)
        address, alignment = _field(emit, held, base, offset)
        (value,) = fixed_calls.convert(emit, [value], [have], [held])
        emit.context.pack_value(emit.builder, held, value, address, align=alignment)


def _load(emit: Emitter, declared: Type, base: Value, offset: int) -> Value:
    held = value_type(declared)
    if (placed := members(declared)) is not None:
        parts = [_load(emit, item, base, offset + at) for at, item in placed]
        return emit.context.make_tuple(emit.builder, held, parts)
    address, alignment = _field(emit, held, base, offset)
    return emit.context.unpack_value(emit.builder, held, address, align=alignment)
