"""Choosing among a kernel's declared signatures."""

from collections.abc import Sequence
from typing import Any

from numba.cuda import types

from numba_ext._errors import LinkError
from numba_ext._numba.names import NumbaError, Type
from numba_ext.compiler._compile import build
from numba_ext.runtime import _arguments
from numba_ext.runtime._arrays import Array
from numba_ext.runtime._kernel import Kernel


def select(kernels: Sequence[Kernel], resolved: list[Any]) -> Kernel:
    """The kernel that takes these arguments with the least conversion."""
    fitting, problems = [], []
    for kernel in kernels:
        try:
            _require_fit(kernel, resolved)
            fitting.append(kernel)
        except TypeError as error:
            problems.append(error)
    if not fitting:
        if len(kernels) == 1:
            raise problems[0]
        heading = f"No matching definition among the {len(kernels)} signatures:"
        raise TypeError("\n  ".join([heading, *map(str, problems)]))
    if len(fitting) == 1:
        return fitting[0]
    from numba_ext._numba.calls import typing_context

    given = tuple(map(_arguments.type_of, resolved))
    best = typing_context().resolve_overload(
        fitting[0].py_func, [each.signature for each in fitting], given, {}, allow_ambiguous=False
    )
    return next((each for each in fitting if each.signature is best), fitting[0])


def _require_fit(kernel: Kernel, resolved: list[Any]) -> None:
    for index, (parameter, value) in enumerate(zip(kernel.parameters, resolved, strict=True)):
        try:
            # A handler may turn anything into the declared type; its result is checked instead.
            if kernel.extensions:
                continue
            _arguments.require_fit(value, parameter.type)
            careful = _as_read_only(parameter.type, value)
            if careful != parameter.type and not _compiles_with(kernel, index, careful):
                raise TypeError(
                    f"is {_arguments.spell(careful)}, expected {_arguments.spell(parameter.type)} "
                    "that the kernel can write to"
                )
        except (TypeError, OverflowError) as error:
            raise _arguments.blame(error, kernel.name, parameter.name) from None


def _as_read_only(declared: Type, value: Any) -> Type:
    """The declared type, read-only wherever the value is."""
    if isinstance(value, Array) and value.readonly and isinstance(declared, types.Array):
        return declared.copy(readonly=True)
    if isinstance(declared, types.BaseTuple):
        items = list(map(_as_read_only, declared, value))
        if items != list(declared):
            return types.BaseTuple.from_types(items, getattr(declared, "instance_class", None))
    return declared


def _compiles_with(kernel: Kernel, index: int, careful: Type) -> bool:
    """Signatures seldom say "read-only", so ask the compiler whether the kernel writes."""
    if (index, careful) not in kernel.tolerates:
        argument_types = [*kernel.argtypes[:index], careful, *kernel.argtypes[index + 1 :]]
        try:
            build(kernel.request._replace(arguments=tuple(argument_types)))
            kernel.tolerates[index, careful] = True
        except (NumbaError, LinkError):
            kernel.tolerates[index, careful] = False
    return kernel.tolerates[index, careful]
