"""`Request`: what is to be built."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from numba.cuda import types

from numba_ext import _abi
from numba_ext._numba.names import Type, is_signature, normalize_signature
from numba_ext.compiler._options import Options


def parse_signature(signature: Any) -> tuple[tuple[Type, ...], Type | None]:
    if not is_signature(signature):
        raise TypeError(f"expected a signature such as 'void(float32[::1])', got {signature!r}")
    try:
        arguments, returns = normalize_signature(signature)
    except Exception as error:  # Numba evaluates the text.
        reason = str(error) or "it needs Numba's types, such as int32 and float32[::1]"
        raise TypeError(f"cannot read the signature {signature!r}: {reason}") from None
    return tuple(arguments), returns


class Request(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Type, ...]
    returns: Type | None
    options: Options
    arch: str
    as_ptx: bool = False
    """The GPU is newer than the toolkit, so the driver must finish the build."""

    @classmethod
    def create(
        cls,
        function: Callable[..., Any],
        signature: Any,
        options: Options,
        arch: str,
        as_ptx: bool = False,
    ) -> "Request":
        arguments, returns = parse_signature(signature)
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
