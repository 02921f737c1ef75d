"""Lowering a user's function so that a debugger sees its variables and lines."""

import itertools
from typing import Any

from numba_ext._numba import data_models
from numba_ext._numba.api import Type, Value
from numba_ext._numba.llvm_modules import is_local_array
from numba_ext.debug._lowering_base import HookedLowering
from numba_ext.debug._metadata import Metadata
from numba_ext.debug._places import Place
from numba_ext.debug._types import Types, is_array
from numba_ext.debug._variable_slots import Slot

_SHARED_OR_CONSTANT = (3, 4)


class DebugLowering(HookedLowering):
    def enter(self) -> None:
        function = self.func_ir.func_id.func
        path = function.__code__.co_filename
        self._metadata = Metadata(self.module, path)
        self._types = Types(self._metadata)
        kinds: dict[str, list[Type]] = {}
        for version, name in self.variables.names.items():
            kinds.setdefault(name, []).append(self.typeof(version))
        self._slots = {name: self._slot(kinds[name]) for name in kinds}
        self._private = {x: self._slot([self.typeof(x)]) for x in sorted(self.variables.displaced)}

        numbers = {
            self.variables.names[each.target.name]: each.value.index + 1
            for each in self.variables.arguments
        }
        shown = {x: slot.describe(self._metadata, x in numbers) for x, slot in self._slots.items()}
        parameters = [shown[name] for name in numbers]
        self._metadata.describe_function(
            self.function, function.__name__, self.def_line, parameters
        )
        for name, slot in self._slots.items():
            number = numbers.get(name, 0)
            self._metadata.declare(self.builder, slot.address, name, shown[name], number)
        if "alwaysinline" not in self.function.attributes:
            self.function.attributes.add("noinline")
        self._place = Place(path, self.def_line)
        self._copies: dict[Place, Any] = {}
        self._globals_seen = self._allocations_seen = 0
        self._storage_names: set[str] = set()

    def _slot(self, kinds: list[Type]) -> Slot:
        return Slot.create(self.context, self.builder, self._types, kinds)

    def leave(self) -> None:
        for slot in (*self._slots.values(), *self._private.values()):
            slot.release()

    def post_lower(self) -> None:
        super().post_lower()
        self._metadata.finish()

    def move_to(self, place: Place) -> None:
        builder = self.builder
        if place != self._place and builder.block.instructions:
            # Within a block NVVM shares constants between lines, so a breakpoint can come early.
            following = builder.append_basic_block()
            builder.branch(following)
            builder.position_at_end(following)
        if place.copy and place not in self._copies:
            self._copies[place] = self._metadata.scope_for_copy(builder, place.line)
        self._place, scope = place, self._copies.get(place)
        builder.debug_metadata = self._metadata.location(place.path, place.line, scope)

    def read(self, version: str) -> Value:
        return self._source(version).read(self.typeof(version))

    def is_bound(self, version: str) -> Value:
        return self._source(version).is_bound()

    def _source(self, version: str) -> Slot:
        return self._private.get(version) or self._slots[self.variables.names[version]]

    def write(self, version: str, value: Value, is_assignment: bool) -> None:
        kind = self.typeof(version)
        if version in self._private:
            self.incref(kind, value)
            self._private[version].write(kind, value, is_assignment)
        self._slots[self.variables.names[version]].write(kind, value, is_assignment)

    def unbind(self, version: str) -> None:
        if version in self._private:
            self._private[version].clear()
        self._slots[self.variables.names[version]].clear()

    def assigned(self, name: str | None, numba_type: Type) -> None:
        """Describe the memory behind a new shared, constant or local array, as nvcc does."""
        new_globals = list(itertools.islice(self.module.globals.values(), self._globals_seen, None))
        self._globals_seen += len(new_globals)
        entry = self.entry_block
        new_allocations = entry.instructions[
            self._allocations_seen : -1 if entry.terminator else None
        ]
        self._allocations_seen += len(new_allocations)
        if not is_array(numba_type):
            return
        item = self._types.of(numba_type.dtype, as_data=True)
        for storage in (*new_globals, *new_allocations):
            is_local = is_local_array(storage)
            if not is_local and getattr(storage, "addrspace", 0) not in _SHARED_OR_CONSTANT:
                continue
            if not (count := data_models.size_of(storage.type.pointee) // max(item.size, 1)):
                continue  # The linker gives dynamic shared memory a wrong address in DWARF.
            kind = self._metadata.array(item, [count])
            described = self._storage_name(name), kind, self._place.line
            if is_local:
                self._metadata.declare_apart(self.builder, storage, *described)
            else:
                self._metadata.declare_global(storage, *described)

    def _storage_name(self, owner: str | None) -> str:
        """Return an unused name for an array's memory, such as a$storage.

        No Python name has a $.
        """
        names = (f"{owner or 'array'}$storage{number or ''}" for number in itertools.count())
        name = next(each for each in names if each not in self._storage_names)
        self._storage_names.add(name)
        return name
