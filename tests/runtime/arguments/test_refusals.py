"""Mistakes that are caught before the driver is asked, so with no GPU too."""

import numpy as np
import pytest
import tools
from cuda.core import LaunchConfig
from numba import cuda

import numba_ext as nx
from numba_ext.runtime.arguments import packing


@nx.jit("void(float32[::1], uint8)")
def declared(x, n):
    x[0] = n


@nx.jit
def inferred(x, n=1):
    cuda.atomic.add(x, 0, n)


X = np.zeros(4, np.float32)


class BrokenInterface:
    @property
    def __cuda_array_interface__(self):
        return {"shape": (1,)}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X.astype("f8"), 1), r"declared: 'x' is float64\[::1\], expected float32\[::1\]"),
        ((X[::2], 1), r"'x' is float32\[:\], expected float32\[::1\]"),
        ((X.reshape(2, 2), 1), r"'x' is float32\[:, ::1\], expected float32\[::1\]"),
        ((1.5, 1), r"'x' is float64, expected float32\[::1\]"),
        ((X, 1.5), r"'n' is float64, expected uint8"),
        ((X, X), r"'n' is float32\[::1\], expected uint8"),
        ((X,), r"declared\(x, n\): missing a required argument: 'n'"),
        ((X, 1, 2), r"too many positional arguments"),
        ((np.frombuffer(bytes(16), "f4"), 1), r"'x' is read-only float32.*can write to"),
    ],
)
def test_arguments_that_do_not_match_the_signature(arguments, message):
    with pytest.raises(TypeError, match=message):
        declared[1, 1](*arguments)


@pytest.mark.parametrize(
    ("value", "kind", "message"),
    [
        (2**64 + 5, OverflowError, "fits neither int64 nor uint64"),
        ((1, -(2**63) - 1), OverflowError, "fits neither"),
        (X.astype(">f4"), TypeError, "foreign byte order >f4, expected float32"),
        (np.zeros(1, [("a", ">i4")]), TypeError, "foreign byte order"),
        (X.astype(object), TypeError, "dtype object"),
        (np.ma.masked_array(X), TypeError, "masked array"),
        (object(), TypeError, "kernels cannot take"),
        ([1, 2], TypeError, "is a list, which kernels cannot take"),
        ([], TypeError, "is a list"),
        ([X], TypeError, "is a list"),
        ((1, (X, [2.0])), TypeError, "holds a list"),
        (cuda.In([1]), TypeError, "is a list"),
        ({1}, TypeError, "is a set"),
        ({1: 2}, TypeError, "is a dict"),
        (({1: 2},), TypeError, "a dict"),
        ("text", TypeError, "is a str"),
        (b"bytes", TypeError, "is a bytes"),
        (range(3), TypeError, "is a range"),
        (BrokenInterface(), TypeError, "invalid __cuda_array_interface__"),
    ],
)
def test_arguments_that_no_kernel_takes(value, kind, message):
    with pytest.raises(kind, match=f"inferred: 'x' .*{message}"):
        inferred[1, 1](value)


def test_several_signatures_are_all_explained():
    kernel = nx.jit(["void(float32[:], int32)", "void(int32[:], int32)"])(inferred.py_func)
    with pytest.raises(TypeError, match=r"(?s)No matching.*float32\[:\].*expected int32\[:\]"):
        kernel[1, 1](X.astype("f8"))


@pytest.mark.parametrize(
    ("configuration", "kind", "message"),
    [
        (1, ValueError, "at least the griddim and blockdim"),
        (((1, 1, 1, 1), 1), ValueError, "1, 2 or 3 integers"),
        ((1.5, 1), TypeError, "sequence of integers"),
        ((1, 1, 12345), TypeError, "expected a stream"),
        ((1, 1, "s"), TypeError, "expected a stream"),
        ((1, 1, 0, -1), ValueError, "negative size of shared memory"),
    ],
)
def test_bad_configurations(configuration, kind, message):
    with pytest.raises(kind, match=message):
        inferred[configuration](X)


def test_configurations_read_back():
    configured = inferred[np.int64(3), [2, np.int8(4)], 0, 16]
    assert (configured.griddim, configured.blockdim) == ((3, 1, 1), (2, 4, 1))
    assert inferred[(5, 6), 7].griddim == (5, 6, 1)
    assert inferred.forall(0)(X) is None
    with pytest.raises(ValueError, match="negative task count"):
        inferred.forall(-1)


def test_launch_checks_its_own_arguments():
    with pytest.raises(TypeError, match="LaunchConfig"):
        nx.launch(None, (1, 1), inferred, X)
    with pytest.raises(TypeError, match=r"nx\.jit or cuda\.jit"):
        nx.launch(None, LaunchConfig(grid=1, block=1), print, X)


def test_too_many_parameter_bytes():
    with pytest.raises(nx.LaunchError, match=r"needs 32,7\d\d B of parameters; .* allows 32,764"):
        nx.jit(lambda x: None)[1, 1]((1j,) * 2048)


def test_launching_with_no_gpu_says_what_works():
    code = """
        import numba_ext as nx
        try:
            nx.jit(lambda: None)[1, 1]()
        except nx.LaunchError as error:
            print(error)
    """
    assert "no usable GPU" in tools.python(code, CUDA_VISIBLE_DEVICES="")


def test_bfloat16_scalars_round_once_to_nearest_even():
    def bits(number):
        return int(*packing.scalar_fields(cuda.types.bfloat16, number))

    numbers = [1.0, 1 + 2**-8, 1 + 2**-8 + 2**-40, 1 + 3 * 2**-8, -0.0, 2.0**-133, -np.inf]
    assert list(map(bits, numbers)) == [0x3F80, 0x3F80, 0x3F81, 0x3F82, 0x8000, 1, 0xFF80]
    for number in (3.4e38, 1e308):
        with pytest.raises(OverflowError, match="range of bfloat16"):
            bits(number)
