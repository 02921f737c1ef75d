"""Which code and which defaults a launch gets, after `functools.wraps` or `recompile`."""

import functools

import numpy as np
import pytest
from cuda.core import LaunchConfig
from numba import cuda

import numba_ext as nx


def original(out, first=1, second=2):
    out[0] = -1


@pytest.mark.gpu
@pytest.mark.simulator
@pytest.mark.parametrize("decorate", [lambda function: function, nx.jit, cuda.jit])
def test_a_wrapper_has_its_own_code_parameters_and_defaults(decorate):
    @nx.jit(device=True)
    @functools.wraps(decorate(original))
    def digits(second, first=6):
        return 10 * second + first

    @nx.jit
    @functools.wraps(decorate(original))
    def kernel(out, second=5, first=3):
        out[0] = 100 * first + digits(second)

    out = cuda.to_device(np.zeros(1))
    for _ in range(2):
        for arguments, expected in (((), 356), ((7, 8), 876)):
            kernel[1, 1](out, *arguments)
            assert out[0] == expected


def test_a_wrapper_is_compiled_with_its_own_parameters():
    @functools.wraps(nx.jit(original))
    def wrapper(target):
        target[0] = 12345

    for given in (wrapper, nx.jit(wrapper)):
        compiled = nx.compile(given, "void(int32[::1])")
        assert [each.name for each in compiled.parameters] == ["target"]
        assert "12345" in compiled.ptx


@pytest.mark.gpu
def test_both_paths_keep_the_defaults_that_a_kernel_was_defined_with():
    @nx.jit
    def fill(out, value=1):
        out[0] = value

    fill.py_func.__defaults__, out = (2,), cuda.device_array(1)
    for _ in range(2):
        fill[1, 1](out)
        assert out[0] == 1


# numba-cuda's own `recompile` raises StopIteration unless the signature is in a list.
@pytest.mark.gpu
@pytest.mark.parametrize(
    "jit", [nx.jit, nx.jit("void(float64[::1])"), cuda.jit, cuda.jit(["void(float64[::1])"])]
)
def test_a_launch_after_recompile_runs_the_new_code(jit):
    value, out, config = 1, cuda.device_array(1), LaunchConfig(grid=1, block=1)

    @jit
    def fill(out):
        out[0] = value

    for value in (1, 2, 3):
        fill.recompile()
        for _ in range(2):
            nx.launch(None, config, fill, out)
            assert out[0] == value


@pytest.mark.gpu
def test_specialising_after_recompile_gives_the_new_code():
    @nx.jit
    def fill(out):
        out[0] = value

    out = np.zeros(1)
    for value in (1, 2):
        fill.recompile()
        fill.specialize(out)[1, 1](out)
        assert out[0] == value


@pytest.mark.gpu
def test_a_launch_follows_a_plain_kernels_later_signatures():
    @cuda.jit
    def fill(out, value):
        out[0] = value

    out, config = np.zeros(1), LaunchConfig(grid=1, block=1)
    nx.launch(None, config, fill, out, 0.1)
    fill.compile("void(float64[::1], float32)")
    fill.disable_compile()
    nx.launch(None, config, fill, out, 0.1)
    assert out[0] == float(np.float32(0.1))
