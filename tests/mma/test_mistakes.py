"""Shapes and places that are known only when the kernel runs."""

import numpy as np
import pytest
import tools
from tile_kernels import product_with

import numba_ext as nx
from numba_ext import mma

SCRIPT = """
import os, time
import numpy as np
from numba import cuda
import numba_ext as nx
from numba_ext import mma

tile = mma.Tile(64, 64, np.float16)
if arch := os.environ.get("ARCH"):
    from numba_ext.runtime import contexts
    contexts.current().choice = contexts.current().choice._replace(arch=arch)

@nx.jit
def kernel(a, b, c, length: nx.Constant = 32):
    held = cuda.local.array(length, np.float32)
    tile.clear(held)
    tile.accumulate(a, b, held)
    for i in range(length):
        held[i] = held[i] if held[i] > 0 else 0
    tile.store(held, c)

def run(*shapes, **constants):
    time.sleep(0.5)  # A second message is lost while the first waits to be printed.
    a, b, c = (np.ones(shape, np.float16) for shape in shapes)
    kernel[2, 128](a, b, c, **constants)
    return c

assert np.isnan(run((64, 8), (16, 64), (64, 64))).all()
assert np.isnan(run((65, 8), (8, 64), (64, 64))).all()
assert (run((64, 8), (8, 64), (64, 64)) == 8).all()
assert np.isnan(run((64, 8), (8, 64), (64, 64), length=16)).all()
assert np.isnan(run((64, 8), (8, 64), (64, 72))).all()

@nx.jit
def from_an_argument(held, c):
    tile.store(held, c)

time.sleep(0.5)
from_an_argument[1, 128](np.ones(32, np.float32), c := np.ones((64, 64)))
assert np.isnan(c).all()
"""
MISTAKES = [
    "'a' is 64 by 8 and 'b' is 16 by 64, expected up to 64 by k and k by up to 64",
    "'a' is 65 by 8 and 'b' is 8 by 64, expected up to 64 by k and k by up to 64",
    "'held' has length 16, expected 32",
    "'c' is 64 by 72, expected up to 64 by 64",
    "'held' must be a local array",
]


@pytest.mark.parametrize(
    "settings",
    [
        {"NUMBA_ENABLE_CUDASIM": "1"},
        *(pytest.param({"ARCH": arch}, marks=pytest.mark.gpu) for arch in ("sm_90a", "sm_90")),
    ],
    ids=str,
)
def test_a_wrong_shape_gives_nan_and_says_why(settings):
    said = [x for x in tools.python(SCRIPT, **settings).splitlines() if x.startswith("numba_ext")]
    expected = [f"numba_ext: Tile(64, 64, float16): {x}. The result is NaN." for x in MISTAKES]
    assert list(dict.fromkeys(said)) == expected


@pytest.mark.gpu
def test_a_debug_kernel_also_raises():
    kernel = nx.jit(product_with(mma.Tile(64, 64, np.float16)), debug=True, opt=False)[1, 128]
    a, b, c = np.ones((3, 64, 64), np.float16)
    kernel(a, b, c)
    assert (c == 64).all()
    with pytest.raises(ValueError, match=r"accumulate needs 'a' of shape \(up to 64, k\)"):
        kernel(a, b[:8], c)


def test_the_simulator_notices_threads_with_other_views():
    script = SCRIPT.replace(
        "tile.accumulate(a, b,", "tile.accumulate(a[cuda.threadIdx.x % 2 :], b,"
    )
    with pytest.raises(AssertionError, match=r"needs every thread of the block to call it, with"):
        tools.python(script, NUMBA_ENABLE_CUDASIM="1")
