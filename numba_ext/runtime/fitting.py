"""`Fitting`: the variant of a kernel that a launch gets, and its grid, within all the limits."""

import math
from typing import TYPE_CHECKING, Any

from cuda.core import LaunchConfig, Stream

from numba_ext.compiler.assumptions import BEST, Variant
from numba_ext.runtime import _limits
from numba_ext.runtime._kernel import Kernel, Loaded
from numba_ext.runtime.contexts import Context

if TYPE_CHECKING:
    from numba_ext.runtime._configuration import Configuration

_CONFIG_FIELDS = [name for name in dir(LaunchConfig) if not name.startswith("_")]


class Fitting:
    """It starts with the best variant, and raises LaunchError for a launch past a limit."""

    def __init__(self, kernel: Kernel, context: Context, configuration: "Configuration") -> None:
        self._kernel, self._context, self._configuration = kernel, context, configuration
        self._take(BEST)

    def _take(self, wanted: Variant) -> None:
        """Load a variant, and fit the configuration to it."""
        kernel, configuration = self._kernel, self._configuration
        self.loaded = loaded = kernel.load(self._context, wanted)
        # The packer repeats a launch only for the same variant, and a block of at least this size.
        self.variant, self.min_threads = loaded.variant, 0
        if _limits.lacks_registers(loaded, configuration.blockdim):
            # Optimising must not refuse a block that numba-cuda's code has room for.
            self.loaded = kernel.load(self._context, Variant.UNOPTIMISED)
            self.min_threads = loaded.max_threads + 1
            cause = f"its registers allow only {loaded.max_threads} threads a block"
            kernel.causes[Variant.UNOPTIMISED] = cause
        self.config = _launch_config(kernel, self.loaded, configuration)

    def settle_variant(self, fields: list[Any], stream: Stream) -> None:
        """Go on to a more general variant until the arguments' fields pass its checks.

        A `forall` may get another grid with each variant.
        """
        while True:
            blocks = self.config.grid[0] * (self.config.cluster or (1,))[0]
            needed, cause = self.loaded.checks.judge(fields, blocks, self.config.block)
            if needed <= self.variant:
                return
            self._take(needed)
            self._kernel.causes[self.variant] = cause
            self.check_residency(stream)

    def check_residency(self, stream: Stream) -> None:
        if self.config.cluster is not None or self.config.is_cooperative:
            _limits.ensure_residency(self.loaded, self.config, stream)


def _launch_config(kernel: Kernel, loaded: Loaded, configuration: "Configuration") -> LaunchConfig:
    grid, block, shared = configuration.griddim, configuration.blockdim, configuration.sharedmem
    _limits.reserve_shared(loaded, shared)
    if configuration.tasks is not None:
        block = (block[0] or loaded.forall_block(shared), 1, 1)
        grid = (-(-configuration.tasks // block[0]), 1, 1)
    _limits.check_shape(kernel.name, grid, block)
    _limits.check_block(loaded, block)
    _limits.check_threads(loaded, math.prod(block))
    shared += loaded.needs.reserved_shared

    given = configuration.core_config
    if given is None:
        return LaunchConfig(grid, block=block, shmem_size=shared, is_cooperative=kernel.cooperative)
    is_cooperative = given.is_cooperative or kernel.cooperative
    if is_cooperative == given.is_cooperative and not loaded.needs.reserved_shared:
        return given
    settings = {name: getattr(given, name) for name in _CONFIG_FIELDS}
    return LaunchConfig(**{**settings, "is_cooperative": is_cooperative, "shmem_size": shared})
