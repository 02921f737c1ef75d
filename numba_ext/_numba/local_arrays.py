"""Finding which local arrays a pointer can come from, since their types do not give their sizes.

This reads numba-cuda's LLVM IR, where every variable has a slot, and a call takes an array as its
separate fields. The order of the stores to a slot is ignored, so it may find too many arrays.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from llvmlite import ir

from numba_ext._numba.api import Value
from numba_ext._numba.llvm_modules import instructions_in, size_of

_Path = tuple[int, ...]
"""The indices that lead to a field of a nested struct."""
_Field = tuple[Value, _Path]


class LocalArrays:
    """The local arrays of a kernel and of all that it calls."""

    def __init__(self, modules: Iterable[ir.Module]) -> None:
        self._calls: dict[str, list[ir.CallInstr]] = defaultdict(list)
        self._stores: dict[int, list[_Field]] = defaultdict(list)
        for each in (x for module in modules for x in instructions_in(module)):
            if isinstance(each, ir.StoreInstr):
                slot, path = _slot_of(each.operands[1])
                self._stores[id(slot)].append((each.operands[0], path))
            elif isinstance(each, ir.CallInstr) and isinstance(each.callee, ir.Function):
                self._calls[each.callee.name].append(each)
                for argument in each.args:
                    # The callee may put its result there.
                    self._stores[id(_slot_of(argument)[0])].append((each, ()))

    def calls_to(self, name: str) -> list[ir.CallInstr]:
        return self._calls[name]

    def sizes_at(self, pointer: Value) -> set[int]:
        """Return the bytes in each array that `pointer` can be the start of.

        The set is empty if it can be anything else, such as an item of one.
        """
        sizes: set[int] = set()
        seen: set[tuple[int, _Path]] = set()
        waiting: list[_Field] = [(pointer, ())]
        while waiting:
            value, path = waiting.pop()
            # Numba fills a slot with zeros before a variable's life, and after it.
            if (id(value), path) in seen or _is_blank(value):
                continue
            seen.add((id(value), path))
            if isinstance(value, ir.AllocaInstr) and isinstance(value.allocated_type, ir.ArrayType):
                sizes.add(size_of(value.allocated_type))
            elif sources := list(self._sources(value, path)):
                waiting += sources
            else:
                return set()
        return sizes

    def _sources(self, value: Value, path: _Path) -> Iterator[_Field]:
        """Yield all that a field of `value` can be a copy of, or nothing if that is not known."""
        if isinstance(value, ir.Argument):
            position = [id(each) for each in value.parent.args].index(id(value))
            yield from ((call.args[position], path) for call in self._calls[value.parent.name])
        elif isinstance(value, ir.LoadInstr):
            slot, start = _slot_of(value.operands[0])
            whole = start + path
            for stored, at in self._stores[id(slot)] if isinstance(slot, ir.AllocaInstr) else ():
                if whole[: len(at)] == at:
                    yield stored, whole[len(at) :]
        elif isinstance(value, ir.ExtractValue):
            yield value.aggregate, (*value.indices, *path)
        elif isinstance(value, ir.InsertValue):
            depth = len(value.indices)
            is_inserted = path[:depth] == tuple(value.indices)
            yield (value.value, path[depth:]) if is_inserted else (value.aggregate, path)
        elif isinstance(value, ir.PhiInstr):
            yield from ((each, path) for each, _ in value.incomings)
        elif isinstance(value, ir.SelectInstr):
            yield from ((each, path) for each in value.operands[1:])
        elif _is_bitcast(value):
            yield value.operands[0], path


def _is_bitcast(value: Value) -> bool:
    return isinstance(value, ir.CastInstr) and value.opname == "bitcast"


def _is_blank(value: Value) -> bool:
    return type(value) is ir.Constant and (value.constant is None or value.constant is ir.Undefined)


def _slot_of(address: Value) -> _Field:
    """Return the slot that an address is in, and the path to its field there."""
    if _is_bitcast(address):
        return _slot_of(address.operands[0])
    if isinstance(address, ir.GEPInstr):
        first, *rest = (getattr(index, "constant", index) for index in address.indices)
        if first == 0 and all(isinstance(index, int) for index in rest):
            slot, path = _slot_of(address.pointer)
            return slot, (*path, *rest)
    return address, ()
