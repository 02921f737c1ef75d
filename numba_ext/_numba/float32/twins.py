"""The copies of a kernel and its device functions that are compiled with `keep_float32`.

Each build makes its own, so no code passes between the two modes, or outlives its globals.
"""

from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any, Self

from numba_ext._numba.api import Type, types
from numba_ext._numba.callables import typing_context
from numba_ext._numba.callees import DISPATCHERS
from numba_ext._numba.dispatch import DispatcherBase
from numba_ext._numba.float32 import uses
from numba_ext._numba.float32.casting import Caster
from numba_ext._numba.float32.inference import infer
from numba_ext._numba.float32.widths import wide
from numba_ext._numba.front_passes import FLOAT32_MODE
from numba_ext._numba.registries import overloads_of
from numba_ext._numba.signatures import copy_of
from numba_ext._numba.statements import NAMED_VALUES
from numba_ext._numba.type_kinds import with_items_replaced
from numba_ext._numba.typed_ir import ir_utils, numba_ir

_LIBRARIES = ("numba", "numba_cuda", "numba_ext", "numpy")
"""Their device functions are written for Numba's rules."""
_JITABLE_OPTIONS = {"device": True, "opt": True}


def in_float32(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return a copy of a function that is compiled with `keep_float32`, as all its callees are."""
    return _Mode(function, _Twins(), original=None, has_wide_result=False).function


class _Mode:
    """Marks one copy of a function. `original` is its dispatcher, if it is a callee."""

    def __init__(
        self, function: Any, twins: "_Twins", original: Any, has_wide_result: bool
    ) -> None:
        self.function, self.original = copy_of(function), original
        setattr(self.function, FLOAT32_MODE, self)
        self._twins, self._has_wide_result = twins, has_wide_result
        self.wide_parameters: dict[tuple[Type, ...], tuple[set[str], set[str]]] = {}
        """By signature: those that need all their bits if the result does not, and if it does."""

    def hide_weak_types(self, state: Any) -> None:
        """Show weak arguments as float64 to Numba's passes, which settle `isinstance(x, float)`.

        `insert_casts` brings them back.
        """
        state.metadata[FLOAT32_MODE], state.args = state.args, tuple(map(wide, state.args))

    def insert_casts(self, state: Any) -> None:
        function_ir, state.args = state.func_ir, state.metadata.pop(FLOAT32_MODE)
        self._twins.replace_callees(function_ir, state.args)
        typing = infer(state)
        found = {each: uses.uses_in(each, typing) for each in uses.statements_of(function_ir)}
        results = [x.value.name for x in found if isinstance(x, numba_ir.return_types)]
        demands = uses.Demands(
            {x: its for x, its in found.items() if not isinstance(x, numba_ir.return_types)}, typing
        )
        # A call of itself cannot choose a twin.
        recurs = any(isinstance(x, types.RecursiveCall) for x in typing.variables.values())
        if_wide = demands.wide_with(results)
        if_narrow = if_wide if recurs else demands.wide_with(())
        self.wide_parameters[tuple(state.args)] = (
            _parameters_among(if_narrow, function_ir),
            _parameters_among(if_wide, function_ir),
        )
        caster = Caster(typing, if_wide if self._has_wide_result else if_narrow, self._twins.wider)
        caster.rewrite(function_ir, found, returns_weak=self.original is not None)


def _parameters_among(names: set[str], function_ir: Any) -> set[str]:
    assignments = (
        x for x in uses.statements_of(function_ir) if isinstance(x, numba_ir.assign_types)
    )
    return {
        function_ir.arg_names[each.value.index]
        for each in assignments
        if isinstance(each.value, numba_ir.arg_types) and each.target.name in names
    }


class _Twins:
    """One build's copies of device functions. Each may have a second, with a float64 result."""

    def __init__(self) -> None:
        self._made: dict[tuple[Any, bool], Any] = {}

    def replace_callees(self, function_ir: Any, argument_types: tuple[Type, ...]) -> None:
        """Put twins in place of the device functions that a function calls or passes on."""
        for statement in uses.statements_of(function_ir):
            if isinstance(statement, numba_ir.assign_types):
                value = _named_by(statement.value, function_ir, argument_types)
                if (twin := self._in_place_of(value)) is not value:
                    statement.value = numba_ir.Global("callee", twin, statement.loc)
        function_ir._definitions = ir_utils.build_definitions(function_ir.blocks)

    def wider(self, twin: Any) -> Any:
        return self._twin(getattr(twin.py_func, FLOAT32_MODE).original, has_wide_result=True)

    def _in_place_of(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return with_items_replaced(value, self._in_place_of)
        function = value.py_func if isinstance(value, DISPATCHERS) else value
        if not isinstance(function, FunctionType) or hasattr(function, FLOAT32_MODE):
            return value
        if (function.__module__ or "").partition(".")[0] in _LIBRARIES:
            return value
        if function is not value:
            return self._twin(typing_context().resolve_value_type(value).dispatcher)
        return self._twin(value) if _is_jitable(value) else value

    def _twin(self, original: Any, has_wide_result: bool = False) -> Any:
        if (original, has_wide_result) not in self._made:
            function = getattr(original, "py_func", original)
            copy = _Mode(function, self, original, has_wide_result).function
            if isinstance(original, DispatcherBase):
                twin = type(original)(copy, original._options)
            else:
                twin = _PlainTwin(copy, dict(getattr(original, "targetoptions", _JITABLE_OPTIONS)))
            self._made[original, has_wide_result] = twin
            if not getattr(original, "_can_compile", True):
                for signature in original.nopython_signatures:
                    twin.compile_device(signature.args, signature.return_type)
                twin.disable_compile()
        return self._made[original, has_wide_result]


class _PlainTwin(DispatcherBase):
    """Unlike numba-cuda's own dispatcher, it can be collected."""

    def _sibling(self) -> Self:
        return type(self)(self.py_func, self.targetoptions)


def _is_jitable(function: Any) -> bool:
    typers = overloads_of(function)
    return bool(typers) and all(x.__qualname__.startswith("register_jitable.") for x in typers)


def _named_by(source: Any, function_ir: Any, argument_types: tuple[Type, ...]) -> Any:
    """Return the global, module's attribute or default that an expression is, or else None."""
    if isinstance(source, NAMED_VALUES):
        return source.value
    if isinstance(source, numba_ir.arg_types):
        given = argument_types[source.index]
        return given.value if isinstance(given, types.Omitted) else None
    if isinstance(source, numba_ir.expr_types) and source.op == "getattr":
        definition = ir_utils.guard(ir_utils.get_definition, function_ir, source.value)
        if isinstance(owner := _named_by(definition, function_ir, argument_types), ModuleType):
            return getattr(owner, source.attr, None)
    return None
