"""The index that `warp.max` picks is as narrow as those that the lanes give, and no narrower."""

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


@cuda.jit(device=True)
def far_pick(number):
    return warp.max((number, FAR + cuda.laneid))[1]


def meet_at_two_calls(x, out):
    lane = np.int64(cuda.laneid)
    if lane < 16:
        out[lane] = warp.max((x[0, lane], lane))[1] // 2**32
    else:
        out[lane] = far_pick(x[0, lane]) // 2**32


def test_a_narrow_call_beside_a_wide_one_stays_wide():
    build = best_build(meet_at_two_calls, SIGNATURE)
    intervals = build.lowered.draft.program.intervals(build.assumptions)
    spans = [intervals.of(value) for value in intervals.operands if value.op == "picked"]
    assert spans == [(0, FAR + 31)] * 2


@pytest.mark.gpu
def test_lanes_that_meet_at_two_calls_get_the_wide_index():
    out = np.zeros(32, np.int64)
    nx.jit(meet_at_two_calls)[1, 32](np.arange(32, dtype=np.float32)[None], out)
    assert (out == FAR // 2**32).all()
