"""`Emitter`: generating LLVM IR at a call of an intrinsic."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

from numba_ext._numba.api import Type, Value, cgutils
from numba_ext._numba.callables import compile_for_inlining


@dataclass(frozen=True)
class Emitter:
    """Generates LLVM IR at the builder's position, in Numba's target context."""

    context: Any
    builder: ir.IRBuilder

    def cast(self, value: Value, source: Type, target: Type) -> Value:
        return self.context.cast(self.builder, value, source, target)

    def declare(self, name: str, returns: ir.Type, arguments: Iterable[ir.Type]) -> ir.Function:
        prototype = ir.FunctionType(returns, list(arguments))
        return cgutils.get_or_insert_function(self.builder.module, prototype, name)

    def call(self, name: str, returns: ir.Type, *arguments: Value) -> Value:
        function = self.declare(name, returns, (argument.type for argument in arguments))
        return self.builder.call(function, arguments)

    def asm(
        self, text: str, constraints: str, returns: ir.Type, *arguments: Value, pure: bool = False
    ) -> Value:
        prototype = ir.FunctionType(returns, [argument.type for argument in arguments])
        return self.builder.asm(prototype, text, constraints, arguments, side_effect=not pure)

    def architecture_at_least(self, capability: int) -> Value:
        """Return the condition that the architecture is `capability` or later, such as 90.

        NVVM folds it, even unoptimised. Numba reuses a device function's IR for every architecture,
        so Python cannot decide this.
        """
        module = self.builder.module
        query = module.globals.get("numba_ext_arch_query")
        if query is None:
            text = cgutils.make_bytearray(b"__CUDA_ARCH\0")
            query = cgutils.global_constant(module, "numba_ext_arch_query", text, "private")
        zero = cgutils.int32_t(0)
        found = self.call("__nvvm_reflect", cgutils.int32_t, query.gep([zero, zero]))
        return self.builder.icmp_unsigned(">=", found, found.type(capability * 10))

    def special_register(self, name: str) -> Value:
        return self.call(f"llvm.nvvm.read.ptx.sreg.{name}", cgutils.int32_t)

    def either(
        self, condition: Value, then: Callable[[], Value], otherwise: Callable[[], Value]
    ) -> Value:
        """The value of one of two branches. Only the one taken has its effects."""
        outcomes = []
        with self.builder.if_else(condition) as branches:
            for branch, generate in zip(branches, (then, otherwise), strict=True):
                with branch:
                    outcomes.append((generate(), self.builder.block))
        result = self.builder.phi(outcomes[0][0].type)
        for outcome in outcomes:
            result.add_incoming(*outcome)
        return result

    def run_python(
        self, function: Callable[..., Any], returns: Type, *arguments: tuple[Type, Value]
    ) -> Value:
        """Compile a Python function for these arguments and inline it here."""
        signature = returns(*(numba_type for numba_type, _ in arguments))
        compiled = compile_for_inlining(self.builder, function, signature)
        values = [value for _, value in arguments]
        return self.context.call_internal(self.builder, compiled, signature, values)

    def barrier(self) -> None:
        """Wait for the whole block, as `cuda.syncthreads` does."""
        self.call("llvm.nvvm.barrier0", ir.VoidType())

    def raise_if_debugging(self, condition: Value, kind: type, message: str) -> None:
        """Raise `kind` where `condition` holds, in a debug build only.

        In any other, the thread would just end, unnoticed.
        """
        if self.context.error_model.raise_on_fp_zero_division:
            with self.builder.if_then(condition, likely=False):
                self.context.fndesc.call_conv.return_user_exc(self.builder, kind, (message,))

    def link(self, linkable: object) -> None:
        """Link `linkable` into every kernel that reaches this code."""
        self.context.active_code_library.add_linking_file(linkable)
