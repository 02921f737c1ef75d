"""Checking a launch's configuration: its form, and the limits of its kernel and GPU."""

import math
import operator
from typing import TYPE_CHECKING, Any, NoReturn

from cuda.core import LaunchConfig, Stream

from numba_ext._errors import LaunchError, past_limit
from numba_ext._numba.api import normalize_kernel_dimensions

if TYPE_CHECKING:  # The simulator uses this module, and cannot import that one.
    from numba_ext.runtime._kernel import Loaded

_MAX_GRID = (2**31 - 1, 65_535, 65_535)
_MAX_BLOCK = (1024, 1024, 64)
_MAX_THREADS = 1024
_PORTABLE_CLUSTER = 8


def check_subscript(key: Any) -> None:
    if not isinstance(key, tuple | list) or not 2 <= len(key) <= 4:
        raise ValueError("must specify at least the griddim and blockdim")


def checked_count(value: Any, what: str) -> int:
    try:
        count = operator.index(value)
    except TypeError:
        raise TypeError(f"the {what} must be an integer, got {value!r}") from None
    if count < 0:
        made = "ForAll" if what == "task count" else "a launch"  # As numba-cuda words it.
        raise ValueError(f"Can't create {made} with negative {what}: {count}")
    return count


def dimensions_of(grid: Any, block: Any) -> list[tuple[int, ...]]:
    """Return the grid and the block as three integers each."""
    try:
        sizes = [
            tuple(map(operator.index, each)) if type(each) is tuple else (operator.index(each),)
            for each in (grid, block)
        ]
        if len(sizes[0]) <= 3 and len(sizes[1]) <= 3:
            return [(*each, 1, 1, 1)[:3] for each in sizes]
    except TypeError:
        pass
    # numba-cuda's is slower, takes lists too, and has the error messages that its users know.
    return [tuple(map(int, each)) for each in normalize_kernel_dimensions(grid, block)]


def check_shape(name: str, grid: tuple[int, ...], block: tuple[int, ...]) -> None:
    """Raise LaunchError if the grid or the block is outside the limits that every GPU shares."""
    if (threads := math.prod(block)) > _MAX_THREADS:
        raise _past_limit(
            f"{name} asks for {threads:,} threads a block; a GPU allows {_MAX_THREADS:,}. "
            "Use more blocks with fewer threads."
        )
    for what, sizes, limits in (("grid", grid, _MAX_GRID), ("block", block, _MAX_BLOCK)):
        for axis, size, limit in zip("xyz", sizes, limits, strict=True):
            if not 1 <= size <= limit:
                remedy = (
                    "Skip the launch when there is no work, as forall does."
                    if size < 1
                    else "Use the x axis for the largest size, or loop inside the kernel."
                )
                raise _past_limit(
                    f"{name} asks for {size:,} in {what}.{axis}; "
                    f"a GPU allows 1 to {limit:,}. {remedy}"
                )


def reserve_shared(loaded: "Loaded", dynamic: int) -> None:
    """Opt in to more dynamic shared memory than the default, where the GPU has it."""
    needs = loaded.needs
    dynamic += needs.reserved_shared
    if dynamic <= loaded.max_dynamic_shared:
        return
    static, limit = loaded.static_shared, loaded.context.max_shared
    if static + dynamic > limit:
        shares = {"static": static, f"for {needs.feature}": needs.reserved_shared}
        known = ", ".join(f"{size:,} B of it {use}" for use, size in shares.items() if size)
        parts = f" ({known})" if known else ""
        stages = ", or fewer stages=" * (needs.feature == "mma")
        raise _past_limit(
            f"{loaded.name} needs {static + dynamic:,} B of shared memory{parts}; this GPU allows "
            f"{limit:,}. Use smaller tiles{stages}."
        )
    loaded.allow_dynamic_shared(limit - static)


def check_block(loaded: "Loaded", block: tuple[int, ...]) -> None:
    threads, owner = loaded.needs.threads, loaded.needs.owner
    if threads and block != (threads, 1, 1):
        asked = block[0] if block[1:] == (1, 1) else block
        raise _past_limit(
            f"{loaded.name} asks for a block of {asked} threads; {owner} needs exactly {threads}, "
            "all along x. Launch with its block_dim."
        )


def lacks_registers(loaded: "Loaded", block: tuple[int, ...]) -> bool:
    """Whether registers alone keep a block from fitting."""
    bound = min(loaded.launch_bound or _MAX_THREADS, loaded.needs.threads or _MAX_THREADS)
    return loaded.max_threads < math.prod(block) <= bound


def check_threads(loaded: "Loaded", threads: int) -> None:
    if threads <= loaded.max_threads:
        return
    if loaded.launch_bound == loaded.max_threads:
        cause, remedy = "its launch_bounds allow", "raise launch_bounds"
    else:
        cause = f"at {loaded.kernel.attributes.num_regs} registers a thread, this GPU allows"
        remedy = f"compile with launch_bounds={threads} to limit its registers"
    raise _past_limit(
        f"{loaded.name} asks for {threads:,} threads a block; {cause} {loaded.max_threads:,}. "
        f"Use fewer threads, or {remedy}."
    )


def ensure_residency(loaded: "Loaded", config: LaunchConfig, stream: Stream) -> None:
    """Raise LaunchError unless a cluster, or a cooperative grid, fits on the GPU all at once.

    It also opts the kernel in to clusters above the portable size, where the launch has those.
    """
    blocks = math.prod(config.grid)
    if config.cluster is not None:
        size = math.prod(config.cluster)
        blocks *= size
        if size > _PORTABLE_CLUSTER:
            loaded.allow_large_clusters()
        alone = LaunchConfig(grid=config.cluster, block=config.block, shmem_size=config.shmem_size)
        limit = loaded.kernel.occupancy.max_potential_cluster_size(alone, stream=stream)
        if size > limit:
            _too_many(loaded, f"{size:,} blocks a cluster", limit, "Use smaller clusters.")
    if config.is_cooperative:
        limit = loaded.context.device.properties.multiprocessor_count
        limit *= loaded.kernel.occupancy.max_active_blocks_per_multiprocessor(
            math.prod(config.block), config.shmem_size
        )
        if blocks > limit:
            remedy = "Use fewer blocks, and loop inside the kernel."
            _too_many(loaded, f"{blocks:,} blocks in a cooperative launch", limit, remedy)


def _too_many(loaded: "Loaded", request: str, limit: int, remedy: str) -> NoReturn:
    raise _past_limit(f"{loaded.name} asks for {request}; this GPU allows {limit:,}. {remedy}")


def _past_limit(message: str) -> LaunchError:
    return past_limit(LaunchError(message))
