"""Reading and mending the LLVM modules that numba-cuda generates."""

import hashlib
import re
from collections.abc import Sequence
from typing import Any

from llvmlite import ir

# libdevice, the driver and numba-cuda's own support code define these.
_PROVIDED = ("llvm.", "__nv_", "__nvvm_", "NRT_", "vprintf", "cudaCG", "numba_attempt_nocopy")
_DEFINED = re.compile(r'^define [^@\n]*@"([^"]+)"|^@"([^"]+)" = (?!external)', re.MULTILINE)
_DESCRIBED = re.compile(r'!DISubprogram\(.*?linkageName: "(_Z[^"]+)", name: "([^"]*)"')

QUOTE_STAND_IN = b"\x01"
PRODUCER = "clang (numba_ext)"
"""Of our debug information. gdb trusts the end of a prologue only if this starts with "clang "."""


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


def with_plain_paths(module: str) -> str:
    """ptxas cannot read a path that has a quotation mark, however it is escaped."""
    stand_in = f"\\{QUOTE_STAND_IN.hex()}"
    return re.sub(r"!DIFile\(.*", lambda file: file[0].replace("\\22", stand_in), module)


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
    return _renamed(modules, names)


def with_python_names(modules: Sequence[str], entry: str) -> tuple[tuple[str, ...], str]:
    """Returns the new entry too. Tools show a function as its symbol demangles.

    Debug information with no symbol would also give Python's name, but then cuda-gdb cannot
    disassemble, and one `next` takes 12 s or more.
    """
    described = (x for each in modules if PRODUCER in each for x in _DESCRIBED.findall(each))
    names = {}
    for number, (symbol, name) in enumerate(described, 10):
        name = re.sub(r"^(?=\d|$)|\W", "_", name.strip("<>"))  # PTX has no other characters.
        # The number is a discriminator, which demangles to nothing.
        names[symbol] = f"_ZL{len(name)}{name}__{number}_"
    if entry in names:
        for symbol in re.findall(rf'@"({re.escape(entry)}__\w+)"', modules[0]):
            names[symbol] = names[entry] + symbol.removeprefix(entry)
    return _renamed(modules, names) if names else tuple(modules), names.get(entry, entry)


def _renamed(modules: Sequence[str], names: dict[str, str]) -> tuple[str, ...]:
    def rename(found: re.Match[str]) -> str:
        return f'{found[1]}"{names.get(found[2], found[2])}"'

    return tuple(re.sub(r'(@|linkageName: )"([^"]+)"', rename, module) for module in modules)
