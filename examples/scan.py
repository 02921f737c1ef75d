"""A running sum in one pass, by decoupled look-back: blocks hand on their totals through atomics.

Runs on a GPU, or with NUMBA_ENABLE_CUDASIM=1. An argument sets the number of items.
"""

import sys

import numpy as np
from numba import cuda

import numba_ext as nx
from numba_ext import atomic, block, memory, warp

THREADS, PIECES, VECTOR = 256, 8, 4
HELD = PIECES * VECTOR
TILE = THREADS * HELD
# What a tile has published: nothing, the sum of its own items, or the sum of all up to its end.
NOTHING, OWN_SUM, RUNNING_SUM = 0, 1, 2


@cuda.jit(device=True)
def publish(states, sums, tile, state, total):
    if cuda.threadIdx.x == THREADS - 1:
        sums[tile, state - 1] = total
        atomic.store(states, tile, state, order="release")  # Who sees the state sees the sum.


@cuda.jit(device=True)
def sum_before(states, sums, tile):
    """Add up the earlier tiles, one to a thread, back to the nearest that has its running sum."""
    thread, total = cuda.threadIdx.x, 0
    for last in range(tile - 1, -1, -THREADS):
        other, state, found = last - thread, NOTHING, 0
        if other >= 0:
            while state == NOTHING:
                state = atomic.load(states, other, order="acquire")
            found = sums[other, state - 1]
        nearest = block.min(thread if state == RUNNING_SUM else THREADS)
        total += block.sum(found if thread <= nearest else 0)
        if nearest < THREADS:
            break
    return total


@nx.jit(launch_bounds=(THREADS, 3))
def scan(x, out, states, sums):
    """`states` starts as zeros. It has an item for each tile, and a last that deals them out."""
    # A block that takes its tile only once it runs never waits for one that has not started.
    dealt = cuda.shared.array(1, np.int32)
    if cuda.threadIdx.x == 0:
        dealt[0] = atomic.add(states, -1, 1)
    cuda.syncthreads()
    tile, lane = dealt[0], cuda.laneid

    # Each warp scans a stretch of the tile, 32 neighbouring vectors at a time.
    start = tile * TILE + (cuda.threadIdx.x - lane) * HELD + lane * VECTOR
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

    in_block = block.inclusive_scan(in_warp if lane == 0 else 0)
    publish(states, sums, tile, OWN_SUM, in_block)
    earlier = sum_before(states, sums, tile)
    publish(states, sums, tile, RUNNING_SUM, earlier + in_block)

    for piece in range(PIECES):
        for i in range(VECTOR):
            held[piece, i] += earlier + in_block - in_warp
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
