"""Running the optimiser's graph in Python, with each value checked against its interval."""

import ctypes
import operator

from llvmlite import ir

from numba_ext._numba.llvm_modules import size_of
from numba_ext.compiler.passes.optimiser.graph import integer

_IN_MEMORY = {8: ctypes.c_int8, 16: ctypes.c_int16, 32: ctypes.c_int32, 64: ctypes.c_int64}


def _toward_zero(x, y):
    return abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)


def _trips(start, stop, step, bits):
    return max(-(-integer(bits, stop - start).data // step), 0)


_SIGNED = {
    **{
        name: getattr(operator, f"__{name}__") for name in ("add", "sub", "mul", "and", "or", "xor")
    },
    "shl": operator.lshift,
    "ashr": operator.rshift,
    "mod": lambda x, y: y and x % y,
    "sdiv": _toward_zero,
    "srem": lambda x, y: x - y * _toward_zero(x, y),
    "wrap": lambda index, extent: index + extent * (index < 0),
    "select": lambda condition, x, y: x if condition else y,
    "in_range": lambda count, *_: count > 0,
    **dict.fromkeys(
        ("stride", "trunc", "bitcast", "ptrtoint", "inttoptr", "addrspacecast"), lambda x: x
    ),
    **dict.fromkeys(("sitofp", "fptrunc"), float),
}
_UNSIGNED = {
    "lshr": operator.rshift,
    **dict.fromkeys(("udiv", "raw_udiv"), lambda x, y: y and x // y),
    **dict.fromkeys(("urem", "raw_urem"), lambda x, y: y and x % y),
    "zext": int,
    "uitofp": float,
}


class GraphRun:
    def __init__(self, program, intervals, fields, registers):
        graph, self._symbols, self._tables = program.graph, program._symbols, {}
        self._intervals, self._registers, self._slots = intervals, registers, []
        self.written = set()
        """The addresses stored to."""
        self.bounded = 0
        """How many values had an interval narrower than their type."""
        self._values = {}
        for parameter, field in zip(graph.parameters, fields, strict=True):
            self._set(parameter, field)
        block, source = graph.blocks[0], None
        while True:
            for phi, number in [(x, self._get(x.incoming(source))) for x in block.phis]:
                self._set(phi, number)
            for value in block.values:
                self._set(value, self._evaluate(value))
            if block.end.op == "ret":
                return
            block, source = block.targets[self._taken(block.end)], block
            assert block in intervals.edges[source]

    def _taken(self, end):
        if end.op == "switch":
            cases, number = [int(case.split()[1]) for case in end.data], self._get(end.args[0])
            return 1 + cases.index(number) if number in cases else 0
        return 1 - self._get(end.args[0]) if end.op == "branch" else 0

    def _get(self, value):
        if value.op == "constant" and (content := self._symbols.constant_bytes(value.data)):
            table = self._tables.setdefault(value.data, ctypes.create_string_buffer(content))
            return ctypes.addressof(table)
        if value.op == "constant":
            return float(value.data) if value.data[0].isdigit() else 0
        return value.data if value.op == "integer" else self._values[value]

    def _set(self, value, number):
        if value.bits:
            number = integer(value.bits, int(number)).data
            low, high = self._intervals.of(value)
            assert low <= number <= high, value.op
            self.bounded += high - low < 2**value.bits - 1
        self._values[value] = number

    def _evaluate(self, value):
        op, args = value.op, list(map(self._get, value.args))
        if op not in ("in_range", "select"):
            spans = self._intervals.operands.get(value, ())
            assert all(low <= x <= high for x, (low, high) in zip(args, spans, strict=False)), op
        unsigned = [x % 2**y.bits if y.bits else x for x, y in zip(args, value.args, strict=True)]
        if op in _SIGNED:
            return _SIGNED[op](*args)
        if op in _UNSIGNED:
            return _UNSIGNED[op](*unsigned)
        if op == "floordiv":
            return args[1] and args != [-(2 ** (value.bits - 1)), -1] and args[0] // args[1]
        if op == "icmp":
            return getattr(operator, value.data[-2:])(*(unsigned if value.data[0] == "u" else args))
        if op == "sext":
            return -args[0] if value.args[0].bits == 1 else args[0]
        if op == "trips":
            return _trips(*args, value.bits)
        if op == "register":
            return self._registers[value.data]
        return self._with_memory(value, args)

    def _with_memory(self, value, args):
        op = value.op
        if op == "alloca":
            self._slots.append(ctypes.create_string_buffer(size_of(value.data[0])))
            return ctypes.addressof(self._slots[-1])
        if op == "lifetime":
            return None
        if op in ("element", "displace"):
            offset = sum(map(operator.mul, args[1::2], args[2::2]))
            return args[0] + offset * (size_of(value.type.pointee) if op == "element" else 1)
        if op == "getelementptr":
            (base, index), kind = args, value.args[0].type.pointee
            return base + index * size_of(kind)
        if op == "load":
            return _cell(value.type, args[0]).value
        if op == "store" and value.args[0].data == "zeroinitializer":
            return ctypes.memset(args[1], 0, size_of(value.args[0].type))
        if op == "store":
            self.written.add(args[1])
            _cell(value.args[0].type, args[1]).value = args[0]
            return None
        assert value.data.pieces[0].startswith("atomicrmw add"), value.data
        self.written.add(args[0])
        cell = _cell(value.type, args[0])
        old = cell.value
        cell.value += args[1] if args[1:] else int(value.data.pieces[1].split()[2])
        return old


def _cell(kind, address):
    is_float = isinstance(kind, ir.FloatType)
    return (ctypes.c_float if is_float else _IN_MEMORY[8 * size_of(kind)]).from_address(address)
