"""Finding and loading libmathdx, and keeping its answers so that a later process need not."""

import functools
import importlib.util
import os
import sys
from collections.abc import Callable
from typing import Any

from numba_ext._errors import Error
from numba_ext._toolchain import libraries, store
from numba_ext._toolchain.architectures import nvrtc_version, toolkit_name
from numba_ext._toolchain.identity import recalled
from numba_ext._toolchain.libraries import digest_of_tool, search_settings

_OLDEST = (0, 5)
_INSTALL = 'Install it with: pip install "numba-ext[cu13,mathdx]"'


@functools.cache
def identity() -> bytes:
    """Return bytes that differ between builds of libmathdx. Raise Error if there is none."""
    if importlib.util.find_spec("nvmath") is None:
        raise Error(f"numba_ext.mathdx needs nvmath-python and libmathdx. {_INSTALL}")
    note = None if libraries.is_loaded("libmathdx.so.0") else store.read(_note_key())
    if note and digest_of_tool(os.fsdecode(note[0])) == note[1]:
        return note[1]
    return _load()


@functools.cache
def bindings() -> Any:
    """Return `nvmath.bindings.mathdx`, with its library loaded."""
    if identity() != _load():
        raise Error("libmathdx was replaced while this program ran. Start it again.")
    from nvmath.bindings import mathdx

    return mathdx


def remembered(question: str, answer: Callable[[], list[bytes]]) -> list[bytes]:
    """Return the answer to a question from the cache, or work it out and store it.

    `question` must name all that the answer depends on, apart from libmathdx itself.
    """
    key = store.digest(["libmathdx", identity(), question])
    if (known := store.read(key)) is None:
        known = answer()
        store.write(key, known)
    return known


@functools.cache
def _load() -> bytes:
    recalled()  # It notes which tools a process finds before it has loaded any.
    # libmathdx compiles with whichever NVRTC is loaded, which must be the one that we link for.
    if nvrtc_version()[0] != 13:
        raise Error(f"numba_ext.mathdx needs CUDA 13, not {toolkit_name()}. {_INSTALL}")
    try:
        path = libraries.library_path("mathdx")
        from nvmath.bindings import mathdx

        version = mathdx.get_version_ex()
    except (ImportError, OSError, RuntimeError) as error:
        raise Error(f"numba_ext.mathdx cannot load libmathdx. {_INSTALL}") from error
    if version[:2] < _OLDEST or not hasattr(mathdx, "cufftdx_finalize_codes"):
        raise Error(f"numba_ext.mathdx needs libmathdx 0.5 and nvmath-python 1.1. {_INSTALL}")
    note = [os.fsencode(path), digest_of_tool(path)]
    if store.read(_note_key()) != note:
        store.write(_note_key(), note)
    return note[1]


def _note_key() -> bytes:
    """Return the key of the note on libmathdx's place: all that decides where it is sought."""
    return store.digest(["where libmathdx is", sys.prefix, *search_settings()])
