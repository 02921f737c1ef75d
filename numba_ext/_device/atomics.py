"""The atomic operations on the device, and the rules for their arguments in the simulator too."""

import functools
from collections.abc import Callable, Collection
from dataclasses import dataclass

from llvmlite import ir

from numba_ext._device import accesses, array_checks, atomic_ptx, item_bits, values
from numba_ext._device.accesses import Access
from numba_ext._device.atomic_ptx import ORDERS, SCOPES, Form
from numba_ext._device.emitter import Emitter
from numba_ext._device.intrinsics import Generator
from numba_ext._device.messages import one_of
from numba_ext._device.values import LONG
from numba_ext._numba.api import Type, TypingError, Value, cgutils, types

_INTEGERS = {"int32": "s32", "uint32": "u32", "int64": "s64", "uint64": "u64"}
_NUMBERS = {**_INTEGERS, "float32": "f32", "float64": "f64"}
_ADDENDS = {**_NUMBERS, "float16": "f16", "bfloat16": "bf16"}
_CLUSTERS_AND_BFLOAT16 = 90


def _check_choice(name: str, given: object, choices: Collection[str]) -> None:
    if not isinstance(given, str) or given not in choices:
        raise TypingError(f"'{name}' must be {one_of(map(repr, choices))}, got {given!r}")


def check_ordering(order: object, scope: object, orders: Collection[str] = ORDERS) -> None:
    _check_choice("order", order, orders)
    _check_choice("scope", scope, SCOPES)


def _ordering(order: Type, scope: Type, orders: Collection[str] = ORDERS) -> tuple[str, str]:
    given = array_checks.constant("order", order, str), array_checks.constant("scope", scope, str)
    check_ordering(*given, orders)
    return given


def check_rank(indices: int, rank: int) -> None:
    if indices != rank:
        raise TypingError(f"'index' must have one integer for each of {rank} axes, got {indices}")


@dataclass(frozen=True)
class Operation:
    """Its arguments are `array`, `index`, those named in `operands`, `order` and `scope`."""

    name: str
    operands: tuple[str, ...] = ("value",)
    dtypes: Collection[str] = tuple(_NUMBERS)
    orders: Collection[str] = ORDERS

    def check_dtype(self, dtype: str) -> None:
        if dtype not in self.dtypes:
            raise TypingError(f"'array' must hold {one_of(self.dtypes)}, got {dtype}")

    def typer(self, array: Type, index: Type, *rest: Type) -> tuple[Type, Generator]:
        array_checks.check_array("array", array)
        dtype = "bfloat16" if array.dtype == types.bfloat16 else str(array.dtype)
        self.check_dtype(dtype)
        if not array.aligned:
            raise TypingError("'array' must be aligned")
        if self.operands:
            array_checks.check_writable("array", array)
        indices = list(index) if isinstance(index, types.BaseTuple) else [index]
        for each in indices:
            values.check_integer("index", each)
        check_rank(len(indices), array.ndim)
        operands = rest[:-2]
        for name, operand in zip(self.operands, operands, strict=True):
            array_checks.check_number(name, operand, array.dtype)
        order, scope = _ordering(rest[-2], rest[-1], self.orders)
        form = functools.partial(Form, self.name, _ADDENDS[dtype], order, scope)

        def generate(emit: Emitter, given: Value, at: Value, *others: Value) -> Value:
            address = _address(emit, array, given, index, at)
            typed = list(zip(operands, others[:-2], strict=True))
            bits = [item_bits.converted_bits(emit, [each], array.dtype)[0] for each in typed]
            word = item_bits.part_bits(emit, array.dtype)

            def access(space: str, is_from_sm_90: bool) -> Value:
                text = atomic_ptx.ptx_for(form(space and f".{space}", is_from_sm_90))
                place = accesses.in_space(emit, space, address) if space else address
                returns = ir.VoidType() if self is STORE else word
                old = accesses.emit_access(emit, self._access(order), text, returns, place, *bits)
                return word(0) if self is STORE else old

            def in_its_space(is_from_sm_90: bool) -> Value:
                return _by_space(emit, address, lambda space: access(space, is_from_sm_90))

            if scope == "cluster" or dtype == "bfloat16":
                old = _by_architecture(emit, in_its_space)
            else:
                old = in_its_space(False)
            return None if self is STORE else item_bits.from_bits(emit, array.dtype, [old])[0]

        return types.none if self is STORE else array.dtype, generate

    def _access(self, order: str) -> Access:
        if self is LOAD:
            return Access.POLL
        return Access.UPDATE if order == "relaxed" else Access.ORDERED_UPDATE


def _address(emit: Emitter, array: Type, given: Value, index: Type, at: Value) -> Value:
    context, builder = emit.context, emit.builder
    parts = values.parts(emit, index, at)
    indices = [values.resize(emit, number, LONG, kind.signed) for kind, number in parts]
    view = context.make_array(array)(context, builder, given)
    return cgutils.get_item_pointer(context, builder, array, view, indices, wraparound=True)


def _by_space(emit: Emitter, address: Value, access: Callable[[str], Value]) -> Value:
    """A generic atomic is slower, and never a `red`. Another block's shared memory needs one."""

    def unless_global() -> Value:
        is_shared = accesses.is_in(emit, "shared", address)
        return emit.either(is_shared, lambda: access("shared"), lambda: access(""))

    is_global = accesses.is_in(emit, "global", address)
    return emit.either(is_global, lambda: access("global"), unless_global)


def _by_architecture(emit: Emitter, generate: Callable[[bool], Value]) -> Value:
    is_new = emit.architecture_at_least(_CLUSTERS_AND_BFLOAT16)
    return emit.either(is_new, lambda: generate(True), lambda: generate(False))


def type_fence(order: Type, scope: Type) -> tuple[Type, Generator]:
    strength, reach = _ordering(order, scope)

    def generate(emit: Emitter, *_: Value) -> None:
        def fence(is_from_sm_90: bool) -> Value:
            emit.asm(atomic_ptx.fence(strength, reach, is_from_sm_90), "~{memory}", ir.VoidType())
            return LONG(0)

        if strength != "relaxed":  # As in C++, that orders nothing.
            _by_architecture(emit, fence)

    return types.none, generate


LOAD = Operation("load", (), orders=("relaxed", "acquire", "seq_cst"))
STORE = Operation("store", orders=("relaxed", "release", "seq_cst"))
ADD = Operation("add", dtypes=tuple(_ADDENDS))
MIN, MAX, EXCHANGE = map(Operation, ("min", "max", "exchange"))
AND, OR, XOR = (Operation(name, dtypes=tuple(_INTEGERS)) for name in ("and_", "or_", "xor"))
COMPARE_EXCHANGE = Operation("compare_exchange", ("expected", "value"))
