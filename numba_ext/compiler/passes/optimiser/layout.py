"""Laying out the blocks that are written, with ``a and b`` as one branch where `b` is cheap.

NVVM predicates what one branch guards, but seldom joins two itself. This follows the interval
analysis, so `b` is still computed as if `a` held, and is ignored when it does not.
"""

from collections.abc import Mapping
from typing import NamedTuple

from numba_ext.compiler.passes.optimiser.graph import HAS_EFFECT, Block, Value

_CHEAP = frozenset(
    {"add", "sub", "mul", "and", "or", "xor", "shl", "ashr", "lshr", "icmp", "select"}
    | {"sext", "zext", "trunc", "register", "fadd", "fsub", "fmul", "fcmp"}
    | {"sitofp", "uitofp", "fpext", "fptrunc"}
)
_MOST_WASTED = 8
"""How many operations may be done before it is known that they are needed."""


class Test(NamedTuple):
    """One step in deciding a branch."""

    condition: Value
    is_negated: bool
    decides: bool
    """The outcome that, if the steps before have given it, makes this one needless."""


class Way(NamedTuple):
    target: Block
    source: Block
    """The block whose values the target's phis take."""


class Stretch(NamedTuple):
    """Blocks that are written as one."""

    values: list[Value]
    tests: list[Test]
    ways: list[Way]


def lay_out(edges: Mapping[Block, list[Block]]) -> dict[Block, Stretch]:
    """Return each stretch by its first block, given the targets of the blocks that can run."""
    stretches = {
        x: Stretch([*x.values], [], [Way(target, x) for target in edges[x]]) for x in edges
    }
    for block in edges:
        if block in stretches and block.end.op == "branch" and len(edges[block]) == 2:
            stretch = stretches[block]
            stretch.tests.append(Test(block.end.args[0], False, False))
            own = len(stretch.values)
            while _join_next(stretch, stretch.values[own:], stretches):
                pass
    return stretches


def _join_next(stretch: Stretch, joined: list[Value], stretches: dict[Block, Stretch]) -> bool:
    """Take in a target that only tests something more, and may end where the other target does."""
    for side, (following, _) in enumerate(stretch.ways):
        (values, _, later), other = stretches[following], stretch.ways[1 - side]
        if not (_has_one_way_in(following) and following.end.op == "branch" and len(later) == 2):
            continue
        for number, way in enumerate(later):
            if not _are_alike(_past_empty(way, stretches), _past_empty(other, stretches)):
                continue
            onward = later[1 - number]
            waiting = _can_wait(values, following.end) if _has_one_way_in(onward.target) else {}
            early = [value for value in values if value not in waiting]
            wasted = [x for x in joined + early if not (_is_cheap(x) and _has_constant_operands(x))]
            if len(wasted) > _MOST_WASTED or not all(map(_is_cheap, wasted)):
                continue
            while _has_one_way_in(way.target) and _is_empty(way.target, stretches):
                (way,) = stretches.pop(way.target).ways
            del stretches[following]
            stretches[onward.target].values[:0] = waiting
            stretch.values.extend(early)
            stretch.tests.append(Test(following.end.args[0], number == side, bool(side)))
            stretch.ways[side] = onward
            return True
    return False


def _has_one_way_in(block: Block) -> bool:
    return len(block.sources) == 1 and not block.phis


def _can_wait(values: list[Value], branch: Value) -> dict[Value, None]:
    """Return those that can come after a branch, as a `zip`'s loads can after its last test."""
    needed = set(branch.args)
    for value in reversed(values):
        if value in needed or value.op in HAS_EFFECT:
            needed.update((value, *value.args))
    return dict.fromkeys(value for value in values if value not in needed)


def _is_cheap(value: Value) -> bool:
    return (value.data.name if value.op == "float" else value.op) in _CHEAP


def _has_constant_operands(value: Value) -> bool:
    return all(each.op in ("integer", "constant") for each in value.args)


def _is_empty(block: Block, stretches: Mapping[Block, Stretch]) -> bool:
    return block.end.op == "jump" and not (stretches[block].values or block.phis or block.latches())


def _past_empty(way: Way, stretches: Mapping[Block, Stretch]) -> Way:
    while _is_empty(way.target, stretches):
        (way,) = stretches[way.target].ways
    return way


def _are_alike(one: Way, other: Way) -> bool:
    return one.target is other.target and all(
        phi.incoming(one.source) is phi.incoming(other.source) for phi in one.target.phis
    )
