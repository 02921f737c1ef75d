"""Graph colouring from an edge list, a warp to a vertex, then balancing the colours' sizes.

A vertex takes the lowest colour that no earlier neighbour has, as soon as they all have one, so
the result is that of the sequential greedy algorithm.

Runs on a GPU, or with NUMBA_ENABLE_CUDASIM=1. An argument sets the number of vertices.
"""

import itertools
import operator
import sys

import numpy as np
from numba import cuda

import numba_ext as nx
from numba_ext import warp

UNCOLOURED = -1
WARPS_A_BLOCK = 4


@nx.jit(device=True)
def taken_colours(neighbours, colours, base):
    """Which of the 32 colours from `base` the neighbours have, as a mask."""
    taken = 0
    for n in range(cuda.laneid, neighbours.size, 32):
        offset = colours[neighbours[n]] - base
        if 0 <= offset < 32:
            taken |= 1 << offset
    return warp.reduce(taken, operator.or_)


@nx.jit
def colour_ready_vertices(starts, adjacent, colours, remaining):
    vertex = cuda.grid(1) // 32
    if vertex >= colours.size or warp.any(colours[vertex] != UNCOLOURED):
        return
    neighbours, must_wait = adjacent[starts[vertex] : starts[vertex + 1]], False
    for n in range(cuda.laneid, neighbours.size, 32):
        if neighbours[n] < vertex and colours[neighbours[n]] == UNCOLOURED:
            must_wait = True
    if warp.any(must_wait):
        return
    base, lowest = -32, -1
    while lowest < 0:
        base += 32
        lowest = warp.first(~taken_colours(neighbours, colours, base))
    if cuda.laneid == 0:
        colours[vertex] = base + lowest
        cuda.atomic.add(remaining, 0, -1)


@nx.jit(device=True)
def claim(counts, index):
    return cuda.atomic.add(counts, index, -1) > 0


@nx.jit
def shed_vertices(starts, adjacent, colours, crowded, surplus, room):
    """Vertices of one colour are never neighbours, so they can all move at once."""
    vertex = cuda.grid(1) // 32
    if vertex >= colours.size or warp.any(colours[vertex] != crowded):
        return
    neighbours = adjacent[starts[vertex] : starts[vertex + 1]]
    for base in range(0, room.size, 32):
        candidate = base + cuda.laneid
        has_room = warp.ballot(candidate < room.size and room[candidate] > 0)
        options, is_done = has_room & ~taken_colours(neighbours, colours, base), False
        while cuda.laneid == 0 and options and not is_done:
            target = base + warp.first(options)
            options &= options - 1
            if claim(room, target):
                is_done = True
                if claim(surplus, crowded):
                    colours[vertex] = target
                else:
                    cuda.atomic.add(room, target, 1)
        if warp.any(is_done):
            return


def adjacency(edges, count):
    """Each vertex's neighbours, with loops and repeated edges dropped."""
    edges = edges[edges[:, 0] != edges[:, 1]]
    both_ways = np.unique(np.concatenate([edges, edges[:, ::-1]]), axis=0)
    return np.searchsorted(both_ways[:, 0], np.arange(count + 1)), both_ways[:, 1].copy()


def colour_and_balance(starts, adjacent):
    count = starts.size - 1
    graph = cuda.to_device(starts), cuda.to_device(adjacent)
    threads, block = 32 * count, 32 * WARPS_A_BLOCK
    colours = cuda.to_device(np.full(count, UNCOLOURED))
    remaining = cuda.to_device(np.array([count]))
    while remaining.copy_to_host()[0]:
        colour_ready_vertices.forall(threads, block)(*graph, colours, remaining)
    greedy = colours.copy_to_host()

    sizes = np.bincount(greedy)
    excess = sizes - -(-count // sizes.size)
    surplus, room = cuda.to_device(excess), cuda.to_device(-excess)
    for crowded in np.flatnonzero(excess > 0):
        shed_vertices.forall(threads, block)(*graph, colours, crowded, surplus, room)
    return greedy, colours.copy_to_host()


def greedy_on_cpu(starts, adjacent):
    colours = np.full(starts.size - 1, UNCOLOURED)
    for vertex, (start, end) in enumerate(itertools.pairwise(starts)):
        taken = set(colours[adjacent[start:end]].tolist())
        colours[vertex] = next(colour for colour in itertools.count() if colour not in taken)
    return colours


def main(count=20_000):
    edges = np.random.default_rng(0).integers(count, size=(count * min(count // 12, 100), 2))
    starts, adjacent = adjacency(edges, count)
    greedy, balanced = colour_and_balance(starts, adjacent)

    np.testing.assert_array_equal(greedy, greedy_on_cpu(starts, adjacent))
    assert (balanced.repeat(np.diff(starts)) != balanced[adjacent]).all()
    before, after = np.bincount(greedy), np.bincount(balanced)
    assert after.size == before.size
    assert after.var() < before.var()
    print(f"{count:,} vertices, {before.size} colours: matches the CPU")
    print(f"sizes {before.min()} to {before.max()}, balanced to {after.min()} to {after.max()}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
