"""Watching and inspecting the callees that Numba compiles once, and then reuses.

Those are device functions, overloads, intrinsics and subroutines.
"""

import functools
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

from numba.core.dispatcher import Dispatcher as CpuDispatcher
from numba.cuda import dispatcher, target

from numba_ext._numba.patches import Patch

GpuDispatcher = dispatcher.CUDADispatcher
DISPATCHERS = (GpuDispatcher, CpuDispatcher)

TEMPLATE_STATE = "_compiled_overloads _impl_cache _inline_overloads _overload_cache"
"""The attributes of a template that compiling fills in."""
COMPILED_CALLS = "_impl_cache"
"""The attribute that only the templates of overloads and intrinsics have."""


def after_compiling(
    device_function: Callable[[Any, Any], None],
    asking: Callable[[type], None],
    template: Callable[[type, Any], None],
    subroutine: Callable[[Any, Any], None],
) -> None:
    """Report each new callee with what Numba files it under. Nothing that Numba does is changed.

    `asking` gets each template that is about to type a call for the GPU.
    """

    def reporting(compile_device: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(compile_device)
        def compile_and_report(self: Any, args: Any, return_type: Any = None) -> Any:
            is_new = args not in self.overloads
            result = compile_device(self, args, return_type)
            if is_new:
                device_function(self, args)
            return result

        return compile_and_report

    def announced(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def announce_then_type(self: Any, *args: Any, **kwargs: Any) -> Any:
            if isinstance(self.context, target.CUDATypingContext):
                asking(type(self))
            return method(self, *args, **kwargs)

        return announce_then_type

    def typed(instance: Any, key: Any, *_: Any) -> None:
        if _has_code(type(instance), key):
            template(type(instance), key)

    def typed_intrinsic(instance: Any, args: Any, kws: Any) -> None:
        typed(instance, (instance.context, args, tuple(kws.items())))

    def compiled(context: Any, builder: Any, impl: Any, sig: Any, *_: Any, **__: Any) -> None:
        subroutine(impl, sig)

    Patch.RECORD_DEVICE_FUNCTIONS.wrap(reporting)
    Patch.RECORD_SUBROUTINES.wrap(functools.partial(_followed_by, compiled))
    Patch.RECORD_OVERLOADS.wrap(lambda method: _followed_by(typed, announced(method)))
    Patch.RECORD_INTRINSICS.wrap(lambda method: _followed_by(typed_intrinsic, announced(method)))


def _followed_by(action: Callable[..., None], method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def method_then_action(self: Any, *args: Any, **kwargs: Any) -> Any:
        result = method(self, *args, **kwargs)
        action(self, *args, **kwargs)
        return result

    return method_then_action


def device_signatures(function: Any) -> list[Any]:
    """Return the argument types that a dispatcher has been compiled for as a device function."""
    return [args for args, x in function.overloads.items() if not isinstance(x, dispatcher._Kernel)]


def gpu_twin(cpu_function: Any) -> Any:
    """Return the device function that numba-cuda has made of an `njit` one, or None."""
    return vars(cpu_function).get("_CUDATypingContext__dispatcher")


def is_inlined(callee: Any) -> bool:
    """Whether Numba may copy a dispatcher's or an overload's body into its callers."""
    if isinstance(callee, type):
        return not callee._inline.is_never_inline  # type: ignore[attr-defined]
    return callee.targetoptions.get("inline", "never") not in ("never", False)


def is_overload(template: type) -> bool:
    """Whether it is the template of a function's `overload`, and not of an attribute's."""
    return any(base.__name__ == "_OverloadFunctionTemplate" for base in template.__mro__)


def typer_of(template: type) -> Any:
    """Return the function that an overload or an intrinsic was defined with, or None."""
    return getattr(template, "_overload_func", None) or getattr(template, "_definition_func", None)


def definition_of(intrinsic: Any) -> tuple[object, ...]:
    """Return the function and the options that an intrinsic was defined with."""
    return intrinsic._defn, intrinsic._prefer_literal, dict(intrinsic._ctor_kwargs)


def compiled_keys(template: type) -> list[Any]:
    """Return the keys of an overload's or intrinsic's calls that have code for the GPU."""
    return [key for key in vars(template)[COMPILED_CALLS] if _has_code(template, key)]


def was_asked(template: type) -> bool:
    """Whether an overload has accepted or declined any call for the GPU."""
    return any(isinstance(x[0], target.CUDATypingContext) for x in vars(template)[COMPILED_CALLS])


def with_nested(code: CodeType) -> Iterator[CodeType]:
    """Yield a function's code, and that of the functions in it at any depth."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from with_nested(constant)


def has_run_on_the_cpu(function: Any) -> bool:
    return isinstance(function, CpuDispatcher) and bool(function.overloads)


def _has_code(template: Any, key: Any) -> bool:
    outcome = template._impl_cache.get(key)
    is_declined = outcome is None or (isinstance(outcome, tuple) and outcome[0] is None)
    return not is_declined and isinstance(key[0], target.CUDATypingContext)
