"""A digest of this package and of every tool that a build runs.

Loading NVIDIA's three compilers takes longer than all the rest of a warm start. So the store keeps
a note of where they were found, and `recalled` looks only at those files. Reading this package's
own files would be the next longest part, so it also keeps their digest, for as long as none of
them is touched.
"""

import functools
import importlib
import json
import os
import site
import sys
from collections.abc import Iterator

from cuda import pathfinder

from numba_ext._toolchain import architectures, store
from numba_ext._toolchain.libraries import (
    digest_of_tool,
    is_loaded,
    library_path,
    search_settings,
    size_and_start,
    toolkit_directories,
)

_LIBRARIES = {"nvrtc": (12, 13), "nvJitLink": (12, 13), "nvvm": (4,)}
_VERSIONED_HEADERS = ("cuda_runtime_api.h", "cuda_fp16.h", "cuda/std/__cccl/version.h")
_COMPILERS = ("numba", "numba_cuda", "llvmlite", "numpy", "cuda.core", "cuda.bindings")
_WITHOUT_EFFECT_ON_CODE = {"__pycache__", "native", "simulator", "_gdb", "aot", "cli"}
"""Folders of this package, at any depth, that are left out of its digest."""


@functools.cache
def loaded() -> bytes:
    """Load the tools that this process compiles with, and return their digest."""
    return _digest(_witnesses())


def recalled() -> bytes:
    """What `loaded` would give, without loading anything if the note allows."""
    if loaded.cache_info().currsize:
        return loaded()
    return _from_note() or noted()


def noted() -> bytes:
    """Return `loaded()`, and bring the note up to date for the next process."""
    if _from_note() != loaded():
        note = json.dumps([_witnesses(), architectures.supported_capabilities()])
        store.write(_search_key(), [loaded(), note.encode()])
        _from_note.cache_clear()
    return loaded()


@functools.cache
def _from_note() -> bytes | None:
    match store.read(_search_key()):
        case [digest, note]:
            witnesses, capabilities = json.loads(note)
            if digest == _digest(witnesses):
                architectures.assume_capabilities(capabilities)
                return digest
    return None


@functools.cache
def _witnesses() -> list[str]:
    """Return the paths of files that differ between any two releases of a tool."""
    major, _ = architectures.nvrtc_version()
    files = list(map(library_path, _LIBRARIES))
    files.append(str(pathfinder.find_bitcode_lib("device")))
    headers = (os.path.join(x, y) for x in toolkit_directories(major) for y in _VERSIONED_HEADERS)
    return [*files, *filter(os.path.isfile, headers)]


def _digest(witnesses: list[str]) -> bytes:
    versions = [sys.version, *(importlib.import_module(name).__version__ for name in _COMPILERS)]
    return store.digest([_own_digest(), *versions, *map(digest_of_tool, witnesses)])


@functools.cache
def _own_digest() -> bytes:
    """Return a digest of this package's files: installs from two commits have one version."""
    files = _own_files()
    key = store.digest(["files", "\0".join(map(_stamp, files))])
    match store.read(key):
        case [digest]:
            return digest
    contents = list(map(size_and_start, files))
    digest = store.digest(contents)
    # A failed read must not outlast this process, and a hit in a read-only store must not warn.
    if all(contents) and not store.is_read_only():
        store.write(key, [digest])
    return digest


def _stamp(path: str) -> str:
    """Return what the file system says about a file, without reading it."""
    try:
        status = os.stat(path)
    except OSError:
        return path
    # An installer or an archive can set the time of modification, but not `st_ctime`.
    return f"{path} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _own_files() -> list[str]:
    (root,) = sys.modules["numba_ext"].__path__
    files: list[str] = []
    for directory, subfolders, names in os.walk(root):
        subfolders[:] = sorted({*subfolders} - _WITHOUT_EFFECT_ON_CODE)
        files += (f"{directory}/{name}" for name in sorted(names))
    return files


@functools.cache
def _search_key() -> bytes:
    """Return the note's key, a digest of all that decides which tools cuda.pathfinder finds.

    That is taken as it was before we loaded any.
    """
    found = [*search_settings(), *_installed(), *_already_loaded()]
    return store.digest(["toolchain", _own_digest(), size_and_start("/etc/ld.so.cache"), *found])


def _installed() -> Iterator[str]:
    conda = os.path.join(os.environ.get("CONDA_PREFIX", sys.prefix), "conda-meta")
    for directory in (*site.getsitepackages(), site.getusersitepackages(), conda):
        names = os.listdir(directory) if os.access(directory, os.R_OK | os.X_OK) else ()
        yield directory
        yield from sorted(name for name in names if name.startswith(("nvidia", "cuda", "libnv")))


def _already_loaded() -> Iterator[str]:
    """Yield the path of each compiler library that this process has loaded.

    A library that PyTorch or another package has loaded is the one that gets used.
    """
    for name, versions in _LIBRARIES.items():
        for version in versions:
            if is_loaded(f"lib{name}.so.{version}"):
                yield library_path(name)
