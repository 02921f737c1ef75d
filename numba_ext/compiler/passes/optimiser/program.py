"""`Program`: a function and all that it calls, optimised once, then written for any assumptions.

numba-cuda's modules are only read, so kernels that share a device function with ours keep its code.
Working on LLVM's IR, not Numba's, covers overloads, intrinsics and views with no rule for each.
"""

import functools
from collections.abc import Iterator, Sequence

from llvmlite import ir

from numba_ext._abi import Item, array_fields
from numba_ext._numba.api import types
from numba_ext._numba.llvm_modules import edited
from numba_ext.compiler.assumptions import SMALL, WARP, Assumptions, Writes, smallest_size
from numba_ext.compiler.passes.optimiser import multiples, spans
from numba_ext.compiler.passes.optimiser.atomics import shorten_atomics
from numba_ext.compiler.passes.optimiser.effects import is_report
from numba_ext.compiler.passes.optimiser.extremes import share_terms
from numba_ext.compiler.passes.optimiser.gathering import gather_loads, is_loader, is_vector_load
from numba_ext.compiler.passes.optimiser.graph import Graph, Unsupported, Value, integer
from numba_ext.compiler.passes.optimiser.guarding import guard_loops
from numba_ext.compiler.passes.optimiser.held_arrays import (
    unroll_over_checked_arrays,
    unroll_over_tile_sums,
)
from numba_ext.compiler.passes.optimiser.hoisting import hoist_checks
from numba_ext.compiler.passes.optimiser.idioms import recognise_idioms
from numba_ext.compiler.passes.optimiser.indices import index_parameters
from numba_ext.compiler.passes.optimiser.inlining import inline_calls
from numba_ext.compiler.passes.optimiser.intervals import Intervals
from numba_ext.compiler.passes.optimiser.loops import find_ranges, thread_branches
from numba_ext.compiler.passes.optimiser.memory import OWN, UNKNOWN, Memory
from numba_ext.compiler.passes.optimiser.picks import forget_distant_picks, unroll_over_picks
from numba_ext.compiler.passes.optimiser.reading import read
from numba_ext.compiler.passes.optimiser.shared_arrays import wider_alignments
from numba_ext.compiler.passes.optimiser.simplifying import simplify
from numba_ext.compiler.passes.optimiser.symbols import REFERENCE, Symbols
from numba_ext.compiler.passes.optimiser.tables import table_spans
from numba_ext.compiler.passes.optimiser.unrolling import close_switches
from numba_ext.compiler.passes.optimiser.variables import promote_variables
from numba_ext.compiler.passes.optimiser.writing import Body, Nodes

_COPIED_VALUES = 20_000
"""What second and later copies of callees may add, which keeps the time to compile linear."""
_THREADING_ROUNDS = 12
_ITEMS_IN_MEMORY = 0, 2**48
_WHOLE_WARPS: multiples.Factors = {"ntid.x": WARP}
_FLAT_BLOCK = {"tid.y": (0, 0), "tid.z": (0, 0), "ntid.y": (1, 1), "ntid.z": (1, 1)}


class Program:
    """The graphs of the function `entry`, and of the callees that are not inlined into it.

    `items` are a kernel's arguments; a device function has none. Raises Unsupported.
    """

    def __init__(self, entry: str, modules: Sequence[ir.Module], items: Sequence[Item]) -> None:
        self._symbols, self._items = Symbols(modules), items
        self._entry = entry
        self._callees: dict[str, Graph] = {}
        self._budget = _COPIED_VALUES
        self._graphs: dict[str, tuple[Graph, Memory]] = {}
        if items and items[-1].fields.stop != len(self._symbols.globals[entry][0].args):
            raise Unsupported("its parameters are not the fields of its arguments")
        self.graph, self._memory = self._prepared(self._entry)
        self._step_by_items()
        if any(map(is_report, self.graph.values())):
            self._cheapen_checks()
        self._read_the_rest()

    def _prepared(self, reference: str) -> tuple[Graph, Memory]:
        """Run the passes that need no assumptions on a function that is to be written."""
        if reference not in self._graphs:
            graph = self._read(reference)
            has_lines = "dbg" in self._symbols.globals[reference][0].metadata
            if inline_calls(graph, reference, lambda callee: self._to_inline(callee, has_lines)):
                _tidy(graph)
            is_kernel = bool(self._items) and reference == self._entry
            forget_distant_picks(graph, is_kernel)
            for _ in range(_THREADING_ROUNDS):
                if not thread_branches(graph):
                    break
                simplify(graph)
            if share_terms(graph):
                simplify(graph)
            find_ranges(graph)
            if any(map(is_vector_load, graph.values())):
                if is_kernel:
                    gather_loads(graph)
                inline_calls(graph, reference, self._loader_to_inline)
                _tidy(graph)
            shorten_atomics(graph)
            unroll_over_tile_sums(graph)
            unroll_over_picks(graph)
            guard_loops(graph)
            self._graphs[reference] = graph, Memory(graph)
        return self._graphs[reference]

    def _read(self, reference: str) -> Graph:
        graph = read(reference, self._symbols)
        recognise_idioms(graph)
        while promote_variables(graph):
            simplify(graph)
        return graph

    def _to_inline(self, reference: str, caller_has_lines: bool) -> Graph | None:
        function = self._symbols.globals[reference][0]
        if is_loader(reference):
            return None  # They stay whole until they have been gathered.
        if "noinline" in function.attributes or (
            "dbg" in function.metadata and not caller_has_lines
        ):
            return None
        if reference not in self._callees:
            self._callees[reference] = self._read(reference)
        elif self._budget > 0:
            self._budget -= sum(1 for _ in self._callees[reference].values())
        else:
            return None
        return self._callees[reference]

    def _loader_to_inline(self, reference: str) -> Graph | None:
        if not is_loader(reference):
            return None
        if reference not in self._callees:
            self._callees[reference] = self._read(reference)
        return self._callees[reference]

    def _step_by_items(self) -> None:
        """Address a contiguous axis by items where numba-cuda, as for an iterator, uses its stride.

        That stride is the item's size, unless the axis has one item, whose index is 0.
        """
        kinds = {
            self._fields(x, "strides")[-(x.type.layout == "C")]: self._pointers(x)[0].type
            for x in self._arrays()
            if x.type.is_contig and x.type.ndim
        }
        for value in self.graph.values():
            if value.op == "displace" and len(value.args) == 3:
                data, index, stride = value.args
                if stride in kinds and kinds[stride] == data.type == value.type:
                    value.op, value.args = "element", [data, index, integer(64, 1)]

    def _cheapen_checks(self) -> None:
        """Prove bounds checks needless, or move them out of loops."""
        # With a 1-D array's extent for its size, `i < x.size` proves that `x[i]` is in bounds.
        flat = (item for item in self._arrays() if item.type.ndim == 1)
        extents = {self._fields(x, "size")[0]: self._fields(x, "shape")[0] for x in flat}
        for value in self.graph.values():
            value.args = [extents.get(each, each) for each in value.args]
        close_switches(self.graph)
        _tidy(self.graph)
        self._memory = Memory(self.graph)
        hoist_checks(self.graph, self.intervals(self._worth_assuming()))
        unroll_over_checked_arrays(self.graph)
        self._memory = Memory(self.graph)
        self._graphs[self._entry] = self.graph, self._memory

    def _read_the_rest(self) -> None:
        """Prepare the functions that were not inlined now, so that writing cannot fail."""
        waiting = [self.graph]
        while waiting:
            for value in waiting.pop().values():
                if value.op == "call" and value.data not in self._graphs:
                    waiting.append(self._prepared(value.data)[0])

    @property
    def can_be_written(self) -> bool:
        """Whether it has no function that is built for a debugger, or not to be optimised."""
        return not self._symbols.has_unoptimised_function()

    # What it does with its arguments

    def _arrays(self) -> Iterator[Item]:
        return (item for item in self._items if isinstance(item.type, types.Array))

    def _fields(self, array: Item, role: str) -> list[Value]:
        pairs = zip(self.graph.parameters[array.fields], array_fields(array.type.ndim), strict=True)
        return [parameter for parameter, field in pairs if field.role == role]

    def _pointers(self, item: Item) -> list[Value]:
        if isinstance(item.type, types.Array):
            return self._fields(item, "data")
        return [x for x in self.graph.parameters[item.fields] if isinstance(x.type, ir.PointerType)]

    def _items_among(self, origins: set[Value | str]) -> tuple[int, ...]:
        numbered = enumerate(self._items)
        return tuple(n for n, item in numbered if not origins.isdisjoint(self._pointers(item)))

    def writes(self) -> Writes:
        written, escaped = self._memory.written, self._memory.escaped
        return Writes(self._items_among(written), self._items_among(written | escaped))

    @functools.cached_property
    def most_assumed(self) -> Assumptions:
        """All that is worth assuming of a launch."""
        return self._worth_assuming()

    def _worth_assuming(self) -> Assumptions:
        if self._symbols.has_state():
            return Assumptions()
        wanted, parameters = index_parameters(self.graph), self.graph.parameters
        integers = tuple(
            number
            for number, item in enumerate(self._items)
            if _is_wide_integer(item) and not wanted.isdisjoint(parameters[item.fields])
        )
        arrays = [n for n, item in enumerate(self._items) if isinstance(item.type, types.Array)]
        addresses = (value for value in self.graph.values() if value.op == "displace")
        displaced = self._items_among(set().union(*map(self._memory.origins_of, addresses)))
        strided = tuple(number for number in displaced if number in arrays)
        written = self.writes().possible
        with_written = len(written) > 1 and self._can_reorder_writes()
        apart = tuple(n for n in arrays if with_written or n not in written)
        # Where a record or a pointer ends is not known.
        if not (apart and self._memory.is_contained and set(written).issubset(arrays)):
            apart = written = ()
        return Assumptions(True, integers, strided, apart, written, *self._alignment())

    def _alignment(self) -> tuple[tuple[tuple[int, int], ...], bool]:
        """Return the fields' factors that vectors gain by, and whether to assume whole warps too.

        Whole warps alone get no variant, which would cost more kernels a build than it would help.
        """
        if not multiples.questions_in(self.graph):
            return (), False
        offered = dict(_WHOLE_WARPS)
        for item in filter(_is_wide_integer, self._items):
            offered[self.graph.parameters[item.fields.start]] = multiples.MOST
        for array in self._arrays():
            for role in "size", "shape", "strides", "data":
                offered |= dict.fromkeys(self._fields(array, role), multiples.MOST)
            # Where vectors are of use, the innermost stride is the item's size.
            strides = self._fields(array, "strides")
            innermost = strides[:1] if array.type.layout == "F" else strides[-1:]
            factor = multiples.item_factor(self._pointers(array)[0].type)
            offered |= dict.fromkeys([*innermost, *self._fields(array, "itemsize")], factor)
        needed = multiples.Multiples(self.graph).least_needed(offered)
        factors = tuple((x.data, factor) for x, factor in needed.items() if isinstance(x, Value))
        return factors, bool(factors) and not needed.keys().isdisjoint(_WHOLE_WARPS)

    def _can_reorder_writes(self) -> bool:
        """Whether a written array may be marked as apart.

        LLVM then moves its stores across barriers, and past loads through records and pointers.
        """
        checked = {OWN, *(self._pointers(array)[0] for array in self._arrays())}
        return not self._memory.synchronises and self._memory.read <= checked

    # Writing

    def move_rare_code(self, line: int) -> None:
        """Attribute the copies of loops that hardly any thread takes to one line."""
        for graph, _ in self._graphs.values():
            for value in (x for block in graph.blocks if block.is_rare for x in block.values):
                value.place = value.place and value.place._replace(line=line)

    def module(self, assumptions: Assumptions, is_whole: bool) -> str:
        """Return one module of IR. `is_whole` says that no other code is linked with it."""
        symbols, nodes = self._symbols, Nodes(self._symbols.node_count)
        metadata = symbols.metadata()
        waiting = [*symbols.roots(), *REFERENCE.findall("".join(metadata)), self._entry]
        texts: dict[str, str] = {}
        while waiting:
            if (reference := waiting.pop()) in texts or reference not in symbols.globals:
                continue
            if reference in self._graphs:
                assumed = assumptions if reference == self._entry else Assumptions()
                texts[reference] = "\n".join(self._function(reference, assumed, nodes))
            else:
                found, scope = symbols.globals[reference]
                texts[reference] = scope.renumbered(str(found))
            waiting += reversed(dict.fromkeys(REFERENCE.findall(texts[reference])))
        used = {reference: symbols.globals[reference][0] for reference in texts}
        for reference, alignment in wider_alignments(used, is_whole).items():
            variable, scope = symbols.globals[reference]
            texts[reference] = scope.renumbered(str(edited(variable, align=alignment)))
        return "\n".join([*symbols.header(), *texts.values(), *metadata, *nodes.lines, ""])

    def _function(self, reference: str, assumptions: Assumptions, nodes: Nodes) -> Iterator[str]:
        graph, memory = self._graphs[reference]
        function, scope = self._symbols.globals[reference]
        names = [each.get_reference() for each in function.args]
        pieces: list[str] = []
        function.descr_prototype(pieces)
        prototype = scope.renumbered("".join(pieces))
        for number in assumptions.apart:
            (data,) = self._pointers(self._items[number])
            marks = "noalias" if number in assumptions.written else "noalias readonly"
            prototype = prototype.replace(names[data.data], f"{marks} {names[data.data]}")

        contiguous = (item for item in self._arrays() if item.type.is_contig)
        small = {self._pointers(item)[0] for item in contiguous if assumptions.is_small}
        compact = {OWN, *(self._pointers(self._items[n])[0] for n in assumptions.compact)}

        def has_small_array(address: Value) -> bool:
            origins = memory.origins_of(address) or {UNKNOWN}
            # A view with smaller items has more of them.
            by_size = (x for x in small if address.op == "element" and x.type == address.type)
            return compact.union(by_size).issuperset(origins)

        if reference == self._entry:
            intervals = self.intervals(assumptions)
        else:
            intervals = Intervals(graph, _answers(graph, Assumptions()))
        yield prototype + "{"
        yield from Body(graph, names, intervals, has_small_array).lines(nodes)
        yield "}"

    def intervals(self, assumptions: Assumptions) -> Intervals:
        """Bound the entry function's integers, for launches that meet `assumptions`."""
        parameters, shapes = self.graph.parameters, []
        integers = (self._items[number] for number in assumptions.small_integers)
        given = {parameters[item.fields.start]: (0, SMALL) for item in integers}
        given |= table_spans(self.graph, self._symbols) | _answers(self.graph, assumptions)
        for item in self._arrays():
            (size,), shape = self._fields(item, "size"), self._fields(item, "shape")
            if assumptions.is_small:
                given |= dict.fromkeys((size, *shape), (smallest_size(len(shape)), SMALL))
                shapes += [set(shape)] * (len(shape) > 1)
            else:
                # An empty array's other extents can be anything, and so can those with no stride.
                given |= dict.fromkeys((size, *shape), (0, spans.whole(64)[1]))
                in_memory = (size, *shape) if len(shape) == 1 else (size,)
                given |= dict.fromkeys(in_memory if item.type.is_contig else (), _ITEMS_IN_MEMORY)
        return Intervals(self.graph, given, assumptions.is_small, shapes)


def _is_wide_integer(item: Item) -> bool:
    return isinstance(item.type, types.Integer) and item.type.bitwidth >= 32


def _answers(graph: Graph, assumptions: Assumptions) -> dict[Value, spans.Span]:
    """Return whether each `is_multiple` holds, and the registers that a flat block fixes."""
    answers = dict.fromkeys(multiples.questions_in(graph), (0, 0))
    if assumptions.factors:
        given = dict(_WHOLE_WARPS if assumptions.has_whole_warps else {})
        given |= {graph.parameters[field]: factor for field, factor in assumptions.factors}
        answers |= dict.fromkeys(multiples.Multiples(graph).proved(given), (1, 1))
    if assumptions.has_whole_warps:
        registers = (value for value in graph.values() if value.op == "register")
        answers |= {x: _FLAT_BLOCK[x.data] for x in registers if x.data in _FLAT_BLOCK}
    return answers


def _tidy(graph: Graph) -> None:
    simplify(graph)
    while promote_variables(graph):
        simplify(graph)
