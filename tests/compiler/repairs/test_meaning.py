"""Nested functions, inlined ones and `:=` mean in a kernel what they do in Python."""

import numpy as np
import pytest
from host_runs import HostKernel
from misread_kernels import KERNELS
from numba import cuda
from numba.cuda.core.errors import TypingError, UnsupportedError
from optimised import best_build

import numba_ext as nx

SIGNATURE = "void(int64[:, ::1])"
each_kernel = pytest.mark.parametrize("function", KERNELS, ids=lambda each: each.__name__)


def start():
    return np.arange(1, 17).reshape(4, 4)


def in_python(function):
    function(matrix := start())
    assert matrix.tolist() != start().tolist()
    return matrix.tolist()


@each_kernel
def test_the_compiled_code_does_what_python_does(function):
    matrix = start()
    HostKernel(best_build(function, SIGNATURE).lowered, optimises=False).run_alone(matrix)
    assert matrix.tolist() == in_python(function)


@pytest.mark.gpu
@each_kernel
def test_so_does_the_gpu(function):
    for jit in cuda.jit, nx.jit, nx.jit(debug=True):
        jit(function)[1, 1](matrix := start())
        assert matrix.tolist() == in_python(function)


def test_a_store_to_shared_memory_is_kept_for_other_threads():
    def kernel(out):
        def neighbour():
            return cuda.threadIdx.x ^ 1

        as_floats = cuda.shared.array(0, np.float32)
        as_bits = cuda.shared.array(0, np.int32)
        as_floats[neighbour()] = out[0]
        cuda.syncthreads()
        out[1] = as_bits[cuda.threadIdx.x]

    assert "st.shared" in nx.compile(kernel, "void(float32[::1])").ptx


def test_a_call_that_python_refuses_is_refused():
    def kernel(m):
        def twice(a):
            return 2 * a

        m[0, 0] = twice(1, b=2)

    with pytest.raises(TypingError, match=r"twice\(\): .* keyword argument 'b'"):
        nx.compile(kernel, SIGNATURE)


def test_a_write_that_cannot_reach_its_variable_is_refused():
    @cuda.jit
    def call(function):
        function()

    def kernel(m):
        count = 0

        def bump():
            nonlocal count
            count = 1

        call(bump)
        m[0, 0] = count

    with pytest.raises(Exception, match="bump assigns to the nonlocal 'count'"):
        nx.compile(kernel, SIGNATURE)

    calls = 0

    def counting(m):
        nonlocal calls
        calls += 1

    with pytest.raises(UnsupportedError, match="nonlocal 'calls'"):
        nx.compile(counting, SIGNATURE)
