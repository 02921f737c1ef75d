"""A digest of this package and of every tool that a build runs.

Loading NVIDIA's three compilers takes longer than all the rest of a warm start. So the store keeps
a note of where they were found, and `recalled` looks only at those files.
"""

import contextlib
import ctypes
import functools
import json
import os
import site
import sys
from collections.abc import Iterator
from pathlib import Path

import llvmlite
import numba
import numba_cuda
import numpy as np
from cuda import bindings, core, pathfinder

from numba_ext import _store
from numba_ext.linking import _target

_LIBRARIES = {"nvrtc": (12, 13), "nvJitLink": (12, 13), "nvvm": (4,)}
_VERSIONED_HEADERS = ("cuda_runtime_api.h", "cuda_fp16.h", "cuda/std/__cccl/version.h")
_SEARCH_VARIABLES = ("CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH", "LD_LIBRARY_PATH", "LD_PRELOAD")
# A library's build ID, and a header's version, are well within this.
_HEAD_BYTES = 64 << 10


@functools.cache
def loaded() -> bytes:
    """Of the tools that this process compiles with."""
    return _digest(_witnesses())


def recalled() -> bytes:
    """What `loaded` would give, without loading anything if the note allows."""
    if loaded.cache_info().currsize:
        return loaded()
    return _from_note() or noted()


def noted() -> bytes:
    """`loaded`, with the note brought up to date for the next process."""
    if _from_note() != loaded():
        note = json.dumps([_witnesses(), _target.supported_capabilities()])
        _store.write(_search_key(), [loaded(), note.encode()])
        _from_note.cache_clear()
    return loaded()


@functools.cache
def _from_note() -> bytes | None:
    match _store.read(_search_key()):
        case [digest, note]:
            witnesses, capabilities = json.loads(note)
            if digest == _digest(witnesses):
                _target.assume_capabilities(capabilities)
                return digest
    return None


@functools.cache
def _witnesses() -> list[str]:
    """Files that differ between any two releases of a tool."""
    from numba_ext._numba.linkables import toolkit_directories

    major, _ = _target.nvrtc_version()
    files = [str(pathfinder.load_nvidia_dynamic_lib(name).abs_path) for name in _LIBRARIES]
    files.append(str(pathfinder.find_bitcode_lib("device")))
    headers = (os.path.join(x, y) for x in toolkit_directories(major) for y in _VERSIONED_HEADERS)
    return [*files, *filter(os.path.isfile, headers)]


def _digest(witnesses: list[str]) -> bytes:
    packages = (numba, numba_cuda, llvmlite, np, core, bindings)
    versions = [sys.version, *(package.__version__ for package in packages)]
    return _store.digest([_own_digest(), *versions, *map(digest_of_tool, witnesses)])


def digest_of_tool(path: str) -> bytes:
    """Of a library or a header, without reading all of it."""
    return _store.digest([_head(path, _HEAD_BYTES)])


def search_settings() -> list[str]:
    """The part of the environment that decides which libraries cuda.pathfinder finds."""
    return [os.environ.get(name, "") for name in _SEARCH_VARIABLES]


def _head(path: str, count: int = -1) -> bytes:
    """The size of a file, and its start."""
    try:
        with open(path, "rb", buffering=0) as file:
            return b"%d " % os.fstat(file.fileno()).st_size + file.read(count)
    except OSError:
        return b""


@functools.cache
def _own_digest() -> bytes:
    """Installs from different commits have the same version number."""
    files: list[str] = []
    for directory, subfolders, names in os.walk(Path(__file__).parents[1]):
        subfolders[:] = sorted({*subfolders} - {"__pycache__", "_native", "aot", "cli"})
        files += (f"{directory}/{name}" for name in sorted(names) if not name.endswith(".so"))
    return _store.digest(map(_head, files))


@functools.cache
def _search_key() -> bytes:
    """All that decides which tools cuda.pathfinder finds, as it was before we loaded any."""
    found = [*search_settings(), *_installed(), *_already_loaded()]
    return _store.digest(["toolchain", _own_digest(), _head("/etc/ld.so.cache"), *found])


def _installed() -> Iterator[str]:
    conda = os.path.join(os.environ.get("CONDA_PREFIX", sys.prefix), "conda-meta")
    for directory in (*site.getsitepackages(), site.getusersitepackages(), conda):
        names = os.listdir(directory) if os.access(directory, os.R_OK | os.X_OK) else ()
        yield directory
        yield from sorted(name for name in names if name.startswith(("nvidia", "cuda", "libnv")))


def _already_loaded() -> Iterator[str]:
    """A library that PyTorch or another package has loaded is the one that gets used."""
    for name, versions in _LIBRARIES.items():
        for version in versions:
            with contextlib.suppress(OSError):
                ctypes.CDLL(f"lib{name}.so.{version}", os.RTLD_NOLOAD)
                yield str(pathfinder.load_nvidia_dynamic_lib(name).abs_path)
