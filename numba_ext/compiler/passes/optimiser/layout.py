"""`Layout`: the blocks that are written, with ``a and b`` as one branch where `b` is cheap.

NVVM predicates what one branch guards, but seldom joins two itself. This follows the interval
analysis, so `b` is still computed as if `a` held, and is ignored when it does not.
"""

from collections.abc import Mapping
from typing import NamedTuple

from numba_ext.compiler.passes.optimiser.graph import Block, Value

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

    blocks: list[Block]
    tests: list[Test]
    ways: list[Way]


def lay_out(edges: Mapping[Block, list[Block]]) -> dict[Block, Stretch]:
    """Return each stretch by its first block, given the targets of the blocks that can run."""
    stretches = {x: Stretch([x], [], [Way(target, x) for target in edges[x]]) for x in edges}
    for block in edges:
        if block in stretches and block.end.op == "branch" and len(edges[block]) == 2:
            stretch = stretches[block]
            stretch.tests.append(Test(block.end.args[0], False, False))
            while _join_next(stretch, stretches):
                pass
    return stretches


def _join_next(stretch: Stretch, stretches: dict[Block, Stretch]) -> bool:
    """Take in a target that only tests something more, and may end where the other target does."""
    for side, (following, _) in enumerate(stretch.ways):
        later, other = stretches[following].ways, stretch.ways[1 - side]
        wasted = [x for block in (*stretch.blocks[1:], following) for x in block.values]
        wasted = [x for x in wasted if not (_is_cheap(x) and _is_constant(x))]
        if not (
            len(following.sources) == 1
            and not following.phis
            and following.end.op == "branch"
            and len(later) == 2
            and len(wasted) <= _MOST_WASTED
            and all(map(_is_cheap, wasted))
        ):
            continue
        for number, way in enumerate(later):
            if _are_alike(_past_empty(way, stretches), _past_empty(other, stretches)):
                for block in _empty_blocks(way, stretches):
                    del stretches[block]
                del stretches[following]
                stretch.blocks.append(following)
                stretch.tests.append(Test(following.end.args[0], number == side, bool(side)))
                stretch.ways[side] = later[1 - number]
                return True
    return False


def _is_cheap(value: Value) -> bool:
    return (value.data.name if value.op == "float" else value.op) in _CHEAP


def _is_constant(value: Value) -> bool:
    return all(each.op in ("integer", "constant") for each in value.args)


def _empty_blocks(way: Way, stretches: Mapping[Block, Stretch]) -> list[Block]:
    """Return the blocks that only this way leads through, and that only jump on."""
    blocks, block = [], way.target
    while len(block.sources) == 1 and block.end.op == "jump" and not (block.values or block.phis):
        blocks.append(block)
        block = stretches[block].ways[0].target
    return blocks


def _past_empty(way: Way, stretches: Mapping[Block, Stretch]) -> Way:
    empty = _empty_blocks(way, stretches)
    return stretches[empty[-1]].ways[0] if empty else way


def _are_alike(one: Way, other: Way) -> bool:
    return one.target is other.target and all(
        phi.incoming(one.source) is phi.incoming(other.source) for phi in one.target.phis
    )
