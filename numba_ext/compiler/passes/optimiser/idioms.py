"""Recognising the sequences that numba-cuda emits for indexing, division, `range` and bfloat16.

This runs straight after reading, while they are still exactly as it wrote them. A sequence that is
not recognised stays as it is: slower, and right. In arithmetic, `data` tells whether numba-cuda set
a flag, which it does for Python's operators and not for addresses.
"""

import re

from numba_ext.compiler.passes.optimiser.graph import Block, Graph, Value, integer


def recognise_idioms(graph: Graph) -> None:
    for block in graph.blocks:
        ops = [value.op for value in block.values]
        if ops == _FLOOR_DIVISION:
            _floor_division(block)
        elif ops == _UNSIGNED_DIVISION:
            _unsigned_division(block)
        elif ops[:7] == _TRIP_COUNT:
            _trip_count(block)
        for value in block.values:
            if value.op == "select":
                _wraparound(value)
            elif value.op == "getelementptr":
                _element(value)
            elif value.op == "inttoptr":
                _displacement(value)
        if "other" in ops:
            block.values = [each for value in block.values for each in _widened_in_line(value)]


_FLOOR_DIVISION = ["sdiv", "srem", "xor", "icmp", "icmp", "and"]
_UNSIGNED_DIVISION = ["raw_udiv", "raw_urem", "store", "store"]
_TRIP_COUNT = ["srem", "sub", "select", "icmp", "sdiv", "select", "add"]
_BFLOAT16_TO_FLOAT = re.compile(r"____nv_bfloat16__ZNK13__nv_bfloat16cvfEv_\d+")


def _compares(value: Value, predicate: str, left: Value, number: int) -> bool:
    is_like = value.op == "icmp" and value.data == predicate
    return is_like and value.args[0] is left and value.args[1].equals(number)


def _guard_of(block: Block, truth: bool) -> Value | None:
    """Return the condition that must be `truth` to enter a block, if that is the only way in."""
    entry = block.parent.condition_for(block) if len(block.sources) == 1 else None
    return entry[0] if entry and entry[1] == truth else None


def _always_enter(block: Block) -> None:
    block.parent.end.args = [integer(1, block is block.parent.targets[0])]


def _floor_division(block: Block) -> None:
    """The quotient and remainder, their correction towards the floor, and two guards before."""
    quotient, remainder, signs, differ, is_inexact, needs_correction = block.values
    dividend, divisor = quotient.args
    guard = _guard_of(block, True)
    if not (
        remainder.args == quotient.args
        and signs.args == [divisor, remainder]
        and _compares(differ, "slt", signs, 0)
        and _compares(is_inexact, "ne", remainder, 0)
        and block.end.args == [needs_correction]
        and guard
        and guard.op == "xor"
        and guard.args[0].op == "and"
        and _compares(guard.args[0].args[0], "eq", dividend, -(1 << dividend.bits - 1))
    ):
        return
    quotient.op, remainder.op, block.end.args = "floordiv", "mod", [integer(1, 0)]
    _always_enter(block)
    _drop_zero_guard(block.parent, divisor)


def _unsigned_division(block: Block) -> None:
    quotient, remainder, *_ = block.values
    if remainder.args == quotient.args and _drop_zero_guard(block, quotient.args[1]):
        quotient.op, remainder.op = "udiv", "urem"


def _drop_zero_guard(block: Block, divisor: Value) -> bool:
    """Skip a test whose other branch only gives 0 for both results. Return whether there is one."""
    guard = _guard_of(block, False)
    if not (guard and _compares(guard, "eq", divisor, 0)):
        return False
    stores = block.parent.targets[0].values
    if [(each.op, *each.args[:1]) for each in stores] != [("store", divisor)] * 2:
        return False
    _always_enter(block)
    return True


def _trip_count(block: Block) -> None:
    distance, step = block.values[0].args
    guard = _guard_of(block, False)
    if (
        distance.op == "sub"
        and guard
        and guard.op == "xor"
        and _compares(guard.args[0], "sgt", distance, 0)
        and _compares(guard.args[1], "sgt", step, 0)
    ):
        (stop, start), count = distance.args, block.values[6]
        count.op, count.args, count.data = "trips", [start, stop, step], None
        _always_enter(block)


def _is_plain(value: Value, op: str) -> bool:
    return value.op == op and not value.data


def _wraparound(value: Value) -> None:
    condition, wrapped, index = value.args
    if (
        _compares(condition, "slt", index, 0)
        and _is_plain(wrapped, "add")
        and index in wrapped.args
    ):
        value.op, value.args = "wrap", [index, wrapped.args[wrapped.args[0] is index]]


def _element(value: Value) -> None:
    """An offset that is summed from 0, with a product for each axis."""
    data, offset, *rest = value.args
    factors: list[Value] = []
    while _is_plain(offset, "add") and _is_plain(offset.args[1], "mul"):
        offset, term = offset.args
        factors[:0] = term.args
    if factors and not rest and offset.equals(0) and offset.bits == 64:
        value.op, value.args, value.data = "element", [data, *factors], None


def _displacement(value: Value) -> None:
    (address,) = value.args
    if _is_plain(address, "add") and address.args[0].op == "ptrtoint" and address.bits == 64:
        (pointer,), factors = address.args[0].args, _factors_of(address.args[1])
        if factors and pointer.type.addrspace == value.type.addrspace == 0:
            value.op, value.args = "displace", [pointer, *factors]


def _factors_of(offset: Value) -> list[Value]:
    """Return the indices and strides that an offset is the sum of products of, if it is."""
    if _is_plain(offset, "add"):
        left, right = map(_factors_of, offset.args)
        return left and right and left + right
    return offset.args[::-1] if _is_plain(offset, "mul") else []


def _widened_in_line(call: Value) -> list[Value]:
    """Return a shift for the call to C++ that makes a bfloat16 a float32, and any other as it is.

    NVVM can then take the upper of two packed numbers with one mask.
    """
    if call.op != "other" or not _BFLOAT16_TO_FLOAT.fullmatch(call.data.name):
        return [call]
    (result, source), word, place = call.args, call.type, call.place
    half = Value("load", source.type.pointee, [source], place=place)
    low = Value("zext", word, [half], place=place)
    high = Value("shl", word, [low, integer(32, 16)], place=place)
    number = Value("bitcast", result.type.pointee, [high], place=place)
    call.replacement = integer(32, 0)  # Its status
    return [half, low, high, number, Value("store", None, [number, result], place=place)]
