"""Three ways to take the top K of each row in Triton, for sorting.py."""

import triton
import triton.language as tl


@triton.jit
def _ordered(bits):
    """Turns a float's bits into an integer that compares alike, and back."""
    return bits ^ (bits >> 31 & 0x7FFFFFFF)


@triton.jit
def by_argmax(x, values, columns, K: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    places, ranks = tl.arange(0, WIDTH)[None, :], tl.arange(0, K)[None, :]
    held = tl.load(x + rows * WIDTH + places)
    best, found = tl.zeros((ROWS, K), tl.float32), tl.zeros((ROWS, K), tl.int32)
    for rank in tl.static_range(K):
        value, place = tl.max(held, 1, return_indices=True, keep_dims=True)
        best, found = tl.where(ranks == rank, value, best), tl.where(ranks == rank, place, found)
        held = tl.where(places == place, -float("inf"), held)
    tl.store(values + rows * K + ranks, best)
    tl.store(columns + rows * K + ranks, found)


@triton.jit
def by_integers(x, values, columns, K: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr):
    """A maximum and then a minimum, both of integers, which a warp has an instruction for."""
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    places, ranks = tl.arange(0, WIDTH)[None, :], tl.arange(0, K)[None, :]
    held = _ordered(tl.load(x + rows * WIDTH + places).to(tl.int32, bitcast=True))
    best, found = tl.zeros((ROWS, K), tl.int32), tl.zeros((ROWS, K), tl.int32)
    for rank in tl.static_range(K):
        value = tl.max(held, 1, keep_dims=True)
        place = tl.min(tl.where(held == value, places, WIDTH), 1, keep_dims=True)
        best, found = tl.where(ranks == rank, value, best), tl.where(ranks == rank, place, found)
        held = tl.where(places == place, -(2**31), held)
    tl.store(values + rows * K + ranks, _ordered(best).to(tl.float32, bitcast=True))
    tl.store(columns + rows * K + ranks, found)


@triton.jit
def by_topk(x, values, columns, K: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    places, ranks = tl.arange(0, WIDTH)[None, :], tl.arange(0, K)[None, :]
    held = _ordered(tl.load(x + rows * WIDTH + places).to(tl.int32, bitcast=True))
    best = tl.topk(held.to(tl.int64) << 32 | places, K)
    bits = _ordered((best >> 32).to(tl.int32))
    tl.store(values + rows * K + ranks, bits.to(tl.float32, bitcast=True))
    tl.store(columns + rows * K + ranks, best.to(tl.int32))


TUNINGS = [
    (by_argmax, 1, 1),
    (by_topk, 1, 1),
    *((by_integers, rows, warps) for rows, warps in ((1, 1), (2, 1), (4, 1), (8, 4))),
]
"""A kernel, the rows in a program, and its warps. More warps split rows, which takes barriers."""
