"""Warp and block collectives, against NumPy, on the GPU and in the simulator."""

import functools
import operator
from collections import namedtuple

import numpy as np
import pytest
from numba import cuda
from numbers_model import (
    DTYPES,
    UFUNCS,
    assert_same_bits,
    groups,
    masks_and_widths,
    random_numbers,
    tree_scan,
)

import numba_ext as nx
from numba_ext import block, warp

pytestmark = [pytest.mark.gpu, pytest.mark.simulator]
Moments = namedtuple("Moments", "count mean squares")
BITWISE = (operator.and_, operator.or_, operator.xor)
CASES = [
    pytest.param(dtype, op, id=f"{dtype}-{op.__name__}")
    for dtype in DTYPES
    for op in UFUNCS
    if op not in BITWISE or dtype in ("bool", "int8", "uint32", "int64")
]


def multiply_unfused(a, b):
    return type(a)(complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real))


@pytest.mark.parametrize(("dtype", "op"), CASES)
def test_builtin_operators_with_any_mask_and_width(dtype, op):
    @nx.jit
    def collect(x, masks, widths, out):
        case, lane = cuda.blockIdx.x, cuda.laneid
        mask, width, value = masks[case], widths[case], x[case, lane]
        if mask >> lane & 1:
            out[case, 0, lane] = warp.reduce(value, op, mask, width)
            out[case, 1, lane] = warp.inclusive_scan(value, op, mask, width)
            out[case, 2, lane] = warp.exclusive_scan(value, op, 1, mask, width)

    rng = np.random.default_rng(4)
    masks, widths = masks_and_widths(rng)
    x = random_numbers(rng, (len(masks), 32), dtype)
    out, expected = np.zeros((2, len(masks), 3, 32), dtype)
    collect[len(masks), 32](x, masks, widths, out)

    combine = multiply_unfused if op is operator.mul and dtype.kind == "c" else UFUNCS[op]
    one = dtype.type(1)
    for values, mask, width, wanted in zip(x, masks, widths, expected, strict=True):
        for lanes in groups(mask, width):
            scan = tree_scan(values[lanes], combine)
            wanted[0, lanes], wanted[1, lanes] = scan[-1], scan
            wanted[2, lanes] = [one, *(combine(one, each) for each in scan[:-1])]
    assert_same_bits(out, expected)


@pytest.mark.parametrize("dtype", ["int8", "int32", "uint32", "uint64", "float32", "float64"])
@pytest.mark.parametrize("jit", [cuda.jit, nx.jit(debug=True)], ids=["plain", "debug"])
def test_named_collectives_with_defaults(dtype, jit):
    @jit
    def collect(x, out):
        i = cuda.threadIdx.x
        v, row = x[i], out[i]
        row[0], row[1], row[2] = warp.sum(v), warp.min(v), warp.max(v, width=8)
        row[3], row[4] = warp.inclusive_scan(v), warp.exclusive_scan(v)
        row[5], row[6], row[7] = block.sum(v), block.min(v), block.max(v)
        row[8], row[9] = block.inclusive_scan(v), block.exclusive_scan(v)

    x = np.random.default_rng(5).integers(0, 120, 96).astype(dtype)
    out = np.zeros((96, 10), dtype)
    collect[1, 96](x, out)
    warps = x.reshape(3, 32)
    in_warp, in_block = warps.cumsum(1, dtype).ravel(), x.cumsum(dtype=dtype)
    expected = [
        warps.sum(1, dtype).repeat(32),
        warps.min(1).repeat(32),
        x.reshape(-1, 8).max(1).repeat(8),
        in_warp,
        in_warp - x,
        *np.broadcast_arrays(x.sum(dtype=dtype), x.min(), x.max(), in_block, in_block - x),
    ]
    np.testing.assert_array_equal(out.T, expected)


@nx.jit(device=True)
def compose(first, then):
    """Affine maps modulo a prime, which do not commute."""
    return first[0] * then[0] % 10007, (first[1] * then[0] + then[1]) % 10007


def compose_all(maps, start=(1, 0)):
    return functools.reduce(compose.py_func, map(tuple, maps), start)


def test_an_operator_that_does_not_commute():
    @nx.jit
    def collect(x, masks, widths, out):
        case, lane = cuda.blockIdx.x, cuda.laneid
        mask, width, row = masks[case], widths[case], out[case, lane]
        if mask >> lane & 1:
            value = x[case, lane, 0], x[case, lane, 1]
            row[0], row[1] = warp.reduce(value, compose, mask, width)
            row[2], row[3] = warp.inclusive_scan(value, compose, mask, width)
            row[4], row[5] = warp.exclusive_scan(value, compose, (2, 3), mask, width)

    rng = np.random.default_rng(6)
    masks, widths = masks_and_widths(rng)
    x = rng.integers(1, 10007, (len(masks), 32, 2), np.int32)
    out = np.zeros((len(masks), 32, 6), np.int32)
    collect[len(masks), 32](x, masks, widths, out)
    for maps, mask, width, rows in zip(x, masks, widths, out, strict=True):
        for lanes in groups(mask, width):
            for n, lane in enumerate(lanes):
                assert tuple(rows[lane]) == (
                    *compose_all(maps[lanes]),
                    *compose_all(maps[lanes[: n + 1]]),
                    *compose_all(maps[lanes[:n]], (2, 3)),
                )


@nx.jit
def collect_in_block(x, out):
    i = (cuda.threadIdx.z * cuda.blockDim.y + cuda.threadIdx.y) * cuda.blockDim.x + cuda.threadIdx.x
    value, row = (x[i, 0], x[i, 1]), out[i]
    row[0], row[1] = block.reduce(value, compose)
    row[2], row[3] = block.inclusive_scan(value, compose)
    row[4], row[5] = block.exclusive_scan(value, compose, initial=(2, 3))
    row[6] = block.sum(x[i, 0])


@pytest.mark.parametrize(
    "shape",
    [1, 2, 31, 32, 33, 64, 100, 1000, 1024, (5, 7), (16, 16), (3, 5, 7), (2, 2, 64)],
    ids=str,
)
def test_blocks_of_any_shape(shape):
    size = int(np.prod(shape))
    x = np.random.default_rng(size).integers(1, 10007, (size, 2), np.int32)
    out = np.zeros((size, 7), np.int32)
    collect_in_block[1, shape](x, out)
    total, inclusive, exclusive = compose_all(x), (1, 0), (2, 3)
    for own, row in zip(x, out, strict=True):
        inclusive = compose_all([own], inclusive)
        assert tuple(row) == (*total, *inclusive, *exclusive, x[:, 0].sum())
        exclusive = compose_all([own], exclusive)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_block_collectives_for_every_type(dtype):
    @nx.jit
    def collect(x, out):
        i = cuda.threadIdx.x
        out[0, i], out[1, i] = block.sum(x[i]), block.max(x[i])

    x = random_numbers(np.random.default_rng(7), (70,), dtype)
    out = np.zeros((2, 70), dtype)
    collect[1, 70](x, out)
    for row, combine in zip(out, (np.add, np.fmax), strict=True):
        totals = [tree_scan(x[start : start + 32], combine)[-1] for start in (0, 32, 64)]
        assert_same_bits(row, np.full(70, tree_scan(totals, combine)[-1]))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_small_blocks_round_alike_on_the_gpu_and_in_the_simulator(dtype):
    @nx.jit
    def collect(x, out):
        i = cuda.threadIdx.x
        out[0, i], out[1, i] = block.sum(x[i]), block.exclusive_scan(x[i])

    x = random_numbers(np.random.default_rng(10), (160,), np.dtype(dtype))
    out = np.zeros((2, 160), dtype)
    collect[1, 160](x, out)
    # Eight threads make a segment, of two runs of four.
    low, high = x.reshape(-1, 2, 4).cumsum(2, dtype).transpose(1, 0, 2)
    through = tree_scan(low[:, 3] + high[:, 3], np.add)
    before = np.array([0, *through[:-1]], dtype)[:, None]
    low = before + low
    assert_same_bits(out[0], np.full(160, through[-1]))
    assert_same_bits(out[1], np.hstack([before, low, low[:, 3:] + high[:, :3]]).ravel())


@pytest.mark.parametrize("size", [7, 32, 64, 250, 256, 288])
def test_plain_numbers_in_blocks_of_any_size(size):
    x = np.random.default_rng(size).integers(-(2**62), 2**62, size)
    out = np.zeros((5, size), np.int64)
    collect_numbers[1, size](x, out)
    last_odd = np.maximum.accumulate(np.where(x & 1, np.arange(size), 0))
    expected = x.sum(), x.min(), np.bitwise_and.reduce(x | 5), x.cumsum() - x, x[last_odd]
    np.testing.assert_array_equal(out, np.broadcast_arrays(*expected))


@nx.jit(device=True)
def last_if_odd(earlier, later):
    return later if later & 1 else earlier


@nx.jit
def collect_numbers(x, out):
    i = cuda.threadIdx.x
    out[0, i], out[1, i] = block.sum(x[i]), block.min(x[i])
    out[2, i] = block.reduce(x[i] | 5, operator.and_)
    out[3, i], out[4, i] = block.exclusive_scan(x[i]), block.inclusive_scan(x[i], last_if_odd)


def test_block_collectives_in_a_loop_beside_the_users_shared_memory():
    @nx.jit
    def iterate(x, out):
        own = cuda.shared.array(80, np.int32)
        i = cuda.threadIdx.x
        own[i] = value = x[i]
        for _ in range(6):
            value = np.int32(
                (block.sum(value) + block.sum(value) + block.inclusive_scan(value)) % 1000
            )
        out[cuda.blockIdx.x, i] = value + own[79 - i]

    x = expected = np.arange(80, dtype=np.int32)
    for _ in range(6):
        expected = (2 * expected.sum() + expected.cumsum()) % 1000
    out = np.zeros((2, 80), np.int32)
    iterate[2, 80](x, out)
    assert (out == expected + x[::-1]).all()


def test_argmax_and_welford():
    @cuda.jit(device=True)
    def first_largest(a, b):
        return b if b[0] > a[0] else a

    @cuda.jit(device=True)
    def merge(a, b):
        count, gap = a.count + b.count, b.mean - a.mean
        squares = a.squares + b.squares + gap * gap * a.count * b.count / count
        return Moments(count, a.mean + gap * b.count / count, squares)

    @nx.jit
    def summarise(x, out):
        i = cuda.threadIdx.x
        moments = block.reduce(Moments(1, x[i], 0.0), merge)
        out[i, 0], out[i, 1] = moments.mean, moments.squares / moments.count
        out[i, 2], out[i, 3] = block.reduce((x[i], i), first_largest)[1], block.max((x[i], i))[1]

    x = np.random.default_rng(8).normal(size=90)
    x[[17, 70]] = 9
    out = np.zeros((90, 4))
    summarise[1, 90](x, out)
    np.testing.assert_allclose(out, np.tile([x.mean(), x.var(), 17, 70], (90, 1)), rtol=1e-12)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_min_and_max_ignore_nan_and_order_zeros(dtype):
    @nx.jit
    def extremes(x, out):
        case, lane = cuda.blockIdx.x, cuda.laneid
        v, row = x[case, lane], out[case, lane]
        row[0], row[1], row[2] = warp.min(v), warp.max(v), warp.max((v, lane))[0]

    x = np.full((3, 32), np.nan, dtype)
    x[0, [3, 20]], x[1, [4, 5]] = (2, -5), (-0.0, 0.0)
    out = np.zeros((3, 32, 3), dtype)
    extremes[3, 32](x, out)
    assert_same_bits(out[:2], np.array([[-5, 2, 2], [-0.0, 0.0, 0.0]])[:, None].repeat(32, 1))
    assert np.isnan(out[2]).all()


def test_lanes_agree_on_a_sum_of_products():
    """Fusing the product into the first add would round differently in the two lanes of a pair."""

    @nx.jit
    def dot(x, out):
        out[cuda.laneid] = warp.sum(x[0, cuda.laneid] * x[1, cuda.laneid])

    x, out = np.random.default_rng(9).normal(size=(2, 32)).astype("f4"), np.zeros(32, "f4")
    dot[1, 32](x, out)
    assert_same_bits(out, np.full(32, tree_scan(x[0] * x[1], np.add)[-1]))


def test_a_variable_that_python_leaves_an_int_in_some_lanes():
    @nx.jit
    def padded(x, out):
        value = x[cuda.laneid] if cuda.laneid < x.size else 0
        out[cuda.laneid] = warp.sum(value)

    out = np.zeros(32)
    padded[1, 32](np.full(5, 0.25, np.float32), out)
    assert (out == 1.25).all()


def test_an_operator_computes_small_integers_in_64_bits():
    @nx.jit(device=True)
    def times(a, b):
        return a * b % 1_000_003

    @nx.jit
    def power(x):
        x[cuda.laneid] = warp.reduce(x[cuda.laneid], times)

    x = np.full(32, 999, np.int32)
    power[1, 32](x)
    assert (x == pow(999, 32, 1_000_003)).all()


def test_tuples_add_item_by_item():
    @nx.jit
    def totals(out):
        lane = cuda.laneid
        out[lane, 0], out[lane, 1] = warp.exclusive_scan((lane, 0.5))

    out = np.zeros((32, 2))
    totals[1, 32](out)
    assert out.tolist() == [[n * (n - 1) / 2, n / 2] for n in range(32)]
