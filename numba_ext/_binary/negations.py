"""Keeping ptxas from computing ``max(a, -b, c)`` as ``max(a, b, c)``.

Before CUDA 13.4 it drops the sign when it joins two minima or maxima into a VIMNMX3, for sm_90 to
sm_103. It does not take an unsigned subtraction from 0 for a negation, so that is safe.
"""

import re

from cuda.bindings import nvjitlink

_MENDED_IN = (13, 4)
_NEGATION = re.compile(rb"(?<![\w.$%])neg\.s(16|32|64)(\s+[\w$%.]+\s*,)")
_SUBTRACTION = re.compile(rb"\bsub\.u(16|32|64)\s+[\w$%.]+\s*, 0,")
_INSTRUCTION_BYTES = 16
_VIMNMX3 = 0x0F
"""Its first byte. In the next, bit 0 is clear, and bits 1 to 3 give a form, which is never 0."""


def as_subtractions(ptx: bytes) -> bytes:
    return _NEGATION.sub(rb"sub.u\1\2 0,", ptx)


def has_subtractions(ptx: bytes) -> bool:
    return bool(_SUBTRACTION.search(ptx))


def may_have_lost_one(cubin: bytes) -> bool:
    """Whether a cubin that has just been linked may have the fault. Data can look like it too."""
    starts = zip(cubin[::_INSTRUCTION_BYTES], cubin[1::_INSTRUCTION_BYTES], strict=False)
    is_joined = (low == _VIMNMX3 and high & 0xE and not high & 1 for low, high in starts)
    return nvjitlink.version() < _MENDED_IN and any(is_joined)
