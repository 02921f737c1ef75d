"""numba-cuda's lowering, opened up so that a debug build can keep Python's variables itself."""

import abc
import contextlib
import functools
import tokenize
from collections.abc import Callable
from typing import Any

from llvmlite import ir

from numba_ext._numba.api import Type, Value, cgutils, types
from numba_ext._numba.typed_ir import Lower, numba_ir
from numba_ext._toolchain.user_code import is_users
from numba_ext.debug import _versions
from numba_ext.debug._places import Place, find_places

_HAS_VALUE = (types.IntegerLiteral, types.BooleanLiteral)


class BareLowering(Lower):
    """Emits none of numba-cuda's debug information. A debugger steps over such a function."""

    # Otherwise every temporary goes through memory.
    _disable_sroa_like_opt = False

    def __init__(self, context: Any, *args: Any, **kwargs: Any) -> None:
        context = context.subtarget(enable_debuginfo=False)
        vars(context).pop("cast", None)  # The caller's, if this is a subroutine.
        super().__init__(context, *args, **kwargs)


class HookedLowering(BareLowering, abc.ABC):
    """Hands each read and write of a Python variable, and each change of line, to a subclass."""

    blocks: _versions.Blocks

    def init(self) -> None:
        super().init()
        self.def_line = self._find_def()
        self.variables = _versions.Variables(self.func_ir.func_id.func, self.blocks)
        self.blocks = self.variables.blocks
        self._places = dict(find_places(self.variables, self.func_ir.loc, self.def_line))
        self._needs_constants = False
        self._read: set[int] = set()
        self.context.cast = functools.partial(self._cast, self.context.cast)

    def _find_def(self) -> int:
        code = self.func_ir.func_id.func.__code__
        self.context.enable_debuginfo = True  # Only then does numba-cuda look.
        # numba-cuda parses the source, which may be a fragment, or may have changed since.
        with contextlib.suppress(SyntaxError, tokenize.TokenError):
            if code.co_name != "<lambda>":
                return int(self._compute_def_location().line)
        return int(code.co_firstlineno)

    @abc.abstractmethod
    def enter(self) -> None:
        """Set up the function's variables. It is called at the function's entry."""

    @abc.abstractmethod
    def leave(self) -> None:
        """Release what the variables hold. It is called before each return."""

    @abc.abstractmethod
    def move_to(self, place: Place) -> None:
        """Attribute the next instructions to this line."""

    @abc.abstractmethod
    def read(self, version: str) -> Value: ...

    @abc.abstractmethod
    def write(self, version: str, value: Value, is_assignment: bool) -> None:
        """Store a value in a version. Unless `is_assignment`, an unbound variable stays unbound."""

    @abc.abstractmethod
    def is_bound(self, version: str) -> Value: ...

    @abc.abstractmethod
    def unbind(self, version: str) -> None: ...

    @abc.abstractmethod
    def assigned(self, name: str | None, numba_type: Type) -> None:
        """Take note of an assignment just lowered, to a temporary too.

        `name` is what the source calls the value.
        """

    def pre_lower(self) -> None:
        super().pre_lower()
        self.enter()
        # With no line, these count as the prologue, which a breakpoint on the function skips.
        for assignment in self.variables.arguments:
            target = assignment.target.name
            self.storevar(self.lower_assign(self.typeof(target), assignment), target)

    def pre_block(self, block: Any) -> None:
        super().pre_block(block)
        # So that the machine code is in the order that it is lowered in.
        blocks = self.function.blocks
        blocks.append(blocks.pop(blocks.index(self.builder.block)))

    def lower_inst(self, inst: Any) -> None:
        self.move_to(self._places[id(inst)])
        if isinstance(inst, numba_ir.return_types):
            self.leave()
        if not isinstance(inst, numba_ir.assign_types):
            super().lower_inst(inst)
            return
        target = inst.target.name
        if target in self.variables.names and _versions.is_undefined(inst):
            self.unbind(target)
        elif target in self.variables.names and _versions.is_copy(inst):
            self.write(target, self.lower_assign(self.typeof(target), inst), is_assignment=False)
        else:
            super().lower_inst(inst)
            is_captured = isinstance(inst.value, numba_ir.global_types + numba_ir.freevar_types)
            name = inst.value.name if is_captured else self.variables.names.get(target)
            self.assigned(name, self.typeof(target))

    def loadvar(self, name: str) -> Value:
        if name not in self.variables.names:
            return super().loadvar(name)
        numba_type = self.typeof(name)
        if isinstance(numba_type, _HAS_VALUE) and self._needs_constants:
            return self._constant(numba_type)
        value = self.read(name)
        if isinstance(numba_type, _HAS_VALUE):
            # Other builds have the literal even on a branch that never assigned it.
            is_kept = self.builder.or_(
                self.is_bound(name), cgutils.is_not_null(self.builder, value)
            )
            value = self.builder.select(is_kept, value, self._constant(numba_type))
        self._read.add(id(value))
        return value

    def storevar(self, value: Value, name: str, argidx: int | None = None) -> None:
        if name not in self.variables.names:
            super().storevar(value, name, argidx)
            return
        numba_type = self.typeof(name)
        is_computed = id(value) in self._read or isinstance(value, ir.Argument)
        if isinstance(numba_type, _HAS_VALUE) and not is_computed:
            # An extension may return anything for a literal, since numba-cuda never looks.
            value = self._constant(numba_type)
        self.write(name, value, is_assignment=True)

    def _constant(self, literal: Type) -> Value:
        return self.context.get_constant(literal.literal_type, literal.literal_value)

    def lower_call(self, resty: Type, expr: Any) -> Value:
        # A user's code generator may need a literal as a constant, for an operand of PTX.
        templates = getattr(self.typeof(expr.func.name), "templates", ())
        is_device_function = isinstance(self.typeof(expr.func.name), types.Dispatcher)
        self._needs_constants = not is_device_function and any(
            is_users(getattr(each, "_definition_func", each.key)) for each in templates
        )
        try:
            return super().lower_call(resty, expr)
        finally:
            self._needs_constants = False

    def _cast(
        self, cast: Callable[..., Value], builder: Any, val: Value, fromty: Type, toty: Type
    ) -> Value:
        """Cast as `cast` does, but take a variable of a literal type by the value it holds.

        After `n = 5`, numba-cuda would use 5 whatever a debugger has put in `n`.
        """
        is_variable = id(val) in self._read and isinstance(fromty, _HAS_VALUE)
        if is_variable and not isinstance(toty, types.Literal):
            fromty = fromty.literal_type
        return cast(builder, val, fromty, toty)
