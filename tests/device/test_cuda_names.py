"""numba-cuda's own warp functions and barriers under nx.jit, with all that `warp` takes."""

import numpy as np
import pytest
from numba import TypingError, cuda
from numba.cuda.np.numpy_support import from_dtype
from numbers_model import DTYPES, FULL, INTEGERS, assert_same_bits, random_bits

import numba_ext as nx

LANES = np.arange(32)


def runs_anywhere(test):
    return pytest.mark.gpu(pytest.mark.simulator(test))


def exchange(x, predicates, lanes, moved, answers):
    lane = cuda.laneid
    value, truth, n = x[lane], predicates[lane], lanes[lane]
    moved[0, lane] = cuda.shfl_sync(FULL, value, n)
    moved[1, lane] = cuda.shfl_up_sync(FULL, value, n)
    moved[2, lane] = cuda.shfl_down_sync(FULL, value, delta=n)
    moved[3, lane] = cuda.shfl_xor_sync(FULL, (value, (1, value)), n)[1][1]
    row = answers[lane]
    row[0], row[1] = cuda.match_any_sync(FULL, value), cuda.match_any_sync(FULL, (lane % 2, value))
    row[2], row[3] = cuda.match_all_sync(FULL, value)
    row[4], row[5] = cuda.match_all_sync(FULL, (x[0], 1))
    row[6], row[7] = cuda.match_all_sync(FULL, (1, value))
    row[8], row[9] = cuda.ballot_sync(FULL, truth), cuda.eq_sync(FULL, truth)
    row[10], row[11] = cuda.all_sync(FULL, truth), cuda.any_sync(FULL, truth)
    row[12] = cuda.syncthreads_count(truth)
    row[13], row[14] = cuda.syncthreads_and(truth), cuda.syncthreads_or(truth)


def with_small_masks(masks, out):
    lane, mask = cuda.laneid, masks[0]
    out[lane, 0] = cuda.shfl_sync(mask, lane, mask)
    out[lane, 1] = cuda.ballot_sync(mask, lane > 0)
    out[lane, 2] = cuda.match_any_sync(mask, lane // 16)
    out[lane, 3] = cuda.syncthreads_or(True) + cuda.syncthreads_count(lane < 5)


def int32_masks(truths):
    return (truths << LANES).sum(-1).astype(np.uint32).view(np.int32)


def close_keys(rng, dtype):
    """Values that differ in their lowest bits alone. The reals among them are NaNs."""
    if dtype.kind == "b":
        return random_bits(rng, 32, dtype)
    raw = np.full((32, dtype.itemsize), 0xFF, np.uint8)
    raw[:, 0] -= rng.integers(0, 3, 32, np.uint8)
    return raw.view(dtype)[:, 0].copy()


def faint_predicates(rng, dtype):
    """Zeros, and numbers that a careless conversion would take for zero."""
    if dtype.kind in "iu":
        choices = [0, 1 << 8 * dtype.itemsize - 2]
    else:
        choices = [0, -0.0, 0.25, np.nan, 0.25j if dtype.kind == "c" else -0.25]
    return rng.choice(np.array(choices).astype(dtype), 32)


def lane_type(dtype):
    return np.dtype(INTEGERS[DTYPES.index(dtype) % len(INTEGERS)])


@runs_anywhere
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_they_take_any_number(dtype):
    rng = np.random.default_rng(1)
    x, predicates = close_keys(rng, dtype), faint_predicates(rng, dtype)
    lanes = rng.integers(0, 40, 32)
    moved, answers = np.zeros((4, 32), dtype), np.zeros((32, 15), np.int64)
    nx.jit(exchange)[1, 32](x, predicates, lanes.astype(lane_type(dtype)), moved, answers)

    n = lanes % 32
    sources = np.array([n, LANES - n, LANES + n, LANES ^ n])
    assert_same_bits(moved, x[np.where((sources >= 0) & (sources < 32), sources, LANES)])
    keys = x.view(np.uint8)[:: dtype.itemsize]
    equal, same_parity = keys[:, None] == keys, LANES[:, None] % 2 == LANES % 2
    assert answers[:, 0].tolist() == int32_masks(equal).tolist()
    assert answers[:, 1].tolist() == int32_masks(equal & same_parity).tolist()
    truths = predicates != 0
    assert 0 < truths.sum() < 32
    rest = [0, 0, -1, 1, 0, 0, int32_masks(truths), 0, 0, 1, truths.sum(), 0, 1]
    assert answers[:, 2:].tolist() == [rest] * 32


@runs_anywhere
def test_a_mask_of_any_integer_type_is_extended_by_its_sign():
    out = np.zeros((32, 4), np.int64)
    nx.jit(with_small_masks)[1, 32](np.array([-1], np.int8), out)
    assert out.tolist() == [[31, -2, 0xFFFF if n < 16 else -0x10000, 6] for n in LANES]


@pytest.mark.parametrize("name", ["bool", "uint8", "uint64", "float16", "complex64"])
def test_they_compile_for_any_number(name):
    kind, lane = from_dtype(np.dtype(name)), from_dtype(lane_type(np.dtype(name)))
    signature = kind[::1], kind[::1], lane[::1], kind[:, ::1], cuda.types.int64[:, ::1]
    ptx = nx.compile(exchange, signature, "sm_75").ptx
    assert all(each in ptx for each in ("shfl.sync", "match.all", "vote.sync", "bar.red.popc"))


def test_they_compile_with_small_masks():
    assert "vote.sync" in nx.compile(with_small_masks, "void(int8[:], int64[:, :])").ptx


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: cuda.shfl_sync(FULL, x, 0), "cuda.shfl_sync: 'value' must be a number or a"),
        (lambda x: cuda.shfl_up_sync(FULL, 1, x[0]), "'delta' must be an integer, got float32"),
        (lambda x: cuda.match_any_sync(FULL, (x, 1)), "cuda.match_any_sync: 'value' must be"),
        (lambda x: cuda.syncthreads_or(), "cuda.syncthreads_or: missing a required argument"),
    ],
)
def test_a_wrong_argument_is_named(function, message):
    with pytest.raises(TypingError, match=message):
        nx.compile(function, "(float32[:],)", device=True)
