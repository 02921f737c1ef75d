"""Moving the calls of `memory.load` together, so that their loads are in flight at once.

Each call branches, to its narrow path, and neither NVVM nor ptxas moves a load above a branch. A
thread that used one vector before it asked for the next would wait for memory each time.
"""

import re

from numba_ext._device.vectors import LOAD_PREFIX
from numba_ext.compiler.passes.optimiser.graph import HAS_EFFECT, Block, Graph, Value, in_order
from numba_ext.compiler.passes.optimiser.memory import HALF_FUNCTIONS, OWN, Memory
from numba_ext.compiler.passes.optimiser.simplifying import simplify
from numba_ext.compiler.passes.optimiser.unrolling import close_switches, constant_trips, unroll

_MOST_BYTES = 128
"""What a thread loads at once. It all waits in registers."""
_MOST_TRIPS, _MOST_COPIED = 32, 10_000
_STAYING = frozenset({*HAS_EFFECT, "phi", "load", "alloca", "in_range"})
_ORDERS_NOTHING = re.compile(
    rf"(__nv_|__nvvm_reflect|{HALF_FUNCTIONS}|llvm\.(?!nvvm\.|trap)|llvm\.nvvm\.(shfl|isspacep)\.).*"
)


def is_loader(reference: str) -> bool:
    return reference.startswith(f'@"{LOAD_PREFIX}')


def is_vector_load(value: Value) -> bool:
    return value.op == "call" and is_loader(value.data)


def gather_loads(kernel: Graph) -> None:
    """Batch a kernel's vector loads. Another function's arguments could be in shared memory."""
    close_switches(kernel)
    simplify(kernel)
    while _unroll_a_loop(kernel):
        simplify(kernel)
    memory = Memory(kernel)
    loads = [(x, block) for block in kernel.blocks for x in block.values if _may_move(x, memory)]
    batch: list[tuple[Value, Block]] = []
    for load, home in loads:
        has_room = sum(_bytes_of(each) for each, _ in batch) + _bytes_of(load) <= _MOST_BYTES
        if batch and has_room and _move_after(*batch[-1], load, home, memory):
            batch.append((load, batch[-1][1]))
        else:
            batch = [(load, home)]


def _bytes_of(load: Value) -> int:
    return load.type.count * load.type.element.width // 8


def _may_move(value: Value, memory: Memory) -> bool:
    """Whether it is a load from the kernel's arguments, which no local or shared array overlaps."""
    if not is_vector_load(value):
        return False
    return not any(isinstance(each, str) for each in memory.origins_of(value.args[0]))


def _may_pass(value: Value, memory: Memory) -> bool:
    """Whether such a load gives the same before this value as after it."""
    if value.op == "store":
        return memory.origins_of(value.args[1]) == {OWN}
    if value.op != "other":
        return value.op != "call" or is_vector_load(value)
    text = value.data
    if text.is_assembly:
        is_harmless = " asm sideeffect " not in text.pieces[0]
    else:
        is_harmless = bool(_ORDERS_NOTHING.fullmatch(text.name))
    return is_harmless and all(memory.origins_of(each) <= {OWN} for each in value.args)


def _unroll_a_loop(graph: Graph) -> bool:
    """Unroll the last loop whose loads could then be gathered. Return whether there was one."""
    memory = Memory(graph)
    for header in reversed(graph.blocks):
        trips = constant_trips(header)
        if trips and trips <= _MOST_TRIPS:
            loop, latches = header.loop(), header.latches()
            values = [value for block in loop for value in block.values]
            inner = set[Block]().union(*(block.loop() for block in loop - {header}))
            on_each_trip = (x for x in loop - inner if all(map(x.dominates, latches)))
            if (
                trips * len(values) <= _MOST_COPIED
                and any(_may_move(x, memory) for block in on_each_trip for x in block.values)
                and all(_may_pass(each, memory) for each in values)
            ):
                unroll(graph, header, trips)
                return True
    return False


def _blocks_between(top: Block, bottom: Block) -> list[Block] | None:
    """Return the blocks between two, if each of the two runs just when the other does."""
    if not top.dominates(bottom):
        return None
    between: set[Block] = set()
    waiting = list(bottom.sources)
    while waiting:
        if (block := waiting.pop()) is not top and block not in between:
            between.add(block)
            waiting += block.sources
    targets = {target for block in (top, *between) for target in block.targets}
    if bottom in between or not targets <= {*between, bottom}:
        return None
    return in_order(between)


def _move_after(anchor: Value, top: Block, load: Value, bottom: Block, memory: Memory) -> bool:
    """Move a load and the arithmetic behind it to just after `anchor`. Return whether it could."""
    start, end = top.values.index(anchor) + 1, bottom.values.index(load)
    if top is bottom:
        between, passed = [], top.values[start:end]
    elif (found := _blocks_between(top, bottom)) is not None:
        between, inside = found, [x for block in found for x in (*block.phis, *block.values)]
        passed = [*top.values[start:], *inside, *bottom.phis, *bottom.values[:end]]
    else:
        return False
    needed, moving = set(load.args), [load]
    for value in reversed(passed):
        if not _may_pass(value, memory) or (value in needed and value.op in _STAYING):
            return False
        if value in needed:
            needed.update(value.args)
            moving.append(value)
    for block in {top, *between, bottom}:
        block.values = [value for value in block.values if value not in moving]
    top.values[start:start] = reversed(moving)
    return True
