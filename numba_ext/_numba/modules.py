"""Reading and mending the LLVM modules that numba-cuda generates."""

import hashlib
import re
from collections.abc import Sequence
from typing import Any

from llvmlite import ir

# libdevice, the driver and numba-cuda's own support code define these.
_PROVIDED = ("llvm.", "__nv_", "__nvvm_", "NRT_", "vprintf", "cudaCG", "numba_attempt_nocopy")
_DEFINED = re.compile(r'^define [^@\n]*@"([^"]+)"|^@"([^"]+)" = (?!external)', re.MULTILINE)


def externals_of(library: Any) -> dict[str, ir.FunctionType]:
    """The functions that a code library calls, and that the user's linked code must define."""
    functions = [function for module in library.modules for function in module.functions]
    defined = {function.name for function in functions if not function.is_declaration}
    return {
        function.name: function.ftype
        for function in functions
        if function.name not in defined and not function.name.startswith(_PROVIDED)
    }


def linkable_with_lto(module: str) -> str:
    """LTO refuses to merge modules unless this flag has the behaviour that NVRTC gives it."""
    return module.replace('i32 2, !"Debug Info Version"', 'i32 1, !"Debug Info Version"')


def with_own_names(modules: Sequence[str], entry: str) -> tuple[str, ...]:
    """Each process counts from 1, so a later link would take one's helper for another's."""
    digest = hashlib.sha256("".join(with_stable_names(modules, entry, entry)).encode())
    return with_stable_names(modules, entry, entry, f"_{digest.hexdigest()[:16]}")


def with_stable_names(
    modules: Sequence[str], entry: str, new_entry: str, suffix: str = ""
) -> tuple[str, ...]:
    """Numba's symbols hold counters and addresses, which differ from run to run."""
    names = {entry: new_entry}
    for name in (found[1] or found[2] for module in modules for found in _DEFINED.finditer(module)):
        if name not in names and not name.startswith("llvm."):
            function = re.search(r"\d([A-Za-z_][A-Za-z_]*)B\d+v\d+", name)
            names[name] = f"__nx{len(names)}_{function[1] if function else 'data'}{suffix}"

    def rename(found: re.Match[str]) -> str:
        return f'{found[1]}"{names.get(found[2], found[2])}"'

    return tuple(re.sub(r'(@|linkageName: )"([^"]+)"', rename, module) for module in modules)
