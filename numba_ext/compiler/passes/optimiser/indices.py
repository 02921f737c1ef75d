"""Finding the integer parameters that take part in indexing, and so are worth assuming small.

A seed or a threshold is not one of them, so a huge or negative one costs a launch nothing.
"""

from numba_ext.compiler.passes.optimiser.graph import Graph, Value

_ARITHMETIC = frozenset(
    {"add", "sub", "mul", "floordiv", "mod", "udiv", "urem", "shl", "ashr"}
    | {"sext", "zext", "trunc", "phi", "select", "wrap", "trips", "stride", "icmp"}
)
_DIVISIONS = ("floordiv", "mod", "udiv", "urem")
_HASHING_FACTOR = 1 << 16


def index_parameters(graph: Graph) -> set[Value]:
    data = _data_in(graph)
    waiting = []
    for value in graph.values():
        if value.op in ("element", "displace"):
            waiting += value.args[1:]
        elif value.op == "trips" or (value.op == "icmp" and value not in data):
            waiting += value.args
        elif value.op in _DIVISIONS and _is_modest(value.args[0], data):
            waiting.append(value.args[1])
    seen = set()
    while waiting:
        if (value := waiting.pop()) not in seen:
            seen.add(value)
            if value.op in _DIVISIONS and value.args[0] in data:
                waiting.append(value.args[1])
            elif value.op in _ARITHMETIC and not _is_hashing(value):
                waiting += value.args[value.op == "select" :]
    return seen.intersection(graph.parameters)


def _is_modest(dividend: Value, data: set[Value]) -> bool:
    """Whether nobody would divide it by a huge number, as they might a hash."""
    return dividend not in data or dividend.op in ("sext", "zext")


def _is_hashing(value: Value) -> bool:
    factors = (each.data for each in value.args if each.op == "integer")
    return value.op == "mul" and any(abs(factor) > _HASHING_FACTOR for factor in factors)


def _data_in(graph: Graph) -> set[Value]:
    """Return the values that come from more than arithmetic on parameters and threads' numbers."""
    data: set[Value] = set()
    for _ in range(2):  # The second time round brings in what loops carry.
        for value in graph.values():
            is_plain = value.op == "register" or (
                value.op in _ARITHMETIC and not _is_hashing(value)
            )
            if not (is_plain and data.isdisjoint(value.args)):
                data.add(value)
    return data
