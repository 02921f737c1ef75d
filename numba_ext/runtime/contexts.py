"""What is known about each CUDA context."""

import contextlib
import functools
import itertools
import threading
import weakref
from collections.abc import Iterator
from typing import Any

from cuda.bindings import driver
from cuda.core import Device, Stream

from numba_ext._errors import LaunchError
from numba_ext._numba import memory
from numba_ext._numba.api import config, cuda
from numba_ext._toolchain.architectures import Choice, for_gpu, supported_capabilities
from numba_ext._toolchain.driver_state import was_lost_in_a_fork

_contexts: dict[int, "Context"] = {}
_serials = itertools.count(1)
_lock = threading.RLock()


def call(function: Any, *arguments: Any) -> Any:
    """Call a driver function, and return its results or raise LaunchError.

    It is for those that have no counterpart in cuda.core.
    """
    status, *results = function(*arguments)
    if status != driver.CUresult.CUDA_SUCCESS:
        raise LaunchError(f"{function.__name__} failed with {status.name}")
    return results[0] if len(results) == 1 else results


class Context:
    """One life of a context: `cuda.close()` ends it."""

    def __init__(self, driver_id: int) -> None:
        self.driver_id = driver_id
        self.handle = int(call(driver.cuCtxGetCurrent))
        self.serial = next(_serials)
        """A small number that no other context of this process has had."""
        self.is_open = True
        self.device = Device(int(call(driver.cuCtxGetDevice)))
        self.device_id: int = self.device.device_id
        self.capability = 10 * self.device.compute_capability[0] + self.device.compute_capability[1]
        self.max_shared: int = self.device.properties.max_shared_memory_per_block_optin
        self.modules = memory.ModuleOwner(on_reset=self._close)
        self.stream = functools.lru_cache(maxsize=64)(Stream.from_handle)
        """cuda.core's view of a stream handle. Making one takes longer than a launch."""
        self.dispatchers: weakref.WeakSet[Any] = weakref.WeakSet()
        """Those whose native plans name this context."""
        self.in_flight: list[tuple[Any, object]] = []
        """Arrays to keep alive, each until its event has happened."""
        self.never_unloaded: set[object] = set()
        """Loaded kernels that a graph, or a holder of their handle, may run at any time."""

    @functools.cached_property
    def choice(self) -> Choice:
        """What to compile for, given its GPU and NUMBA_FORCE_CUDA_CC."""
        forced = config.FORCE_CUDA_CC
        limit = 10 * forced[0] + forced[1] if forced else self.capability
        available = [each for each in supported_capabilities() if not forced or each <= limit]
        return for_gpu(self.capability, available or supported_capabilities())

    @functools.cached_property
    def ordering_event(self) -> int:
        """The handle of the event that the native packer borrows to order streams.

        The driver makes it, since cuda.core's events belong to the primary context only.
        """
        return int(call(driver.cuEventCreate, driver.CUevent_flags.CU_EVENT_DISABLE_TIMING))

    def _close(self) -> None:
        self.is_open = False
        _contexts.pop(self.driver_id, None)
        self.in_flight.clear()
        self.never_unloaded.clear()
        self.modules.forget_all()
        for dispatcher in list(self.dispatchers):
            dispatcher._forget_plans()


def has_gpu() -> bool:
    return memory.has_driver() and len(cuda.gpus) > 0


def _refuse_a_forked_process() -> None:
    if was_lost_in_a_fork():
        raise LaunchError(
            "this process was forked from one that had started the CUDA driver, so it cannot use "
            'the GPU. Make workers with multiprocessing.get_context("spawn").'
        )


def current() -> Context:
    """This thread's context. A thread with none gets the one that numba-cuda would give it."""
    if not _contexts and not has_gpu():
        _refuse_a_forked_process()
        raise LaunchError(
            "there is no usable GPU or driver here. nx.compile needs neither, and "
            "NUMBA_ENABLE_CUDASIM=1 runs kernels on the CPU."
        )
    status, driver_id = driver.cuCtxGetId(0)
    if status != driver.CUresult.CUDA_SUCCESS:
        _refuse_a_forked_process()
        memory.activate_context()
        driver_id = call(driver.cuCtxGetId, 0)
    if driver_id not in _contexts:
        with _lock:
            if driver_id not in _contexts:
                _contexts[driver_id] = Context(driver_id)
    return _contexts[driver_id]


@contextlib.contextmanager
def on_gpu(device_id: int) -> Iterator[Context]:
    """Make a GPU's primary context current for a while. Some library must be keeping it open."""
    call(driver.cuCtxPushCurrent, call(driver.cuDevicePrimaryCtxRetain, device_id))
    try:
        yield current()
    finally:
        call(driver.cuCtxPopCurrent)
        call(driver.cuDevicePrimaryCtxRelease, device_id)


def address_of(function: str) -> int:
    """Return the address of a driver function, for C code that is built with no CUDA headers."""
    legacy = driver.CUdriverProcAddress_flags.CU_GET_PROC_ADDRESS_LEGACY_STREAM
    return int(call(driver.cuGetProcAddress, function.encode(), 12000, legacy)[0])
