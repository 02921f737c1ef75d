"""Whether launches can go native, and the dispatcher's base class in either case."""

import os
from typing import TYPE_CHECKING, Any

WHY_UNAVAILABLE: str | None = None
if os.environ.get("NUMBA_EXT_NATIVE") == "0":
    WHY_UNAVAILABLE = "NUMBA_EXT_NATIVE=0 is set"
else:
    try:
        from numba_ext.runtime.native._packer import Configurable
    except ImportError:
        WHY_UNAVAILABLE = "the native packer was not built; install a C compiler and reinstall"

if not TYPE_CHECKING and WHY_UNAVAILABLE:

    class Configurable:
        def __getitem__(self, key: Any) -> Any:
            return self._subscript(key)

        def forall(self, ntasks: int, tpb: int = 0, stream: Any = 0, sharedmem: int = 0) -> Any:
            """Configure a 1-D launch of at least `ntasks` threads."""
            return self._configure_forall(ntasks, tpb, stream, sharedmem)
