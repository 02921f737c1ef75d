"""Adding numba-cuda's own warp functions and `nanosleep` to its simulator, which lacks them.

Masks are int32, as on the GPU.
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from numba_ext._device import shuffles, votes
from numba_ext._device.masks import FULL_MASK
from numba_ext._device.simulator.scheduler import meet_warp
from numba_ext._numba.patches import Patch

_LONGEST_SLEEP = 10**6


def add_to_the_simulator() -> None:
    """Offer each function as ``cuda.<name>``, both to kernels and to ``from numba.cuda import``.

    The simulator's bit counts are also made to read a negative number as unsigned.
    """
    names = Patch.SIMULATED_CUDA_NAMES.attributes
    Patch.SIMULATED_CUDA_NAMES.assign({name: globals()[name] for name in names})
    Patch.SIMULATED_KERNEL_NAMES.assign({name: staticmethod(globals()[name]) for name in names})
    Patch.SIMULATED_BIT_COUNTS.wrap(_on_unsigned)


def _on_unsigned(count: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def count_bits(module: Any, value: Any) -> Any:
        bits = int(value) % 256 ** getattr(value, "itemsize", 8) if value < 0 else value
        return count(module, bits)

    return count_bits


def _as_int32(mask: Any) -> np.int32:
    return np.uint32(int(mask) & FULL_MASK).view(np.int32)


def shfl_sync(mask: Any, value: Any, src_lane: Any) -> Any:
    return shuffles.shfl(value, src_lane, mask)


def shfl_up_sync(mask: Any, value: Any, delta: Any) -> Any:
    return shuffles.shfl_up(value, delta & 31, mask)


def shfl_down_sync(mask: Any, value: Any, delta: Any) -> Any:
    return shuffles.shfl_down(value, delta & 31, mask)


def shfl_xor_sync(mask: Any, value: Any, lane_mask: Any) -> Any:
    return shuffles.shfl_xor(value, lane_mask & 31, mask)


def all_sync(mask: Any, predicate: Any) -> bool:
    return votes.ALL.simulate(predicate, mask)


def any_sync(mask: Any, predicate: Any) -> bool:
    return votes.ANY.simulate(predicate, mask)


def eq_sync(mask: Any, predicate: Any) -> bool:
    return votes.EQ.simulate(predicate, mask)


def ballot_sync(mask: Any, predicate: Any) -> np.int32:
    return _as_int32(votes.BALLOT.simulate(predicate, mask))


def match_any_sync(mask: Any, value: Any) -> np.int32:
    return _as_int32(votes.MATCH_ANY.simulate(value, mask))


def match_all_sync(mask: Any, value: Any) -> tuple[np.int32, bool]:
    present = votes.BALLOT.simulate(True, mask)
    agree = votes.MATCH_ALL.simulate(value, mask)
    return _as_int32(present if agree else 0), agree


def nanosleep(nanoseconds: Any) -> None:
    time.sleep(min(int(nanoseconds), _LONGEST_SLEEP) / 1e9)


def syncwarp(mask: Any = FULL_MASK) -> None:
    meet_warp("cuda.syncwarp", int(mask), None)
