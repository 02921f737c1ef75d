"""The first half of a launch: choosing a kernel from descriptions of the arguments."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from numba_ext._abi import items_of
from numba_ext._errors import LinkError
from numba_ext._numba.api import NumbaError, Type, types
from numba_ext._numba.constant_type import ConstantType
from numba_ext._numba.type_kinds import spell
from numba_ext.compiler.builder import build
from numba_ext.runtime._kernel import Kernel
from numba_ext.runtime.arguments import matching, packing
from numba_ext.runtime.arguments.arrays import ArrayDescription

if TYPE_CHECKING:
    from numba_ext.runtime._configuration import Configuration
    from numba_ext.runtime._dispatcher import Dispatcher


def kernel_for(
    dispatcher: "Dispatcher",
    described: Sequence[Any],
    configuration: "Configuration | None" = None,
    values: Sequence[Any] | None = None,
) -> Kernel:
    """Return the kernel for these arguments, compiling it if need be. It needs no live array.

    `described` has a value for each parameter, with an `ArrayDescription` in place of each array
    and a `ConstantType` for each constant. `configuration` and the real `values` are only shown to
    compiler extensions that ask for them.
    """
    if dispatcher._is_fixed:
        return _among_declared(list(dispatcher._kernels.values()), described)
    argument_types = []
    for name, value in zip(dispatcher._parameters.names, described, strict=True):
        try:
            argument_types.append(matching.type_of(value, dispatcher._options.keep_float32))
        except (TypeError, OverflowError) as error:
            raise matching.blame(error, dispatcher._name, name) from None
    key = tuple(argument_types)
    owner = dispatcher if configuration is None else dispatcher._for_configuration(configuration)
    if kernel := owner._kernels.get(key):
        return kernel
    if not dispatcher._options.extensions:
        _require_passable(dispatcher, described, key)
    if configuration is None:
        return owner.compile(key)
    return owner._compile_for_launch(key, values, configuration)


def _require_passable(
    dispatcher: "Dispatcher", described: Sequence[Any], given: Sequence[Type]
) -> None:
    for name, value, numba_type in zip(dispatcher._parameters.names, described, given, strict=True):
        try:
            packing.require_passable(value, numba_type)
        except TypeError as error:
            raise matching.blame(error, dispatcher._name, name) from None


def _among_declared(kernels: Sequence[Kernel], described: Sequence[Any]) -> Kernel:
    """Return the kernel that takes these arguments with the least conversion."""
    fitting = matching.those_that_fit(kernels, lambda kernel: _require_fit(kernel, described))
    if len(fitting) == 1:
        return fitting[0]
    from numba_ext._numba.callables import typing_context

    given = tuple(map(matching.type_of, described))
    best = typing_context().resolve_overload(
        fitting[0].py_func, [each.signature for each in fitting], given, {}, allow_ambiguous=False
    )
    return next((each for each in fitting if each.signature is best), fitting[0])


def _require_fit(kernel: Kernel, described: Sequence[Any]) -> None:
    for index, (parameter, value) in enumerate(zip(kernel.parameters, described, strict=True)):
        try:
            # A handler may turn anything into the declared type; its result is checked instead.
            if kernel.extensions and not isinstance(value, ConstantType):
                continue
            matching.require_fit(value, parameter.type)
            if writes_to_read_only(kernel, index, value):
                careful = _as_read_only(parameter.type, value)
                raise TypeError(
                    f"is {spell(careful)}, expected {spell(parameter.type)} "
                    "that the kernel can write to"
                )
        except (TypeError, OverflowError) as error:
            raise matching.blame(error, kernel.name, parameter.name) from None


def _as_read_only(declared: Type, value: Any) -> Type:
    """The declared type, read-only wherever the value is."""
    if isinstance(value, ArrayDescription) and value.readonly and isinstance(declared, types.Array):
        return declared.copy(readonly=True)
    if isinstance(declared, types.BaseTuple):
        items = list(map(_as_read_only, declared, value))
        if items != list(declared):
            return types.BaseTuple.from_types(items, getattr(declared, "instance_class", None))
    return declared


def writes_to_read_only(kernel: Kernel, index: int, value: Any) -> bool:
    """Whether the kernel writes to an array that is read-only in the argument at `index`."""
    careful = _as_read_only(kernel.argtypes[index], value)
    if careful == kernel.argtypes[index]:
        return False
    declared, writes = items_of(kernel.argtypes), kernel.first_build.writes
    numbers = (number for number, item in enumerate(declared) if item.parameter == index)
    pairs = zip(numbers, items_of([careful]), strict=True)
    read_only = {number for number, item in pairs if item.type != declared[number].type}
    if read_only.isdisjoint(writes.possible):
        return False
    return not (read_only.isdisjoint(writes.certain) and _compiles_with(kernel, index, careful))


def _compiles_with(kernel: Kernel, index: int, careful: Type) -> bool:
    """Whether the kernel still compiles with the read-only type `careful` at `index`.

    This is for an array that goes to linked code, where only a C++ prototype tells if it is const.
    """
    if (index, careful) not in kernel.compiles_read_only:
        argument_types = [*kernel.argtypes[:index], careful, *kernel.argtypes[index + 1 :]]
        try:
            build(kernel.request._replace(arguments=tuple(argument_types)))
            kernel.compiles_read_only[index, careful] = True
        except (NumbaError, LinkError):
            kernel.compiles_read_only[index, careful] = False
    return kernel.compiles_read_only[index, careful]
