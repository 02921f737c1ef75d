"""Four of `kernel_pairs`' kernels with Python's own numbers, for `keep_float32=True`."""

import math

from numba import cuda, float32

CARELESS = {}
"""By name: the function, and the name of the pair whose arguments and C++ it shares."""


def careless(function):
    CARELESS[f"careless_{function.__name__}"] = function, function.__name__
    return function


@careless
def matmul_tiled(a, b, c):
    sa = cuda.shared.array((16, 16), float32)
    sb = cuda.shared.array((16, 16), float32)
    tx, ty = cuda.threadIdx.x, cuda.threadIdx.y
    col, row = cuda.grid(2)
    m, k = a.shape
    n = b.shape[1]
    acc = 0.0
    for t in range((k + 15) // 16):
        sa[ty, tx] = a[row, t * 16 + tx] if row < m and t * 16 + tx < k else 0.0
        sb[ty, tx] = b[t * 16 + ty, col] if col < n and t * 16 + ty < k else 0.0
        cuda.syncthreads()
        for j in range(16):
            acc += sa[ty, j] * sb[j, tx]
        cuda.syncthreads()
    if row < m and col < n:
        c[row, col] = acc


@careless
def nbody(bodies, out):
    tile = cuda.shared.array((128, 4), float32)
    t, i = cuda.threadIdx.x, cuda.grid(1)
    x, y, z = bodies[i, 0], bodies[i, 1], bodies[i, 2]
    ax = ay = az = 0.0
    for start in range(0, bodies.shape[0], 128):
        for c in range(4):
            tile[t, c] = bodies[start + t, c]
        cuda.syncthreads()
        for j in range(128):
            dx, dy, dz = tile[j, 0] - x, tile[j, 1] - y, tile[j, 2] - z
            inverse = 1.0 / math.sqrt(dx * dx + dy * dy + dz * dz + 0.01)
            s = tile[j, 3] * inverse * inverse * inverse
            ax += dx * s
            ay += dy * s
            az += dz * s
        cuda.syncthreads()
    out[i, 0], out[i, 1], out[i, 2] = ax, ay, az


@cuda.jit(device=True)
def normal_cdf(d):
    k = 1.0 / (1.0 + 0.2316419 * abs(d))
    series = k * (
        0.31938153 + k * (-0.356563782 + k * (1.781477937 + k * (-1.821255978 + k * 1.330274429)))
    )
    tail = 0.39894228 * math.exp(-0.5 * d * d) * series
    return 1.0 - tail if d > 0 else tail


@careless
def black_scholes(spot, strike, years, r, v, call):
    i = cuda.grid(1)
    if i < call.size:
        s, x, t = spot[i], strike[i], years[i]
        spread = v * math.sqrt(t)
        d1 = (math.log(s / x) + (r + 0.5 * v * v) * t) / spread
        call[i] = s * normal_cdf(d1) - x * math.exp(-r * t) * normal_cdf(d1 - spread)


@careless
def mandelbrot(step, limit, out):
    x, y = cuda.grid(2)
    if y >= out.shape[0] or x >= out.shape[1]:
        return
    cr, ci = x * step - 2.0, y * step - 1.5
    zr = zi = 0.0
    n = 0
    while n < limit and zr * zr + zi * zi <= 4.0:
        zr, zi = zr * zr - zi * zi + cr, 2.0 * zr * zi + ci
        n += 1
    out[y, x] = n
