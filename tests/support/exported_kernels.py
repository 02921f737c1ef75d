"""Kernels with every kind of parameter and option. tests/aot/host.cpp launches the same ones."""

import collections
import enum

import numpy as np
from numba import cuda, from_dtype, typeof
from numba.cuda import types

import numba_ext as nx
from numba_ext import block, warp

Range = collections.namedtuple("Range", "low default")
PARTICLE = np.dtype([("tag", "u1"), ("mass", "f8"), ("at", "f4", 3)], align=True)
TABLE = np.arange(8, dtype=np.float32) ** 2
TWO_SECONDS = np.timedelta64(2, "s")
OUT = types.float64[::1]


class Colour(enum.IntEnum):
    RED = 5


SOURCE = """
__device__ float offset = 0.5f;
extern "C" __device__ __noinline__ float curve(float x) { return x * x + offset; }
"""
# Real LTO-IR, for the oldest GPU that the tests export for.
ltoir = nx.Library.from_bytes(nx.Library.from_source(SOURCE).to_ltoir("sm_75"))
curve = ltoir.declare("curve", "float32(float32)")
# The same symbols, and other code.
other = nx.Library.from_source(SOURCE.replace("0.5f", "8")).declare("curve", "float32(float32)")


@nx.jit
def numbers(out, a, b, c, d, e, f, g, h, i, j, k, m, n, o, p, q, r):
    out[0], out[1], out[2], out[3], out[4], out[5] = a, b, c, d, e, f
    out[6], out[7], out[8], out[9], out[10], out[11] = g, h, i, j, np.float32(k), m
    out[12], out[13], out[14], out[15], out[16] = n, o.real, o.imag, p.real, p.imag
    out[17], out[18] = q == Colour.RED, r / TWO_SECONDS


@nx.jit
def arrays(out, rows, columns, strided, scalar, halves, flags, empty):
    out[0], out[1], out[2], out[3] = rows[1, 2], columns[1, 2], strided[1, 0, 1], scalar[()]
    out[4], out[5], out[6] = rows.size + 100 * strided.shape[2], strided.itemsize, empty.size
    out[7], out[8], out[9] = halves[1], flags[1], TABLE[rows.shape[0]]


@nx.jit
def nested(out, pair, nothing, bounds, pointer, particle, particles):
    out[0], out[1], out[2], out[3] = pair[0], pair[1][0][1], pair[1][2].imag, pointer[3]
    out[4], out[5], out[6] = bounds.low, bounds.default, particle.mass + particles[1].at[2]


@nx.jit(launch_bounds=64)
def collectives(out, x):
    i = cuda.threadIdx.x
    value = curve(x[i])
    out[i] = warp.sum(value) + block.inclusive_scan(value) + warp.shfl_xor(np.int8(i), 3)


def arithmetic(out, x):
    i = cuda.threadIdx.x
    half = np.float16(x[i])
    out[i] = x[i] * x[63 - i] + other(x[i]) / x[i] + np.float32(half * half + half)


@nx.jit(shared_memory_carveout=100)
def large_shared(out):
    tile = cuda.shared.array(0, np.float64)
    i = cuda.threadIdx.x
    tile[12_000 + i] = i * i
    cuda.syncthreads()
    out[i] = tile[12_063 - i]


@nx.jit
def cooperative(out):
    tile = cuda.shared.array(0, np.float64)
    i = cuda.grid(1)
    tile[0] = 3
    out[i] = i + tile[0]
    grid = cuda.cg.this_grid()
    grid.sync()
    value = out[63 - i]
    grid.sync()
    out[i] = value


SCALARS = """boolean int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16 float32
    float64 complex64 complex128"""
RECORD = from_dtype(PARTICLE)
f32, i16 = types.float32, types.int16
KERNELS = {
    "numbers": (
        numbers,
        (
            OUT,
            *(getattr(types, name) for name in SCALARS.split()),
            *(typeof(Colour.RED), types.NPTimedelta("s")),
        ),
    ),
    "arrays": (
        arrays,
        (
            *(OUT, types.Array(f32, 2, "C", readonly=True), f32[::1, :], i16[:, :, :]),
            *(types.Array(f32, 0, "C"), types.float16[::1], types.boolean[::1], f32[::1]),
        ),
    ),
    "nested": (
        nested,
        (
            *(OUT, types.Tuple([types.int8, types.Tuple([f32[::1], types.none, types.complex64])])),
            *(types.none, typeof(Range(np.int16(1), 2.5)), types.CPointer(f32), RECORD, RECORD[:]),
        ),
    ),
    "collectives": (collectives, (OUT, f32[::1])),
    "plain": (nx.jit(arithmetic, max_registers=32, lineinfo=True), (OUT, f32[::1])),
    "fast": (nx.jit(arithmetic, fastmath=True), (OUT, f32[::1])),
    "exact": (nx.jit(arithmetic, fma=False), (OUT, f32[::1])),
    "large_shared": (large_shared, (OUT,)),
    "cooperative": (cooperative, (OUT,)),
    "idle": (lambda: None, ()),
}
