"""Which functions of a build are lowered for a debugger."""

from typing import Any

from numba_ext._numba.names import DEBUGS_ALL


def lowering_for(function: Any, has_debug: bool) -> Any:
    """None leaves it to numba-cuda."""
    if not (has_debug or DEBUGS_ALL):
        return None
    from numba_ext._numba.authors import is_users
    from numba_ext._numba.lowering import Undescribed
    from numba_ext.debug._lowering import DebugLowering

    return DebugLowering if is_users(function) else Undescribed
