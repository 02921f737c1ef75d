"""Finding the loops that may wait for a write from outside. They must go on reading memory."""

from collections.abc import Mapping

from numba_ext.compiler.passes.optimiser.effects import (
    calls_libdevice,
    is_atomic,
    is_load,
    is_report,
)
from numba_ext.compiler.passes.optimiser.graph import HAS_EFFECT, Block, Value, in_order

_ONE_PLACE, _ATOMICS = "one place", "atomics"
_STEPS_PER_VALUE = 4
"""How long the ways round a loop are searched. Conditional swaps make very many."""

Homes = Mapping[Value, Block]
"""A loop's values, in order, each with its block."""
Inputs = frozenset[Value | str]


def may_wait(header: Block) -> bool:
    """Whether it heads a loop that may end on an atomic's result, or on reading a place again."""
    loop = header.loop()
    blocks = in_order(loop)
    homes = {value: block for block in blocks for value in (*block.phis, *block.values)}
    if not any(map(_keeps_loads_in_loop, homes)):
        return False
    reads, fixed = _reads(header, homes), _fixed(homes)
    counters = _counters(header, homes.keys() - fixed)
    tests = {x: x.end.args[0] for x in blocks if x.end.args and not _is_check(x)}

    def counts(test: Value) -> bool:
        """As in ``while k < ends[row]``, which waits for nobody."""
        is_counter = test.op == "icmp" and not counters.isdisjoint(test.args)
        return test.op == "in_range" or (is_counter and _ATOMICS not in reads.get(test, ()))

    def ends_unaided(block: Block) -> bool:
        test, is_on_every_trip = tests[block], all(map(block.dominates, header.latches()))
        return is_on_every_trip and (counts(test) or test in fixed or test not in homes)

    exits = [block for block in tests if not loop.issuperset(block.targets)]
    if any(counts(tests[block]) for block in exits) and all(map(ends_unaided, exits)):
        return False
    # Any other test can decide whether an exit is reached, or set the flag that one looks at.
    for inputs in {reads.get(test) for test in tests.values() if not counts(test)}:
        if inputs and (inputs & {_ONE_PLACE, _ATOMICS} or _can_stall(header, inputs, homes)):
            return True
    return False


def _is_check(block: Block) -> bool:
    return any(is_report(value) for target in block.targets for value in target.values[-1:])


def _keeps_loads_in_loop(value: Value) -> bool:
    """Whether it has an effect. Without one in its loop, NVVM never did read a flag again."""
    return value.op in HAS_EFFECT and not (calls_libdevice(value) or is_report(value))


def _reads(header: Block, homes: Homes) -> dict[Value, Inputs]:
    """Return the phis that address the loads behind each value, with marks for other reads."""
    carried: dict[Value, Inputs] = {phi: frozenset([phi]) for phi in header.phis}
    reads: dict[Value, Inputs] = {}
    has_grown = True
    while has_grown:
        has_grown = False
        for value in homes:
            if homes[value] is not header or value.op != "phi":
                carried[value] = frozenset().union(*(carried.get(x, ()) for x in value.args))
            own = [*(carried[value] or [_ONE_PLACE])] if is_load(value) else []
            own += [_ATOMICS] * is_atomic(value)
            inputs = frozenset(own).union(*(reads.get(x, ()) for x in value.args))
            has_grown |= inputs != reads.get(value)
            reads[value] = inputs
    return reads


def _can_stall(header: Block, inputs: Inputs, homes: Homes) -> bool:
    """Whether some way round the loop may change none of the phis among `inputs`."""
    phis = tuple(phi for phi in header.phis if phi in inputs)
    waiting = [tuple(phi.incoming(latch) for phi in phis) for latch in header.latches()]
    seen: set[tuple[Value, ...]] = set()
    while waiting:
        if (values := waiting.pop()) == phis or len(seen) > _STEPS_PER_VALUE * len(homes):
            return True
        changed = [value for value, phi in zip(values, phis, strict=True) if value is not phi]
        joins = [homes.get(value, header) if value.op == "phi" else header for value in changed]
        if values not in seen and header not in joins:
            seen.add(values)
            join = max(joins, key=lambda block: block.first)
            for source in join.sources:
                waiting.append(tuple(x.incoming(source) if x in join.phis else x for x in values))
    return False


def _counters(header: Block, varying: set[Value]) -> set[Value]:
    """Return the variables that each trip moves by the same step, and their next values."""
    counters: set[Value] = set()
    for phi in header.phis:
        steps = [phi.incoming(latch) for latch in header.latches()]
        sums = (x.args if x.op in ("add", "sub") else None for x in steps)
        if all(terms and terms[0] is phi and terms[1] not in varying for terms in sums):
            counters.update((phi, *steps))
    return counters


def _fixed(homes: Homes) -> set[Value]:
    """Return those of a loop's values that are the same on every trip, whatever memory holds."""
    fixed: set[Value] = set()
    for value in homes:
        is_pure = value.op not in ("phi", "load", *HAS_EFFECT)
        if is_pure and all(each in fixed or each not in homes for each in value.args):
            fixed.add(value)
    return fixed
