"""A running sum in one pass, by decoupled look-back: blocks hand on their totals through atomics.

Runs on a GPU, or with NUMBA_ENABLE_CUDASIM=1. An argument sets the number of items.
"""

import sys

import numpy as np
from numba import cuda

import numba_ext as nx
from numba_ext import atomic, memory, warp

THREADS, PIECES, VECTOR = 512, 8, 4
WARPS, HELD = THREADS // 32, PIECES * VECTOR
TILE = THREADS * HELD
# What a tile has published: nothing, the sum of its own items, or the sum of all up to its end.
NOTHING, OWN_SUM, RUNNING_SUM = 0, 1, 2
PAUSE_NANOSECONDS = 400


@cuda.jit(device=True)
def publish(states, sums, tile, state, total):
    if cuda.threadIdx.x == 31:
        sums[tile, state - 1] = total
        atomic.store(states, tile, state, order="release")  # The sum is visible first.


@cuda.jit(device=True)
def sum_before(states, sums, tile):
    """Add up the earlier tiles, one to a lane, back to the nearest that has its running sum."""
    lane, total = cuda.laneid, 0
    cuda.nanosleep(PAUSE_NANOSECONDS)  # Asking too often slows the tiles that are to answer.
    for last in range(tile - 1, -1, -32):
        other, state, found = last - lane, RUNNING_SUM, 0
        if other >= 0:
            while (state := atomic.load(states, other, order="acquire")) == NOTHING:
                cuda.nanosleep(PAUSE_NANOSECONDS)
            found = sums[other, state - 1]
        finished = warp.ballot(state == RUNNING_SUM)
        total += warp.sum(0 if finished & (1 << lane) - 1 else found)
        if finished:
            break
    return total


@nx.jit(launch_bounds=(THREADS, 2))
def scan(x, out, states, sums):
    """`states` starts as zeros: an item for each tile, and one more to count those taken."""
    # A block that takes its tile only once it runs never waits for one that has not started.
    dealt, of_warps = cuda.shared.array(1, np.int32), cuda.shared.array(WARPS, np.int32)
    if cuda.threadIdx.x == 0:
        dealt[0] = atomic.add(states, -1, 1)
    cuda.syncthreads()
    tile, own_warp, lane = dealt[0], cuda.threadIdx.x // 32, cuda.laneid

    # Each warp scans a stretch of the tile, 32 neighbouring vectors at a time.
    start = tile * TILE + own_warp * 32 * HELD + lane * VECTOR
    held, in_warp = cuda.local.array((PIECES, VECTOR), np.int32), 0
    for piece in range(PIECES):
        running = 0
        for i, item in enumerate(memory.load(x, start + piece * 32 * VECTOR, VECTOR)):
            running += item
            held[piece, i] = running
    for piece in range(PIECES):
        own = held[piece, VECTOR - 1]
        up_to_here = warp.inclusive_scan(own)
        for i in range(VECTOR):
            held[piece, i] += in_warp + up_to_here - own
        in_warp = warp.shfl(held[piece, VECTOR - 1], 31)
    if lane == 0:
        of_warps[own_warp] = in_warp
    cuda.syncthreads()

    # The first warp turns each warp's sum into that of all the items before it.
    through = 0
    if own_warp == 0:
        own = of_warps[lane] if lane < WARPS else 0
        through = warp.inclusive_scan(own)
        publish(states, sums, tile, OWN_SUM, through)
        through += sum_before(states, sums, tile)
        if lane < WARPS:
            of_warps[lane] = through - own
    cuda.syncthreads()
    publish(states, sums, tile, RUNNING_SUM, through)

    for piece in range(PIECES):
        for i in range(VECTOR):
            held[piece, i] += of_warps[own_warp]
        memory.store(out, start + piece * 32 * VECTOR, held[piece])


@nx.jit
def clear(states):
    if cuda.grid(1) < states.size:
        states[cuda.grid(1)] = NOTHING


def make_scratch(size):
    tiles = -(-size // TILE)
    return cuda.device_array(tiles + 1, np.int32), cuda.device_array((tiles, 2), np.int32)


def cumsum(x, out, states, sums):
    clear.forall(len(states))(states)
    scan[len(sums), THREADS](x, out, states, sums)


def main(size=10_000_003):
    x = np.random.default_rng(0).integers(-100, 100, size, np.int32)
    out = cuda.device_array_like(x)
    cumsum(cuda.to_device(x), out, *make_scratch(size))
    np.testing.assert_array_equal(out.copy_to_host(), x.cumsum(dtype=np.int32))
    print(f"running sum of {size:,} items: matches NumPy")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
