"""Shuffles, votes, matches and masks, against NumPy, on the GPU and in the simulator."""

from collections import namedtuple

import numpy as np
import pytest
from numba import cuda
from numbers_model import DTYPES, FULL, INTEGERS, assert_same_bits, masks_and_widths, random_bits

import numba_ext as nx
from numba_ext import warp

pytestmark = [pytest.mark.gpu, pytest.mark.simulator]
LANES = np.arange(32)
Pair = namedtuple("Pair", "key payload")


def sources(amounts, width):
    """The lane that each of the four shuffles reads."""
    start, in_warp = LANES - LANES % width, (amounts >= 0) & (amounts < 32)
    wanted = [start + amounts % width, LANES - amounts, LANES + amounts, LANES ^ amounts]
    allowed = [
        True,
        in_warp & (wanted[1] >= start),
        in_warp & (wanted[2] < start + width),
        in_warp & (wanted[3] < start + width),
    ]
    return np.array([np.where(ok, lane, LANES) for ok, lane in zip(allowed, wanted, strict=True)])


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_shuffles_move_every_bit(dtype):
    @nx.jit
    def shuffle(x, amounts, masks, widths, defined, out):
        case, lane = cuda.blockIdx.x, cuda.laneid
        mask, width, n, value = masks[case], widths[case], amounts[case, lane], x[case, lane]
        if mask >> lane & 1:
            results = (
                warp.shfl(value, n, mask, width),
                warp.shfl_up(value, n, mask, width),
                warp.shfl_down(value, delta=n, width=width, mask=mask),
                warp.shfl_xor(value, n, mask, width),
            )
            for k in range(4):
                if defined[case, k, lane]:
                    out[case, k, lane] = results[k]

    rng = np.random.default_rng(1)
    masks, widths = masks_and_widths(rng)
    x, amounts = random_bits(rng, (len(masks), 32), dtype), rng.integers(-3, 40, (len(masks), 32))
    amounts[:, ::2] %= 5
    read = np.array(list(map(sources, amounts, widths)))
    defined = (masks[:, None, None] >> read & masks[:, None, None] >> LANES & 1).astype(bool)
    out = np.zeros(read.shape, dtype)
    shuffle[len(masks), 32](x, amounts, masks, widths, defined, out)
    expected = np.take_along_axis(x[:, None], read, 2)
    assert_same_bits(out[defined], expected[defined])


@pytest.mark.parametrize(
    "jit", [cuda.jit, nx.jit, nx.jit(debug=True), cuda.jit(debug=True, opt=False)]
)
def test_nested_and_named_tuples_in_a_device_function(jit):
    @cuda.jit(device=True)
    def from_next_lane(value):
        return warp.shfl(value, cuda.laneid + 1)

    @jit
    def rotate(a, b, c, total):
        i = cuda.laneid
        pair = from_next_lane(Pair(a[i], (b[i], (c[i], i))))
        a[i], b[i], c[i] = pair.key, pair.payload[0], pair.payload[1][0]
        total[i] = warp.sum(pair.payload[1][1])

    rng = np.random.default_rng(2)
    arrays = [random_bits(rng, (32,), np.dtype(each)) for each in ("i1", "c16", "f2")]
    expected, total = [np.roll(each, -1) for each in arrays], np.zeros(32, int)
    rotate[1, 32](*arrays, total)
    for actual, wanted in zip(arrays, expected, strict=True):
        assert_same_bits(actual, wanted)
    assert (total == LANES.sum()).all()


@pytest.mark.parametrize("dtype", INTEGERS)
def test_lanes_masks_and_widths_of_any_integer_type(dtype):
    @nx.jit
    def pick(numbers, out):
        lane, mask, width = numbers[0], numbers[1], numbers[2]
        if cuda.laneid < 7:
            out[cuda.laneid] = warp.shfl(cuda.laneid, lane, mask, width) + 100 * warp.popc(mask)

    out = np.zeros(7, int)
    pick[1, 32](np.array([2, 0x7F, 4], dtype), out)
    assert out.tolist() == [702] * 4 + [706] * 3


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_votes_and_matches(dtype):
    @nx.jit
    def poll(x, masks, out):
        case, lane = cuda.blockIdx.x, cuda.laneid
        mask, value, row = masks[case], x[case, lane], out[case, lane]
        if mask >> lane & 1:
            row[0], row[1] = warp.all(value, mask), warp.any(value, mask=mask)
            row[2], row[3] = warp.eq(value, mask), warp.ballot(value, mask)
            row[4], row[5] = warp.match_any(value, mask), warp.match_all(value, mask)

    rng = np.random.default_rng(3)
    masks, _ = masks_and_widths(rng)
    choices = np.concatenate([np.array([0, 1]).astype(dtype), random_bits(rng, (2,), dtype)])
    x = rng.choice(choices, (len(masks), 32))
    x[1], x[2] = choices[0], choices[1]
    out = np.zeros((len(masks), 32, 6), np.int64)
    poll[len(masks), 32](x, masks, out)
    for values, mask, rows in zip(x, masks, out, strict=True):
        lanes = LANES[mask >> LANES & 1 == 1]
        true = [lane for lane in lanes if values[lane] != 0]
        for lane in lanes:
            same = [other for other in lanes if values[other].tobytes() == values[lane].tobytes()]
            assert rows[lane].tolist() == [
                len(true) == len(lanes),
                len(true) > 0,
                len(true) in (0, len(lanes)),
                sum(1 << each for each in true),
                sum(1 << each for each in same),
                len(same) == len(lanes),
            ]


def test_match_tells_apart_keys_that_float64_would_merge():
    @nx.jit
    def match(keys, out):
        lane = cuda.laneid
        out[0, lane] = warp.match_any(keys[lane])
        out[1, lane] = warp.match_any((lane // 16, (lane % 2 == 0, 0.5)))

    out = np.zeros((2, 32), np.int64)
    match[1, 32](np.uint64(2**60) + np.arange(32, dtype=np.uint64), out)
    assert (out[0] == 1 << LANES).all()
    assert (out[1] == 0x5555 << (LANES % 2 + LANES // 16 * 16)).all()


def test_masks_behave_as_python_ints():
    @nx.jit
    def explore(out):
        lane = cuda.laneid
        full, top, even = warp.ballot(True), warp.ballot(lane == 31), warp.ballot(lane % 2 == 0)
        shifts, m = 0, full
        while m and shifts < 99:
            m >>= 1
            shifts += 1
        clears, m = 0, top
        while m and clears < 99:
            m &= m - 1
            clears += 1
        row = out[lane]
        row[0], row[1], row[2], row[3] = full == 0xFFFFFFFF, top > even, shifts, clears
        row[4], row[5], row[6] = warp.popc(full & top), warp.popc(~even), warp.popc(-1)
        row[7], row[8], row[9] = warp.first(top), warp.first(1 << 32), warp.first(~even)
        row[10], row[11] = warp.rank(even), warp.match_any(0) == warp.FULL_MASK

    out = np.zeros((32, 12), np.int64)
    explore[1, 32](out)
    assert out.tolist() == [[1, 1, 32, 1, 1, 16, 32, 31, -1, 1, (n + 1) // 2, 1] for n in LANES]


def test_masks_mix_with_32_bit_items_and_numba_cudas_bit_counts():
    @cuda.jit
    def mix(shifts, words, out):
        lane = cuda.laneid
        out[lane, 0] = warp.ballot(True) >> shifts[lane] & 1
        out[lane, 1] = words[0] & ~warp.ballot(lane < 4)
        out[lane, 2] = cuda.popc(cuda.ballot_sync(FULL, lane >= 4))

    out = np.zeros((32, 3), np.int64)
    mix[1, 32](LANES.astype(np.int32), np.array([0xFF], np.uint32), out)
    assert (out == [1, 0xF0, 28]).all()


def test_exited_lanes_take_no_part_in_a_vote():
    @nx.jit
    def vote(out):
        if cuda.threadIdx.x < 40:
            out[cuda.threadIdx.x] = warp.ballot(True)

    out = np.zeros(40, np.int64)
    vote[1, 50](out)
    assert out.tolist() == [FULL] * 32 + [0xFF] * 8


def test_numba_cudas_own_warp_functions():
    @cuda.jit
    def plain(out):
        lane = cuda.laneid
        row = out[lane]
        row[0], row[1] = cuda.shfl_sync(FULL, lane, 35), cuda.shfl_up_sync(FULL, lane, 2)
        row[2], row[3] = cuda.shfl_down_sync(FULL, lane, 2), cuda.shfl_xor_sync(FULL, lane, 1)
        row[4], row[5] = cuda.all_sync(FULL, lane), cuda.any_sync(FULL, lane)
        row[6], row[7] = cuda.eq_sync(FULL, lane < 32), cuda.ballot_sync(FULL, lane > 0)
        cuda.syncwarp()
        row[8] = cuda.match_any_sync(FULL, lane // 16)
        row[9], row[10] = cuda.match_all_sync(FULL, 7)

    out = np.zeros((32, 11), np.int64)
    plain[1, 32](out)
    for n, row in enumerate(out.tolist()):
        up, down, half = n - 2 * (n >= 2), n + 2 * (n < 30), 0xFFFF if n < 16 else -0x10000
        assert row == [3, up, down, n ^ 1, 0, 1, 1, -2, half, -1, 1]
