"""Keeping variables for a debugger changes no result."""

import itertools
import runpy

import debugged_kernels as kernels
import numpy as np
import pytest
import random_programs
import tools
from numba import cuda

import numba_ext as nx

SIGNATURE = "void(int64[::1], float64[::1])"


def program(seed, folder):
    return runpy.run_path(random_programs.write(seed, folder))["program"]


@pytest.mark.parametrize("seed", range(3))
def test_a_random_program_compiles(seed, tmp_path):
    assert b".debug_info" in nx.compile(program(seed, tmp_path), SIGNATURE, debug=True).cubin


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(24))
def test_a_random_program_gives_the_same_result(seed, tmp_path):
    function = program(seed, tmp_path)
    plain, described = (nx.jit(function, fma=False, debug=debug) for debug in (False, True))
    for x in map(np.array, itertools.product((0, 3), repeat=4)):
        expected, found = np.zeros(8), np.zeros(8)
        plain[1, 1](x, expected)
        described[1, 1](x, found)
        np.testing.assert_array_equal(found, expected)


@pytest.mark.gpu
def test_a_variable_that_is_int8_and_later_complex():
    assert kernels.run_values() == pytest.approx([13.1, 1 + 5 + 97 + 1.25 + 0.1, 9.5], abs=1e-4)


@pytest.mark.gpu
def test_a_number_of_several_types_keeps_every_bit():
    @nx.jit(debug=True, fastmath=True)
    def passing(longs, floats):
        x = longs[0]
        longs[1] = x
        x = floats[cuda.grid(1)]
        floats[2 + cuda.grid(1)] = x

    longs, bits = np.array([2**62 + 1, 0]), np.array([1, 0x7F800123, 0, 0], np.uint32)
    passing[1, 2](longs, bits.view(np.float32))
    assert longs[1] == 2**62 + 1
    assert bits.tolist() == [1, 0x7F800123] * 2


@pytest.mark.gpu
def test_a_literal_that_one_branch_assigns():
    def unassigned(x):
        if x[0]:
            t = 5
        x[1] = t

    plain, described = np.zeros(2), np.zeros(2)
    nx.jit(unassigned)[1, 1024](plain)
    nx.jit(unassigned, debug=True)[1, 1024](described)
    assert described[1] == plain[1]


@pytest.mark.gpu
def test_arrays_that_a_kernel_allocates_are_freed():
    code = """
import numpy as np, numba_ext as nx
from numba.cuda.memory_management import rtsys

@nx.jit(debug=True)
def allocating(out):
    for k in range(3):
        a = np.empty(4, np.int64)
        a[0] = k
        b = a[:1] if k else a
    out[0] = b[0]

out = np.zeros(1, np.int64)
allocating[1, 1](out)
stats = rtsys.get_allocation_stats()
print(out[0], stats.alloc, stats.free)
"""
    settings = {"NUMBA_CUDA_ENABLE_NRT": "1", "NUMBA_CUDA_NRT_STATS": "1"}
    assert tools.python(code, **settings).split()[-3:] == ["2", "3", "3"]
