"""`atomic`, against NumPy, on the GPU and in the simulator."""

import ml_dtypes
import numpy as np
import pytest
from numba import cuda
from numbers_model import assert_same_bits, random_bits

import numba_ext as nx
from numba_ext import atomic

pytestmark = [pytest.mark.gpu, pytest.mark.simulator, pytest.mark.timeout(120, method="thread")]
JITS = {"nx": nx.jit, "plain": cuda.jit, "debug": nx.jit(debug=True)}
THREADS, BINS = 64, 5


@pytest.mark.parametrize(
    ("jit", "dtype", "order", "scope"),
    [
        ("nx", "int32", "relaxed", "device"),
        ("nx", "uint32", "acquire", "block"),
        ("nx", "int64", "release", "cluster"),
        ("nx", "uint64", "seq_cst", "system"),
        ("plain", "int32", "acq_rel", "device"),
        ("debug", "int64", "relaxed", "cluster"),
    ],
)
def test_contended_integers_in_global_and_shared_memory(jit, dtype, order, scope):
    kind = np.dtype(dtype).type

    @cuda.jit(device=True)
    def update(bins, at, value):
        atomic.add(bins, (0, at), value, order, scope)
        atomic.min(bins, (1, at), value, order, scope)
        atomic.max(bins, (2, at), value, order, scope)
        atomic.and_(bins, (3, at), value, order, scope)
        atomic.or_(bins, (4, at), value, order=order, scope=scope)
        atomic.xor(bins, (-1, at), value, scope=scope, order=order)

    @JITS[jit]
    def collect(x, places, out):
        shared, i = cuda.shared.array((6, BINS), kind), cuda.threadIdx.x
        if i < 6 * BINS:
            shared[i // BINS, i % BINS] = out[1, i // BINS, i % BINS]
        cuda.syncthreads()
        update(out[0], places[i], x[i])
        update(shared, places[i], x[i])
        cuda.syncthreads()
        if i < 6 * BINS:
            out[1, i // BINS, i % BINS] = shared[i // BINS, i % BINS]

    rng = np.random.default_rng(3)
    x, places = random_bits(rng, THREADS, np.dtype(dtype)), rng.geometric(0.5, THREADS) % BINS
    expected = random_bits(rng, (6, BINS), np.dtype(dtype))
    out = np.stack([expected, expected])
    collect[1, THREADS](x, places, out)
    ufuncs = np.add, np.minimum, np.maximum, np.bitwise_and, np.bitwise_or, np.bitwise_xor
    for row, ufunc in zip(expected, ufuncs, strict=True):
        ufunc.at(row, places, x)
    assert (out == expected).all()


@pytest.mark.parametrize(
    ("jit", "dtype"),
    [("nx", "float32"), ("nx", "int64"), ("plain", "float64"), ("debug", "uint32")],
)
def test_each_update_returns_the_old_value(jit, dtype):
    @JITS[jit]
    def step(x, value, old):
        i = cuda.threadIdx.x
        old[0, i] = atomic.add(x, (0, i), value[i])
        old[1, i] = atomic.min(x, (1, i), value[i], "acq_rel")
        old[2, i] = atomic.max(x, (2, i), value[i])
        old[3, i] = atomic.exchange(x[3], i, value[i], "seq_cst")
        old[4, i] = atomic.compare_exchange(x[:, i], 4, 2, value[i])
        old[5, i] = atomic.load(x, (5, i), "seq_cst")
        atomic.store(x, (5, i), value[i], "seq_cst")

    first, value = np.random.default_rng(4).integers(0, 5, (2, 32)).astype(dtype)
    x, old = np.tile(first, (6, 1)), np.zeros((6, 32), dtype)
    step[1, 32](x, value, old)
    assert (old == first).all()
    extremes = np.minimum(first, value), np.maximum(first, value)
    assert (x == [first + value, *extremes, value, np.where(first == 2, value, first), value]).all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_extremes_of_reals_ignore_nan_and_order_zeros(dtype):
    @nx.jit
    def extremes(x, least, most):
        row, i = cuda.blockIdx.x, cuda.threadIdx.x
        atomic.min(least, row, x[row, i])
        atomic.max(most, row, x[row, i], "release")

    x = np.random.default_rng(5).standard_normal((3, THREADS)).astype(dtype)
    x[0, ::3], x[1, 5], x[2, ::2], x[2, 1::2] = np.nan, -np.inf, 0.0, -0.0
    least, most = np.full(3, np.nan, dtype), np.full(3, np.nan, dtype)
    extremes[3, THREADS](x, least, most)
    assert_same_bits(least, [*np.nanmin(x[:2], 1), -0.0])
    assert_same_bits(most, [*np.nanmax(x[:2], 1), 0.0])


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16], ids=lambda x: x.__name__)
def test_adding_to_neighbouring_halves(dtype):
    @nx.jit
    def count(bins, tickets):
        i = cuda.threadIdx.x
        tickets[i] = atomic.add(bins, i % 4, 1)
        atomic.add(bins, 4, 0.5)

    bins, tickets = np.zeros(6, dtype), np.zeros(THREADS, dtype)
    count[1, THREADS](bins, tickets)
    assert bins.astype(float).tolist() == [16, 16, 16, 16, 32, 0]
    assert (np.sort(tickets.astype(float).reshape(16, 4).T) == np.arange(16)).all()


@pytest.mark.parametrize("jit", JITS)
def test_warps_take_turns_by_polling(jit):
    @JITS[jit]
    def relay(turn, log, gave_up):
        mine = 3 - cuda.threadIdx.x // 32
        if cuda.threadIdx.x % 32 == 0:
            polls = 0
            while atomic.load(turn, 0, "acquire") != mine:
                polls += 1
                if polls == 10_000_000:
                    gave_up[0] = 1
                    return
            log[0] = 10 * log[0] + mine + 1
            atomic.fence("release")
            atomic.store(turn, 0, mine + 1)

    log, gave_up = np.zeros(1, np.int64), np.zeros(1, np.int64)
    relay[1, 128](np.zeros(1, np.int32), log, gave_up)
    assert (log[0], gave_up[0]) == (1234, 0)
