"""Finding NVIDIA's libraries and headers, and telling one build of them from another."""

import ctypes
import functools
import os

from cuda import pathfinder

from numba_ext._numba import linkables
from numba_ext._toolchain import store

_SEARCH_VARIABLES = ("CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH", "LD_LIBRARY_PATH", "LD_PRELOAD")
# A library's build ID, and a header's version, are well within this.
_HEAD_BYTES = 64 << 10


def library_path(name: str) -> str:
    """Load a library, such as "nvrtc", and return where it was found."""
    return str(pathfinder.load_nvidia_dynamic_lib(name).abs_path)


def is_loaded(file_name: str) -> bool:
    try:
        ctypes.CDLL(file_name, os.RTLD_NOLOAD)
    except OSError:
        return False
    return True


def search_settings() -> list[str]:
    """Return the part of the environment that decides which libraries cuda.pathfinder finds."""
    return [os.environ.get(name, "") for name in _SEARCH_VARIABLES]


@functools.cache
def toolkit_directories(major: int) -> tuple[str, ...]:
    """Return the folders of headers that numba-cuda offers C++, its own sources included."""
    found = (
        linkables.PACKAGE_FOLDER / "include" / str(major),
        linkables.toolkit_include_directory(),
        pathfinder.find_nvidia_header_directory("cccl"),
        linkables.PACKAGE_FOLDER / "memory_management",
    )
    return tuple(str(directory) for directory in found if directory)


def digest_of_tool(path: str) -> bytes:
    """Return a digest of a library or a header, without reading all of it."""
    return store.digest([size_and_start(path, _HEAD_BYTES)])


def size_and_start(path: str, count: int = -1) -> bytes:
    """Return a file's size and its first `count` bytes, or nothing if it cannot be read."""
    try:
        with open(path, "rb", buffering=0) as file:
            return b"%d " % os.fstat(file.fileno()).st_size + file.read(count)
    except OSError:
        return b""
