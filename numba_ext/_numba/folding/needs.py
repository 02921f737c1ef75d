"""Telling, at a glance, how much of a function is to be folded."""

import enum
from collections.abc import Iterable
from types import ModuleType
from typing import Any

from numba_ext._numba.api import allocates
from numba_ext._numba.build_hooks import capability_being_built_for
from numba_ext._numba.callees import DISPATCHERS
from numba_ext._numba.folding.unroll import unroll
from numba_ext._numba.statements import NAMED_VALUES
from numba_ext._numba.typed_ir import numba_ir

_TAKING_CONSTANTS = ("numba_ext.memory", "numba_ext.atomic")


class Need(enum.Enum):
    """Dropping a branch can change a variable's type, so only a function that asks gets `ALL`."""

    NONE = enum.auto()
    SIZES = enum.auto()
    """Only the arguments that must be literals, such as an array's shape."""
    ALL = enum.auto()
    """Also all arithmetic on constants, the branches that they rule out, and unrolled loops."""


def need_of(function_ir: Any) -> Need:
    named, calls = _names_and_calls(function_ir)
    # By name, since a function that has been inlined is no longer called.
    if _annotated(function_ir.func_id.func) or any(
        each is unroll or constant_parameters_of(each) for each in named
    ):
        return Need.ALL
    is_ours = capability_being_built_for()
    has_sizes = any(
        takes_constants(callee) or (is_ours and allocates(callee) and not is_literal)
        for callee, is_literal in calls
    )
    return Need.SIZES if has_sizes else Need.NONE


def takes_constants(callee: object) -> bool:
    """Whether it is an intrinsic with arguments that must be literals."""
    return callable(callee) and getattr(callee, "__module__", None) in _TAKING_CONSTANTS


def constant_parameters_of(callee: Any) -> frozenset[str]:
    """Return a device function's parameters that are annotated `Constant`."""
    return _annotated(callee.py_func) if isinstance(callee, DISPATCHERS) else frozenset()


def _annotated(function: Any) -> frozenset[str]:
    if not function.__annotations__:
        return frozenset()
    from numba_ext._numba.constant_type import constant_parameters

    return constant_parameters(function)


def _names_and_calls(function_ir: Any) -> tuple[Iterable[object], list[tuple[object, bool]]]:
    """Return all that is named, and each callee with whether its first argument is integers."""
    calls = []
    named: dict[str, Any] = {}
    integers: set[str] = set()
    blocks = (block for _, block in sorted(function_ir.blocks.items()))
    for assign in (x for block in blocks for x in block.find_insts(numba_ir.assign_types)):
        target, value = assign.target.name, assign.value
        if isinstance(value, NAMED_VALUES):
            named[target] = value.value
            if type(value.value) is int:
                integers.add(target)
        elif isinstance(value, numba_ir.var_types):
            named[target] = named.get(value.name)
        elif not isinstance(value, numba_ir.expr_types):
            continue
        elif value.op == "getattr" and isinstance(named.get(value.value.name), ModuleType | type):
            named[target] = getattr(named[value.value.name], value.attr, None)
        elif value.op == "build_tuple" and all(item.name in integers for item in value.items):
            integers.add(target)
        elif value.op == "call" and callable(callee := named.get(value.func.name)):
            calls.append((callee, bool(value.args) and value.args[0].name in integers))
    return named.values(), calls
