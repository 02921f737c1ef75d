"""Making numba-cuda compile for a build of ours. Outside `building`, its patches do nothing."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any

from numba.cuda import compiler, dispatcher, lowering
from numba.cuda.core.targetconfig import ConfigStack

from numba_ext._numba.patches import Patch

ChooseLowering = Callable[[Any, bool], Any]
"""Takes a function and whether it has `debug`, and returns the class that lowers it.

None leaves it to numba-cuda.
"""

_LONG_BYTECODE = 2000
"""About 50 statements. Below it, numba-cuda's quadratic steps cost less than importing ours."""

_build: ContextVar[tuple[tuple[int, int], ChooseLowering] | None] = ContextVar(
    "build", default=None
)
_launch_readers: ContextVar[list[None] | None] = ContextVar("launch_readers", default=None)


@contextlib.contextmanager
def building(capability: tuple[int, int], choose_lowering: ChooseLowering) -> Iterator[None]:
    """Compile every function within for `capability`, by the lowering chosen for it."""
    Patch.CURRENT_DEVICE.wrap(_answering_for_the_build)
    Patch.LOWERING_CLASS.assign({"lowering_class": staticmethod(_start_lowering)})
    Patch.LAUNCH_CONFIGURATION.wrap(_noting_readers)
    Patch.FUNCTION_LENGTH.wrap(_watching_for_long_functions)
    token = _build.set((capability, choose_lowering))
    try:
        yield
    finally:
        _build.reset(token)


@contextlib.contextmanager
def counting_launch_readers() -> Iterator[list[None]]:
    """Yield a list that gains an item whenever an extension asks for the launch's configuration."""
    readers: list[None] = []
    token = _launch_readers.set(readers)
    try:
        yield readers
    finally:
        _launch_readers.reset(token)


def capability_being_built_for() -> tuple[int, int] | None:
    """Return the compute capability that our current build is for, or None outside one."""
    build = _build.get()
    return build and build[0]


def device_capability() -> tuple[int, int]:
    """Return what numba-cuda is compiling for: our build's capability, or else the GPU's."""
    return dispatcher.get_current_device().compute_capability


def chosen_lowering(function_ir: Any) -> Any:
    """Return the class that our build lowers this function with, or None for numba-cuda's own."""
    flags, build = ConfigStack.top_or_none(), _build.get()
    has_debug = bool(flags and flags.debuginfo and not flags.dbg_directives_only)
    return build and build[1](function_ir.func_id.func, has_debug)


def expect_long_functions() -> None:
    """Within a build of ours, replace numba-cuda's quadratic steps for it and all later ones."""
    if _build.get():
        from numba_ext._numba.linear.steps import replace_steps

        replace_steps(_build.get)


def _start_lowering(context: Any, library: Any, fndesc: Any, function_ir: Any, **rest: Any) -> Any:
    chosen = chosen_lowering(function_ir) or lowering.CUDALower
    return chosen(context, library, fndesc, function_ir, **rest)


def _answering_for_the_build(get_current_device: Callable[[], Any]) -> Callable[[], Any]:
    def get_device() -> Any:
        named = capability_being_built_for()
        return SimpleNamespace(compute_capability=named) if named else get_current_device()

    return get_device


def _watching_for_long_functions(interpret: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def interpret_any_length(interpreter: Any, bytecode: Any) -> Any:
        if len(bytecode.func_id.code.co_code) >= _LONG_BYTECODE:
            expect_long_functions()
        return interpret(interpreter, bytecode)

    return interpret_any_length


def _noting_readers(native_module: Any) -> Any:
    def get_configuration() -> Any:
        # numba-cuda's own pipeline asks in every compile, to see whether an extension marked it.
        if (readers := _launch_readers.get()) is not None and (
            sys._getframe(2).f_globals is not vars(compiler)
        ):
            readers.append(None)
        return native_module.get_current_launch_config()

    return SimpleNamespace(get_current_launch_config=get_configuration)
