"""A started driver does not survive `fork`, so compiling must leave it alone."""

import pytest
import tools

pytestmark = pytest.mark.gpu

PROGRAM = """
import multiprocessing
import numpy as np
import numba_ext as nx

library = nx.Library.from_source("__device__ float triple(float x) { return 3 * x; }")
triple, SIGNATURE = library.declare("triple"), "void(float32[::1])"

@nx.jit
def kernel(x):
    x[0] = triple(x[0])

def launch():
    x = np.float32([2])
    try:
        kernel[1, 1](x)
    except nx.LaunchError as error:
        return str(error)
    return x[0]

%s
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply(launch))
"""


def test_a_worker_can_launch_after_its_parent_has_compiled(empty_cache):
    before = """
nx.compile(kernel, SIGNATURE)
nx.compile(kernel, SIGNATURE, lto=False)
nx.export({"kernel": (kernel, SIGNATURE)}, "out", arch="sm_90")
library.to_fatbin("sm_90")
"""
    assert tools.python(PROGRAM % before).splitlines()[-1] == "6.0"


@pytest.mark.parametrize(
    "before", ["launch(), launch()", "from cuda.bindings import driver; driver.cuInit(0)"]
)
def test_a_worker_whose_parent_started_the_driver_is_told_to_use_spawn(before):
    message = tools.python(PROGRAM % before).splitlines()[-1]
    assert "forked" in message
    assert '"spawn"' in message
