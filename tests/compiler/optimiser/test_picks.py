"""The index that `warp.max` picks is as narrow as those that the lanes give, and no narrower."""

import math
import re

import numpy as np
import pytest
from numba import cuda
from optimised import best_build

import numba_ext as nx
from numba_ext import warp

SIGNATURE = "void(f4[:, ::1], i8[::1])"
FAR = 2**40


def searching(rounds):
    def search(x, columns):
        lane = cuda.laneid
        for rank in range(rounds):
            best, place = x[0, lane], 0
            for i in range(1, 4):
                if x[i, lane] > best:
                    best, place = x[i, lane], i
            column = warp.max((best, 32 * place + lane))[1]
            for i in range(4):
                if column == 32 * i + lane:
                    x[i, lane] = -np.inf
            columns[rank] = column

    return search


@pytest.mark.parametrize(("rounds", "copies"), [(8, 8), (101, 1)])
def test_a_search_compares_in_32_bits_and_is_unrolled_if_short(rounds, copies):
    ptx = best_build(searching(rounds), SIGNATURE).ptx
    assert not re.search(r"setp\.\w+\.[sub]64", ptx)
    assert ptx.count("redux") == 3 * copies


@pytest.mark.gpu
@pytest.mark.simulator
def test_a_search_finds_the_greatest_columns():
    x = np.random.default_rng(0).permutation(128).astype(np.float32)
    columns = np.zeros(8, np.int64)
    nx.jit(searching(8))[1, 32](x.reshape(4, 32).copy(), columns)
    assert columns.tolist() == np.argsort(-x)[:8].tolist()


def test_a_loop_with_long_functions_is_not_unrolled():
    def kernel(x, out):
        for i in range(12):
            number = math.gamma(x[i, 0]) + math.erfc(x[i, 1]) + math.sin(x[i, 2])
            out[i] = warp.max((number, cuda.laneid + 1))[1]

    assert best_build(kernel, SIGNATURE).ptx.count("redux") == 3


def far_pick(number):
    return warp.max((number, FAR + cuda.laneid))


# A callee with lines is not copied into a kernel that has none.
@pytest.fixture(params=[False, True], ids=["inlined", "called"])
def meet_at_two_calls(request):
    callee = cuda.jit(far_pick, device=True, lineinfo=request.param)

    def kernel(x, out):
        lane = np.int64(cuda.laneid)
        if lane < 16:
            out[lane] = warp.max((x[0, lane], lane))[1] // 2**32
        else:
            x[1, lane] = callee(x[0, lane])[0]

    return kernel


def test_a_narrow_call_beside_a_wide_one_stays_wide(meet_at_two_calls):
    build = best_build(meet_at_two_calls, SIGNATURE)
    intervals = build.lowered.draft.program.intervals(build.assumptions)
    (quotient,) = (value for value in intervals.operands if value.op == "floordiv")
    assert intervals.of(quotient)[1] >= FAR // 2**32


@pytest.mark.gpu
def test_lanes_that_meet_at_two_calls_get_the_wide_index(meet_at_two_calls):
    out = np.zeros(16, np.int64)
    nx.jit(meet_at_two_calls)[1, 32](np.arange(64, dtype=np.float32).reshape(2, 32), out)
    assert (out == FAR // 2**32).all()
