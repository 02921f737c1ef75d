"""Writing LLVM's debug metadata for one function."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from llvmlite import ir

from numba_ext._numba.api import Value, cgutils
from numba_ext.debug._address_classes import DwarfAddressClass
from numba_ext.debug.producer import PRODUCER

_I32 = ir.IntType(32)
_BIND = ir.FunctionType(ir.VoidType(), [ir.MetaDataType()] * 3)


class DebugType(NamedTuple):
    name: str
    node: Any
    size: int


class Member(NamedTuple):
    name: str
    type: DebugType
    offset: int


class Metadata:
    def __init__(self, module: ir.Module, path: str) -> None:
        self._module = module
        self._file = self._file_named(path)
        self._unit = module.add_debug_info(
            "DICompileUnit",
            {
                "language": ir.DIToken("DW_LANG_C_plus_plus"),
                "file": self._file,
                "producer": PRODUCER,
                "isOptimized": False,
                "runtimeVersion": 0,
                "emissionKind": ir.DIToken("FullDebug"),
            },
            is_distinct=True,
        )
        self._globals: list[Any] = []
        self._parameter_count = 0

    def _add(self, kind: str, is_distinct: bool = False, **operands: Any) -> Any:
        return self._module.add_debug_info(kind, operands, is_distinct)

    def _file_named(self, path: str) -> Any:
        # A cell of a notebook is no file, whatever the working directory is.
        directory, name = ("", path) if path[:1] == "<" else os.path.split(os.path.abspath(path))
        return self._add("DIFile", filename=_text(name), directory=_text(directory))

    def finish(self) -> None:
        module = self._module
        if self._globals:
            self._unit.operands += (("globals", module.add_metadata(self._globals)),)
        module.add_named_metadata("llvm.dbg.cu", self._unit)
        module.add_named_metadata("llvm.module.flags", [_I32(2), "Dwarf Version", _I32(4)])
        module.add_named_metadata("llvm.module.flags", [_I32(2), "Debug Info Version", _I32(3)])

    # Types

    def basic(self, name: str, size: int, encoding: str) -> DebugType:
        token = ir.DIToken(f"DW_ATE_{encoding}")
        node = self._add("DIBasicType", name=_text(name), size=8 * size, encoding=token)
        return DebugType(name, node, size)

    def typedef(self, name: str, target: DebugType) -> DebugType:
        return DebugType(name, self._derived("typedef", target, name=_text(name)), target.size)

    def pointer(self, target: DebugType) -> DebugType:
        """Return the type of a generic pointer to `target`.

        Numba's addresses are all generic. Tagged with their space, they read as 0 or fail.
        """
        generic = int(DwarfAddressClass.GENERIC)
        node = self._derived("pointer_type", target, size=64, dwarfAddressSpace=generic)
        return DebugType(f"{target.name} *", node, 8)

    def array(self, item: DebugType, shape: Sequence[int]) -> DebugType:
        size = item.size * math.prod(shape)
        ranges = [self._add("DISubrange", count=count) for count in shape]
        node = self._composite("array_type", ranges, size, baseType=item.node)
        return DebugType(item.name + "".join(f"[{count}]" for count in shape), node, size)

    def struct(self, name: str, members: Iterable[Member], size: int) -> DebugType:
        nodes = [
            self._derived("member", kind, name=_text(label), size=8 * kind.size, offset=8 * offset)
            for label, kind, offset in members
        ]
        return DebugType(
            name, self._composite("structure_type", nodes, size, name=_text(name)), size
        )

    def enumeration(self, name: str, base: DebugType, values: Mapping[str, int]) -> DebugType:
        nodes = [self._add("DIEnumerator", name=_text(x), value=values[x]) for x in values]
        node = self._composite(
            "enumeration_type", nodes, base.size, name=_text(name), baseType=base.node
        )
        return DebugType(name, node, base.size)

    def _derived(self, tag: str, base: DebugType, **operands: Any) -> Any:
        token = ir.DIToken(f"DW_TAG_{tag}")
        return self._add("DIDerivedType", tag=token, baseType=base.node, **operands)

    def _composite(self, tag: str, elements: list[Any], size: int, **operands: Any) -> Any:
        token, listed = ir.DIToken(f"DW_TAG_{tag}"), self._module.add_metadata(elements)
        return self._add("DICompositeType", tag=token, elements=listed, size=8 * size, **operands)

    # Scopes and variables

    def describe_function(
        self, function: ir.Function, name: str, line: int, parameters: Iterable[DebugType]
    ) -> None:
        # The machine's result is a status, which `finish` must not show as Python's.
        kinds = self._module.add_metadata([None, *(each.node for each in parameters)])
        self._function = self._add(
            "DISubprogram",
            is_distinct=True,
            name=_text(name),
            linkageName=function.name,
            scope=self._file,
            file=self._file,
            line=line,
            scopeLine=line,
            type=self._add("DISubroutineType", types=kinds),
            isLocal=False,
            isDefinition=True,
            isOptimized=False,
            unit=self._unit,
        )
        self._line = line
        function.set_metadata("dbg", self._function)

    def location(self, path: str, line: int, scope: Any = None) -> Any:
        scope, file = scope or self._function, self._file_named(path)
        if file is not self._file:
            scope = self._add("DILexicalBlockFile", scope=scope, file=file, discriminator=0)
        return self._at(line, scope)

    def _at(self, line: int, scope: Any) -> Any:
        return self._add("DILocation", line=line, column=1, scope=scope)

    def _block(self, line: int) -> Any:
        return self._add(
            "DILexicalBlock", is_distinct=True, scope=self._function, file=self._file, line=line
        )

    def scope_for_copy(self, builder: ir.IRBuilder, line: int) -> Any:
        """Return a new scope for one copy of a line.

        Python copies some lines, and gdb sets a breakpoint at one place in each scope.
        """
        scope = self._block(line)
        # A scope with no variable is dropped. gdb lists a parameter only in a function's scope.
        self._parameter_count += 1
        kind = self.basic("int32", 4, "signed")
        variable = self._variable("$copy", kind, scope, line, self._parameter_count)
        address = cgutils.alloca_once(builder, _I32)
        builder.debug_metadata = self._at(line, scope)
        self._bind(builder, address, variable, builder.debug_metadata)
        keep_in_memory(builder, address)
        return scope

    def declare(
        self, builder: ir.IRBuilder, address: Value, name: str, kind: DebugType, number: int
    ) -> None:
        """Declare a variable for the whole function.

        `number` counts parameters from 1, and is 0 for others.
        """
        self._parameter_count = max(self._parameter_count, number)
        variable = self._variable(name, kind, self._function, self._line, number)
        self._bind(builder, address, variable, self._at(self._line, self._function))

    def declare_apart(
        self, builder: ir.IRBuilder, address: Value, name: str, kind: DebugType, line: int
    ) -> None:
        """Declare a variable in a scope of its own, so that `info locals` lists only Python's."""
        scope, outer = self._block(line), builder.debug_metadata
        inner = builder.debug_metadata = self._at(line, scope)
        self._bind(builder, address, self._variable(name, kind, scope, line, 0), inner)
        keep_in_memory(builder, address)
        builder.debug_metadata = outer

    def _variable(self, name: str, kind: DebugType, scope: Any, line: int, number: int) -> Any:
        place = {"scope": scope, "file": self._file, "line": line}
        return self._add("DILocalVariable", name=_text(name), type=kind.node, arg=number, **place)

    def _bind(self, builder: ir.IRBuilder, address: Value, variable: Any, location: Any) -> None:
        function = cgutils.get_or_insert_function(self._module, _BIND, "llvm.dbg.declare")
        call = builder.call(function, [address, variable, self._add("DIExpression")])
        call.set_metadata("dbg", location)

    def declare_global(
        self, storage: ir.GlobalVariable, name: str, kind: DebugType, line: int
    ) -> None:
        """Declare a global variable. NVVM takes its address class from the storage's space."""
        variable = self._add(
            "DIGlobalVariable",
            is_distinct=True,
            name=_text(name),
            scope=self._unit,
            file=self._file,
            line=line,
            type=kind.node,
            isLocal=True,
            isDefinition=True,
        )
        node = self._add("DIGlobalVariableExpression", var=variable, expr=self._add("DIExpression"))
        storage.set_metadata("dbg", node)
        self._globals.append(node)


def keep_in_memory(builder: ir.IRBuilder, address: Value) -> None:
    """Keep what is at `address` out of registers, by passing the address to empty assembly.

    Even unoptimised, NVVM moves to registers whatever has an address that nothing can see.
    """
    builder.asm(ir.FunctionType(ir.VoidType(), [address.type]), "", "l", [address], True)


def _text(name: str) -> str:
    """Return `name` with a ? for each character that metadata cannot hold.

    A path can hold bytes that are not UTF-8, and a field's name a NUL.
    """
    return name.encode(errors="replace").decode().replace("\0", "?")
