"""Our libraries in stock's linker, and stock's headers in our compiler."""

import abc
import functools
from pathlib import Path
from typing import Any, NamedTuple

from cuda.core import ObjectCode
from cuda.pathfinder import find_nvidia_header_directory
from llvmlite import ir
from numba import cuda
from numba.cuda.cuda_paths import get_cuda_paths
from numba.cuda.cudadrv import libs
from numba.cuda.cudadrv.linkable_code import LinkableCode

from numba_ext._numba.authors import home_of
from numba_ext._numba.modules import externals_of, linkable_with_lto
from numba_ext._numba.names import IN_SIMULATOR, config

__all__ = ["LinkableCode", "StockLinkable", "StockRequest"]


class StockRequest(NamedTuple):
    """What stock would have linked."""

    title: str
    code: list[bytes]
    """Of the Python functions: LTO-IR or PTX."""
    items: list[object]
    externals: dict[str, ir.FunctionType]
    settings: dict[str, Any]
    wants_ptx: bool


class StockLinkable(abc.ABC):
    """Something of ours that a plain ``@cuda.jit`` kernel can link."""

    @abc.abstractmethod
    def _link_for_stock(self, request: StockRequest) -> tuple[bytes, str]:
        """The whole kernel's cubin or PTX, and the log."""


def has_callbacks(item: object) -> bool:
    """That of numba-cuda's float16 code only warns where nvJitLink is missing, which we need."""
    callbacks = filter(None, (getattr(item, f"{x}_callback", None) for x in ("setup", "teardown")))
    return any(not str(home_of(each)).startswith("numba.cuda._internal.") for each in callbacks)


def without_history(item: Any) -> object:
    """numba-cuda's float16 source grows as a process compiles, and so do its line numbers."""
    if not type(getattr(item, "_data", None)).__module__.startswith("numba.cuda._internal."):
        return item
    return cuda.CUSource(item.data.replace("\n", "\n#line 1\n"), item.name)


def _request(library: Any, linker: Any, cc: Any, wants_ptx: bool) -> StockRequest:
    library._llvm_strs = list(map(linkable_with_lto, library.llvm_strs))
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
        "lineinfo": any("!DICompileUnit" in module for module in library.llvm_strs),
        "fastmath": bool(options.get("fastmath")),
        "max_registers": linker.max_registers,
    }
    title = library.name.rpartition(".")[2].removesuffix("_kernel_")
    return StockRequest(title, code, items, externals_of(library), settings, wants_ptx)


def _take_over_stock_links() -> None:
    """Link the kernels that use something of ours. Stock's linker checks nothing."""
    from numba.cuda.codegen import CUDACodeLibrary

    link_all = CUDACodeLibrary._link_all

    @functools.wraps(link_all)
    def link_all_or_ours(library: Any, linker: Any, cc: Any, ignore_nonlto: bool = False) -> None:
        ours = next((x for x in library._linking_files if isinstance(x, StockLinkable)), None)
        if ours is None:
            link_all(library, linker, cc, ignore_nonlto)
            return
        code, log = ours._link_for_stock(_request(library, linker, cc, ignore_nonlto))
        linker.linker, linker._complete, linker._info_log = ours, True, log
        linker.complete, linker.get_linked_ptx = lambda: ObjectCode.from_cubin(code), lambda: code

    CUDACodeLibrary._link_all = link_all_or_ours


if not IN_SIMULATOR:
    _take_over_stock_links()


@functools.cache
def toolkit_directories(major: int) -> tuple[str, ...]:
    """Where C++ written for numba-cuda, its own float16 and NRT sources included, finds headers."""
    package = Path(cuda.__file__).parent
    found = (
        package / "include" / str(major),
        get_cuda_paths()["include_dir"].info,
        find_nvidia_header_directory("cccl"),
        package / "memory_management",
    )
    return tuple(str(directory) for directory in found if directory)


def extra_directories() -> list[str]:
    """The user's further places for headers."""
    extra = getattr(config, "CUDA_NVRTC_EXTRA_SEARCH_PATHS", "") or ""
    return list(filter(None, extra.split(":")))
