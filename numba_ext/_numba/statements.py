"""Reading, making and copying statements of Numba's IR."""

import copy
from collections.abc import Callable
from typing import Any

from numba_ext._numba.typed_ir import numba_ir

NAMED_VALUES = (*numba_ir.const_types, *numba_ir.global_types, *numba_ir.freevar_types)
"""The right-hand sides that hold a Python value: literals, globals and captured variables."""


class Typed:
    """A global that Numba takes for a value of this type."""

    def __init__(self, numba_type: Any) -> None:
        self._numba_type_ = numba_type


def source_of(value: Any, loc: Any) -> Any:
    """Return the right-hand side that gives a Python value, as a literal where it can be one."""
    if type(value) in (bool, int, float, complex, str, type(None)):
        return numba_ir.Const(value, loc)
    return numba_ir.Global("constant", value, loc)


def copied(node: Any, variable_for: Callable[[Any], Any]) -> Any:
    """Return a copy of a statement or an expression, with each variable replaced."""
    if isinstance(node, numba_ir.var_types):
        return variable_for(node)
    if type(node) in (list, tuple):
        return type(node)(copied(each, variable_for) for each in node)
    if isinstance(node, numba_ir.expr_types):
        parts = {name: copied(each, variable_for) for name, each in node._kws.items()}
        return type(node)(node.op, node.loc, **parts)
    if not isinstance(node, numba_ir.inst_types):
        return node
    twin = copy.copy(node)
    vars(twin).update({name: copied(each, variable_for) for name, each in vars(node).items()})
    return twin


def operation_of(statement: Any) -> str | None:
    """Return the operation of the expression that a statement assigns, if it assigns one."""
    is_assignment = isinstance(statement, numba_ir.assign_types)
    is_expression = is_assignment and isinstance(statement.value, numba_ir.expr_types)
    return statement.value.op if is_expression else None


def read_by(statement: Any) -> list[Any]:
    """Return the variables that a statement reads."""
    if not isinstance(statement, numba_ir.assign_types):
        return list(statement.list_vars())
    source = statement.value
    if isinstance(source, numba_ir.var_types):
        return [source]
    return list(source.list_vars()) if isinstance(source, numba_ir.inst_types) else []


class Body:
    """The statements of a block that is being written."""

    def __init__(self, scope: Any) -> None:
        self._scope = scope
        self.statements: list[Any] = []

    def temporary(self, source: Any, loc: Any) -> Any:
        """Assign an expression to a new variable, and return that."""
        variable = self._scope.make_temp(loc)
        self.statements.append(numba_ir.Assign(source, variable, loc))
        return variable

    def constant(self, value: Any, loc: Any) -> Any:
        return self.temporary(source_of(value, loc), loc)

    def call(self, function: object, arguments: list[Any], loc: Any) -> Any:
        """Return the expression that calls a function with these variables."""
        return numba_ir.Expr.call(self.constant(function, loc), arguments, (), loc)
