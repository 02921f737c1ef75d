"""Writing the casts into a function, so that Numba's own rules then give the types we chose."""

import collections
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba.cuda.core import postproc
from numba.cuda.core.imputils import impl_ret_borrowed

from numba_ext._numba.api import Type, Value, cgutils, types
from numba_ext._numba.callables import function_type
from numba_ext._numba.float32 import rules, uses, widths
from numba_ext._numba.float32.extremes import AS_IN_PYTHON
from numba_ext._numba.float32.inference import Typing, mode_of
from numba_ext._numba.float32.powers import WHOLE_POWER
from numba_ext._numba.float32.uses import Use
from numba_ext._numba.statements import Body, Typed, copied, operation_of
from numba_ext._numba.type_kinds import is_number
from numba_ext._numba.typed_ir import ir_utils, numba_ir


class Caster:
    """`wide` names the variables whose Python floats are float64. The rest are float32.

    `wide_twin` gives, for a device function, the one whose weak result is float64.
    """

    def __init__(self, typing: Typing, wide: set[str], wide_twin: Callable[[Any], Any]) -> None:
        self._typing, self._wide, self._wide_twin = typing, wide, wide_twin
        self._on_leaving: dict[int, list[Any]] = collections.defaultdict(list)

    def rewrite(self, function_ir: Any, found: dict[Any, list[Use]], returns_weak: bool) -> None:
        for block in function_ir.blocks.values():
            body = Body(block.scope)
            for statement in block.body[:-1]:
                body.statements.append(self._cast(statement, found[statement], body, block.scope))
            last = block.terminator
            if isinstance(last, numba_ir.return_types) and returns_weak:
                last.value = self._as_inferred(last.value, body)
            block.body = [*body.statements, last]
        for label, statements in self._on_leaving.items():
            function_ir.blocks[label].body[-1:-1] = statements
        function_ir._definitions = ir_utils.build_definitions(function_ir.blocks)
        postproc.PostProcessor(function_ir).run()

    def _cast(self, statement: Any, its_uses: Sequence[Use], body: Body, scope: Any) -> Any:
        is_assignment = isinstance(statement, numba_ir.assign_types)
        is_wide = is_assignment and statement.target.name in self._wide
        wanted = [(x.variable, x.if_wide if is_wide else x.if_narrow) for x in its_uses]
        source: Any = statement.value if is_assignment else None
        operation = operation_of(statement)
        if operation == "phi":
            self._cast_on_edges(source, {variable.name: to for variable, to in wanted}, scope)
        elif operation == "call" and _takes_weak_types(callee := self._type_of(source.func)):
            _set_operands(source, [self._as_inferred(variable, body) for variable, _ in wanted])
            if is_wide and mode_of(callee):
                source.func = body.constant(self._wide_twin(callee.dispatcher), source.loc)
        elif operation and isinstance(self._typing.calls.get(source), rules.Plan):
            operands = [self._as(variable, to, body) for variable, to in wanted]
            _set_operands(source, operands)
            kind = uses.kind_of(statement, self._typing)
            if kind == rules.EXTREME:
                builtin = self._type_of(source.func).typing_key
                source.func = body.constant(AS_IN_PYTHON[builtin], source.loc)
            elif kind == rules.WHOLE_POWER and not is_wide:
                statement.value = body.call(WHOLE_POWER, operands, source.loc)
            elif kind == rules.SUM and not is_wide and len(operands) == 1:
                source.args.append(body.constant(np.float32(0), source.loc))
        else:
            casts = {variable.name: self._as(variable, to, body) for variable, to in wanted}
            return copied(statement, lambda variable: casts.get(variable.name, variable))
        return statement

    def _cast_on_edges(self, phi: Any, wanted: dict[str, Type], scope: Any) -> None:
        for index, label in enumerate(phi.incoming_blocks):
            if isinstance(variable := phi.incoming_values[index], numba_ir.var_types):
                body = Body(scope)
                phi.incoming_values[index] = self._as(variable, wanted[variable.name], body)
                self._on_leaving[label] += body.statements

    def _type_of(self, variable: Any) -> Type:
        return self._typing.variables[variable.name]

    def _as(self, variable: Any, wanted: Type, body: Body) -> Any:
        given = self._type_of(variable)
        is_value = is_number(given) or isinstance(given, types.BaseTuple | types.Optional)
        return _call_cast(variable, wanted, body) if is_value and given != wanted else variable

    def _as_inferred(self, variable: Any, body: Body) -> Any:
        """Make a value weak again, for the way into or out of a device function."""
        given = self._type_of(variable)
        return variable if widths.narrow(given) == given else _call_cast(variable, given, body)


def _takes_weak_types(callee: Type) -> bool:
    return isinstance(callee, types.RecursiveCall) or bool(mode_of(callee))


def _set_operands(expression: Any, operands: list[Any]) -> None:
    if expression.op == "call":
        remaining = iter(operands)
        expression.args = [next(remaining) for _ in expression.args]
        expression.vararg = expression.vararg and next(remaining)
        expression.kws = [(name, next(remaining)) for name, _ in expression.kws]
        return
    for name, variable in zip(uses.operand_names(expression), operands, strict=True):
        setattr(expression, name, variable)


def _call_cast(variable: Any, wanted: Type, body: Body) -> Any:
    arguments = [variable, body.constant(Typed(types.TypeRef(wanted)), variable.loc)]
    return body.temporary(body.call(_CAST, arguments, variable.loc), variable.loc)


def _lower_cast(context: Any, builder: Any, signature: Any, values: Sequence[Value]) -> Value:
    def cast(value: Value, given: Type, wanted: Type) -> Value:
        # Numba does not cast named tuples.
        if not (isinstance(given, types.BaseTuple) and isinstance(wanted, types.BaseTuple)):
            return context.cast(builder, value, given, wanted)
        items = cgutils.unpack_tuple(builder, value, len(given))
        return context.make_tuple(builder, wanted, list(map(cast, items, given, wanted)))

    result = cast(values[0], signature.args[0], signature.return_type)
    return impl_ret_borrowed(context, builder, signature.return_type, result)


_CAST = Typed(
    function_type(_lower_cast, "cast", None, lambda given: given[1].instance_type, _lower_cast)
)
