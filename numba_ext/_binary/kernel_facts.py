"""What a linked kernel's cubin says of it."""

import re
import struct

from numba_ext._binary._cubin_symbols import symbol_number, variables_of
from numba_ext._binary.elf import Elf, read_elf

REPORTING = "__nx_reporting"
"""In the names of the variables that only report a mistake, of which each load may have its own."""
MAILBOX = f"{REPORTING}_mailbox"

_OUTLASTING = (".nv.global", ".nv.constant3")
# libdevice's tables, string literals, and what Numba defines for the CPU's sake.
_NEVER_WRITTEN = ("__cudart_", "$str", "_ZN08NumbaEnv")
_MOST_REGISTERS = 255
_REGISTERS, _FRAME, _STACK = b"\x04\x2f\x08\x00", b"\x04\x11\x08\x00", b"\x04\x12\x08\x00"
_UNBOUNDED = 0xFFFFFFFF
_DRIVERS_SHARED = 1024


def has_variables(cubin: bytes) -> bool:
    """Whether it has a variable in global or constant memory, which each load would copy."""
    return any(
        section.startswith(_OUTLASTING)
        and not (name.startswith(_NEVER_WRITTEN) or REPORTING in name)
        for name, section in variables_of(read_elf("a kernel", cubin))
    )


def mailboxes_in(cubin: bytes) -> list[str]:
    """Return the names of its pointers to where a tile leaves a message for the host."""
    variables = variables_of(read_elf("a kernel", cubin))
    return [name for name, _ in variables if name.startswith(MAILBOX)]


def most_registers(cubin: bytes) -> int:
    """Return how many registers a thread may need for any of its functions."""
    counts = _attributes(read_elf("a kernel", cubin), _REGISTERS)
    return max(counts.values(), default=_MOST_REGISTERS)


def resources_of(cubin: bytes, entry: str, capability: int) -> tuple[int, int, int]:
    """Return a kernel's registers, a thread's local bytes, and a block's static shared bytes."""
    elf = read_elf(entry, cubin)
    symbol = symbol_number(elf, entry)
    registers, frame, stack = (
        _attributes(elf, kind).get(symbol, 0) for kind in (_REGISTERS, _FRAME, _STACK)
    )
    local = frame if stack == _UNBOUNDED else stack  # With recursion, only its own frame is known.
    shared = sum(each.size for each in elf.sections if each.name == f".nv.shared.{entry}")
    # From sm_90, the section starts with what the driver keeps for itself.
    return registers, local, max(shared - _DRIVERS_SHARED * (capability >= 90), 0)


def _attributes(elf: Elf, kind: bytes) -> dict[int, int]:
    """Return the value of an attribute for each function that has it, by its symbol's number."""
    data = b"".join(each.data for each in elf.sections if each.name == ".nv.info")
    return dict(struct.iter_unpack("<II", b"".join(re.findall(kind + b"(.{8})", data, re.DOTALL))))
