"""The usual tidying: constants, repeated and unused values, and needless branches."""

import operator
from collections.abc import Callable

from numba_ext.compiler.passes.optimiser.graph import HAS_EFFECT, Block, Graph, Value, integer

_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
}
_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "or": 0, "xor": 0}
_RESIZING = frozenset({"sext", "zext", "trunc"})
_FOLDED = frozenset(
    {*_ARITHMETIC, *_RESIZING, "shl", "ashr", "lshr", "icmp", "select", "register"}
    | {"floordiv", "mod", "udiv", "urem", "sdiv", "wrap", "is_multiple"}
)
"""The operations whose integer results may be replaced by a simpler value or an earlier twin."""


def simplify(graph: Graph) -> None:
    while _fold(graph):
        graph.arrange()
    _drop_unused(graph)
    _join_blocks(graph)


def _fold(graph: Graph) -> bool:
    """Replace values with simpler or earlier ones. Return whether an edge has gone."""
    _drop_trivial_phis(graph)
    earlier: dict[object, tuple[Value, Block]] = {}
    has_changed = False
    for block in graph.blocks:
        kept = []
        for value in block.values:
            value.args = args = [each.latest() for each in value.args]
            if value.op == "in_range" and args[0].op != "phi":  # Its loop no longer goes round.
                value.op, value.data = "icmp", "sgt"
                value.args = args = [args[0], integer(args[0].bits, 0)]
            if value.op in _FOLDED and value.bits:
                value.replacement = _simpler(value)
                if value.replacement is None:
                    key = (
                        value.op,
                        value.bits,
                        value.op in ("icmp", "register") and value.data,
                        *args,
                    )
                    twin, home = earlier.get(key, (None, block))
                    if twin and home.dominates(block):
                        value.replacement = twin
                    else:
                        earlier[key] = value, block
            if value.replacement is None:
                kept.append(value)
        block.values, end = kept, block.end
        end.args = [each.latest() for each in end.args]
        while end.op == "branch" and _is_negation(end.args[0]):
            end.args, block.targets = end.args[0].args[:1], block.targets[::-1]
        if end.op == "branch" and end.args[0].op == "integer":
            block.jump(block.targets[1 - end.args[0].data], end.place)
            has_changed = True
    for block in graph.blocks:
        for phi in block.phis:
            phi.args = [each.latest() for each in phi.args]
    return has_changed


def _is_negation(flag: Value) -> bool:
    if flag.op == "icmp" and flag.data == "eq":
        return flag.args[0].bits == 1 and flag.args[1].equals(0)
    return flag.op == "xor" and flag.args[1].equals(1)


def _drop_trivial_phis(graph: Graph) -> None:
    joins = [block for block in graph.blocks if block.phis]
    has_changed = True
    while has_changed:
        has_changed = False
        for block in joins:
            for phi in block.phis:
                if len(others := {each.latest() for each in phi.args} - {phi}) == 1:
                    phi.replacement, has_changed = others.pop(), True
            block.phis = [phi for phi in block.phis if phi.replacement is None]
        joins.reverse()  # What a later loop allows an earlier one, and then the other way.


def _simpler(value: Value) -> Value | None:
    op, args = value.op, value.args
    if op in _RESIZING:
        return _resized(value, args[0])
    if op in _ARITHMETIC:
        left, right = args
        if left.op == right.op == "integer":
            return integer(value.bits, _ARITHMETIC[op](left.data, right.data))
        if op == "add" and right.op == "sub" and right.args[1] is left:  # A slice's length
            return right.args[0]
        neutral = _NEUTRAL.get(op, 1 if value.bits == 1 else -1)
        if right.equals(neutral):
            return left
        return right if op != "sub" and left.equals(neutral) else None
    if op == "icmp":
        return _compared(value.data, *args)
    if op == "sdiv" and args[1].equals(1):
        return args[0]
    if op == "select" and args[0].op == "integer":
        return args[2 - args[0].data]
    if op == "wrap" and args[0].op == "integer" and args[0].data >= 0:
        return args[0]
    return None


def _resized(value: Value, source: Value) -> Value | None:
    if source.op == "integer":
        if value.op == "zext":
            return integer(value.bits, source.data % (1 << source.bits))
        return integer(value.bits, -source.data if source.bits == 1 else source.data)
    is_undone = value.op == "trunc" and source.op in ("sext", "zext")
    return source.args[0] if is_undone and source.args[0].bits == value.bits else None


def _compared(predicate: str, left: Value, right: Value) -> Value | None:
    if left.op == right.op == "integer" and left.bits > 1:
        numbers = [x.data % (1 << x.bits) if predicate[0] == "u" else x.data for x in (left, right)]
        return integer(1, getattr(operator, predicate[-2:])(*numbers))
    if predicate == "sge" and left.bits == 64 and left.equals(2**63 - 1):
        return integer(1, 1)  # The end of an open slice
    if predicate == "ne" and right.equals(0):
        flag = left.args[0] if left.op == "zext" else left
        return flag if flag.bits == 1 else None
    return None


def _drop_unused(graph: Graph) -> None:
    waiting = [value for block in graph.blocks for value in block.values if value.op in HAS_EFFECT]
    waiting += [block.end for block in graph.blocks]
    used = set(waiting)
    while waiting:
        for each in waiting.pop().args:
            if each not in used:
                used.add(each)
                waiting.append(each)
    for block in graph.blocks:
        block.phis = [phi for phi in block.phis if phi in used]
        block.values = [value for value in block.values if value in used]


def _join_blocks(graph: Graph) -> None:
    """Append to each block those that only it leads to."""
    absorbed = set()
    for block in graph.blocks:
        while block not in absorbed and block.end.op == "jump":
            (following,) = block.targets
            if len(following.sources) > 1 or following.phis:
                break
            absorbed.add(following)
            block.values += following.values
            block.end, block.targets = following.end, following.targets
            for target in block.targets:
                target.rename_source(following, block)
    if absorbed:
        graph.arrange()
