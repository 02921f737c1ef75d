"""`Request`: what is to be built."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from numba_ext import _abi
from numba_ext._errors import Error
from numba_ext._numba.api import IN_SIMULATOR, Type, types
from numba_ext._numba.signatures import as_written, signature_of, without_dispatcher
from numba_ext.compiler.assumptions import Variant
from numba_ext.compiler.options import Options


def function_of(kernel_or_function: Any) -> Any:
    """Return the Python function to compile, given it or a dispatcher of it."""
    if IN_SIMULATOR:
        raise Error("nothing can be compiled under NUMBA_ENABLE_CUDASIM=1")
    function = without_dispatcher(kernel_or_function)
    if not inspect.isfunction(function):
        raise TypeError(f"expected a kernel or a Python function, got {kernel_or_function!r}")
    return function


class Request(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Type, ...]
    returns: Type | None
    options: Options
    arch: str
    as_ptx: bool = False
    """Whether the driver must finish the build from PTX, for a GPU newer than the toolkit."""
    variant: Variant = Variant.GENERAL
    """The one to build first. If the kernel lacks it, the next that it has."""

    @classmethod
    def create(
        cls,
        function: Callable[..., Any],
        signature: Any,
        options: Options,
        arch: str,
        as_ptx: bool = False,
    ) -> "Request":
        function = as_written(function)
        arguments, returns = signature_of(function, signature, options.keep_float32)
        if not options.device and returns not in (None, types.void):
            raise TypeError("CUDA kernel must have void return type.")
        if (count := len(inspect.signature(function).parameters)) != len(arguments):
            raise TypeError(
                f"{function.__name__} has {count} parameters, "
                f"but the signature has {len(arguments)}"
            )
        return cls(function, arguments, returns, options, arch, as_ptx)

    @property
    def title(self) -> str:
        """What messages call the function."""
        return self.function.__name__

    def lay_out(self) -> tuple[_abi.Parameter, ...]:
        return _abi.lay_out(inspect.signature(self.function).parameters, self.arguments)
