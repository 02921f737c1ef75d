"""Proving that numbers and addresses are multiples of powers of two, from what a launch checks.

`memory.load` and `store` ask this of their addresses, and block collectives of the block's size.
A proof removes the narrow path, or the one for a short warp, and the registers that it took.
"""

import functools
import operator
from collections.abc import Mapping

from llvmlite import ir

from numba_ext._numba.llvm_modules import size_of
from numba_ext.compiler.passes.optimiser.graph import Graph, Value

MOST = 32
"""The highest power of two that is followed."""
Factors = Mapping[Value | str, int]
"""What divides parameters, and registers by their names."""

_KEEPING = frozenset(
    {"add", "sub", "or", "xor", "mod", "wrap", "phi", "select", "stride"}
    | {"sext", "zext", "trunc", "bitcast", "ptrtoint", "inttoptr"}
)
"""What divides all their operands divides their results, even if those wrap around."""
_ADDRESSES = frozenset({"element", "displace", "getelementptr"})
_FOLLOWED = frozenset({*_KEEPING, *_ADDRESSES, "mul", "shl", "and"})


def questions_in(graph: Graph) -> list[Value]:
    return [value for value in graph.values() if value.op == "is_multiple"]


class Multiples:
    """Answers a graph's questions, for any factors of its parameters."""

    def __init__(self, graph: Graph) -> None:
        self._questions = questions_in(graph)
        self._sources: set[Value] = set()
        waiting = [question.args[0] for question in self._questions]
        while waiting:
            if (value := waiting.pop()) not in self._sources:
                self._sources.add(value)
                waiting += _operands(value) if value.op in _FOLLOWED else ()
        self._steps = [x for x in graph.values() if x.op in _FOLLOWED and x in self._sources]

    def proved(self, given: Factors) -> set[Value]:
        """Return the questions whose answer is yes."""
        # A loop's variables start at the most, and fall until each trip keeps them.
        found = dict.fromkeys(self._steps, MOST)

        def factor(value: Value) -> int:
            if value.op == "integer":
                return _lowest_bit(value.data)
            return found.get(value) or given.get(value.data if value.op == "register" else value, 1)

        before = None
        while found != before:
            before = dict(found)
            for value in self._steps:
                found[value] = min(_factor_of(value, list(map(factor, _operands(value)))), MOST)
        return {x for x in self._questions if factor(x.args[0]) >= x.args[1].data}

    def least_needed(self, offered: Factors) -> dict[Value | str, int]:
        """Return the lowest factors that prove as much. Where there is a choice, the first go."""
        needed = {x: y for x, y in offered.items() if isinstance(x, str) or x in self._sources}
        wanted = self.proved(needed)
        for key, highest in needed.items():
            needed[key] = 1
            while needed[key] < highest and self.proved(needed) != wanted:
                needed[key] *= 2
        return {key: factor for key, factor in needed.items() if factor > 1}


def _operands(value: Value) -> list[Value]:
    return value.args[value.op == "select" :]


def _lowest_bit(number: int) -> int:
    return number & -number or MOST


def _factor_of(value: Value, factors: list[int]) -> int:
    if value.op in _KEEPING:
        return min(factors)
    if value.op in _ADDRESSES:
        return _factor_of_address(value, factors[0], factors[1:])
    if value.op == "shl":
        count = value.args[1]
        return factors[0] << (count.data % value.bits if count.op == "integer" else 0)
    return functools.reduce(max if value.op == "and" else operator.mul, factors)


def _factor_of_address(address: Value, start: int, factors: list[int]) -> int:
    if address.op != "getelementptr":
        factors = list(map(operator.mul, factors[::2], factors[1::2]))
    elif len(factors) != 1:
        return 1
    step = 1 if address.op == "displace" else item_factor(address.type)
    return min(start, step * min(factors))


@functools.cache
def item_factor(pointer: ir.PointerType) -> int:
    """Return the highest power of two that divides the size of what it points to."""
    return _lowest_bit(size_of(pointer.pointee))
