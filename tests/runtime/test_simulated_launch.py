"""`nx.jit` takes a launch in the same way on the GPU and in the simulator."""

import numpy as np
import pytest
from numba import cuda

import numba_ext as nx
from numba_ext import warp

pytestmark = [pytest.mark.gpu, pytest.mark.simulator]


def test_signatures_cast_and_check():
    @nx.jit("int64(int64)", device=True)
    def total(value):
        return warp.sum(value)

    @nx.jit("void(int64[::1], uint8)")
    def kernel(out, n):
        out[0] = total(n)

    out = np.zeros(4, np.int64)
    kernel[1, 32](out, 200)
    assert out[0] == 6400
    for arguments in ((out.astype("f8"), 1), (out[::2], 1), (out, 1.5)):
        with pytest.raises(TypeError, match=r"kernel: '\w+' is .*, expected"):
            kernel[1, 32](*arguments)
    with pytest.raises(OverflowError, match="'n' is -1, outside the range of uint8"):
        kernel[1, 32](out, -1)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((np.zeros((2, 2)), (1, 2), 1.0), TypeError, "'out' is .*, expected"),
        ((np.zeros(2), (1, 2, 3), 1.0), TypeError, "'pair' is .*, expected"),
        ((np.zeros(2), (1, 300), 1.0), OverflowError, "'pair.*300, outside the range of int8"),
        ((np.zeros(2), (1, 2), 1e39), OverflowError, "'x' is 1e.39, outside the range of float32"),
        ((np.ma.zeros(2), (1, 2), 1.0), TypeError, "'out' is a masked array"),
    ],
)
def test_a_signature_refuses_the_same_in_both(arguments, error, message):
    @nx.jit("void(float64[::1], UniTuple(int8, 2), float32)")
    def kernel(out, pair, x):
        out[0] = pair[1] * x

    with pytest.raises(error, match=message):
        kernel[1, 1](*arguments)


def test_host_arrays_alias_and_stride():
    @nx.jit
    def kernel(a, b):
        a[1] = 5
        b[0] = b[1] + 1

    x = np.zeros(4, np.int64)
    kernel[1, 1](x[::2], x[::2])
    assert x.tolist() == [6, 0, 5, 0]


def test_configurations_are_separate_and_limited():
    @nx.jit
    def kernel(out):
        out[0] = cuda.blockDim.x

    small, _, out = kernel[1, 2], kernel[1, 8], np.zeros(1)
    small(out)
    kernel.forall(0)(out)
    assert out[0] == 2
    with pytest.raises(nx.LaunchError, match="1,100 threads a block"):
        kernel[1, 1100](out)
