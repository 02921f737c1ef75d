"""`compile_internal` reuses a helper's code only where it would be the same."""

import math
from types import FunctionType

import numpy as np
import pytest
from host_runs import HostKernel
from numba.cuda import types
from numba.cuda.extending import intrinsic
from optimised import best_build

import numba_ext as nx


def through_compile_internal(helper):
    @intrinsic
    def call(context, x):
        def generate(context, builder, signature, args):
            return context.compile_internal(builder, helper, signature, args)

        return x(x), generate

    return call


def scale(x):
    return x * FACTOR  # noqa: F821


def with_global(factor):
    return FunctionType(scale.__code__, {"FACTOR": factor})


def with_cell(factor):
    return lambda x: x * factor


def with_cell_in_a_tuple(factor):
    pair = 1, factor
    return lambda x: x * pair[1]


@pytest.mark.parametrize("make", [with_global, with_cell, with_cell_in_a_tuple])
@pytest.mark.parametrize("factors", [(2, 3), (0.0, -0.0), (1, 1.0)])
def test_helpers_with_one_code_object_each_get_their_own(make, factors):
    first, second = (through_compile_internal(make(each)) for each in factors)
    # Only a whole number times 1 is the same, and only a float has two zeros.
    given = np.int64(2**60 + 1) if factors == (1, 1.0) else np.float64(5)

    def kernel(x):
        x[0], x[1] = first(x[0]), second(x[1])

    x = np.full(2, given)
    HostKernel(best_build(kernel, f"void({x.dtype}[::1])").lowered, optimises=False).run_alone(x)
    assert x.tobytes() == np.array([x.dtype.type(given * each) for each in factors]).tobytes()


def test_a_helper_that_was_compiled_with_fastmath_is_not_used_without():
    cosine = through_compile_internal(lambda x: math.cos(x))

    def kernel(x):
        x[0] = cosine(x[0])

    signature = (types.float32[::1],)
    assert "cos.approx" in nx.compile(kernel, signature, fastmath=True).ptx
    assert "cos.approx" not in nx.compile(kernel, signature).ptx


def test_a_helper_is_compiled_once():
    double = through_compile_internal(with_cell(2))

    def once(x):
        x[0] = double(x[0])

    def twice(x):
        x[0] = double(double(x[0]))

    one, two = (best_build(each, "void(int64[::1])").lowered.draft for each in (once, twice))
    assert one.modules[1:] == two.modules[1:] != []


def test_a_dispatcher_can_be_compiled_as_a_subroutine():
    triple = nx.jit(lambda x: x * 3, device=True)

    @intrinsic
    def call(context, x):
        def generate(context, builder, signature, args):
            result = context.compile_subroutine(builder, triple, signature, caching=False)
            return context.call_internal(builder, result.fndesc, signature, args)

        return x(x), generate

    def kernel(x):
        x[0] = call(x[0])

    x = np.array([5])
    HostKernel(best_build(kernel, "void(int64[::1])").lowered, optimises=False).run_alone(x)
    assert x[0] == 15
