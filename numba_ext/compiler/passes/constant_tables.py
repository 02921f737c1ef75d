"""Moving captured arrays to global memory when constant memory has no room for them."""

import re

from numba_ext.compiler.lowered import Lowered

OUT_OF_ROOM = "too much global constant data"
"""What the assembler and the linker say when a module has more than `_CONSTANT_BYTES`."""

_CONSTANT_BYTES = 64 * 1024
_WIDEST_LOAD = 32
_CONSTANT = re.compile(
    r'^(?P<name>@"[^"]+") = internal addrspace\(4\) constant (?P<type>\[(?P<size>\d+) x i8\]) '
    r'(?P<content>\[[^\]]*\]|c"[^"]*")(?:, align (?P<alignment>\d+))?',
    re.MULTILINE,
)


def fit_tables(lowered: Lowered, room: int = _CONSTANT_BYTES) -> Lowered:
    """Move the largest arrays out, until the rest and the strings take at most `room` bytes."""
    modules = list(lowered.modules)
    constants = [(n, x) for n, module in enumerate(modules) for x in _CONSTANT.finditer(module)]
    excess = sum(_most_bytes(constant) for _, constant in constants) - room
    for number, constant in sorted(constants, key=lambda each: -_most_bytes(each[1])):
        if excess > 0 and (module := _in_global_memory(modules[number], constant)):
            modules[number] = module
            excess -= _most_bytes(constant)
    return lowered._replace(modules=tuple(modules))


def _most_bytes(constant: re.Match[str]) -> int:
    """Return its size, with the most padding that it could need."""
    return int(constant["size"]) + int(constant["alignment"] or 1) - 1


def _in_global_memory(module: str, constant: re.Match[str]) -> str | None:
    """Return the module with the constant moved, or None if code needs it to be where it is."""
    name, kind = constant["name"], constant["type"]
    use = f"addrspacecast {kind} addrspace(4)* {name}"
    if module.count(use) != module.count(name) - 1:
        return None
    # numba-cuda aligns an array to the size of its records, however large.
    alignment = min(int(constant["alignment"] or 1), _WIDEST_LOAD)
    moved = f"{name} = internal addrspace(1) constant {kind} {constant['content']}"
    module = module.replace(constant[0], f"{moved}, align {alignment}")
    return module.replace(use, f"addrspacecast {kind} addrspace(1)* {name}")
