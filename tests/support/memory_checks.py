"""Seeded checks of `memory` against NumPy. `jit` decides where the kernels run."""

import numpy as np
from numba import cuda
from numbers_model import assert_same_bits, random_bits

from numba_ext import memory

SIZE = 80
FAR = [-(2**63), -(2**32), 2**32, 2**63 - 1]


def random_views(rng, count, cases=48):
    """Rows of start, stop, step and index: aligned or not, and over either end or far outside."""
    start = rng.choice([0, 0, 16, 1, 2, 3, 4], cases)
    stop = rng.choice([SIZE, SIZE, 64, 37, 17, 0], cases)
    index = rng.integers(-count - 1, np.maximum(stop - start, 0) + 2)
    index[::2] &= -16
    index[-len(FAR) :] = FAR
    return np.stack([start, stop, rng.choice([1, 1, 2, -1, -3], cases), index], 1)


def check_loads_and_stores(jit, dtype, count, streaming=False):
    @jit
    def move(x, views, fresh, loaded, stored):
        case = cuda.threadIdx.x
        start, stop, step, index = views[case, 0], views[case, 1], views[case, 2], views[case, 3]
        adjacent = memory.load(x[start:stop], index, count, x[0], streaming)
        strided = memory.load(x[start:stop][::step], index, count, streaming=streaming)
        for i in range(count):
            loaded[case, 0, i], loaded[case, 1, i] = adjacent[i], strided[i]
        memory.store(stored[case, 0][start:stop], index, memory.load(fresh, 0, count), streaming)
        memory.store(stored[case, 1][start:stop][::step], index, fresh, streaming=streaming)

    rng = np.random.default_rng(count)
    views = random_views(rng, count)
    x, fresh = random_bits(rng, SIZE, dtype), random_bits(rng, count, dtype)
    loaded = random_bits(rng, (len(views), 2, count), dtype)
    stored = random_bits(rng, (len(views), 2, SIZE), dtype)
    expected_loads, expected_stores = np.zeros_like(loaded), stored.copy()
    expected_loads[:, 0] = x[:1]
    move[1, len(views)](x, views, fresh, loaded, stored)

    for case, (start, stop, step, index) in enumerate(views.tolist()):
        for kind, stride in enumerate((1, step)):
            places = np.arange(SIZE)[start:stop][::stride]
            inside = [i for i in range(count) if 0 <= index + i < len(places)]
            places = places[[index + i for i in inside]]
            expected_loads[case, kind, inside] = x[places]
            expected_stores[case, kind, places] = fresh[inside]
    assert_same_bits(loaded, expected_loads)
    assert_same_bits(stored, expected_stores)


def check_memory_spaces(jit):
    table = np.arange(100, 110, dtype=np.int32)

    @jit
    def relay(out):
        shared, local = cuda.shared.array(10, np.int32), cuda.local.array(10, np.int32)
        for at in range(0, 12, 4):
            memory.store(shared, at, memory.load(table, at, 4))
        for at in range(0, 12, 4):
            memory.store(local, at, memory.load(shared, at, 4))
        memory.store(out, 0, memory.load(local, -2, 16, fill=-1))
        memory.store(out, np.uint64(2**64 - 1), (7, 7, 7))

    out = np.zeros(16, np.int32)
    relay[1, 1](out)
    assert out.tolist() == [-1, -1, *table, -1, -1, -1, -1]


def check_copies(jit, dtype, threads=(8, 3)):
    kind = dtype.type

    @jit
    def copy(x, views, tiles, lines):
        tile, line = cuda.shared.array((5, 48), kind), cuda.shared.array(48, kind)
        case, thread = cuda.blockIdx.x, cuda.threadIdx.x + cuda.blockDim.x * cuda.threadIdx.y
        if thread == 0:
            for j in range(48):
                line[j] = lines[case, j]
                for i in range(5):
                    tile[i, j] = tiles[case, i, j]
        cuda.syncthreads()
        top, left, right = views[case, 0], views[case, 1], views[case, 2]
        step, start, stop = views[case, 3], views[case, 4], views[case, 5]
        memory.copy_async(x[top:, left:right:step], tile[1:, start:stop])
        memory.copy_async(x[1, left:right:step], line[start:stop])
        memory.wait()
        if thread == cuda.blockDim.x * cuda.blockDim.y - 1:
            for j in range(48):
                lines[case, j] = line[j]
                for i in range(5):
                    tiles[case, i, j] = tile[i, j]

    rng, cases = np.random.default_rng(7), 20
    choices = [0, 3, 4, 6], [0, 0, 16, 4, 1], [64, 37, 21, 0], [1, 1, 1, 2], [0, 0, 16, 4, 1]
    views = np.stack([rng.choice(each, cases) for each in (*choices, [48, 48, 32, 45])], 1)
    views[:4] = (
        [0, 0, 64, 1, 0, 48],
        [4, 16, 37, 1, 16, 48],
        [3, 4, 21, 1, 4, 48],
        [0, 63, 9, -1, 0, 48],
    )
    x = random_bits(rng, (6, 64), dtype)
    tiles, lines = random_bits(rng, (cases, 5, 48), dtype), random_bits(rng, (cases, 48), dtype)
    expected_tiles, expected_lines = tiles.copy(), lines.copy()
    copy[cases, threads](x, views, tiles, lines)

    for case, (top, left, right, step, start, stop) in enumerate(views):
        for source, target in (
            (x[top:, left:right:step], expected_tiles[case, 1:, start:stop]),
            (x[1, left:right:step], expected_lines[case, start:stop]),
        ):
            common = tuple(map(slice, np.minimum(source.shape, target.shape)))
            target[...] = 0
            target[common] = source[common]
    assert_same_bits(tiles, expected_tiles)
    assert_same_bits(lines, expected_lines)
