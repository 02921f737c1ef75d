"""Writing a graph as the text of an LLVM function, with only what its effects need."""

import itertools
from collections.abc import Callable, Iterator

from llvmlite import ir

from numba_ext._numba.loop_hints import UNROLL_FULLY
from numba_ext.compiler.passes.optimiser.graph import HAS_EFFECT, Block, Graph, Place, Value
from numba_ext.compiler.passes.optimiser.intervals import Intervals
from numba_ext.compiler.passes.optimiser.layout import Stretch, lay_out
from numba_ext.compiler.passes.optimiser.lines import Lines
from numba_ext.compiler.passes.optimiser.loops import rolled_loops
from numba_ext.compiler.passes.optimiser.narrowing import FULL, INDEX, LOW, Narrowing
from numba_ext.compiler.passes.optimiser.spans import INT32, within

_BINARY = ("sdiv", "srem", "raw_udiv", "raw_urem")
_WIDEST_STORE = 16
_KEEP_ROLLED = "llvm.loop.unroll.disable"


class Nodes:
    """The metadata that the optimiser adds to a module, numbered from `first`."""

    def __init__(self, first: int) -> None:
        self._first, self._numbers = first, dict[Place, int]()
        self.lines: list[str] = []

    def loop_hint(self, name: str) -> str:
        """Return what to attach to a loop's last branch to give NVVM a hint."""
        hint = self._add(f'!{{ !"{name}" }}')
        return f", !llvm.loop !{self._add(f'distinct !{{ !{hint + 1}, !{hint} }}')}"

    def attachment(self, place: Place | None) -> str:
        return f", !dbg !{self._number(place)}" if place else ""

    def _number(self, place: Place) -> int:
        if place not in self._numbers:
            line, column, scope, call = place
            inlined = f", inlinedAt: !{self._number(call)}" if call else ""
            fields = f"line: {line}, column: {column}, scope: {scope}{inlined}"
            self._numbers[place] = self._add(f"!DILocation({fields})")
        return self._numbers[place]

    def _add(self, text: str) -> int:
        number = self._first + len(self.lines)
        self.lines.append(f"!{number} = {text}")
        return number


class Body:
    """The instructions of one function, for one variant.

    `has_small_array` tells whether an address is in an array whose offsets fit in 32 bits.
    """

    def __init__(
        self,
        graph: Graph,
        parameters: list[str],
        intervals: Intervals,
        has_small_array: Callable[[Value], bool],
    ) -> None:
        self._graph, self._intervals, self._has_small_array = graph, intervals, has_small_array
        self._narrowing = Narrowing(intervals, self._reference)
        self._name, self._forms = self._narrowing.name, self._narrowing.forms
        self._names = dict(zip(graph.parameters, parameters, strict=True))
        self._numbers = itertools.count()
        self._homes = {phi: block for block in intervals.edges for phi in block.phis}
        self._written: dict[Value, dict[str, Lines]] = {}
        self._waiting: list[tuple[Value, str]] = []
        for block in intervals.edges:
            for value in block.values:
                if value.op in HAS_EFFECT:
                    self._reference(value, FULL)
        self._stretches = lay_out(intervals.edges)
        self._ways_in: dict[Block, list[tuple[Block, Block]]] = {}
        """For each block, the stretches that lead to it, and the blocks that its phis name."""
        for first, stretch in self._stretches.items():
            for target, source in stretch.ways:
                self._ways_in.setdefault(target, []).append((first, source))
        self._ends = {first: self._end(first.end, x) for first, x in self._stretches.items()}
        while self._waiting:
            self._write(*self._waiting.pop())

    def lines(self, nodes: Nodes) -> Iterator[str]:
        rolled = rolled_loops(self._graph)
        for first, stretch in self._stretches.items():
            yield f"$b{first.first}:"
            for phi in first.phis:
                yield from self._written.get(phi, {}).get(self._forms(phi)[0], ())
            opening = first.phis if first.sources else self._graph.parameters
            for value in (*opening, *stretch.values):
                if forms := self._written.get(value):
                    attachment = nodes.attachment(value.place)
                    for form in self._forms(value)[value.op == "phi" :]:
                        yield from (line + attachment for line in forms.get(form, ()))
            *tests, end = (line + nodes.attachment(first.end.place) for line in self._ends[first])
            yield from tests
            if first.end.op == "jump" and first.end.data:
                yield end + nodes.loop_hint(UNROLL_FULLY)
            else:
                yield end + (nodes.loop_hint(_KEEP_ROLLED) if first in rolled else "")

    def _reference(self, value: Value, form: str) -> str:
        if value.op == "parameter" and form == FULL:
            return self._names[value]
        forms = self._written.setdefault(value, {})
        if form not in forms:
            forms[form] = Lines(f"%${next(self._numbers)}{form}", 32 if form else value.bits)
            self._waiting.append((value, form))
        return forms[form].name

    def _typed(self, value: Value) -> str:
        return f"{value.type} {self._name(value)}"

    def _end(self, end: Value, stretch: Stretch) -> list[str]:
        targets = [f"label %$b{x.target.first}" for x in stretch.ways]
        if end.op == "switch":
            cases = " ".join(map("{}, {}".format, end.data, targets[1:]))
            return [f"switch {self._typed(end.args[0])}, {targets[0]} [{cases}]"]
        if end.op == "ret":
            return [f"ret {self._typed(end.args[0]) if end.args else 'void'}"]
        if not stretch.tests:
            return [f"br {targets[0]}" if targets else "unreachable"]
        out, outcome = Lines(f"%${next(self._numbers)}", 1), ""
        for condition, is_negated, decides in stretch.tests:
            name = self._name(condition)
            name = out.op("xor", name, 1) if is_negated else name
            arms = (1, name) if decides else (name, 0)
            outcome = out.select(outcome, *arms) if outcome else name
        return [*out, f"br i1 {outcome}, {', '.join(targets)}"]

    def _write(self, value: Value, form: str) -> None:
        out = self._written[value][form]
        if value.op == "phi" and form == self._forms(value)[0]:
            ways = self._ways_in[self._homes[value]]
            pairs = (f"[{self._name(value.incoming(x), form)}, %$b{at.first}]" for at, x in ways)
            out.assign(f"phi {'i32' if form else value.type} {', '.join(pairs)}")
        elif value.op in ("element", "displace"):
            self._write_address(out, value)
        elif value.op == "lifetime":
            start = out.assign(f"bitcast {self._typed(value.args[0])} to i8*")
            out.append(f"call void @llvm.lifetime.{value.data}.p0i8(i64 -1, i8* {start})")
            return
        elif not (value.bits and self._narrowing.write(out, value, form)):
            if value.op == "store" or isinstance(value.type, ir.VoidType):
                out.append(self._instruction(value))
                return
            out.assign(self._instruction(value))
        out.finish()

    def _write_address(self, out: Lines, value: Value) -> None:
        """An access that is out of bounds has no meaning, so nothing here can overflow."""
        data, *factors = value.args
        is_plain = len(factors) == 2 and factors[1].equals(1)
        is_stepped = is_plain and self._narrowing.is_wide_counter(factors[0])
        form = INDEX if self._has_small_array(value) and not is_stepped else FULL
        out.kind, offset = "i32" if form else "i64", None
        for index, step in zip(factors[::2], factors[1::2], strict=True):
            term = self._name(index, form)
            term = term if step.equals(1) else out.op("mul nsw", term, self._name(step, form))
            offset = out.op("add nsw", offset, term) if offset else term
        offset = out.assign(f"sext i32 {offset} to i64") if form else offset
        if value.op == "element":
            base = f"{data.type.pointee}, {self._typed(data)}"
            out.assign(f"getelementptr inbounds {base}, i64 {offset}")
        else:
            start = out.assign(f"bitcast {self._typed(data)} to i8*")
            moved = out.assign(f"getelementptr inbounds i8, i8* {start}, i64 {offset}")
            out.assign(f"bitcast i8* {moved} to {value.type}")

    def _instruction(self, value: Value) -> str:
        """Return the text of an instruction that is written as it was read."""
        op, args, data = value.op, value.args, value.data
        if op in ("float", "other"):
            names = [*map(self._name, args), ""]
            return "".join(piece + name for piece, name in zip(data.pieces, names, strict=True))
        if op in ("sitofp", "uitofp") and args[0].bits == 64:
            (span,) = self._intervals.operands[value]
            if within(span, (0, 2**32 - 1)) or (op == "sitofp" and within(span, INT32)):
                op = "sitofp" if within(span, INT32) else "uitofp"
                return f"{op} i32 {self._name(args[0], LOW)} to {value.type}"
        if op in (*_BINARY, "icmp"):
            op = f"icmp {data}" if op == "icmp" else op.removeprefix("raw_")
            return f"{op} {self._typed(args[0])}, {self._name(args[1])}"
        if op == "register":
            return f'call i32 @"llvm.nvvm.read.ptx.sreg.{data}"()'
        operands = list(map(self._typed, args))
        if op == "call":
            return f"call {value.type} {data}({', '.join(operands)})"
        if op in ("load", "store", "alloca"):
            kind, alignment = data if op == "alloca" else (value.type, data)
            if op == "alloca" and isinstance(kind, ir.ArrayType):
                alignment = max(alignment or 0, _WIDEST_STORE)  # It is filled with zeros.
            operands = [str(kind)] * (op != "store") + operands
            operands += [f"align {alignment}"] * bool(alignment)
        elif op == "getelementptr":
            operands.insert(0, f"{'inbounds ' * data}{args[0].type.pointee}")
        elif op in ("extractvalue", "insertvalue"):
            operands += map(str, data)
        elif op != "select":
            return f"{op} {operands[0]} to {value.type}"
        return f"{op} {', '.join(operands)}"
