"""What bounds checks do to a kernel's code, and where the option is refused."""

import re
import sys

import numpy as np
import pytest
import tools
from numba import cuda
from optimised import VECTORS, best_build

import numba_ext as nx
from numba_ext.compiler.assumptions import Variant


def instructions(build):
    return re.findall(r"^\s+(?:@\S+ )?([a-z][\w.]+)[ ;]", build.ptx, re.MULTILINE)


def is_checked(ptx):
    return "atom.cas.b32 earlier" in ptx


def guarded(x, y):
    i = cuda.grid(1)
    if i < x.size and i < len(y):
        y[i] = x[i]


def in_loops(x, y):
    tile, total = cuda.shared.array((4, 32), np.float32), np.float32(0)
    for i in range(cuda.grid(1), x.size, cuda.gridsize(1)):
        tile[i & 3, cuda.laneid] = x[i]
    for value in x:
        total += value
    while total > 1:
        total *= tile[3, -1]
    for i in range(1, len(y)):
        y[i - 1] = y[i] + total


def gathers(x, y):
    for i in range(cuda.grid(1), y.size, cuda.gridsize(1)):
        y[i] = x[int(x[i])]


@pytest.mark.parametrize("function", [guarded, in_loops])
def test_indices_that_are_proved_safe_cost_nothing(function):
    checked = best_build(function, boundscheck=True)
    assert not is_checked(checked.ptx)
    assert len(instructions(checked)) <= len(instructions(best_build(function)))
    assert checked.lowered.sites


def test_a_checked_kernel_keeps_its_variants_and_what_it_writes():
    checked, plain = best_build(gathers, boundscheck=True), best_build(gathers)
    assert (checked.assumptions, checked.writes) == (plain.assumptions, plain.writes)
    assert checked.lowered.variant is Variant.DISJOINT
    assert is_checked(checked.ptx)
    assert "ld.global.nc" in checked.ptx


@pytest.mark.parametrize(
    "options", [{}, {"lto": False}, {"opt": False}, {"debug": True}, {"lineinfo": True}], ids=str
)
@pytest.mark.parametrize("arch", ["sm_75", "sm_100"])
def test_every_kind_of_build_has_them(options, arch):
    @cuda.jit(device=True)
    def pick(x, i):
        while x[i] < 0:
            cuda.cg.this_grid().sync()
        return nx.cluster.map_shared(cuda.shared.array(4, np.float32), 0)[i]

    def kernel(x, y):
        y[0] = pick(x, int(y[1]))
        nx.cluster.sync()

    compiled = nx.compile(kernel, VECTORS, arch, boundscheck=True, **options)
    assert is_checked(compiled.ptx)
    assert ("brkpt" in compiled.ptx) == ("debug" in options)
    assert b"__nx_reporting_fault" in compiled.cubin


def test_a_block_leaves_together_before_it_sorts():
    """A missing thread's share of the scratch area would be taken for addresses."""

    def kernel(x, y):
        keys = cuda.local.array(2, np.float32)
        keys[0] = x[cuda.grid(1)]
        nx.block.sort(keys)
        y[0] = keys[1]

    kernel.__name__ = "LEAVE"
    assert "bar.red.or" in nx.compile(kernel, VECTORS, boundscheck=True).ptx


def test_a_callee_is_checked_only_in_the_kernels_that_ask():
    callee = cuda.jit(device=True)(lambda x: x[9])

    def kernel(x, y):
        for i in range(y.size):
            y[i] = callee(x)

    before = nx.compile(kernel, VECTORS).ptx
    assert is_checked(nx.compile(kernel, VECTORS, boundscheck=True).ptx)
    assert nx.compile(kernel, VECTORS).ptx == before
    assert not is_checked(before)


def test_a_device_function_can_ask_for_its_kernels():
    callee = nx.jit(device=True, boundscheck=True)(lambda x: x[9])

    def kernel(x, y):
        y[0] = callee(x)

    assert is_checked(nx.compile(kernel, VECTORS).ptx)
    with pytest.raises(nx.Error, match="cannot be compiled alone with boundscheck=True"):
        nx.compile(callee, "f4(f4[::1])")


def test_a_kernel_reports_whatever_its_module_is_called():
    def kernel(x, y):
        raise ValueError

    kernel.__module__ = "numbers"
    assert is_checked(nx.compile(kernel, VECTORS, boundscheck=True).ptx)


def test_an_export_is_refused(tmp_path):
    with pytest.raises(nx.Error, match="gathers cannot run without Python: boundscheck=True"):
        nx.export({"gathers": (nx.jit(gathers, boundscheck=True), VECTORS)}, tmp_path / "out")
    assert not (tmp_path / "out").exists()


UNEDITED = """
from numba import cuda

@cuda.jit("void(f4[::1])", cache=True)
def kernel(x):
    x[3] = 1
    assert x[0] > 0, "not positive"

build = kernel.overloads[kernel.signatures[0]].first_build
print(build.from_cache, *(f"{x.error.__name__} {x.describe(3, 2)}" for x in build.lowered.sites))
"""


def test_the_variable_checks_an_unedited_script_and_the_cache_follows_its_lines(
    tmp_path, empty_cache
):
    def run(blank_lines):
        script = tmp_path / "script.py"
        script.write_text("\n" * blank_lines + UNEDITED)
        return tools.run(sys.executable, script, NUMBA_EXT_BOUNDSCHECK="1")

    first = run(0)
    assert first.startswith("False IndexError script.py:6, in kernel: index 3 is out of bounds")
    assert "AssertionError script.py:7, in kernel: not positive" in first
    assert run(0) == first.replace("False", "True")
    assert run(10).startswith("False IndexError script.py:16")


EARLY = """
from numba import cuda
from numba.cuda import dispatcher
import types
dispatcher.get_current_device = lambda: types.SimpleNamespace(compute_capability=(8, 0))

@cuda.jit("f4(f4[::1])", device=True)
def early(x):
    return x[3]

import numba_ext as nx

def kernel(x):
    x[0] = early(x)

try:
    nx.compile(kernel, "void(f4[::1])", boundscheck=True)
except nx.Error as error:
    print(error)
"""


def test_a_callee_that_cannot_be_checked_is_not_passed_over():
    assert "it calls early, which was compiled before numba_ext" in tools.python(EARLY)
