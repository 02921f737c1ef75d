"""`export`. Stored pickles name this module."""

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numba_ext._errors import Error
from numba_ext._numba.api import IN_SIMULATOR, NumbaError

if TYPE_CHECKING:
    from numba_ext._protocols import Kernel, Signature

# As NAME.h on the include path, or as a target of CMake, these would hide something.
_TAKEN_NAMES = """all assert clean complex ctype cuda debug edit_cache errno features float general
    help install inttypes limits locale math optimized package preinstall rebuild_cache signal
    stdarg stdbool stddef stdint stdio stdlib string strings test time unistd wchar"""


def export(
    kernels: "Mapping[str, Kernel | tuple[Callable[..., Any], Signature]]",
    directory: str | os.PathLike[str],
    name: str = "kernels",
    arch: str | Iterable[str] | None = None,
) -> None:
    """Write kernels as a C library that needs only the CUDA driver. This needs no GPU.

    The files are ``name.fatbin``, ``name.h``, ``name.c``, ``name.json`` and ``CMakeLists.txt``.
    The same input gives the same bytes, and a failure leaves earlier files as they were.

    Parameters
    ----------
    kernels : dict
        From each entry's name to ``(kernel, signature)``. A kernel keeps its own options, and one
        that was defined with a single signature can stand alone. A signature has the value of each
        ``nx.Constant`` in its place, and the C function has no parameter for it.
    directory : path
        Made if need be.
    name : str
        Of the files, and the prefix of every C name.
    arch : list of str, optional
        Such as ``["sm_80", "sm_90"]``: a cubin for each, and PTX for the latest, for newer GPUs.
        ``"compute_80"`` chooses the PTX. By default, code for every GPU from Turing on.
    """
    if IN_SIMULATOR:
        raise Error("nothing can be exported under NUMBA_ENABLE_CUDASIM=1")
    from numba_ext._binary.names import entry_names
    from numba_ext.aot import _fatbin, _files
    from numba_ext.aot._c_library import CLibrary
    from numba_ext.aot._kernel import ExportedKernel
    from numba_ext.aot._manifest import manifest

    _check_names(kernels, name)
    directory, wanted = Path(directory), _fatbin.Architectures.parse(arch)
    try:
        _files.require_ours(directory, name)
    except OSError as error:
        raise _cannot_write(directory, error) from None
    exported = []
    for key, entry in zip(kernels, entry_names(kernels), strict=True):
        try:
            exported.append(ExportedKernel.create(key, entry, kernels[key], wanted.earliest))
        except NumbaError as error:
            error.add_note(f"{key} does not compile.")
            raise
    fatbin, held = _fatbin.build_fatbin(name, exported, wanted)
    library = CLibrary(name, exported)
    texts = {
        "h": library.header(),
        "c": library.source(fatbin),
        "json": manifest(name, exported, held),
    }
    files = {f"{name}.{suffix}": text.encode() for suffix, text in texts.items()}
    try:
        _files.write(directory, name, {**files, f"{name}.fatbin": fatbin})
    except OSError as error:
        raise _cannot_write(directory, error) from None


def _check_names(kernels: object, name: object) -> None:
    if not isinstance(kernels, Mapping):
        raise TypeError(f"kernels must map names to (kernel, signature), got {kernels!r}")
    if not kernels:
        raise ValueError("there are no kernels to export")
    for each in (name, *kernels):
        if not (isinstance(each, str) and each.isidentifier()):
            raise ValueError(f"a name must be a Python identifier, got {each!r}")
    if name in _TAKEN_NAMES.split():
        raise ValueError(f"C or CMake already has the name {name!r}; try '{name}_kernels'")


def _cannot_write(directory: Path, error: OSError) -> Error:
    return Error(f"cannot write the export in {directory}: {error.strerror or error}")
