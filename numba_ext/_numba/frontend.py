"""Python to NVVM IR, through numba-cuda's pipeline, for an architecture that we name."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

from llvmlite import ir
from numba import cuda
from numba.cuda import compiler, dispatcher, types
from numba.cuda.cudadrv import libs, nvvm
from numba.cuda.memory_management.nrt import NRT_LIBRARY

from numba_ext._numba.describing import ChooseLowering, choosing_with
from numba_ext._numba.launch_readers import counting_launch_readers
from numba_ext._numba.modules import (
    externals_of,
    linkable_with_lto,
    with_own_names,
    with_plain_paths,
    with_python_names,
)
from numba_ext._numba.names import DEBUGS_ALL, Type, cgutils, global_compiler_lock

_capability: ContextVar[tuple[int, int] | None] = ContextVar("capability", default=None)
_get_current_device = dispatcher.get_current_device


def _device_being_compiled_for() -> Any:
    capability = _capability.get()
    return SimpleNamespace(compute_capability=capability) if capability else _get_current_device()


# Stock asks the driver for the GPU whenever it compiles a device function or an overload.
# Outside `compiling_for` the answer is still the driver's.
dispatcher.get_current_device = _device_being_compiled_for


@contextlib.contextmanager
def compiling_for(capability: tuple[int, int], choose_lowering: ChooseLowering) -> Iterator[None]:
    token = _capability.set(capability)
    try:
        with choosing_with(choose_lowering):
            yield
    finally:
        _capability.reset(token)


def capability_being_compiled_for() -> tuple[int, int] | None:
    return _capability.get()


def stock_arch() -> str | None:
    """What a plain ``@cuda.jit`` kernel is being compiled for, if there is a GPU."""
    if not cuda.is_available():
        return None
    major, minor = _device_being_compiled_for().compute_capability
    return f"sm_{major}{minor}{'a' if major >= 9 else ''}"


class Lowered(NamedTuple):
    """A function and all that it calls, as NVVM IR that suits any architecture."""

    name: str
    modules: tuple[str, ...]
    link: tuple[object, ...]
    externals: dict[str, ir.FunctionType]
    cooperative: bool
    result: Any
    """numba-cuda's own compile result."""
    depends_on_launch: bool = False


@global_compiler_lock
def lower(
    function: Callable[..., Any],
    argument_types: tuple[Type, ...],
    return_type: Type | None,
    capability: tuple[int, int],
    options: dict[str, Any],
    choose_lowering: ChooseLowering,
) -> Lowered:
    """Lower a kernel, or a device function with the C ABI. `options` are stock's, and `fma`."""
    debug, device = options["debug"], options["device"]
    nvvm_options = {"fastmath": options["fastmath"], "opt": 3 if options["opt"] else 0}
    if debug or DEBUGS_ALL:
        nvvm_options["g"] = None
    if not options["fma"]:
        nvvm_options["fma"] = False
    with compiling_for(capability, choose_lowering), counting_launch_readers() as readers:
        result = compiler.compile_cuda(
            function,
            return_type if device else types.void,
            argument_types,
            debug=debug,
            lineinfo=options["lineinfo"],
            forceinline=options["forceinline"],
            fastmath=options["fastmath"],
            nvvm_options=nvvm_options,
            cc=capability,
            max_registers=options["max_registers"],
            lto=options["lto"],
            abi="c" if device else "numba",
        )
    library, name = result.library, result.fndesc.llvm_func_name
    entry = library.get_function(name)
    if device:
        _keep_alive(entry.module, [entry])
    else:
        library._entry_name = name
        compiler.kernel_fixup(entry, debug)
        nvvm.set_launch_bounds(entry, options["launch_bounds"])

    modules = _callers_first(library)
    link = [*options["link"], *library._linking_files]
    link += _support_code(result, modules, link)
    for_nvvm = tuple(
        str(nvvm.llvm_replace(with_plain_paths(linkable_with_lto(x)))) for x in modules
    )
    if device:
        for_nvvm = with_own_names(for_nvvm, name)
    else:
        for_nvvm, name = with_python_names(for_nvvm, name)
    externals = externals_of(library)
    cooperative = library.use_cooperative
    return Lowered(name, for_nvvm, tuple(link), externals, cooperative, result, bool(readers))


def why_not_portable(lowered: Lowered) -> str | None:
    """Why this code is good only in this process, or only for this launch."""
    if lowered.result.library.referenced_objects:
        return "it holds the address of an array on the GPU"
    if lowered.depends_on_launch or (lowered.result.metadata or {}).get("launch_config_sensitive"):
        return "an extension asked for its launch configuration"
    return None


def without_cudadevrt(lowered: Lowered, substitute: object) -> Lowered:
    """For a cooperative kernel. `substitute` defines __nx_grid_handle and __nx_grid_sync."""
    modules = tuple(
        module.replace('@"cudaCGGetIntrinsicHandle"', '@"__nx_grid_handle"').replace(
            '@"cudaCGSynchronize"', '@"__nx_grid_sync"'
        )
        for module in lowered.modules
    )
    # `_support_code` put it last.
    return lowered._replace(modules=modules, link=(*lowered.link[:-1], substitute))


def _callers_first(root: Any) -> tuple[str, ...]:
    """Each module once, in an order that is the same in every run.

    NVVM drops a function that no earlier module has called.
    """
    finished: dict[Any, str] = {}

    def visit(library: Any) -> None:
        callees = [each for each in library._linking_libraries if hasattr(each, "_module")]
        places = {name: index for index, name in enumerate(library._module.globals)}

        def first_call(callee: Any) -> tuple[int, list[str]]:
            # Names alone would not do: they hold counters and addresses.
            defined = [each.name for each in callee._module.functions if not each.is_declaration]
            return min((places[x] for x in defined if x in places), default=len(places)), defined

        for callee in sorted(callees, key=first_call):
            if callee not in finished:
                visit(callee)
        finished[library] = str(library._module)

    visit(root)
    return tuple(reversed(finished.values()))


def module_that_keeps(names: Iterable[str]) -> str:
    """IR that makes LTO keep the functions with these names."""
    module = ir.Module()
    module.triple, module.data_layout = "nvptx64-nvidia-cuda", nvvm.NVVM().data_layout
    nvvm.add_ir_version(module)
    if functions := [ir.Function(module, ir.FunctionType(ir.VoidType(), []), x) for x in names]:
        _keep_alive(module, functions)
    return str(module)


def _keep_alive(module: ir.Module, functions: list[ir.Function]) -> None:
    """LTO drops a function that no kernel calls."""
    addresses = [function.bitcast(cgutils.voidptr_t) for function in functions]
    used = cgutils.create_constant_array(cgutils.voidptr_t, addresses)
    variable = cgutils.add_global_variable(module, used.type, "llvm.used")
    variable.linkage, variable.section, variable.initializer = "appending", "llvm.metadata", used


def _support_code(result: Any, modules: tuple[str, ...], link: list[object]) -> list[object]:
    """What numba-cuda's generated code expects to be linked with."""

    def calls(names: list[str]) -> bool:
        return any(f'@"{name}"' in module for module in modules for name in names)

    support: list[object] = []
    if calls(dispatcher.reshape_funcs):
        support.append(Path(cuda.__file__).with_name("reshape_funcs.cu"))
    if result.target_context.enable_nrt and (
        calls(dispatcher._Kernel.NRT_functions) or any(getattr(x, "nrt", False) for x in link)
    ):
        support.append(NRT_LIBRARY)
    if result.library.use_cooperative:
        support.append(libs.get_cudalib("cudadevrt", static=True))
    return support


def nvvm_has_numba_debug() -> bool:
    """Whether libNVVM has the mode that stock turns on for debug builds where it can."""
    return bool(nvvm.NVVM().check_options([b"-g", b"-numba-debug"]))
