"""Having builds of ours compile what numba-cuda refuses, or turns into IR that NVVM refuses.

That is part of what 16-bit floats can do, and its warp functions and barriers with other types.
Outside our builds, the patches do nothing.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from numba.cuda.typing.templates import Signature

from numba_ext._numba import halves
from numba_ext._numba.api import Type, TypingError, Value, cuda
from numba_ext._numba.build_hooks import capability_being_built_for
from numba_ext._numba.callables import positional_parameters
from numba_ext._numba.halves import Method
from numba_ext._numba.patches import Patch

Call = tuple[Sequence[Type], Type, Callable[..., Value]]
"""The types of its arguments and result, and what takes a context, a builder and the values."""

TypeCall = Callable[[str, Sequence[Type]], Call | None]
"""Takes a function's name in `cuda` and the arguments' types. None leaves it to numba-cuda."""

_PARAMETER_COUNTS = {
    **dict.fromkeys(("syncthreads_and", "syncthreads_count", "syncthreads_or"), 1),
    **dict.fromkeys(("all_sync", "any_sync", "ballot_sync", "eq_sync"), 2),
    **dict.fromkeys(("match_all_sync", "match_any_sync"), 2),
    **dict.fromkeys(("shfl_down_sync", "shfl_sync", "shfl_up_sync", "shfl_xor_sync"), 3),
}
_NAMES = {id(getattr(cuda, name)): name for name in _PARAMETER_COUNTS}


@functools.cache
def supply(type_call: TypeCall) -> None:
    """Apply the patches. `type_call` is asked about each call of a warp function or a barrier."""
    Patch.HALF_TYPES.wrap(lambda method: in_our_builds(getattr(halves, method.__name__), method))
    Patch.HALF_VALUES.wrap(lambda method: in_our_builds(getattr(halves, method.__name__), method))
    Patch.CALL_TYPES.wrap(functools.partial(in_our_builds, functools.partial(_type, type_call)))
    Patch.CALL_CODE.wrap(functools.partial(in_our_builds, functools.partial(_lower, type_call)))


def in_our_builds(extended: Method, method: Method) -> Method:
    @functools.wraps(method)
    def either(*args: Any, **kwargs: Any) -> Any:
        if capability_being_built_for():
            return extended(method, *args, **kwargs)
        return method(*args, **kwargs)

    return either


def _type(
    type_call: TypeCall, resolve: Method, context: Any, func: Any, args: Any, kws: Any
) -> Any:
    key = getattr(func, "typing_key", func)
    if name := _NAMES.get(id(key)):
        parameters = _parameters_of(name)
        try:
            call = type_call(name, _bound(parameters, args, kws))
        except TypingError as error:
            raise TypingError(f"cuda.{name}: {error.msg}") from None
        if call:
            return Signature(call[1], call[0], None, parameters)
    if halves.views_as_half(key, args):
        return Signature(args[1].dtype, args, None)
    return resolve(context, func, halves.arguments_for(key, args), kws)


def _parameters_of(name: str) -> inspect.Signature:
    # The matches are stubs, which take no keywords. An intrinsic's typer takes a context first.
    if typer := getattr(getattr(cuda, name), "_defn", None):
        return inspect.signature(functools.partial(typer, None))
    return positional_parameters(_PARAMETER_COUNTS[name])


def _bound(parameters: inspect.Signature, args: Any, kws: Any) -> Sequence[Type]:
    try:
        return parameters.bind(*args, **dict(kws)).args
    except TypeError as error:
        raise TypingError(str(error)) from None


def _lower(
    type_call: TypeCall, find: Method, context: Any, fn: Any, sig: Any, *rest: Any, **named: Any
) -> Any:
    key, arguments = getattr(fn, "typing_key", fn), sig.as_function().args
    call = type_call(_NAMES[id(key)], arguments) if id(key) in _NAMES else None
    if generate := call[2] if call else halves.lowering_of(key, arguments):
        return lambda builder, values, loc=None: generate(context, builder, *values)
    if (substitute := halves.signature_for(key, sig)) is not sig:
        # Numba finds the code only of calls that it has typed.
        fn.get_call_type(context.typing_context, substitute.args, {})
    return find(context, fn, substitute, *rest, **named)
