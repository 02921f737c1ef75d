"""Importing this keeps the GPU usable after `cuda.close()`."""

from typing import Any

from numba.cuda.cudadrv import driver


class _ClosedDevice:
    """Stands in for stock's cuda.core device from `cuda.close()` until the GPU is next used.

    Stock releases the primary context that cuda.core retained, and cuda.core never retains it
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


_reset = driver.Device.reset


def _reset_until_next_use(device: Any) -> None:
    was_in_use = device.primary_context is not None
    _reset(device)
    if was_in_use:
        device._dev = _ClosedDevice(device)


driver.Device.reset = _reset_until_next_use
