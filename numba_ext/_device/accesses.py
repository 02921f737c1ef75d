"""Our own PTX that touches memory, with what it does to each address.

A user's inline PTX may do anything. Ours says what it does in a closing comment, which the
optimiser reads back, so a load does not count as a write.
"""

import enum
import re

from llvmlite import ir

from numba_ext._device.emitter import Emitter
from numba_ext._device.values import BIT, WORD
from numba_ext._numba.api import Value, cgutils
from numba_ext._numba.llvm_modules import SHARED_SPACE

_SPACES = {"global": 1, "shared": SHARED_SPACE}
_LETTERS = {"i16": "h", "i32": "r", "i64": "l", "float": "f", "double": "d"}
_COMMENT = re.compile(r" // numba_ext: (\w+)$")


class Access(enum.Enum):
    """What a piece of PTX does with the addresses among its operands."""

    LOAD = enum.auto()
    STORE = enum.auto()
    COPY = enum.auto()
    """It writes the first and reads the second."""
    UPDATE = enum.auto()
    """A relaxed atomic write."""
    ORDERED_UPDATE = enum.auto()
    """An atomic write that also orders other accesses."""
    POLL = enum.auto()
    """An atomic read, of what others may be writing."""
    REPORT = enum.auto()
    """It touches only a checked kernel's record of failure, and may end the thread."""


def access_of(assembly: str) -> Access | None:
    """Return what the PTX says of itself, or None if it is not from `emit_access`."""
    found = _COMMENT.search(assembly)
    return Access.__members__.get(found[1]) if found else None


def emit_access(
    emit: Emitter, access: Access, text: str, returns: ir.Type, *operands: Value
) -> Value:
    """Emit PTX whose operands are `$0`, `$1` and so on, results first."""
    results = getattr(returns, "elements", [] if returns == ir.VoidType() else [returns])
    letters = [f"={_letter(each)}" for each in results] + [_letter(x.type) for x in operands]
    is_load = access is Access.LOAD
    # Without the clobber, NVVM hoists even a `readonly` load over stores and over its own tests.
    constraints = ",".join([*letters, "~{memory}"])
    text = f"{text} // numba_ext: {access.name}"
    call = emit.asm(text, constraints, returns, *operands, pure=is_load)
    if is_load:
        call.attributes.add("readonly")  # It may move, but not past a store.
    return call


def _letter(kind: ir.Type) -> str:
    return "l" if isinstance(kind, ir.PointerType) else _LETTERS[str(kind)]


def is_in(emit: Emitter, space: str, address: Value) -> Value:
    """Return whether an address is "global" or "shared". NVVM folds it where it can tell."""
    generic = emit.builder.bitcast(address, cgutils.voidptr_t)
    return emit.call(f"llvm.nvvm.isspacep.{space}", BIT, generic)


def in_space(emit: Emitter, space: str, address: Value) -> Value:
    """Return an address that `is_in` a space as the operand of that space's instructions."""
    generic = emit.builder.bitcast(address, cgutils.voidptr_t)
    return emit.builder.addrspacecast(generic, cgutils.int8_t.as_pointer(_SPACES[space]))


def low_byte(emit: Emitter, address: Value) -> Value:
    """Return enough of an address to tell its alignment, and too little to count as a pointer."""
    return emit.builder.zext(emit.builder.ptrtoint(address, cgutils.int8_t), WORD)


def is_multiple(emit: Emitter, number: Value, power_of_two: int) -> Value:
    rest = emit.builder.and_(number, number.type(power_of_two - 1))
    return emit.builder.icmp_unsigned("==", rest, number.type(0))
