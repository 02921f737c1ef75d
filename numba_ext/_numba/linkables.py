"""numba-cuda's items to link, and where it finds headers for them."""

from pathlib import Path
from typing import Any

from numba import cuda
from numba.cuda.cuda_paths import get_cuda_paths
from numba.cuda.cudadrv.linkable_code import LinkableCode

from numba_ext._numba.api import config

__all__ = ["PACKAGE_FOLDER", "LinkableCode"]

PACKAGE_FOLDER = Path(cuda.__file__).parent
_FLOAT16_MODULES = "numba.cuda._internal."


def has_callbacks(item: object) -> bool:
    """Whether loading `item` runs Python.

    The callback of the float16 code does not count: it only warns of no nvJitLink.
    """
    callbacks = filter(None, (getattr(item, f"{x}_callback", None) for x in ("setup", "teardown")))
    homes = (str(getattr(each, "__module__", None)) for each in callbacks)
    return any(not home.startswith(_FLOAT16_MODULES) for home in homes)


def is_for_halves(item: Any) -> bool:
    """Whether it is numba-cuda's own source for 16-bit floats."""
    return type(getattr(item, "_data", None)).__module__.startswith(_FLOAT16_MODULES)


def without_history(item: Any) -> object:
    """Return `item` in a form that does not depend on what the process has compiled.

    numba-cuda's float16 source grows as a process compiles, so all of it is put on line 1.
    """
    if not is_for_halves(item):
        return item
    return cuda.CUSource(item.data.replace("\n", "\n#line 1\n"), item.name)


def toolkit_include_directory() -> str | None:
    return get_cuda_paths()["include_dir"].info


def extra_directories() -> list[str]:
    """Return the user's further places for headers."""
    extra = getattr(config, "CUDA_NVRTC_EXTRA_SEARCH_PATHS", "") or ""
    return list(filter(None, extra.split(":")))
