"""Keeping the GPU usable after `cuda.close()`."""

from collections.abc import Callable
from typing import Any

from numba.cuda.cudadrv import driver

from numba_ext._numba.patches import Patch


class _ClosedDevice:
    """Stands in for numba-cuda's cuda.core device from `cuda.close()` until the GPU is next used.

    numba-cuda releases the primary context that cuda.core retained, and cuda.core never retains it
    again, so every later call would fail with CUDA_ERROR_CONTEXT_IS_DESTROYED.
    """

    def __init__(self, owner: Any) -> None:
        self._owner, self._device = owner, owner._dev

    def __getattr__(self, name: str) -> Any:
        return getattr(self._device, name)

    def set_current(self) -> None:
        driver.driver.cuDevicePrimaryCtxRetain(self._owner.id)
        self._owner._dev = self._device
        self._device.set_current()


def survive_resets() -> None:
    """Have a device that `cuda.close()` resets retain its context again at its next use."""

    def until_next_use(reset: Callable[[Any], None]) -> Callable[[Any], None]:
        def reset_until_next_use(device: Any) -> None:
            was_in_use = device.primary_context is not None
            reset(device)
            if was_in_use:
                device._dev = _ClosedDevice(device)

        return reset_until_next_use

    Patch.DEVICE_RESET.wrap(until_next_use)
