"""What a linked kernel's cubin says of it."""

import re
import struct

from numba_ext._binary._cubin_symbols import symbol_number, variables_of
from numba_ext._binary.elf import read_elf

REPORTING = "__nx_reporting"
"""In the names of the variables that only report a mistake, of which each load may have its own."""
MAILBOX = f"{REPORTING}_mailbox"

_OUTLASTING = (".nv.global", ".nv.constant3")
# libdevice's tables, string literals, and what Numba defines for the CPU's sake.
_NEVER_WRITTEN = ("__cudart_", "$str", "_ZN08NumbaEnv")
_REGISTER_COUNT = re.compile(rb"\x04\x2f\x08\x00.{4}(.{4})", re.DOTALL)
_MOST_REGISTERS = 255
# These attributes of a function hold its symbol's number and a value, in 8 bytes.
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
    attributes = (x.data for x in read_elf("a kernel", cubin).sections if x.name == ".nv.info")
    counts = _REGISTER_COUNT.findall(b"".join(attributes))
    return max((struct.unpack("<I", each)[0] for each in counts), default=_MOST_REGISTERS)


def resources_of(cubin: bytes, entry: str, capability: int) -> tuple[int, int, int]:
    """Return a kernel's registers, a thread's local bytes, and a block's static shared bytes."""
    elf = read_elf(entry, cubin)
    attributes = b"".join(each.data for each in elf.sections if each.name == ".nv.info")
    symbol = struct.pack("<I", symbol_number(elf, entry))

    def attribute(kind: bytes) -> int:
        return int.from_bytes(attributes.partition(kind + symbol)[2][:4], "little")

    # With recursion, only the kernel's own frame is known.
    local = attribute(_FRAME if attribute(_STACK) == _UNBOUNDED else _STACK)
    shared = sum(each.size for each in elf.sections if each.name == f".nv.shared.{entry}")
    # From sm_90, the section starts with what the driver keeps for itself.
    return attribute(_REGISTERS), local, max(shared - _DRIVERS_SHARED * (capability >= 90), 0)
