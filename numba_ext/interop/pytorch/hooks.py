"""Joining launches to Dynamo and Inductor.

If a later PyTorch lacks a private name that this package uses, a warning is logged, and launches
break the graph or run slower.
"""

import contextlib
import inspect
import logging
import sys
from collections.abc import Iterator
from typing import Any

import torch

import numba_ext
from numba_ext import _boot
from numba_ext.runtime import tracers
from numba_ext.runtime.native.availability import WHY_UNAVAILABLE

_log = logging.getLogger("numba_ext")
_LOWERING = "torch._inductor.lowering"
_CODE_GENERATION = "torch._inductor.codegen.custom_extern_kernel_codegen"


def install(dispatcher_class: type, configuration_class: type) -> None:
    with _or_warn("Dynamo may try to trace the launch path"):
        _keep_dynamo_out_of(dispatcher_class, configuration_class)
        _skip_frames_of(numba_ext.jit, numba_ext.launch)
    with _or_warn("each launch breaks the graph"):
        from numba_ext.interop.pytorch import _tracing

        _keep_dynamo_out_of(_tracing.Launch)
        tracers.TracedLaunch = _tracing.Launch
        if WHY_UNAVAILABLE is None:
            from numba_ext.runtime.native.disguises import show_as_python

            show_as_python(dispatcher_class, torch.compiler.is_dynamo_compiling)
        _boot.after_import(_LOWERING, _join_lowering)
        _boot.after_import(_CODE_GENERATION, _join_code_generation)


@contextlib.contextmanager
def _or_warn(outcome: str) -> Iterator[None]:
    try:
        yield
    except (AttributeError, ImportError, KeyError, RuntimeError, TypeError) as error:
        _log.warning("under torch.compile in PyTorch %s, %s: %r", torch.__version__, outcome, error)


def _keep_dynamo_out_of(*classes: type) -> None:
    for each in classes:
        _skip_frames_of(*filter(inspect.isfunction, vars(each).values()))


def _skip_frames_of(*functions: Any) -> None:
    """Have these, and all that they call, run as they are after a graph break.

    Dynamo would compile each as a frame of its own. It still follows a traced call into them.
    """
    from torch._dynamo.eval_frame import set_code_exec_strategy
    from torch._dynamo.types import FrameAction, FrameExecStrategy

    for function in functions:
        code = inspect.unwrap(function).__code__
        set_code_exec_strategy(code, FrameExecStrategy(FrameAction.SKIP, FrameAction.SKIP))


def _join_lowering() -> None:
    from numba_ext.interop.pytorch import _copies, _inductor

    _copies.is_always_needed = True
    with _or_warn("each tensor that a kernel writes is copied"):
        _inductor.order_earlier_reads(sys.modules[_LOWERING])
        _copies.is_always_needed = False


def _join_code_generation() -> None:
    from numba_ext.interop.pytorch import _inductor

    with _or_warn("each launch takes several microseconds longer"):
        _inductor.call_directly(sys.modules[_CODE_GENERATION])
