"""Sorting, and the extremes of tuples, against NumPy, on the GPU and in the simulator."""

import ml_dtypes
import numpy as np
import pytest
from numba import cuda
from numbers_model import DTYPES, FULL, WIDTHS, assert_same_bits, groups, random_bits

import numba_ext as nx
from numba_ext import block, warp

pytestmark = [pytest.mark.gpu, pytest.mark.simulator]
EVERY_JIT = pytest.mark.parametrize(
    "jit", [nx.jit, cuda.jit, nx.jit(debug=True)], ids=["nx", "plain", "debug"]
)


def awkward_numbers(rng, shape, dtype):
    """Any bits, with many ties, both zeros and infinities, and NaNs of either sign."""
    dtype = np.dtype(dtype)
    if dtype.kind == "c":
        return awkward_numbers(rng, (*shape, 2), dtype.char.lower()).view(dtype)[..., 0]
    if dtype.kind == "b":
        return random_bits(rng, shape, dtype)
    if dtype.kind in "iu":
        special = np.array([0, 1, np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    else:
        odd_nans = np.array(
            [2 ** (8 * dtype.itemsize - n) - 1 for n in (0, 1)], f"u{dtype.itemsize}"
        )
        special = np.array([0.0, -0.0, 1, np.inf, -np.inf, np.nan]).astype(dtype)
        special = np.concatenate([special, odd_nans.view(dtype)])
    tied = special[rng.integers(len(special), size=shape)]
    return np.where(rng.random(shape) < 0.5, tied, random_bits(rng, shape, dtype))


def comparable(x, descending):
    """Numbers that NumPy sorts in the order wanted."""
    with np.errstate(invalid="ignore"):
        x = x.astype(np.float32) if x.dtype == ml_dtypes.bfloat16 else x
        return x if not descending else ~x if x.dtype.kind in "biu" else -x


def stable_order(x, descending):
    return np.argsort(comparable(x, descending), kind="stable")


def tuple_order(columns, descending):
    parts = (part for x in columns for part in ((x.real, x.imag) if x.dtype.kind == "c" else (x,)))
    return np.lexsort([comparable(part, descending) for part in parts][::-1])


def as_set(*columns):
    return sorted(zip(*([each.tobytes() for each in x] for x in columns), strict=True))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_warp_sorts_every_type_at_every_width(dtype):
    @nx.jit
    def sort(x, widths, out):
        case, lane = cuda.blockIdx.x, cuda.laneid
        out[case, lane] = warp.sort(x[case, lane], case & 1, widths[case])

    widths = np.array([*WIDTHS, 32, 8])
    x = awkward_numbers(np.random.default_rng(0), (len(widths), 32), dtype)
    out = np.zeros_like(x)
    sort[len(widths), 32](x, widths, out)
    for case, width in enumerate(widths):
        for lanes in groups(FULL, width):
            given, result = x[case, lanes], out[case, lanes]
            assert as_set(result) == as_set(given)
            wanted = comparable(given[tuple_order([given], case & 1)], False)
            np.testing.assert_array_equal(comparable(result, False).real, wanted.real)
            np.testing.assert_array_equal(comparable(result, False).imag, wanted.imag)


@EVERY_JIT
def test_a_warp_sorts_tuples_and_orders_lone_zeros(jit):
    @jit
    def sort(x, y, lanes, zeros):
        i = cuda.threadIdx.x
        lanes[0, i] = warp.sort((x[i], (y[i], i)))[1][1]
        lanes[1, i] = warp.sort((x[i], (y[i], -i)), descending=True, width=16)[1][1]
        zeros[i] = warp.sort(zeros[i])

    rng = np.random.default_rng(1)
    x, y = awkward_numbers(rng, (64,), "float32"), rng.integers(-1, 2, 64, np.int8)
    lanes, zeros = np.zeros((2, 64), np.int64), np.array([0.0, -0.0] * 32)
    sort[1, 64](x, y, lanes, zeros)
    for found, width, descending in (lanes[0], 32, False), (-lanes[1], 16, True):
        order = tuple_order([x.reshape(-1, width), y.reshape(-1, width)], descending)
        np.testing.assert_array_equal(found, order.ravel() + np.arange(64) // width * width)
    assert_same_bits(zeros, np.tile(np.repeat([-0.0, 0.0], 16), 2))


@pytest.mark.parametrize(
    ("first", "second", "jit"),
    [
        ("float32", "int32", nx.jit),
        ("float32", "int64", cuda.jit),
        ("float64", "float32", nx.jit(debug=True)),
        ("float16", "bool", nx.jit),
        (ml_dtypes.bfloat16, "uint64", nx.jit),
        ("int8", "complex64", nx.jit),
    ],
)
def test_the_extremes_of_pairs_are_the_first_of_equals_bit_for_bit(first, second, jit):
    @jit
    def extremes(x, y, masks, xs, ys):
        case, lane = cuda.blockIdx.x, cuda.laneid
        pair, mask = (x[case, lane], y[case, lane]), masks[case]
        xs[0, case, lane], ys[0, case, lane] = warp.max(pair)
        if mask >> lane & 1:
            xs[1, case, lane], ys[1, case, lane] = warp.min(pair, mask)

    rng = np.random.default_rng(2)
    masks = np.array([FULL, FULL, FULL, 0xFFFF0000, 1 << 31, *rng.integers(1, FULL, 3)])
    x, y = (awkward_numbers(rng, (len(masks), 32), dtype) for dtype in (first, second))
    x[0] = rng.permutation(32)
    if x.dtype.kind != "i":
        x[1], x[2], y[2] = np.nan, rng.choice([0.0, -0.0], 32), y[2, 0]
    xs, ys = np.zeros((2, *x.shape), first), np.zeros((2, *y.shape), second)
    extremes[len(masks), 32](x, y, masks, xs, ys)
    for case, mask in enumerate(masks):
        for is_min, (lanes,) in enumerate([groups(FULL, 32), groups(mask, 32)]):
            best = lanes[tuple_order([x[case, lanes], y[case, lanes]], not is_min)[0]]
            assert_same_bits(xs[is_min, case, lanes], x[case, [best] * len(lanes)])
            assert_same_bits(ys[is_min, case, lanes], y[case, [best] * len(lanes)])


@cuda.jit(device=True)
def thread_index():
    return (
        cuda.threadIdx.z * cuda.blockDim.y + cuda.threadIdx.y
    ) * cuda.blockDim.x + cuda.threadIdx.x


@cuda.jit(device=True)
def sort_held(keys, values, descending):
    block.sort(keys, values, descending)


def sorting_rows(items):
    """Odd rows descend. It sorts the pairs, and then a copy of the keys alone."""

    def sort_rows(x, y, alone):
        row, first = cuda.blockIdx.x, thread_index() * items
        keys, values = cuda.local.array(items, x.dtype), cuda.local.array(items, y.dtype)
        copies = cuda.local.array(items, x.dtype)
        for i in range(items):
            keys[i] = copies[i] = x[row, first + i]
            values[i] = y[row, first + i]
        sort_held(keys, values, row % 2 == 1)
        block.sort(copies, descending=row % 2 == 1)
        for i in range(items):
            x[row, first + i], y[row, first + i] = keys[i], values[i]
            alone[row, first + i] = copies[i]

    return sort_rows


def check_rows(kernel, shape, items, keys="float32", values="int32"):
    size = int(np.prod(shape)) * items
    rng = np.random.default_rng(size)
    x, y = awkward_numbers(rng, (2, size), keys), random_bits(rng, (2, size), np.dtype(values))
    ordered, moved, alone = x.copy(), y.copy(), np.zeros_like(x)
    kernel[2, shape](ordered, moved, alone)
    for row in range(2):
        order = stable_order(x[row], descending=row)
        assert_same_bits(moved[row], y[row, order])
        assert_same_bits(ordered[row], x[row, order])
        assert_same_bits(alone[row], x[row, order])


@pytest.mark.parametrize(("keys", "values"), [*zip(DTYPES, DTYPES[::-1], strict=True)], ids=str)
def test_a_block_sorts_every_type(keys, values):
    check_rows(nx.jit(sorting_rows(2), launch_bounds=37), 37, 2, keys, values)


sort_fours = nx.jit(sorting_rows(4))


@pytest.mark.parametrize(
    "shape", [1, 2, 3, 31, 32, 33, 96, 256, 1024, (5, 7), (3, 5, 7), (2, 2, 64)], ids=str
)
def test_a_block_of_any_shape_sorts(shape):
    check_rows(sort_fours, shape, 4)


@pytest.mark.parametrize(("threads", "items"), [(70, 1), (45, 3), (20, 7), (256, 16), (5, 33)])
def test_threads_hold_any_number_of_items(threads, items):
    check_rows(nx.jit(sorting_rows(items), launch_bounds=threads), threads, items)


def test_ranks_and_places_take_turns_where_memory_is_short():
    check_rows(nx.jit(sorting_rows(4)), 100, 4, "float64", "complex128")


@EVERY_JIT
def test_kernels_with_different_bounds_and_lengths_share_a_device_function(jit):
    # This is the first to compile it, so a scratch area of its size would be too small.
    check_rows(nx.jit(sorting_rows(2), launch_bounds=32), 32, 2, "int32", "float32")
    check_rows(jit(sorting_rows(3)), 130, 3, "int32", "float32")


def test_sorts_of_two_lengths_repeat_beside_other_users_of_shared_memory():
    @nx.jit(launch_bounds=64)
    def iterate(x, out):
        own, i = cuda.shared.array(50, np.int64), cuda.threadIdx.x
        one, two = cuda.local.array(1, np.int64), cuda.local.array(2, np.int64)
        own[i] = two[0] = two[1] = x[i]
        for _ in range(3):
            sort_held(two, None, False)
            one[0] = (two[0] * 7 + block.sum(two[1])) % 101
            sort_held(one, None, True)
            two[1] = one[0]
        out[i, 0], out[i, 1] = two[0], two[1] + own[49 - i]

    x, out = np.random.default_rng(3).integers(0, 101, 50), np.zeros((50, 2), np.int64)
    iterate[1, 50](x, out)
    expected = x.repeat(2)
    for _ in range(3):
        expected.sort()
        expected[1::2] = -np.sort(-((expected[::2] * 7 + expected[1::2].sum()) % 101))
    expected[1::2] += x[::-1]
    np.testing.assert_array_equal(out.ravel(), expected)
