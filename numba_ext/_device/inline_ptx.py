"""`InlinePtx`: a template of PTX as a function that kernels call."""

import functools
import re
from collections.abc import Callable
from typing import Any

from llvmlite import ir

from numba_ext._device import fixed_calls, intrinsics
from numba_ext._device.emitter import Emitter
from numba_ext._device.values import BIT, HALF, LONG, WORD, resize
from numba_ext._errors import Error
from numba_ext._numba.api import IN_SIMULATOR, Type, Value, types
from numba_ext._numba.callables import positional_parameters
from numba_ext._numba.type_kinds import is_address, is_half

_MEETS_IN_ONE_PLACE = re.compile(r"\bbar(rier)?\.|\.aligned\b")
_TOKEN = re.compile(r"%%|[%$](\d+)|\$")


def _register_for(numba_type: Type) -> tuple[str, ir.Type]:
    """Return the constraint letter and LLVM type of the register that holds an operand."""
    if numba_type in (types.float32, types.float64):
        return ("f", ir.FloatType()) if numba_type == types.float32 else ("d", ir.DoubleType())
    if is_address(numba_type):
        return "l", LONG
    if is_half(numba_type):
        return "h", HALF
    if isinstance(numba_type, types.Boolean):
        return "r", WORD
    if isinstance(numba_type, types.Integer):
        bits = max(numba_type.bitwidth, 16)
        return {16: "h", 32: "r", 64: "l"}[bits], ir.IntType(bits)
    raise TypeError(f"inline_ptx: {numba_type} does not fit a PTX register")


def _results_of(returns: Type) -> list[Type]:
    if isinstance(returns, types.BaseTuple):
        return list(returns)
    return [] if returns == types.void else [returns]


def _move(emit: Emitter, value: Value, numba_type: Type, wanted: ir.Type) -> Value:
    """Convert a value to the type of its register, or back."""
    if isinstance(value.type, ir.PointerType):
        return emit.builder.ptrtoint(value, wanted)
    if isinstance(wanted, ir.PointerType):
        return emit.builder.inttoptr(value, wanted)
    if wanted == BIT:
        return emit.builder.icmp_unsigned("!=", value, value.type(0))
    if value.type == wanted:
        return value
    return resize(emit, value, wanted, getattr(numba_type, "signed", False))


def _translate(template: str, operand_count: int) -> str:
    """Return the template in LLVM's spelling, escaped so that it stays inside its IR string."""
    if not isinstance(template, str):
        raise TypeError(f"inline_ptx: the template must be a str, got {type(template).__name__}")
    if not template.isascii() or "\0" in template:
        raise ValueError("inline_ptx: PTX must be ASCII text")

    def replace(token: re.Match[str]) -> str:
        if token[1] is None:
            return "%" if token[0] == "%%" else "$$"
        if int(token[1]) >= operand_count:
            raise ValueError(
                f"inline_ptx: the template uses {token[0]}, but the signature has "
                f"{operand_count} operands, results first"
            )
        return f"${{{int(token[1])}}}"

    return "".join(f"\\{ord(character):02X}" for character in _TOKEN.sub(replace, template))


class InlinePtx:
    def __init__(self, template: str, signature: Any, simulate: Callable[..., Any] | None) -> None:
        if simulate is not None and not callable(simulate):
            raise TypeError(f"inline_ptx: simulate must be callable, got {simulate!r}")
        self._template, self._simulate = template, simulate
        self._arguments, self._returns = fixed_calls.parse_prototype("inline_ptx", signature)
        self._results = _results_of(self._returns)
        self._outputs = [_register_for(each) for each in self._results]
        self._inputs = [_register_for(each) for each in self._arguments]
        self._text = _translate(template, len(self._outputs) + len(self._inputs))

    @functools.cached_property
    def _numba_type_(self) -> Type:
        parameters = positional_parameters(len(self._arguments))
        return intrinsics.callable_type(self, "inline_ptx", parameters, self._type_call)

    def _type_call(self, *given: Type) -> tuple[Type, intrinsics.Generator]:
        fixed_calls.check_arguments(given, self._arguments)

        def generate(emit: Emitter, *values: Value) -> Value:
            values = fixed_calls.convert(emit, values, given, self._arguments)
            operands = zip(values, self._arguments, self._inputs, strict=True)
            inputs = [_move(emit, value, kind, register[1]) for value, kind, register in operands]
            letters = [f"={letter}" for letter, _ in self._outputs] + [x for x, _ in self._inputs]
            held = [register for _, register in self._outputs]
            returns = ir.LiteralStructType(held) if len(held) > 1 else [*held, ir.VoidType()][0]
            answer = emit.asm(self._text, ",".join([*letters, "~{memory}"]), returns, *inputs)
            if _MEETS_IN_ONE_PLACE.search(self._template):
                answer.attributes.add("convergent")  # Or NVVM may copy it, as from a loop's test.
            results = [
                _move(
                    emit,
                    emit.builder.extract_value(answer, index) if len(held) > 1 else answer,
                    kind,
                    emit.context.get_value_type(kind),
                )
                for index, kind in enumerate(self._results)
            ]
            if isinstance(self._returns, types.BaseTuple):
                return emit.context.make_tuple(emit.builder, self._returns, results)
            return results[0] if results else None

        return self._returns, generate

    def __call__(self, *arguments: Any) -> Any:
        if not IN_SIMULATOR:
            raise TypeError("inline PTX is device code; call it from a kernel")
        if self._simulate is None:
            raise Error(
                f"the simulator cannot run PTX: {self._template}\n"
                "Give inline_ptx a Python stand-in with simulate="
            )
        wanted, returns = self._arguments, self._returns
        return fixed_calls.simulate("inline_ptx", self._simulate, arguments, wanted, returns)

    def _ingredients(self) -> tuple[object, ...]:
        """Return what stands for it in the cache's key. The stand-in is never compiled."""
        return "inline_ptx", self._template, self._arguments, self._returns
