"""Renaming symbols. These passes work on text, since llvmlite's objects cache their names."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from numba_ext._binary.names import RUN_TIME_FUNCTIONS, entry_names
from numba_ext.compiler.lowered import Lowered
from numba_ext.debug.producer import PRODUCER

if TYPE_CHECKING:
    from numba_ext.linking.abi.calls import Call

_DEFINED = re.compile(r'^define [^@\n]*@"([^"]+)"|^@"([^"]+)" = (?!external)', re.MULTILINE)
_INLINED = re.compile(r'linkageName: "(_Z[^"]+)"')  # Only the line table still names these.
_DESCRIBED = re.compile(r'!DISubprogram\(.*?linkageName: "(_Z[^"]+)", name: "([^"]*)"')
_DESCRIBED_WITH_DOT = re.compile(r'^@"([^"]*\.[^"]*)" = internal .*!dbg !\d+', re.MULTILINE)


def name_by_content(lowered: Lowered) -> Lowered:
    """Name a device function's helpers after its code.

    Each process counts from 1, so a later link would take one's helper for another's.
    """
    stable = name_stably(lowered, lowered.name)
    digest = hashlib.sha256("".join(stable.modules).encode())
    return name_stably(lowered, lowered.name, f"_{digest.hexdigest()[:16]}")


def name_stably(lowered: Lowered, entry: str, suffix: str = "") -> Lowered:
    """Call the entry point `entry`, and number the rest. Numba's names differ from run to run."""
    names = {lowered.name: entry}
    defined = [x[1] or x[2] for module in lowered.modules for x in _DEFINED.finditer(module)]
    for name in defined + _INLINED.findall("".join(lowered.modules)):
        if name not in names and not name.startswith("llvm."):
            function = re.search(r"\d([A-Za-z_][A-Za-z_]*)B\d+v\d+", name)
            names[name] = f"__nx{len(names)}_{function[1] if function else 'data'}{suffix}"
    return lowered._replace(name=entry, modules=renamed(lowered.modules, names))


def name_entry(lowered: Lowered, name: str) -> Lowered:
    """Call a kernel `name`, which profilers show. Underscores follow if the code has that name."""
    name = _as_symbol(name)
    (entry,) = entry_names(["_" * name.startswith("__nv") + name])
    while entry in RUN_TIME_FUNCTIONS or any(f'@"{entry}"' in x for x in lowered.modules):
        entry += "_"
    return lowered._replace(name=entry, modules=renamed(lowered.modules, {lowered.name: entry}))


def name_as_in_python(lowered: Lowered) -> Lowered:
    """Give each function that a debugger sees a symbol that demangles to its Python name.

    Debug information with no symbol would also give Python's name, but then cuda-gdb cannot
    disassemble, and one `next` takes 12 s or more.
    """
    entry, modules = lowered.name, lowered.modules
    described = (x for each in modules if PRODUCER in each for x in _DESCRIBED.findall(each))
    names = {}
    for number, (symbol, name) in enumerate(described, 10):
        name = _as_symbol(name)
        # The number is a discriminator, which demangles to nothing.
        names[symbol] = f"_ZL{len(name)}{name}__{number}_"
    if entry in names:
        for symbol in re.findall(rf'@"({re.escape(entry)}__\w+)"', modules[0]):
            names[symbol] = names[entry] + symbol.removeprefix(entry)
    return lowered._replace(name=names.get(entry, entry), modules=renamed(modules, names))


def _as_symbol(name: str) -> str:
    return re.sub(r"^(?=\d|$)|\W", "_", name.strip("<>"))  # PTX has no other characters.


def name_storage_for_ptx(lowered: Lowered) -> Lowered:
    """Take the dots out of the symbols of arrays that a debugger sees.

    A module's second table is `_cudapy_cmem.1`. NVVM 13.0 respells that in code, but not in DWARF.
    """
    dotted = (name for module in lowered.modules for name in _DESCRIBED_WITH_DOT.findall(module))
    names = {name: name.replace(".", "$") for name in dotted}
    return lowered._replace(modules=renamed(lowered.modules, names))


def call_directly(lowered: Lowered, calls: Iterable["Call"]) -> Lowered:
    """Call C functions by their own symbols, for a later link that has none of our wrappers."""
    from numba_ext.linking.abi.calls import C_SYMBOL

    modules = list(lowered.modules)
    for call in calls:
        if call.has_c_convention and C_SYMBOL.fullmatch(call.name):
            wrapper, symbol = f'@"{call.symbol}"', f'@"{call.name}"'
            modules = [x if symbol in x else x.replace(wrapper, symbol) for x in modules]
    return lowered._replace(modules=tuple(modules))


def renamed(modules: Sequence[str], names: Mapping[str, str]) -> tuple[str, ...]:
    def rename(found: re.Match[str]) -> str:
        return f'{found[1]}"{names.get(found[2], found[2])}"'

    return tuple(re.sub(r'(@|linkageName: )"([^"]+)"', rename, x) if names else x for x in modules)
