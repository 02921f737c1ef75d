"""Aligning shared arrays to 16 bytes, so that neighbouring items are loaded together."""

from collections.abc import Mapping
from typing import Any

from numba_ext._abi import round_up
from numba_ext._numba.llvm_modules import SHARED_SPACE, size_of

_ALIGNMENT = 16
_STATIC_LIMIT = 48 * 1024


def wider_alignments(used: Mapping[str, Any], is_whole: bool) -> dict[str, int]:
    """Return the alignment of each global that can have a wider one.

    Padding must take no room that the kernel needs. A launch may ask for all the dynamic memory
    that is left, and the arrays of linked code are not known here.
    """
    shared = {name: x for name, x in used.items() if getattr(x, "addrspace", 0) == SHARED_SPACE}
    sizes = {name: size_of(each.value_type) for name, each in shared.items()}
    padded = sum(round_up(size, _ALIGNMENT) for size in sizes.values())
    is_dynamic = not all(sizes.values())
    if not is_whole or padded > (sum(sizes.values()) if is_dynamic else _STATIC_LIMIT):
        return {}
    return {name: _ALIGNMENT for name, each in shared.items() if (each.align or 0) < _ALIGNMENT}
