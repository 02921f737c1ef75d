"""Access to numba-cuda's contexts, loaded modules and device arrays."""

import ctypes
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from cuda.core import ObjectCode
from numba import cuda
from numba.cuda import args
from numba.cuda.cudadrv import devices, driver
from numba.cuda.cudadrv.devicearray import DeviceNDArray, DeviceNDArrayBase, DeviceRecord
from numba.cuda.memory_management.nrt import rtsys

from numba_ext._numba.api import config

__all__ = ["ArgHint", "DeviceNDArray", "DeviceNDArrayBase", "DeviceRecord", "NumbaStream"]

ArgHint = args.ArgHint
NumbaStream = driver.Stream


class ModuleOwner:
    """Ties loaded modules to numba-cuda's context, so that `cuda.close()` runs their teardown.

    A module whose user has been dropped stays until `unload`, since its kernel may be running.
    One with callbacks stays until the context ends, since they may have kept its handle.
    """

    def __init__(self, on_reset: Callable[[], None]) -> None:
        self._kept: dict[weakref.ref[Any], tuple[Any, object]] = {}
        """For each user: its kernel, and the arrays that the code points to."""
        self._dropped: list[weakref.ref[Any]] = []
        try:
            self._context = devices.get_context()
        except RuntimeError:
            # numba-cuda refuses all but primary contexts, and never resets another.
            self._context = None
            self._modules: dict[object, Any] = {}
            return
        # A reset empties this dictionary, and tells nobody.
        self._modules = self._context.modules
        token = self._modules[id(self)] = _Token()
        weakref.finalize(token, on_reset).atexit = False

    def load(self, code: ObjectCode, entry: str, linked: Iterable[object], uses_nrt: bool) -> Any:
        """Load a module, run its setup callbacks, and return numba-cuda's handle on its kernel."""
        setups, teardowns = (
            [callback for each in linked if (callback := getattr(each, name, None))]
            for name in ("setup_callback", "teardown_callback")
        )
        module = driver.CudaPythonModule(self._context, code, None, setups, teardowns)
        self._modules[module.handle] = module
        module.setup()
        if uses_nrt and config.CUDA_NRT_STATS:
            rtsys.ensure_initialized()
            rtsys.set_memsys_to_module(module)
            cuda.synchronize()
        return module.get_function(entry)

    def keep_for(self, user: object, function: Any, result: Any) -> None:
        """Keep what `load` returned, and the GPU arrays that it captured, while `user` lives."""
        has_callbacks = function.module.setup_functions or function.module.teardown_functions
        reference = weakref.ref(user, None if has_callbacks else self._dropped.append)
        self._kept[reference] = function, result.library.referenced_objects

    @property
    def can_unload(self) -> bool:
        """Whether a user is gone, and `cuda.defer_cleanup` does not forbid it."""
        is_deferred = self._context is not None and self._context.deallocations.is_disabled
        return bool(self._dropped) and not is_deferred

    def unload(self) -> None:
        """Unload the modules whose users are gone, and then let go of their arrays."""
        while self._dropped:
            function, arrays = self._kept.pop(self._dropped.pop())
            module = self._modules.pop(function.module.handle)
            # cuda.core unloads nothing, but means to, once nothing refers to the library. That
            # would be a second time, so its small kernel object is kept for good.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(function.kernel))
            driver.driver.cuLibraryUnload(module.handle)  # It waits for running work.
            del arrays

    def forget_all(self) -> None:
        """Let go of everything, as the context ends."""
        self._dropped.clear()
        self._kept.clear()


class _Token:
    """An entry among a context's modules, which is collected when a reset empties them."""


def has_driver() -> bool:
    """Whether the CUDA driver is usable.

    `cuda.is_available` also loads libNVVM, which a kernel from the cache has no use for.
    """
    try:
        return bool(driver.driver.is_available)
    except driver.CudaSupportError:
        return False


def activate_context() -> None:
    """Make a context current in a thread that has none, as numba-cuda would."""
    devices.get_context()


def hint_directions(hint: Any) -> tuple[bool, bool] | None:
    """Whether `In`, `Out` or `InOut` copies in and back; None for a hint with its own copying."""
    method = type(hint).to_device
    if method is args.In.to_device:
        return True, False
    return (hint.copy_input, True) if method is args.Out.to_device else None


def address_of(array: Any) -> int:
    return array.device_ctypes_pointer.value or 0


# A Numba array does not know its GPU, and asking the driver is slow. So the answer stays on the
# memory object, whose address never changes, with the serial number of the context that asked.
# The native packer reads the same attribute.


def mark_checked(array: Any, serial: int) -> None:
    array.gpu_data._numba_ext_checked = (address_of(array), serial)


def checked_mark(array: Any) -> tuple[int, int] | None:
    # Plain attribute access on a view would find its parent's mark.
    return vars(array.gpu_data).get("_numba_ext_checked")
