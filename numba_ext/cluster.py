"""Thread block clusters, whose blocks can reach each other's shared memory.

Launch with ``nx.launch`` and ``LaunchConfig(cluster=...)``, on sm_90 or later. In any other
launch, on older GPUs and in the simulator, each block is a cluster of one.
"""

from typing import TypeVar

from numba_ext._device import clusters as _clusters
from numba_ext._device.intrinsics import public as _public
from numba_ext._device.simulator import scheduler as _scheduler

__all__ = ["map_shared", "rank", "size", "sync"]

_Array = TypeVar("_Array")


@_public("cluster", _clusters.type_rank)
def rank() -> int:
    """The number of the caller's block within its cluster, with x fastest."""
    _scheduler.require_kernel()
    return 0


@_public("cluster", _clusters.type_size)
def size() -> int:
    """How many blocks the cluster has."""
    _scheduler.require_kernel()
    return 1


@_public("cluster", _clusters.type_sync)
def sync() -> None:
    """Wait for every thread of the cluster, and see their writes."""
    _scheduler.meet_block("cluster.sync", None)


@_public("cluster", _clusters.type_map_shared)
def map_shared(array: _Array, rank: int) -> _Array:
    """The same shared array, or view of one, in the block numbered `rank`.

    Call `sync` before the first access, and again before that block may exit.
    """
    _scheduler.require_kernel()
    if rank != 0:
        raise IndexError(f"cluster.map_shared: rank {rank} is outside a cluster of one block")
    return array
