"""A kernel's entry has its Python name, unless other code has taken that."""

import re
import sys

import debugger
import numpy as np
import pytest
import tools
from numba import cuda

import numba_ext as nx

SIGNATURE = "void(int32[::1])"
CLASHES = {
    "the function that it calls": 'extern "C" __device__ int twice(int n) { return 2 * n; }',
    "another function": """extern "C" __device__ __noinline__ int scale(int n) { return 2 * n; }
        extern "C" __device__ int twice(int n) { return scale(n); }""",
    "a kernel": """extern "C" __global__ void scale() {}
        extern "C" __device__ int twice(int n) { return 2 * n; }""",
    "a variable": """__device__ int scale = 2;
        extern "C" __device__ int twice(int n) { return scale * n; }""",
}


def named(name, callee=abs):
    def kernel(x):
        x[0] = callee(x[0])

    kernel.__name__ = name
    return kernel


def clashing(what):
    callee = nx.Library.from_source(CLASHES[what]).declare("twice", "int32(int32)")
    return named("scale" if "scale" in CLASHES[what] else "twice", callee)


@pytest.mark.parametrize(
    "options", [{}, {"lto": False}, {"lineinfo": True}, {"opt": False}], ids=str
)
def test_the_entry_is_the_python_name(options):
    compiled = nx.compile(named("my_kernel"), SIGNATURE, **options)
    assert [compiled.name] == re.findall(r"\.entry (\w+)", compiled.ptx) == ["my_kernel"]


@pytest.mark.parametrize(
    ("name", "entry"),
    [
        ("<lambda>", "lambda"),
        ("größe", "gru00f6u00dfe"),
        ("WARP_SZ", "WARP_SZ_"),
        ("free", "free_"),
        ("exit", "exit"),
        ("memset", "memset"),
        ("__nv_abs", "___nv_abs"),
        ('1 "x"', "_1__x_"),
    ],
)
def test_a_name_that_ptx_cannot_hold_is_respelled(name, entry):
    assert nx.compile(named(name), SIGNATURE).name == entry


@pytest.mark.parametrize("lto", [True, False])
@pytest.mark.parametrize("what", CLASHES)
def test_linked_code_keeps_its_own_symbol(what, lto):
    function = clashing(what)
    compiled = nx.compile(function, SIGNATURE, lto=lto)
    assert re.fullmatch(f"{function.__name__}_(kernel)?", compiled.name)
    assert f".entry {compiled.name}(" in compiled.ptx


@pytest.mark.gpu
@pytest.mark.parametrize("what", CLASHES)
def test_such_a_kernel_runs_and_comes_from_the_cache(what, empty_cache):
    x = cuda.to_device(np.ones(1, np.int32))
    for is_hit in False, True:
        kernel = nx.jit(clashing(what), cache=True)
        kernel[1, 1](x)
        assert bool(kernel.stats.cache_hits) == is_hit
    assert x[0] == 4


PROFILED = """
import numba_ext as nx

@nx.jit
def my_kernel(n): pass

my_kernel[1, 1](1)
"""


@pytest.mark.gpu
def test_ncu_finds_it():
    options = "--clock-control", "none", "--section", "LaunchStats"
    with debugger.alone():
        output = tools.run("ncu", "-k", "my_kernel", *options, sys.executable, "-c", PROFILED)
    assert "my_kernel (1, 1, 1)x(1, 1, 1)" in output


@pytest.mark.gpu
def test_pytorchs_profiler_shows_it():
    torch = pytest.importorskip("torch")
    x, kernel = torch.ones(1, dtype=torch.int32, device="cuda"), nx.jit(named("my_kernel"))
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        kernel[1, 1](x)
        torch.cuda.synchronize()
    assert "my_kernel" in [event.name for event in profile.events()]
