"""Kernels for cuda-gdb to stop in. A comment of one word in capitals names its line."""

import collections
import enum
import sys

import numpy as np
from numba import cuda
from numba.cuda import types

import numba_ext as nx
from numba_ext import cluster, warp

BLOCKS, THREADS = 2, 64
TABLE = np.array([10, 20, 30, 40], np.int32)
POINT = np.dtype([("tag", np.int8), ("x", np.float64), ("near", np.int16, (2,))], align=True)
Pair = collections.namedtuple("Pair", "low high")


class Colour(enum.IntEnum):
    RED = 1
    GREEN = 2


sleep = nx.inline_ptx("nanosleep.u32 %0;", "void(uint32)")


@nx.jit(device=True)
def let_other_warps_finish():
    """`step` and `finish` run all warps, and stop in whichever arrives first."""
    if cuda.grid(1) // 32 == BLOCKS * THREADS // 32 - 1:
        for _ in range(200):
            sleep(1_000_000)


@nx.jit(debug=True)
def spaces(a, matrix, big, n, flag, out):
    t = cuda.threadIdx.x  # ENTRY
    tile = cuda.shared.array((2, 32), np.float32)
    dynamic = cuda.shared.array(0, np.int32)
    scratch = cuda.local.array(3, np.int16)
    table = cuda.const.array_like(TABLE)
    tile[t // 32, t % 32] = t + 100 * cuda.blockIdx.x
    dynamic[t] = -t
    for k in range(3):
        scratch[k] = t + k
    cuda.syncthreads()
    alias = a
    column = matrix[::-1, 1]
    a = a[5:]
    either = tile[1] if t % 2 else alias
    if t == 1000:
        never = 1.5
        out[0] = never
    both = (scratch, table)
    total = a[0] + tile[0, 0] + dynamic[1] + scratch[0] + table[1] + column[0] + either[0]  # FILLED
    out[cuda.grid(1)] = total + n + flag + both[1][0] + big[0]
    return  # END


@nx.jit(debug=True)
def values(points, halves, out):
    i = cuda.grid(1)
    mixed = (np.int8(7), 2.5, np.int32(9))
    point = points[1]
    z = np.complex64(complex(i, -0.5))
    half = halves[1]
    brain = types.bfloat16(1.5)
    small = np.int8(-3)
    tenth = np.float32(0.1)
    pair = Pair(i, 2.0)
    colour = Colour.GREEN
    nothing = None
    maybe = None if i % 2 else i
    changing = np.int8(5)
    total = 0
    huge = i + 2**60
    count = 5
    out[i, 0] = changing + mixed[0] + small + tenth + pair.high + colour.value  # BEFORE
    changing = complex(changing, 1)
    for k in range(count):
        total += 0.5 * k
    huge = huge / 2
    out[i, 1] = changing.imag + total + z.real + point.x + np.float32(half)  # AFTER
    out[i, 2] = count + np.float32(brain) + (nothing is None) + (maybe is None) + (huge > 0)


@nx.jit(device=True, debug=True)
def inner(row, k):
    picked = row[k]  # INNER
    return picked * 2


@nx.jit(device=True, debug=True)
def outer(grid, k):
    doubled = inner(grid[1], k)  # OUTER
    return doubled + 1


@nx.jit(debug=True)
def frames(divisor, out):
    i = cuda.grid(1)
    tile = cuda.shared.array((2, 4), np.int64)
    tile[i % 2, i // 2 % 4] = i % 8
    cuda.syncthreads()
    let_other_warps_finish()
    k = i // divisor % 4
    out[i] = outer(tile, k)  # CALL
    out[i] += warp.sum(1)  # RETURNED


@nx.jit(device=True, debug=True)
def halve(i):
    if i % 2:  # noqa: SIM108
        x = 3 * i + 1
    else:
        x = i // 2
    return x  # TWICE


@nx.jit(debug=True)
def branching(out):
    for i in range(96, 98):
        out[0] += halve(i)


@nx.jit(debug=True)
def diverging(out):
    i = cuda.grid(1)
    let_other_warps_finish()
    if cuda.laneid >= 28:
        return
    x = i * 10
    if cuda.laneid < 4:
        x = inner(out, 0) + i  # FEW
    else:
        x += 1
    cuda.syncwarp(0x0FFFFFFF)
    out[i + 1] = x


SOURCE = """extern "C" __device__ float weigh(float value, int times) {
    float weighted = value * times;
    return weighted + 1;
}
"""


def linking(library):
    weigh = library.declare("weigh", "float32(float32, int32)")

    @nx.jit(debug=True)
    def linked(out):
        i = cuda.grid(1)
        let_other_warps_finish()
        x = np.float32(i)
        y = weigh(x, 3)  # LINKED
        out[i] = y  # WEIGHED

    return linked


@nx.jit(debug=True)
def clustered(out):
    mine = cuda.shared.array(2, np.int32)
    mine[0], mine[1] = cluster.rank(), 7
    cluster.sync()
    theirs = cluster.map_shared(mine, 1 - cluster.rank())
    out[cuda.grid(1)] = theirs[0]  # MAPPED
    cluster.sync()


def run_spaces():
    a = cuda.to_device(np.arange(8, dtype=np.float32))
    matrix = cuda.to_device(np.arange(12.0).reshape(3, 4))
    big = cuda.to_device(np.arange(5000, dtype=np.int32))
    out = np.zeros(BLOCKS * THREADS)
    spaces[BLOCKS, THREADS, 0, 4 * THREADS](a, matrix, big, 42, True, out)
    return [out[97], a.copy_to_host()[5]]


def run_values():
    points = np.array([(1, 0.5, (2, 3)), (4, 1.25, (5, 6))], POINT)
    out = np.zeros((BLOCKS * THREADS, 3))
    values[BLOCKS, THREADS](points, np.array([0.5, 0.1], np.float16), out)
    return out[97]


def run_frames():
    out = np.zeros(BLOCKS * THREADS, np.int64)
    frames[BLOCKS, THREADS](3, out)
    return out[97:98]


def run_branching():
    out = np.zeros(1, np.int64)
    branching[1, 1](out)
    return out


def run_diverging():
    out = np.zeros(BLOCKS * THREADS + 1, np.int64)
    diverging[BLOCKS, THREADS](out)
    return out[97:99]


def run_linked(path):
    out = np.zeros(BLOCKS * THREADS, np.float32)
    linking(nx.Library.from_file(path))[BLOCKS, THREADS](out)
    return out[97:98]


def run_clustered():
    from cuda.core import LaunchConfig

    out = np.zeros(BLOCKS * THREADS, np.int32)
    nx.launch(0, LaunchConfig(grid=1, cluster=BLOCKS, block=THREADS), clustered, out)
    return out[97:98]


if __name__ == "__main__":
    for request in sys.argv[1:]:
        name, *arguments = request.split(":")
        print("result:", *map(float, globals()[f"run_{name}"](*arguments)), flush=True)
