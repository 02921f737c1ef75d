"""`min` and `max` of sums of int32 values are exact at the type's ends, in 32-bit instructions."""

import itertools
import re

import numpy as np
import pytest
from host_runs import HostKernel
from numba import cuda
from optimised import best_build

import numba_ext as nx

SIGNATURE = "void(i4[:, ::1], i8[::1])"
ENDS = [-(2**31), 1 - 2**31, 3 - 2**31, -2, -1, 0, 1, 300, 2**31 - 4, 2**31 - 2, 2**31 - 1]
ROWS = list(itertools.product(ENDS, ENDS, ENDS, (0, 1)))
NARROW = [
    "min(a + 1, b + 1, c + flag)",
    "min(c + flag, a + 1, b + 1)",
    "max(a - 1, b - flag)",
    "max(c + (1 if flag else -1), a - 2, b - 2)",
    "max(0, c + (2 if flag else -1), a - 1, b - 1)",
    "min(a, 5 + b, c + 300)",
    "min(a, b + (c & 255))",
    "max(a, b - (c & 255))",
    "max(a, b + (c & 255))",
    "min(max(a + 3, 0), b - 1)",
    "max(a + c, b + c)",
]
OTHERS = [
    "min(a, b + c)",
    "max(a + 1, b + (2 if flag else -1))",
    "min(a - c, b + c)",
    "max(a, -(b >> 1), c)",
    "min(a, 0 - b, c)",
    "min(a >> 9, -(b >> 9), c >> 9)",
    "max(abs(a >> 1), abs(b >> 1), c)",
]


def kernel_of(expression):
    scope = {}
    text = f"""def kernel(rows, out):
        for i in range(out.size):
            a, b, c, flag = rows[i, 0], rows[i, 1], rows[i, 2], rows[i, 3] & 1
            out[i] = {expression}"""
    exec(text, scope)
    return scope["kernel"]


def expected(expression):
    function = eval(f"lambda a, b, c, flag: {expression}")
    return list(itertools.starmap(function, ROWS))


@pytest.mark.parametrize("expression", NARROW + OTHERS)
def test_the_ir_gives_pythons_result(expression):
    build = best_build(kernel_of(expression), SIGNATURE)
    arguments = np.array(ROWS, np.int32), np.zeros(len(ROWS), np.int64)
    HostKernel(build.lowered, optimises=True).run_alone(*arguments)
    assert arguments[1].tolist() == expected(expression)
    if expression in NARROW:
        assert not re.search(r"(min|max|setp\.\w+)\.[su]64", build.ptx)


@pytest.mark.gpu
@pytest.mark.parametrize("expression", NARROW + OTHERS)
@pytest.mark.parametrize("lto", [True, False])
def test_the_gpu_gives_pythons_result(expression, lto):
    rows, out = cuda.to_device(np.array(ROWS, np.int32)), cuda.device_array(len(ROWS), np.int64)
    nx.jit(kernel_of(expression), lto=lto)[1, 1](rows, out)
    assert out.copy_to_host().tolist() == expected(expression)
