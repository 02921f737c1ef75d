"""The globals and metadata of a kernel's modules, as those of one module."""

import re
from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from numba_ext._numba.llvm_modules import (
    SHARED_SPACE,
    has_line_tables,
    is_environment,
    is_for_debugger,
)
from numba_ext.compiler.passes.optimiser.graph import Place, Unsupported
from numba_ext.compiler.sites import RECORD_SYMBOL

REFERENCE = re.compile(r'@"[^"]*"')
_STRING_OR_NODE = re.compile(r'"[^"]*"|!(\d+)')
_UNITS, _FLAGS = "llvm.dbg.cu", "llvm.module.flags"


class Scope:
    """One module's names for things, where they could clash with another's."""

    def __init__(self, module: ir.Module, number: int, first_node: int) -> None:
        self.module, self._first_node = module, first_node
        local = (x for x in module.global_values if number and x.linkage in ("internal", "private"))
        self._names = {(old := x.get_reference()): f'{old[:-1]}.{number}"' for x in local}

    def renamed(self, text: str) -> str:
        if not self._names or "@" not in text:
            return text
        return REFERENCE.sub(lambda found: self._names.get(found[0], found[0]), text)

    def renumbered(self, text: str) -> str:
        """Return text that may refer to metadata, as the joint module must have it."""
        if not self._first_node:
            return self.renamed(text)
        return _STRING_OR_NODE.sub(
            lambda x: f"!{int(x[1]) + self._first_node}" if x[1] else x[0], self.renamed(text)
        )

    def place_of(self, location: ir.DIValue) -> Place:
        fields = dict(location.operands)
        scope = f"!{int(fields['scope'].name) + self._first_node}"
        return Place(fields["line"], fields["column"], scope)


class Symbols:
    """Each global under its reference, such as ``@"name"``. A definition beats a declaration."""

    def __init__(self, modules: Sequence[ir.Module]) -> None:
        self.globals: dict[str, tuple[Any, Scope]] = {}
        self._scopes: list[Scope] = []
        self.node_count = 0
        for number, module in enumerate(modules):
            if number and module.namedmetadata.keys() - {"nvvmir.version", _UNITS, _FLAGS}:
                raise Unsupported(f"{module.name} has annotations")
            scope = Scope(module, number, self.node_count)
            if not number or has_line_tables(module):
                self._scopes.append(scope)
                self.node_count += len(module.metadata)
            for each in module.global_values:
                reference = scope.renamed(each.get_reference())
                if reference not in self.globals or not _is_defined(self.globals[reference][0]):
                    self.globals[reference] = each, scope

    def has_body(self, reference: str) -> bool:
        return bool(getattr(self.globals.get(reference, (None,))[0], "blocks", None))

    def constant_bytes(self, reference: str) -> bytes:
        """Return the content of an array that Python code has captured, or nothing for the rest."""
        variable: Any = self.globals.get(reference, (None,))[0]
        if not (getattr(variable, "global_constant", False) and "_cudapy_cmem" in variable.name):
            return b""
        return bytes(item.constant for item in variable.initializer.constant)

    def has_unoptimised_function(self) -> bool:
        functions = (each for each, _ in self.globals.values() if isinstance(each, ir.Function))
        is_debugged = any(is_for_debugger(scope.module) for scope in self._scopes)
        return is_debugged or any("optnone" in each.attributes for each in functions)

    def has_state(self) -> bool:
        """Whether a variable can carry something from one launch to the next."""
        return any(
            isinstance(each, ir.GlobalVariable)
            and not each.name.startswith(("llvm.", RECORD_SYMBOL))
            and not (each.global_constant or each.addrspace == SHARED_SPACE or is_environment(each))
            for each, _ in self.globals.values()
        )

    def roots(self) -> list[str]:
        """Return the variables that must stay even if no code uses them, as the host may."""
        return [
            reference
            for reference, (each, _) in self.globals.items()
            if isinstance(each, ir.GlobalVariable)
            and each.linkage not in ("internal", "private", "external")
            and each.addrspace != SHARED_SPACE
            and not is_environment(each)
        ]

    def header(self) -> list[str]:
        module = self._scopes[0].module
        return [
            f'target triple = "{module.triple}"',
            f'target datalayout = "{module.data_layout}"',
            *(f"declare void @llvm.lifetime.{edge}.p0i8(i64, i8*)" for edge in ("start", "end")),
            *(each.get_declaration() for each in module.get_identified_types().values()),
        ]

    def metadata(self) -> list[str]:
        named: dict[str, list[str]] = {}
        for scope in self._scopes:
            for name, nodes in scope.module.namedmetadata.items():
                if name == _UNITS or name not in named:
                    references = (scope.renumbered(x.get_reference()) for x in nodes.operands)
                    named.setdefault(name, []).extend(references)
        return [
            *(f"!{name} = !{{ {', '.join(nodes)} }}" for name, nodes in named.items()),
            *(scope.renumbered(str(x)) for scope in self._scopes for x in scope.module.metadata),
        ]


def _is_defined(value: Any) -> bool:
    return bool(value.blocks) if isinstance(value, ir.Function) else value.initializer is not None
