"""Which functions of a build are lowered for a debugger."""

from typing import Any


def lowering_for(debugs_all: bool, function: Any, has_debug: bool) -> type | None:
    """Return the class that lowers `function`, or None to leave it to numba-cuda."""
    if not (has_debug or debugs_all):
        return None
    from numba_ext._toolchain.user_code import is_users
    from numba_ext.debug._described_lowering import DebugLowering
    from numba_ext.debug._lowering_base import BareLowering

    return DebugLowering if is_users(function) else BareLowering
