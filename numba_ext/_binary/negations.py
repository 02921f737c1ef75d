"""Keeping ptxas from computing ``max(a, -b, c)`` as ``max(a, b, c)``.

Before CUDA 13.4 it drops the sign when it joins two minima or maxima into a VIMNMX3, for sm_90 to
sm_103. It does not take ``~b + 1`` for a negation, so that spelling is safe.
"""

import re
from collections import defaultdict

from cuda.bindings import nvjitlink

from numba_ext._binary.elf import read_elf

_MENDED_IN = (13, 4)
_NAME = rb"[\w$%.]+"
_NEGATION = re.compile(
    rb"(?<![\w.$%%])(?P<guard>@!?%b\s+)?(?:neg|(?P<sub>sub)|(?P<mul>mul\.lo))\.[su](?P<bits>\d+)\s+"
    rb"(?P<result>%b)\s*,(?(sub)\s*0\s*,)\s*(?P<operand>%b)\s*(?(mul),\s*-1\s*);" % ((_NAME,) * 3)
)
_RESPELLED = (
    rb"\g<guard>not.b\g<bits> \g<result>, \g<operand>; "
    rb"\g<guard>add.s\g<bits> \g<result>, \g<result>, 1;"
)
_IS_RESPELLED = re.compile(rb"\bnot\.b\d+ (%b), %b; .*add\.s\d+ \1, \1, 1;" % (_NAME, _NAME))
_USE = re.compile(rb"\b(min|max|setp|selp|mov|cvt)(?:\.\w+)+\s+(%b)[^,;]*,([^;]*);" % _NAME)
_INSTRUCTION_BYTES = 16
_VIMNMX3 = 0x0F
"""The instruction's first byte. In the next, bit 0 is clear, and bits 1 to 3 are never all 0."""


def respelled(ptx: bytes) -> bytes:
    """Return `ptx` with ``~b + 1`` for each negation that a minimum or maximum may take."""
    if not _NEGATION.search(ptx):
        return ptx
    exposed = _candidates_in(ptx)
    return _NEGATION.sub(lambda x: x.expand(_RESPELLED) if x["result"] in exposed else x[0], ptx)


def is_respelled(ptx: bytes) -> bool:
    return bool(_IS_RESPELLED.search(ptx))


def _candidates_in(ptx: bytes) -> set[bytes]:
    """Return the registers whose values may go to a `min`, a `max`, or a comparison and choice."""
    used: defaultdict[bytes, set[bytes]] = defaultdict(set)
    copied_from: defaultdict[bytes, set[bytes]] = defaultdict(set)
    for op, result, operands in _USE.findall(ptx):
        names = re.findall(_NAME, operands)
        used[op].update(names)
        if op in (b"mov", b"cvt", b"selp"):
            copied_from[result].update(names)
    found: set[bytes] = set()
    waiting = [*used[b"min"], *used[b"max"], *(used[b"setp"] & used[b"selp"])]
    while waiting:
        if (name := waiting.pop()) not in found:
            found.add(name)
            waiting += copied_from[name]
    return found


def may_have_lost_one(cubin: bytes) -> bool:
    """Whether a cubin that has just been linked has a VIMNMX3 from a ptxas with the fault."""
    # The look at the whole file spares most kernels the import of an ELF reader.
    if nvjitlink.version() >= _MENDED_IN or not _has_vimnmx3(cubin):
        return False
    sections = read_elf("a new cubin", cubin).sections
    return any(_has_vimnmx3(x.data) for x in sections if x.name.startswith(".text."))


def _has_vimnmx3(code: bytes | memoryview) -> bool:
    starts = zip(code[::_INSTRUCTION_BYTES], code[1::_INSTRUCTION_BYTES], strict=False)
    return any(low == _VIMNMX3 and high & 0xE and not high & 1 for low, high in starts)
