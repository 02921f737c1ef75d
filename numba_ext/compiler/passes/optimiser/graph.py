"""The optimiser's form of a function: a graph of blocks, in static single assignment.

Most operations are LLVM's, under their own names. These are ours:

===========  ==================================================================================
integer      A constant, in `data`. Booleans are 0 and 1, and other widths are signed.
constant     Any other constant, as text. `args` has the items of an aggregate, if known.
parameter    The parameter numbered `data`.
register     A special register, such as ``tid.x``.
float, other Instructions that pass through as text. A `float` has no effect beside its value.
call         A call to a function whose body is known.
lifetime     The "start" or "end" of the time for which an inlined function's array is in use.
floordiv     Python's ``//``, and `mod` its ``%``. They, `udiv` and `urem` give 0 for no answer.
raw_udiv     LLVM's own `udiv`, and `raw_urem` its `urem`, for which a zero divisor is undefined.
wrap         An index and an extent: the index, counted from the end if it is negative.
element      The address of a contiguous array's item: data, and then each index and its step.
displace     The address of any array's item: data, and then each index and its stride in bytes.
trips        How many values a range has, from its start, stop and step.
stride       A range's step, written so that NVVM can see if it is positive, and count the trips.
in_range     Whether a range loop goes on, from its trips left, its variable and its `trips`.
is_multiple  Whether this variant proves that a number is a multiple of a power of two.
picked       Its first argument, which is some lane's second: the index of a warp's argmax, say.
===========  ==================================================================================
"""

import functools
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NamedTuple, Optional

from llvmlite import ir

BOOLEAN = ir.IntType(1)
HAS_EFFECT = frozenset({"store", "other", "call", "lifetime", "picked"})
"""A pick counts even if it is unused, since lanes at another call may get what it offers."""


class Unsupported(Exception):
    """The IR has something that the optimiser does not know, so it goes to NVVM as it is."""


class Place(NamedTuple):
    """Where an instruction is in the source."""

    line: int
    column: int
    scope: str
    inlined_at: Optional["Place"] = None


class Text(NamedTuple):
    """An instruction that passes through."""

    pieces: tuple[str, ...]
    """What comes before, between and after its operands."""
    name: str
    """Its opcode, the function that it calls, or its assembly."""
    is_assembly: bool = False


class Value:
    """An instruction, a constant or a parameter. What `data` holds depends on `op`."""

    __slots__ = ("args", "bits", "data", "op", "place", "replacement", "type")

    def __init__(
        self, op: str, kind: Any, args: list["Value"], data: Any = None, place: Place | None = None
    ) -> None:
        self.op, self.type, self.args, self.data, self.place = op, kind, args, data, place
        self.bits: int = kind.width if type(kind) is ir.IntType else 0
        """The width of an integer, and 0 for anything else."""
        self.replacement: Value | None = None

    def latest(self) -> "Value":
        """Return the value that has taken its place, or itself."""
        value = self
        while value.replacement is not None:
            value = value.replacement
        return value

    def incoming(self, block: "Block") -> "Value":
        """Return what a phi takes from a predecessor. Its `data` lists those."""
        return self.args[self.data.index(block)]

    def equals(self, number: int) -> bool:
        return self.op == "integer" and self.data == number


@functools.cache
def _integer(bits: int, number: int) -> Value:
    return Value("integer", ir.IntType(bits), [], number)


def integer(bits: int, number: int) -> Value:
    """Return the one constant of a width that has the low bits of `number`."""
    half = 1 << bits - 1
    return _integer(bits, number & 1 if bits == 1 else (number + half) % (2 * half) - half)


def order_of(value: Value) -> str | None:
    """Return "slt" for the minimum of two int64s, "sgt" for the maximum, and None for all else."""
    if value.op != "select" or value.bits != 64:
        return None
    test, *arms = (each.latest() for each in value.args)
    if test.op != "icmp" or test.data not in ("slt", "sle", "sgt", "sge"):
        return None
    compared = [each.latest() for each in test.args]
    if arms not in (compared, compared[::-1]):
        return None
    return "slt" if (test.data[1] == "l") == (arms == compared) else "sgt"


class Block:
    """A basic block. Its `sources` are its predecessors, and its `targets` its successors.

    `end` is a jump, branch, switch, ret or unreachable. A branch's first target is for true.
    A jump's `data` says whether the loop that it closes is to be unrolled fully.
    """

    __slots__ = (
        "end",
        "first",
        "is_rare",
        "last",
        "parent",
        "phis",
        "sources",
        "targets",
        "values",
    )
    end: Value

    def __init__(self) -> None:
        self.phis: list[Value] = []
        self.values: list[Value] = []
        self.targets: list[Block] = []
        self.sources: list[Block] = []
        self.parent = self
        """Its immediate dominator."""
        self.first = self.last = 0
        """Its place in the graph's list, and that of the last block that it dominates."""
        self.is_rare = False
        """Whether it is in the copy of a loop that hardly any thread takes."""

    def jump(self, target: "Block", place: Place | None) -> None:
        self.end, self.targets = Value("jump", None, [], place=place), [target]

    def dominates(self, other: "Block") -> bool:
        return self.first <= other.first <= self.last

    def latches(self) -> list["Block"]:
        """Return the blocks that jump back to it, if it heads a loop."""
        return [source for source in self.sources if source.first >= self.first]

    def has_one_entry(self) -> bool:
        """Whether just one of its sources is not a latch. That one is then its `parent`."""
        return len(self.sources) == len(self.latches()) + 1

    def loop(self) -> set["Block"]:
        """Return the blocks of the loop that it heads, which are none if it heads none."""
        waiting = self.latches()
        body = {self} if waiting else set()
        while waiting:
            if (block := waiting.pop()) not in body:
                body.add(block)
                waiting += block.sources
        return body

    def condition_for(self, target: "Block") -> tuple[Value, bool] | None:
        """Return the condition that leads to `target`, and its truth, if this block branches."""
        if self.end.op != "branch" or self.targets[0] is self.targets[1]:
            return None
        return self.end.args[0], target is self.targets[0]

    def conditions_on(self, target: "Block", top: "Block") -> Iterator[tuple[Value, bool]]:
        """Yield what every path from its dominator `top`, through it, to `target` has tested."""
        if condition := self.condition_for(target):
            yield condition
        block = self
        while block is not top:
            if len(block.sources) == 1 and (condition := block.parent.condition_for(block)):
                yield condition
            block = block.parent

    def rename_source(self, old: "Block", new: "Block") -> None:
        for phi in self.phis:
            phi.data = [new if source is old else source for source in phi.data]


class Graph:
    def __init__(self, parameters: list[Value], entry: Block) -> None:
        self.parameters = parameters
        self.blocks = [entry]
        """Each block comes after its dominators, and after its sources unless they are latches."""
        self.arrange()

    def values(self) -> Iterator[Value]:
        for block in self.blocks:
            yield from block.phis
            yield from block.values
            yield block.end

    def arrange(self) -> None:
        """Follow a change of edges: drop what is unreachable, and find sources and dominators."""
        order = _reverse_postorder(self.blocks[0])
        children: dict[Block, list[Block]] = {}
        for number, block in enumerate(order):
            block.first, block.sources, children[block] = number, [], []
        for block in order:
            for target in block.targets:
                target.sources.append(block)
        backward = [(block, latch) for block in order for latch in block.latches()]
        for block in order[1:]:
            earlier = (source for source in block.sources if source.first < block.first)
            block.parent = functools.reduce(_common_dominator, earlier)
            children[block.parent].append(block)
            for phi in block.phis:
                if phi.data != block.sources:
                    taken = dict(zip(phi.data, phi.args, strict=True))
                    phi.args, phi.data = [taken[x] for x in block.sources], block.sources

        self.blocks, waiting = [], order[:1]
        while waiting:
            block = waiting.pop()
            block.first = block.last = len(self.blocks)
            self.blocks.append(block)
            waiting += reversed(children[block])
        for block in reversed(self.blocks):
            block.parent.last = max(block.parent.last, block.last)
        if not all(header.dominates(latch) for header, latch in backward):
            raise Unsupported("a loop has two entries")


def in_order(blocks: Iterable[Block]) -> list[Block]:
    """Return blocks as their graph lists them."""
    return sorted(blocks, key=lambda block: block.first)


def copy_blocks(
    originals: Collection[Block],
    values: dict[Value, Value],
    placed: Callable[[Place | None], Place | None] = lambda place: place,
) -> dict[Block, Block]:
    """Return a copy of each block. `values` may replace outside values, and gains the copies."""
    blocks = {block: Block() for block in originals}
    olds = [value for block in originals for value in (*block.phis, *block.values, block.end)]
    for old in olds:
        data = [blocks.get(each, each) for each in old.data] if old.op == "phi" else old.data
        values[old] = Value(old.op, old.type, old.args, data, placed(old.place))
    for old in olds:
        values[old].args = [values.get(each, each) for each in old.args]
    for source, block in blocks.items():
        block.phis = [values[each] for each in source.phis]
        block.values = [values[each] for each in source.values]
        block.end, block.targets = values[source.end], [blocks.get(x, x) for x in source.targets]
    return blocks


def _common_dominator(one: Block, other: Block) -> Block:
    while one is not other:
        if one.first > other.first:
            one = one.parent
        else:
            other = other.parent
    return one


def _reverse_postorder(entry: Block) -> list[Block]:
    finished, seen = [], {entry}
    path = [(entry, reversed(entry.targets))]
    while path:
        for target in path[-1][1]:
            if target not in seen:
                seen.add(target)
                path.append((target, reversed(target.targets)))
                break
        else:
            finished.append(path.pop()[0])
    return finished[::-1]
