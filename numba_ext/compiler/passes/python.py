"""The first stage: numba-cuda types a Python function, and lowers it and its callees to LLVM."""

import functools
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from numba_ext._numba import build_hooks, first_load, float8_calls, frontend, missing_features
from numba_ext._numba.api import Type
from numba_ext._numba.captured_arrays import capture_any_gpu_array
from numba_ext._numba.compile_results import is_for_one_configuration
from numba_ext.compiler.options import Options
from numba_ext.compiler.passes.draft import Draft
from numba_ext.compiler.request import Request
from numba_ext.debug.inlining import keep_inlined_variables
from numba_ext.debug.lowerings import lowering_for
from numba_ext.linking.inference import inferring_for


def building(capability: tuple[int, int], options: Options) -> AbstractContextManager[None]:
    """Return the context in which numba-cuda compiles functions our way, and needs no GPU."""
    first_load.load_registries()
    missing_features.supply(_type_cuda_call)
    float8_calls.supply(_convert_float8)
    keep_inlined_variables()
    capture_any_gpu_array()
    return build_hooks.building(capability, functools.partial(lowering_for, options.debugs_all))


def _type_cuda_call(name: str, arguments: Sequence[Type]) -> missing_features.Call | None:
    from numba_ext._device.cuda_calls import type_call

    return type_call(name, arguments)


def _convert_float8(context: Any, builder: Any, *conversion: Any) -> Any:
    from numba_ext._device import emitter, float8

    return float8.convert(emitter.Emitter(context, builder), *conversion)


def compile_python(request: Request) -> Draft:
    options = request.options
    # A kernel that infers a call also links it, and the link can then use what typing compiled.
    target = options.target(request.arch, links=True)
    capability = divmod(target.capability, 10)
    function = request.function
    if options.keep_float32:
        from numba_ext._numba.float32.twins import in_float32

        function = in_float32(function)
    with (
        inferring_for(target),
        building(capability, options),
        build_hooks.counting_launch_readers() as readers,
    ):
        result = frontend.compile_python(
            function, request.arguments, request.returns, capability, options.for_lowering()
        )
    link = [*options.link, *frontend.linked_by(result)]
    entry, modules = frontend.function_in(result), frontend.modules_in(result)
    return Draft(request, result, entry, modules, link, _why_not_portable(result, bool(readers)))


def _why_not_portable(result: Any, asked_for_launch: bool) -> str | None:
    if frontend.holds_device_arrays(result):
        return "it holds the address of an array on the GPU"
    if asked_for_launch or is_for_one_configuration(result):
        return "an extension asked for its launch configuration"
    return None
