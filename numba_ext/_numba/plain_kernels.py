"""Taking part in the build of a plain kernel: one that numba-cuda's own `cuda.jit` compiles."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from cuda.core import ObjectCode
from llvmlite import ir
from numba.cuda.cudadrv import libs

from numba_ext._numba import llvm_modules
from numba_ext._numba.patches import Patch


class PlainLink(NamedTuple):
    """What numba-cuda would have linked."""

    title: str
    code: list[bytes]
    """The LTO-IR or PTX of the Python functions."""
    items: list[object]
    externals: dict[str, ir.FunctionType]
    settings: dict[str, Any]
    wants_ptx: bool


class PlainKernel(NamedTuple):
    """A kernel whose code numba-cuda has finished, but for its launch bounds."""

    title: str
    entry: ir.Function
    modules: list[ir.Module]
    items: list[object]
    launch_bounds: Any
    unlink: Callable[[object], None]
    """Keeps one of the items from the linker."""
    set_launch_bounds: Callable[[], None]
    """Sets them as numba-cuda would have."""


def take_over_links(kind: type, link: Callable[[PlainLink], tuple[bytes, str]]) -> None:
    """Have `link` return the code and the log of every kernel that links an item of `kind`."""

    def diverting(link_all: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(link_all)
        def link_either_way(
            library: Any, linker: Any, cc: Any, ignore_nonlto: bool = False
        ) -> None:
            if not (ours := _items_of(library, kind)):
                link_all(library, linker, cc, ignore_nonlto)
                return
            code, log = link(_plain_link(library, linker, cc, ignore_nonlto))
            linker.linker, linker._complete, linker._info_log = ours[0], True, log
            linker.complete = lambda: ObjectCode.from_cubin(code)
            linker.get_linked_ptx = lambda: code

        return link_either_way

    Patch.LINK.wrap(diverting)


def take_over_launch_bounds(kind: Any, finish: Callable[[PlainKernel], object]) -> None:
    """Have `finish` set the launch bounds of every kernel that links an item of `kind`."""

    def noting(finalize: Callable[[Any], None]) -> Callable[[Any], None]:
        @functools.wraps(finalize)
        def finalize_and_note(library: Any) -> None:
            finalize(library)
            if _items_of(library, kind):
                library._module._numba_ext_library = library

        return finalize_and_note

    def diverting(set_launch_bounds: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(set_launch_bounds)
        def set_either_way(kernel: ir.Function, launch_bounds: Any) -> None:
            if (library := getattr(kernel.module, "_numba_ext_library", None)) is None:
                set_launch_bounds(kernel, launch_bounds)
                return
            modules, items = list(dict.fromkeys(library.modules)), _items_of(library, kind)
            as_usual = functools.partial(set_launch_bounds, kernel, launch_bounds)
            actions = library._linking_files.remove, as_usual
            finish(PlainKernel(_title(library), kernel, modules, items, launch_bounds, *actions))

        return set_either_way

    Patch.FINALIZE.wrap(noting)
    Patch.LAUNCH_BOUNDS.wrap(diverting)


def _items_of(library: Any, kind: type) -> list[object]:
    return [item for item in library._linking_files if isinstance(item, kind)]


def _title(library: Any) -> str:
    return str(library.name).rpartition(".")[2].removesuffix("_kernel_")


def _plain_link(library: Any, linker: Any, cc: Any, wants_ptx: bool) -> PlainLink:
    modules = library.modules
    library._llvm_strs = [str(llvm_modules.with_nvrtc_debug_flag(each)) for each in modules]
    options, items = library._nvvm_options, list(library._linking_files)
    if library.needs_cudadevrt:
        items.append(libs.get_cudalib("cudadevrt", static=True))
    if linker.lto:
        code = [library.get_ltoir(cc=cc)]
    else:
        code = [ptx.encode() for ptx in library.get_asm_strs(cc=cc)]
    settings = {
        "arch": linker.arch,
        "lto": bool(linker.lto),
        "debug": "g" in options,
        "lineinfo": any(map(llvm_modules.has_line_tables, modules)),
        "fastmath": bool(options.get("fastmath")),
        "max_registers": linker.max_registers,
    }
    externals = llvm_modules.externals_of(modules)
    return PlainLink(_title(library), code, items, externals, settings, wants_ptx)
