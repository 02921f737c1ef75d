"""Choosing and compiling a kernel from descriptions, with no array anywhere."""

import numpy as np
import pytest
from numba.cuda import types

import numba_ext as nx
from numba_ext.runtime.arguments.arrays import ArrayDescription, element_of
from numba_ext.runtime.choosing import kernel_for


def described(dtype, shape, strides, **traits):
    return ArrayDescription(shape, strides, *element_of(np.dtype(dtype)), **traits)


def scale(x, out, factor):
    out[0] = x[0] * factor


def test_a_kernel_is_compiled_once_for_each_kind_of_description():
    dispatcher, dense = nx.jit(scale), described("f4", (8,), (4,))
    kernel = kernel_for(dispatcher, [dense, dense, 2])
    assert kernel.argtypes == (types.float32[::1], types.float32[::1], types.int64)
    assert kernel.first_build.cubin.startswith(b"\x7fELF")
    assert kernel_for(dispatcher, [described("f4", (99,), (4,)), dense, 7]) is kernel
    strided = kernel_for(dispatcher, [described("f4", (8,), (12,)), dense, 2])
    assert strided.argtypes[0] == types.float32[:]


def test_descriptions_choose_among_signatures_and_are_checked():
    dispatcher = nx.jit(["void(f4[:], f4[:], f4)", "void(f8[:], f8[:], f8)"])(scale)
    single, double = described("f4", (8,), (4,)), described("f8", (8,), (8,))
    assert kernel_for(dispatcher, [double, double, 2]).argtypes[0] == types.float64[:]
    fixed = described("f4", (8,), (4,), readonly=True)
    assert kernel_for(dispatcher, [fixed, single, 2]).argtypes[0] == types.float32[:]
    with pytest.raises(TypeError, match=r"'out' is .* that the kernel can write to"):
        kernel_for(dispatcher, [single, fixed, 2])
