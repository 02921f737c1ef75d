"""numba-cuda's compiler, from a Python function to LLVM modules, and what its result holds."""

from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any

from llvmlite import ir
from numba import cuda
from numba.cuda import compiler, dispatcher, types
from numba.cuda.cudadrv import libs, nvvm
from numba.cuda.memory_management.nrt import NRT_LIBRARY

from numba_ext._numba.allocation_errors import explaining_allocations
from numba_ext._numba.api import Type


@explaining_allocations()
def compile_python(
    function: Callable[..., Any],
    argument_types: tuple[Type, ...],
    return_type: Type | None,
    capability: tuple[int, int],
    options: dict[str, Any],
) -> Any:
    """Compile a kernel, or a device function with the C ABI. See `Options.for_lowering`."""
    device = options["device"]
    nvvm_options = {"fastmath": options["fastmath"], "opt": 3 if options["opt"] else 0}
    if options["has_debug_info"]:
        nvvm_options["g"] = None
    if not options["fma"]:
        nvvm_options["fma"] = False
    return compiler.compile_cuda(
        function,
        return_type if device else types.void,
        argument_types,
        debug=options["debug"],
        lineinfo=options["lineinfo"],
        forceinline=options["forceinline"],
        fastmath=options["fastmath"],
        nvvm_options=nvvm_options,
        cc=capability,
        max_registers=options["max_registers"],
        lto=options["lto"],
        abi="c" if device else "numba",
    )


def function_in(result: Any) -> ir.Function:
    """Return the function that was compiled, as LLVM has it."""
    return result.library.get_function(result.fndesc.llvm_func_name)


def modules_in(result: Any) -> list[ir.Module]:
    """Return each module once, callers first, in an order that is the same in every run.

    NVVM drops a function that no earlier module has called.
    """
    finished: dict[Any, ir.Module] = {}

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
        finished[library] = library._module

    visit(result.library)
    return list(reversed(finished.values()))


def linked_by(result: Any) -> list[object]:
    """Return what the function and its callees have asked to be linked with."""
    return list(result.library._linking_files)


def is_cooperative(result: Any) -> bool:
    return bool(result.library.use_cooperative)


def holds_device_arrays(result: Any) -> bool:
    return bool(result.library.referenced_objects)


def make_kernel(result: Any, raises: bool) -> None:
    """Turn the compiled function into an entry point. With `raises`, it stores its exceptions."""
    result.library._entry_name = result.fndesc.llvm_func_name
    compiler.kernel_fixup(function_in(result), raises)


def set_launch_bounds(kernel: ir.Function, launch_bounds: Any) -> None:
    nvvm.set_launch_bounds(kernel, launch_bounds)


def show_modules(result: Any, modules: Iterable[ir.Module]) -> None:
    """Have the `inspect_*` methods show these modules in place of the result's own."""
    result.library._llvm_strs = list(map(str, modules))


def define_atomics(module: str) -> str:
    """Replace the declarations of numba-cuda's compare-and-swap loops with their definitions."""
    return str(nvvm.llvm_replace(module))


def support_code(result: Any, called: Collection[str], link: list[object]) -> list[object]:
    """Return the files that numba-cuda's code expects to be linked with, given what it calls."""
    support: list[object] = []
    if any(name in called for name in dispatcher.reshape_funcs):
        support.append(Path(cuda.__file__).with_name("reshape_funcs.cu"))
    if result.target_context.enable_nrt and (
        any(name in called for name in dispatcher._Kernel.NRT_functions)
        or any(getattr(item, "nrt", False) for item in link)
    ):
        support.append(NRT_LIBRARY)
    return support


def device_runtime() -> str:
    """Return the path of cudadevrt, which cooperative kernels link."""
    return str(libs.get_cudalib("cudadevrt", static=True))


def nvvm_has_numba_debug() -> bool:
    """Whether libNVVM has the mode that numba-cuda turns on for debug builds where it can."""
    return bool(nvvm.NVVM().check_options([b"-g", b"-numba-debug"]))
