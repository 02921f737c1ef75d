"""Telling, before typing, which calls may make threads wait for each other."""

import contextlib
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
from numba.cuda.compiler import ExternFunction
from numba.cuda.core import errors

from numba_ext._numba.build_hooks import capability_being_built_for
from numba_ext._numba.callees import DISPATCHERS, with_nested
from numba_ext._numba.registries import overloads_of
from numba_ext._numba.typed_ir import ir_utils, numba_ir

_KNOWN = {"builtins", "math", "cmath", "operator", "_operator", "numpy", "numba", "numba_cuda"}
"""Packages in which only numba-cuda's barriers and warp functions wait."""
_ALSO_COLLECTIVES = {"all", "any", "max", "min", "sum"}
"""As methods of an array, these take no arguments."""


def lines_that_may_wait(function_ir: Any) -> set[int]:
    """Return the lines of such calls. In a build of ours, all that we cannot see into count."""
    calls = (call for block in function_ir.blocks.values() for call in block.find_exprs("call"))
    search = _Search(if_unknown=capability_being_built_for() is not None)
    return {call.loc.line for call in calls if search.call_waits(function_ir, call)}


class _Search:
    def __init__(self, if_unknown: bool) -> None:
        self._if_unknown = if_unknown

    def call_waits(self, function_ir: Any, call: Any) -> bool:
        constants = {}
        for variable in call.list_vars():  # An argument may be a function too.
            with contextlib.suppress(errors.ConstantInferenceError):
                constants[variable.name] = function_ir.infer_constant(variable.name)
        if self._waits(tuple(constants.values()), set()):
            return True
        # Until a nested function is inlined, all that it captures is None.
        if callable(constants.get(call.func.name)):
            return False
        callee = ir_utils.guard(ir_utils.get_definition, function_ir, call.func)
        origin = callee.op if isinstance(callee, numba_ir.expr_types) else None
        if origin == "getattr":
            is_collective = callee.attr in _ALSO_COLLECTIVES and bool(call.args or call.kws)
            is_unknown = not hasattr(np.ndarray, callee.attr)
            return "sync" in callee.attr or is_collective or (self._if_unknown and is_unknown)
        function = function_ir.func_id.func
        if origin == "make_function" and not (callee.closure or callee.defaults):
            return self._body_waits(FunctionType(callee.code, function.__globals__), set())
        return self._if_unknown or self._body_waits(function, set())

    def _waits(self, value: Any, seen: set[int]) -> bool:
        if isinstance(value, tuple):
            return any(self._waits(each, seen) for each in value)
        if isinstance(value, DISPATCHERS):
            return self._body_waits(value.py_func, seen)
        home = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
        package = str(home or type(value).__module__).partition(".")[0]
        if package == "numba_ext":
            return True
        if not callable(value) or (isinstance(value, type) and issubclass(value, tuple)):
            return False
        if package in _KNOWN and not isinstance(value, ExternFunction):
            return "sync" in getattr(value, "__name__", "")
        if not isinstance(value, FunctionType):
            return self._if_unknown
        if not (typers := overloads_of(value)):
            return self._if_unknown or self._body_waits(value, seen)
        # The typer of a jitable function leads back here, and then the function's own body counts.
        bodies = [each for each in typers if id(each) not in seen] or [value]
        return any(self._body_waits(each, seen) for each in bodies)

    def _body_waits(self, function: Any, seen: set[int]) -> bool:
        """Whether it names anything that waits, itself or through the functions that it names."""
        if id(function) in seen:
            return False
        seen.add(id(function))
        names = {name for code in with_nested(function.__code__) for name in code.co_names}
        if "sync" in names or (self._if_unknown and names & {"eval", "exec"}):
            return True
        return any(self._waits(x, seen) for x in _named_by(function, names))


def _named_by(function: Any, names: set[str]) -> Iterator[object]:
    """Yield a function's globals and captured values, and what it could take from their modules."""
    pending = [function.__globals__.get(name) for name in names]
    pending += function.__defaults__ or ()
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # It is empty.
            pending.append(cell.cell_contents)
    modules = set()
    while pending:
        yield (value := pending.pop())
        if isinstance(value, ModuleType) and value not in modules:
            modules.add(value)
            pending += map(vars(value).get, names)
