"""The Python half of kernels.py's pairs, written as people write them. kernels.cu has the C++."""

import math
from collections.abc import Callable
from typing import NamedTuple

import cupy
import numpy as np
from numba import cuda, float32, int32, uint32, uint64


class Pair(NamedTuple):
    function: Callable
    grid: tuple[int, ...]
    block: tuple[int, ...]
    make: Callable
    """Gives the arguments, whose last is the output, and the sizes that C++ takes after them."""
    tolerance: float
    """Of the mean error, over the mean size of C++'s result."""


PAIRS = {}


def pair(grid, block, make, tolerance=1e-5):
    def add(function):
        PAIRS[function.__name__] = Pair(function, grid, block, make, tolerance)
        return function

    return add


def uniform(*shape, low=0.0, high=1.0):
    return low + (high - low) * cupy.random.random(shape, dtype=np.float32)


def zeros(*shape, dtype=np.float32):
    return cupy.zeros(shape, dtype)


@pair((2112,), (256,), lambda: ([np.float32(1.5), uniform(2**26), uniform(2**26)], [2**26]))
def saxpy(a, x, y):
    for i in range(cuda.grid(1), x.size, cuda.gridsize(1)):
        y[i] = a * x[i] + y[i]


@pair((256, 1024), (32, 8), lambda: ([uniform(8192, 8192), zeros(8192, 8192)], [8192, 8192]))
def stencil2d(u, out):
    j, i = cuda.grid(2)
    h, w = u.shape
    if 1 <= i < h - 1 and 1 <= j < w - 1:
        out[i, j] = float32(0.2) * (u[i, j] + u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])


@pair(
    (16, 128, 128),
    (32, 4, 2),
    lambda: ([uniform(256, 512, 512), zeros(256, 512, 512)], [256, 512, 512]),
)
def stencil3d(u, out):
    x, y, z = cuda.grid(3)
    depth, height, width = u.shape
    if 0 < x < width - 1 and 0 < y < height - 1 and 0 < z < depth - 1:
        around = (
            u[z, y, x - 1]
            + u[z, y, x + 1]
            + u[z, y - 1, x]
            + u[z, y + 1, x]
            + u[z - 1, y, x]
            + u[z + 1, y, x]
        )
        out[z, y, x] = float32(0.4) * u[z, y, x] + float32(0.1) * around


@pair((256, 256), (32, 8), lambda: ([uniform(8192, 8192), zeros(8192, 8192)], [8192, 8192]))
def transpose(a, out):
    tile = cuda.shared.array((32, 33), float32)
    tx, ty = cuda.threadIdx.x, cuda.threadIdx.y
    h, w = a.shape
    x, y = cuda.blockIdx.x * 32 + tx, cuda.blockIdx.y * 32 + ty
    for j in range(0, 32, 8):
        if x < w and y + j < h:
            tile[ty + j, tx] = a[y + j, x]
    cuda.syncthreads()
    x, y = cuda.blockIdx.y * 32 + tx, cuda.blockIdx.x * 32 + ty
    for j in range(0, 32, 8):
        if x < h and y + j < w:
            out[y + j, x] = tile[tx, ty + j]


def matrices(n):
    return lambda: ([uniform(n, n), uniform(n, n), zeros(n, n)], [n, n, n])


@pair((96, 96), (16, 16), matrices(1536))
def matmul_tiled(a, b, c):
    sa = cuda.shared.array((16, 16), float32)
    sb = cuda.shared.array((16, 16), float32)
    tx, ty = cuda.threadIdx.x, cuda.threadIdx.y
    col, row = cuda.grid(2)
    m, k = a.shape
    n = b.shape[1]
    acc = float32(0)
    for t in range((k + 15) // 16):
        sa[ty, tx] = a[row, t * 16 + tx] if row < m and t * 16 + tx < k else float32(0)
        sb[ty, tx] = b[t * 16 + ty, col] if col < n and t * 16 + ty < k else float32(0)
        cuda.syncthreads()
        for j in range(16):
            acc += sa[ty, j] * sb[j, tx]
        cuda.syncthreads()
    if row < m and col < n:
        c[row, col] = acc


@pair((16, 16), (256,), matrices(2048))
def matmul_registers(a, b, c):
    sa = cuda.shared.array((8, 128), float32)
    sb = cuda.shared.array((8, 128), float32)
    acc = cuda.local.array((8, 8), float32)
    ra = cuda.local.array(8, float32)
    rb = cuda.local.array(8, float32)
    t = cuda.threadIdx.x
    tx, ty = t % 16, t // 16
    row0, col0 = cuda.blockIdx.y * 128, cuda.blockIdx.x * 128
    for i in range(8):
        for j in range(8):
            acc[i, j] = 0
    for k0 in range(0, a.shape[1], 8):
        for i in range(4):
            e = t + i * 256
            sa[e % 8, e // 8] = a[row0 + e // 8, k0 + e % 8]
            sb[e // 128, e % 128] = b[k0 + e // 128, col0 + e % 128]
        cuda.syncthreads()
        for p in range(8):
            for i in range(8):
                ra[i] = sa[p, ty * 8 + i]
                rb[i] = sb[p, tx * 8 + i]
            for i in range(8):
                for j in range(8):
                    acc[i, j] += ra[i] * rb[j]
        cuda.syncthreads()
    for i in range(8):
        for j in range(8):
            c[row0 + ty * 8 + i, col0 + tx * 8 + j] = acc[i, j]


@pair(
    (128, 512),
    (32, 8),
    lambda: ([uniform(4096, 4096), uniform(7, 7), zeros(4096, 4096)], [4096, 4096, 7, 7]),
)
def convolve(image, weights, out):
    x, y = cuda.grid(2)
    h, w = image.shape
    kh, kw = weights.shape
    if y >= h or x >= w:
        return
    acc = float32(0)
    for i in range(kh):
        for j in range(kw):
            yy, xx = y + i - kh // 2, x + j - kw // 2
            if 0 <= yy < h and 0 <= xx < w:
                acc += weights[i, j] * image[yy, xx]
    out[y, x] = acc


@pair((264,), (128,), lambda: ([uniform(33792, 4), zeros(33792, 3)], [33792]))
def nbody(bodies, out):
    tile = cuda.shared.array((128, 4), float32)
    t, i = cuda.threadIdx.x, cuda.grid(1)
    x, y, z = bodies[i, 0], bodies[i, 1], bodies[i, 2]
    ax = ay = az = float32(0)
    for start in range(0, bodies.shape[0], 128):
        for c in range(4):
            tile[t, c] = bodies[start + t, c]
        cuda.syncthreads()
        for j in range(128):
            dx, dy, dz = tile[j, 0] - x, tile[j, 1] - y, tile[j, 2] - z
            inverse = float32(1) / math.sqrt(dx * dx + dy * dy + dz * dz + float32(0.01))
            s = tile[j, 3] * inverse * inverse * inverse
            ax += dx * s
            ay += dy * s
            az += dz * s
        cuda.syncthreads()
    out[i, 0], out[i, 1], out[i, 2] = ax, ay, az


def banded_matrix(rows=2**22):
    """Rows of 3 to 11 entries, each within 64 columns of the diagonal."""
    starts = zeros(rows + 1, dtype=np.int32)
    starts[1:] = cupy.cumsum(cupy.random.randint(3, 12, rows))
    count = int(starts[-1])
    row_of = cupy.searchsorted(starts, cupy.arange(count, dtype=np.int32), side="right") - 1
    columns = ((row_of + cupy.random.randint(-64, 65, count)) % rows).astype(np.int32)
    return [starts, columns, uniform(count), uniform(rows), zeros(rows)], [rows]


@pair((2**14,), (256,), banded_matrix)
def spmv(starts, columns, values, x, y):
    row = cuda.grid(1)
    if row < y.size:
        acc = float32(0)
        for k in range(starts[row], starts[row + 1]):
            acc += values[k] * x[columns[k]]
        y[row] = acc


@pair(
    (1056,),
    (256,),
    lambda: ([uniform(2**27, high=255).astype(np.uint8), zeros(256, dtype=np.int32)], [2**27]),
    tolerance=0,
)
def histogram(data, counts):
    bins = cuda.shared.array(256, int32)
    for b in range(cuda.threadIdx.x, 256, cuda.blockDim.x):
        bins[b] = 0
    cuda.syncthreads()
    for i in range(cuda.grid(1), data.size, cuda.gridsize(1)):
        cuda.atomic.add(bins, data[i], 1)
    cuda.syncthreads()
    for b in range(cuda.threadIdx.x, 256, cuda.blockDim.x):
        cuda.atomic.add(counts, b, bins[b])


@cuda.jit(device=True)
def normal_cdf(d):
    k = float32(1) / (float32(1) + float32(0.2316419) * abs(d))
    series = k * (
        float32(0.31938153)
        + k
        * (
            float32(-0.356563782)
            + k * (float32(1.781477937) + k * (float32(-1.821255978) + k * float32(1.330274429)))
        )
    )
    tail = float32(0.39894228) * math.exp(float32(-0.5) * d * d) * series
    return float32(1) - tail if d > 0 else tail


def options(n=2**25):
    arrays = [
        uniform(n, low=5, high=30),
        uniform(n, low=1, high=100),
        uniform(n, low=0.25, high=10),
    ]
    return [*arrays, np.float32(0.02), np.float32(0.3), zeros(n)], [n]


@pair((2**17,), (256,), options)
def black_scholes(spot, strike, years, r, v, call):
    i = cuda.grid(1)
    if i < call.size:
        s, x, t = spot[i], strike[i], years[i]
        spread = v * math.sqrt(t)
        d1 = (math.log(s / x) + (r + float32(0.5) * v * v) * t) / spread
        call[i] = s * normal_cdf(d1) - x * math.exp(-r * t) * normal_cdf(d1 - spread)


@pair(
    (256, 256),
    (16, 16),
    lambda: (
        [np.float32(3 / 4096), np.int32(256), zeros(4096, 4096, dtype=np.int32)],
        [4096, 4096],
    ),
    tolerance=2e-3,
)
def mandelbrot(step, limit, out):
    x, y = cuda.grid(2)
    if y >= out.shape[0] or x >= out.shape[1]:
        return
    cr, ci = float32(x) * step - float32(2), float32(y) * step - float32(1.5)
    zr = zi = float32(0)
    n = 0
    while n < limit and zr * zr + zi * zi <= float32(4):
        zr, zi = zr * zr - zi * zi + cr, float32(2) * zr * zi + ci
        n += 1
    out[y, x] = n


@pair(
    (2**17,),
    (256,),
    lambda: ([uniform(16, 32, 128, 128), zeros(16, 32, 256, 256)], [16, 32, 256, 256]),
    tolerance=0,
)
def upsample(a, out):
    i = cuda.grid(1)
    _, channels, h, w = out.shape
    if i < out.size:
        x, y, c, n = i % w, i // w % h, i // (w * h) % channels, i // (w * h * channels)
        out[n, c, y, x] = a[n, c, y // 2, x // 2]


@pair(
    (64, 256),
    (32, 8),
    lambda: ([uniform(2048, 64), uniform(64, 2048), zeros(2048, 2048)], [2048, 2048, 64]),
)
def distances(a, b, out):
    j, i = cuda.grid(2)
    if i < out.shape[0] and j < out.shape[1]:
        out[i, j] = 0
        for k in range(a.shape[1]):
            difference = a[i, k] - b[k, j]
            out[i, j] += difference * difference


def integers(*shape, high, dtype=np.int32):
    return cupy.random.randint(0, high, shape).astype(dtype)


@cuda.jit(device=True)
def clamp(value, low, high):
    return min(max(value, low), high)


@cuda.jit(device=True)
def pixel(image, y, x):
    return image[clamp(y, 0, image.shape[0] - 1), clamp(x, 0, image.shape[1] - 1)]


@cuda.jit(device=True)
def row_mean(image, y, x, radius):
    total = float32(0)
    for dx in range(-radius, radius + 1):
        total += pixel(image, y, x + dx)
    return total / float32(2 * radius + 1)


@pair((128, 512), (32, 8), lambda: ([uniform(4096, 4096), zeros(4096, 4096)], [4096, 4096]))
def blur_with_helpers(image, out):
    x, y = cuda.grid(2)
    if y < out.shape[0] and x < out.shape[1]:
        total = float32(0)
        for dy in range(-2, 3):
            total += row_mean(image, y + dy, x, 2)
        out[y, x] = total / float32(5)


def cells():
    return [integers(8192, 8192, high=2, dtype=np.uint8), zeros(8192, 8192, dtype=np.uint8)], [
        8192,
        8192,
    ]


@pair((256, 1024), (32, 8), cells, tolerance=0)
def life(board, out):
    j, i = cuda.grid(2)
    n, m = board.shape
    if i < n and j < m:
        alive = 0
        for di in range(-1, 2):
            for dj in range(-1, 2):
                if di != 0 or dj != 0:
                    alive += board[(i + di + n) % n, (j + dj + m) % m]
        out[i, j] = alive == 3 or (alive == 2 and board[i, j] == 1)


@pair((2**17,), (256,), lambda: ([uniform(2**25), 256, 256, 512, zeros(2**25)], []))
def periodic_flat(u, nz, ny, nx, out):
    i = cuda.grid(1)
    if i >= nx * ny * nz:
        return
    x, y, z = i % nx, (i // nx) % ny, i // (nx * ny)
    total = u[(z * ny + y) * nx + (x + 1) % nx] + u[(z * ny + y) * nx + (x - 1) % nx]
    total += u[(z * ny + (y + 1) % ny) * nx + x] + u[(z * ny + (y - 1) % ny) * nx + x]
    total += u[((z + 1) % nz * ny + y) * nx + x] + u[((z - 1) % nz * ny + y) * nx + x]
    out[i] = total - float32(6) * u[i]


@pair(
    (32, 128),
    (32, 8),
    lambda: ([uniform(2**20), uniform(2**20), 1024, 1024, 1024, zeros(2**20)], []),
)
def matmul_flat(a, b, m, n, k, c):
    col, row = cuda.grid(2)
    if row < m and col < n:
        total = float32(0)
        for p in range(k):
            total += a[row * k + p] * b[p * n + col]
        c[row * n + col] = total


@cuda.jit(device=True)
def scramble(h):
    h = uint32((h ^ (h >> 16)) * 0x7FEB352D)
    h = uint32((h ^ (h >> 15)) * 0x846CA68B)
    return uint32(h ^ (h >> 16))


@pair(
    (2**16,),
    (256,),
    lambda: (
        [integers(2**24, high=2**31, dtype=np.uint32), 32, zeros(2**24, dtype=np.uint32)],
        [2**24],
    ),
    tolerance=0,
)
def hash_rounds(keys, rounds, out):
    i = cuda.grid(1)
    if i < keys.size:
        h = keys[i]
        for r in range(rounds):
            h = scramble(uint32(h + r))
        out[i] = h


def hash_table():
    table = integers(2**18, high=2**20) * (uniform(2**18) < 0.7)
    return [table, integers(2**24, high=2**20), zeros(2**24, dtype=np.int32)], [2**18, 2**24]


@pair((2**16,), (256,), hash_table, tolerance=0)
def probe_table(table, keys, out):
    i = cuda.grid(1)
    if i < keys.size:
        key = keys[i]
        slot = int32((uint64(key) * uint64(0x9E3779B97F4A7C15)) >> uint64(40)) % table.size
        while table[slot] != 0 and table[slot] != key:
            slot = (slot + 1) % table.size
        out[i] = slot


PARTICLE = np.dtype([(name, "f4") for name in ("x", "y", "z", "charge")], align=True)


def particles(count=16384):
    return [uniform(count, 4).ravel().view(PARTICLE), zeros(count)], [count]


@pair((128,), (128,), particles)
def potential_of_records(bodies, out):
    i = cuda.grid(1)
    if i < bodies.size:
        own, total = bodies[i], float32(0)
        for other in bodies:
            dx, dy, dz = other.x - own.x, other.y - own.y, other.z - own.z
            total += other.charge / (dx * dx + dy * dy + dz * dz + float32(1))
        out[i] = total


@pair(
    (2**16,),
    (256,),
    lambda: (
        [cupy.sort(uniform(4096)), uniform(2**24), zeros(2**24, dtype=np.int32)],
        [4096, 2**24],
    ),
    tolerance=0,
)
def binary_search(edges, values, out):
    i = cuda.grid(1)
    if i < values.size:
        low, high = 0, edges.size
        while low < high:
            middle = (low + high) // 2
            if edges[middle] < values[i]:
                low = middle + 1
            else:
                high = middle
        out[i] = low


@pair((2**17,), (256,), lambda: ([uniform(2**25), 3, zeros(2**25)], [2**25]))
def window_maximum(x, radius, out):
    i = cuda.grid(1)
    if i < x.size:
        best = x[i]
        for j in range(max(0, i - radius), min(x.size, i + radius + 1)):
            if x[j] > best:
                best = x[j]
        out[i] = best


@cuda.jit(device=True)
def squared_distance(p, q):
    total = float32(0)
    for d in range(len(p)):
        total += (p[d] - q[d]) * (p[d] - q[d])
    return total


@pair(
    (2**13,),
    (256,),
    lambda: ([uniform(2**21, 3), uniform(64, 3), zeros(2**21, dtype=np.int32)], [2**21, 64, 3]),
    tolerance=1e-4,
)
def nearest_centre(points, centres, out):
    i = cuda.grid(1)
    if i < len(points):
        best, nearest = float32(math.inf), -1
        for c in range(len(centres)):
            distance = squared_distance(points[i], centres[c])
            if distance < best:
                best, nearest = distance, c
        out[i] = nearest


@pair((2**16,), (256,), lambda: ([uniform(2**16, 512), zeros(2**16)], [512]))
def row_sums_by_tree(x, out):
    partial = cuda.shared.array(256, float32)
    t, row = cuda.threadIdx.x, cuda.blockIdx.x
    total, j = float32(0), t
    while j < x.shape[1]:
        total += x[row, j]
        j += cuda.blockDim.x
    partial[t] = total
    cuda.syncthreads()
    step = cuda.blockDim.x // 2
    while step > 0:
        if t < step:
            partial[t] += partial[t + step]
        cuda.syncthreads()
        step //= 2
    if t == 0:
        out[row] = partial[0]


@pair((2**14,), (256,), lambda: ([uniform(2**22), zeros(2**22)], []), tolerance=0)
def bitonic_sort(x, out):
    keys = cuda.shared.array(256, float32)
    t = cuda.threadIdx.x
    keys[t] = x[cuda.grid(1)]
    cuda.syncthreads()
    size = 2
    while size <= cuda.blockDim.x:
        gap = size // 2
        while gap > 0:
            partner = t ^ gap
            if partner > t and (keys[t] > keys[partner]) == (t & size == 0):
                keys[t], keys[partner] = keys[partner], keys[t]
            cuda.syncthreads()
            gap //= 2
        size *= 2
    out[cuda.grid(1)] = keys[t]


@pair((2**12,), (256,), lambda: ([uniform(2**20, 16), uniform(16), zeros(2**20)], [2**20, 16]))
def zipped_dot(a, w, out):
    i = cuda.grid(1)
    if i < out.size:
        total = float32(0)
        for p, q in zip(a[i], w):  # noqa: B905 (Numba's zip has no `strict`)
            total += p * q
        out[i] = total


@pair((2**15,), (256,), lambda: ([uniform(2**23 + 31), uniform(32), zeros(2**23)], [32, 2**23]))
def sliced_fir(x, taps, out):
    i = cuda.grid(1)
    if i < out.size:
        window = x[i : i + taps.size]
        total = float32(0)
        for k, v in enumerate(window):
            total += v * taps[k]
        out[i] = total


@pair(
    (2, 8, 256),
    (32, 8, 1),
    lambda: (
        [uniform(8, 16, 64, 64), uniform(32, 16, 3, 3), zeros(8, 32, 64, 64)],
        [16, 64, 64, 32, 3],
    ),
)
def conv_layer(x, w, out):
    j, i, z = cuda.grid(3)
    n, o = divmod(z, w.shape[0])
    _, channels, height, width = x.shape
    k = w.shape[2]
    if i < height and j < width:
        total = float32(0)
        for c in range(channels):
            for p in range(k):
                for q in range(k):
                    ii, jj = i + p - k // 2, j + q - k // 2
                    if 0 <= ii < height and 0 <= jj < width:
                        total += x[n, c, ii, jj] * w[o, c, p, q]
        out[n, o, i, j] = total


@pair((2**16,), (256,), lambda: ([uniform(256, 256, 256), zeros(256, 256, 256)], [256, 256, 256]))
def periodic3d(u, out):
    n = cuda.grid(1)
    nz, ny, nx = u.shape
    z, rest = divmod(n, ny * nx)
    y, x = divmod(rest, nx)
    if z < nz:
        total = float32(0)
        for dz, dy, dx in ((1, 0, 0), (-1, 0, 0), (0, 1, 0), (0, -1, 0), (0, 0, 1), (0, 0, -1)):
            total += u[(z + dz) % nz, (y + dy) % ny, (x + dx) % nx]
        out[z, y, x] = total


@pair((2**12,), (256,), lambda: ([zeros(2**20, dtype=np.int32)], [2**20]), tolerance=0)
def is_prime(out):
    n = cuda.grid(1)
    if n < out.size:
        prime, d = n > 1, 2
        while d * d <= n:
            if n % d == 0:
                prime = False
                break
            d += 1
        out[n] = prime


@pair((2**9,), (256,), lambda: ([uniform(256, 2**17), zeros(2**17), zeros(2**17)], [256, 2**17]))
def column_moments(x, first, second):
    j = cuda.grid(1)
    if j < x.shape[1]:
        for i in range(x.shape[0]):
            first[j] += x[i, j]
            second[j] += x[i, j] * x[i, j]


def sequences(*scores, count=2**18, length=48):
    words, query = (integers(*shape, high=4, dtype=np.uint8) for shape in [(count, 16), (length,)])
    return [words, query, *scores, zeros(count, dtype=np.int32)], [count, length]


@pair((2**10,), (256,), sequences, tolerance=0)
def edit_distance(words, query, out):
    i = cuda.grid(1)
    if i >= words.shape[0]:
        return
    row = cuda.local.array(17, int32)
    for j in range(17):
        row[j] = j
    for k in range(query.size):
        diagonal = row[0]
        row[0] = k + 1
        for j in range(1, 17):
            cost = 0 if words[i, j - 1] == query[k] else 1
            best = min(row[j] + 1, row[j - 1] + 1, diagonal + cost)
            diagonal = row[j]
            row[j] = best
    out[i] = row[16]


@pair((2**10,), (256,), lambda: sequences(2, 1, 2), tolerance=0)
def local_alignment(words, query, match, mismatch, gap, out):
    i = cuda.grid(1)
    if i >= words.shape[0]:
        return
    row = cuda.local.array(17, int32)
    for j in range(17):
        row[j] = 0
    highest = 0
    for k in range(query.size):
        diagonal = row[0]
        for j in range(1, 17):
            score = match if words[i, j - 1] == query[k] else -mismatch
            best = max(0, diagonal + score, row[j] - gap, row[j - 1] - gap)
            diagonal = row[j]
            row[j] = best
            highest = max(highest, row[j])
    out[i] = highest


def roads(n=1024):
    a, b = integers(n, n, high=1000), integers(n, n, high=1000)
    return [a, b, zeros(n, n, dtype=np.int32)], [n]


@pair((32, 128), (32, 8), roads, tolerance=0)
def min_plus(a, b, out):
    j, i = cuda.grid(2)
    n = a.shape[0]
    if i < n and j < n:
        best = a[i, j]
        for k in range(n):
            best = min(best, a[i, k] + b[k, j])
        out[i, j] = best


def fractions(n=2**23):
    return [integers(n, high=2**30), integers(n, high=2**30), zeros(n, dtype=np.int32)], [n]


@pair((2**15,), (256,), fractions, tolerance=0)
def euclid(x, y, out):
    i = cuda.grid(1)
    if i < out.size:
        a, b = x[i], y[i]
        while b != 0:
            a, b = b, a % b
        out[i] = a


def cell_list(side=256, n=2**20):
    cell = cupy.sort(integers(n, high=side * side))
    starts = cupy.searchsorted(cell, cupy.arange(side * side + 1)).astype(np.int32)
    x, y = ((part + uniform(n, high=0.99)).astype(np.float32) for part in divmod(cell, side)[::-1])
    return [x, y, starts, side, zeros(n)], [n]


@pair((2**12,), (256,), cell_list)
def density_by_cells(x, y, starts, side, out):
    i = cuda.grid(1)
    if i >= x.size:
        return
    column, row = int32(x[i]), int32(y[i])
    total = float32(0)
    for r in range(max(row - 1, 0), min(row + 2, side)):
        for c in range(max(column - 1, 0), min(column + 2, side)):
            cell = r * side + c
            for j in range(starts[cell], starts[cell + 1]):
                dx, dy = x[j] - x[i], y[j] - y[i]
                squared = dx * dx + dy * dy
                if squared < float32(1):
                    total += float32(1) - squared
    out[i] = total


def groups(count=2**14, n=2**21):
    group = cupy.sort(integers(n, high=count))
    starts = cupy.searchsorted(group, cupy.arange(count + 1)).astype(np.int32)
    return [uniform(n), group, starts, zeros(n, dtype=np.int32)], [n]


@pair((2**13,), (256,), groups, tolerance=0)
def nearest_in_group(x, group, starts, out):
    i = cuda.grid(1)
    if i < x.size:
        best, nearest = float32(math.inf), -1
        for j in range(starts[group[i]], starts[group[i] + 1]):
            distance = abs(x[j] - x[i])
            if j != i and distance < best:
                best, nearest = distance, j
        out[i] = nearest


def tridiagonal(n=32, count=2**19):
    lower, upper, right = (uniform(n, count) for _ in range(3))
    return [lower, uniform(n, count, low=3, high=4), upper, right, zeros(n, count)], [n, count]


@pair((2**11,), (256,), tridiagonal)
def thomas(lower, middle, upper, right, out):
    s = cuda.grid(1)
    n, count = middle.shape
    if s >= count:
        return
    c, d = cuda.local.array(32, float32), cuda.local.array(32, float32)
    c[0], d[0] = upper[0, s] / middle[0, s], right[0, s] / middle[0, s]
    for i in range(1, n):
        pivot = middle[i, s] - lower[i, s] * c[i - 1]
        c[i] = upper[i, s] / pivot
        d[i] = (right[i, s] - lower[i, s] * d[i - 1]) / pivot
    x = d[n - 1]
    out[n - 1, s] = x
    for i in range(n - 2, -1, -1):
        x = d[i] - c[i] * x
        out[i, s] = x


def stereo_images(side=1024):
    left, right = (integers(side, side, high=256, dtype=np.uint8) for _ in range(2))
    return [left, right, 32, zeros(side, side, dtype=np.int32)], [side, side]


@pair((32, 128), (32, 8), stereo_images, tolerance=0)
def disparity(left, right, shifts, out):
    x, y = cuda.grid(2)
    h, w = left.shape
    if not (2 <= y < h - 2 and shifts + 2 <= x < w - 2):
        return
    lowest, chosen = 1 << 30, 0
    for shift in range(shifts):
        cost = 0
        for dy in range(-2, 3):
            for dx in range(-2, 3):
                cost += abs(int32(left[y + dy, x + dx]) - int32(right[y + dy, x + dx - shift]))
        if cost < lowest:
            lowest, chosen = cost, shift
    out[y, x] = chosen


def messages(count=2**19, length=32):
    data = integers(count, length, high=256, dtype=np.uint8)
    return [data, zeros(count, dtype=np.uint32)], [count, length]


@pair((2**11,), (256,), messages, tolerance=0)
def crc32(data, out):
    i = cuda.grid(1)
    if i < data.shape[0]:
        crc = 0xFFFFFFFF
        for byte in data[i]:
            crc ^= byte
            for _ in range(8):
                crc = (crc >> 1) ^ 0xEDB88320 if crc & 1 else crc >> 1
        out[i] = crc ^ 0xFFFFFFFF
