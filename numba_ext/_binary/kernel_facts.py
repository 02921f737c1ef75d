"""What a linked kernel's cubin says of it."""

import re
import struct

from numba_ext._binary._cubin_symbols import variables_of
from numba_ext._binary.elf import read_elf

REPORTING = "__nx_reporting"
"""In the names of the variables that only report a mistake, of which each load may have its own."""
MAILBOX = f"{REPORTING}_mailbox"

_OUTLASTING = (".nv.global", ".nv.constant3")
# libdevice's tables, string literals, and what Numba defines for the CPU's sake.
_NEVER_WRITTEN = ("__cudart_", "$str", "_ZN08NumbaEnv")
_REGISTER_COUNT = re.compile(rb"\x04\x2f\x08\x00.{4}(.{4})", re.DOTALL)
_MOST_REGISTERS = 255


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
