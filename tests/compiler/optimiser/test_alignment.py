"""The aligned variant: what it assumes, which launches take it, and that it changes no result."""

import os
import random
import re
import struct

import numpy as np
import pytest
from emulated_runs import EmulatedKernel
from gpu_arrays import native_launches
from host_runs import fields_of
from hypothesis import given
from hypothesis import strategies as st
from numba import cuda
from optimised import VECTORS, best_build

import numba_ext as nx
from numba_ext import _abi, block, memory
from numba_ext._numba.api import typeof
from numba_ext.compiler.assumptions import Assumptions, Variant
from numba_ext.runtime.arguments.checks import Checks
from numba_ext.runtime.native import _packer

SEEDS = range(*map(int, os.environ.get("SEEDS", "0:12").split(":")))
ROWS = "void(i2[:, ::1], i2[::1], i8)"


def aligned(size, dtype):
    """Return the numbers from 1, at a multiple of 64 bytes."""
    spare = np.zeros(size + 64, dtype)
    array = spare[-spare.ctypes.data % 64 // spare.itemsize :][:size]
    array[:] = np.arange(1, size + 1)
    return array


def factors_of(build):
    fields = [x for each in build.lowered.draft.request.lay_out() for x in each.fields]
    return {fields[number].name: factor for number, factor in build.assumptions.factors}


def from_a_row(x, out, n):
    out[0] = memory.load(x[n], 8 * cuda.threadIdx.x, 8)[7]


def from_an_offset(x, out, n):
    memory.store(out, n + 4 * cuda.threadIdx.x, (1, 2, 3, 4))


def from_slices(x, out, n):
    memory.store(out[:n], 0, memory.load(x[1, n:], 0, 2))


def in_a_loop(x, out, n):
    for at in range(8 * cuda.grid(1), out.size, 8 * cuda.gridsize(1)):
        memory.store(out, at, memory.load(out, at, 8))


def at_any_place(x, out, n):
    memory.store(out, cuda.threadIdx.x, memory.load(x[0], 8 * n - 1, 8))


def with_no_vector(x, out, n):
    out[0] = block.sum(memory.load(x[0], 8 * n, 1)[0])


@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        (from_a_row, {"x.shape[1]": 8, "x.data": 16}),
        (from_an_offset, {"n": 4, "out.shape[0]": 4, "out.data": 8}),
        (from_slices, {"n": 2, "x.shape[1]": 2, "x.data": 4, "out.shape[0]": 2, "out.data": 4}),
        (in_a_loop, {"out.shape[0]": 8, "out.data": 16}),
        (at_any_place, {}),
        (with_no_vector, {}),
    ],
)
def test_only_what_proves_something_is_assumed(kernel, expected):
    build = best_build(kernel, ROWS)
    assert factors_of(build) == expected
    assert (build.lowered.variant is Variant.ALIGNED) == bool(expected)
    assert not build.assumptions.has_whole_warps


def add_the_total(x, out):
    at = 4 * cuda.threadIdx.x
    a, b, c, d = memory.load(x, at, 4)
    total = block.sum(a + b + c + d)
    memory.store(out, at, (a + total, b + total, c + total, d + total))


def test_it_has_no_narrow_path_and_no_short_warp():
    build = best_build(add_the_total)
    other = build.for_variant(Variant.DISJOINT)
    assert build.assumptions.has_whole_warps
    for each, is_general in (build, False), (other, True):
        accesses = re.findall(r"(?:ld|st)\.global\S*", each.ptx)
        assert any(".v4" not in access for access in accesses) == is_general
        assert ("%tid.y" in each.ptx) == is_general
    assert build.ptx.count("shfl") < other.ptx.count("shfl")


def test_the_cache_has_it():
    general = nx.compile(add_the_total, VECTORS, "sm_90", cache=True).cubin
    restored, fresh = best_build(add_the_total, cache=True), best_build(add_the_total)
    assert restored.from_cache
    assert restored.assumptions == fresh.assumptions
    assert restored.lowered.variant is Variant.ALIGNED
    assert restored.cubin not in (general, restored.for_variant(Variant.DISJOINT).cubin)


@given(
    st.integers(0, 8),
    st.integers(0, 8),
    st.integers(0, 8),
    st.sampled_from([(32, 1, 1), (96, 1, 1), (48, 1, 1), (32, 2, 1), (32, 1, 2)]),
    st.booleans(),
    st.sampled_from([(), (0,)]),
)
def test_both_launch_paths_check_it(start, size, n, threads, has_whole_warps, apart):
    arguments = aligned(16, np.float32)[start:][:size], np.int32(n)
    parameters = _abi.lay_out("xn", tuple(map(typeof, arguments)))
    factors = (4, 16), (5, 4), (7, 2)
    checks = Checks(Assumptions(True, (), (), apart, (), factors, has_whole_warps), parameters)
    fields = fields_of(arguments)

    block_suits = not has_whole_warps or threads in ((32, 1, 1), (96, 1, 1))
    if fields[4] % 16 == size % 4 == n % 2 == 0 and block_suits:
        expected = Variant.ALIGNED
    else:
        expected = Variant.DISJOINT if apart else Variant.SMALL
    assert checks.judge(fields, 1, threads)[0] is expected
    assert (
        _packer.check_buffer(checks.for_packer(), struct.pack("7qi", *fields), 1, threads)
        == expected
    )


def random_kernel(rng):
    """Its places are multiples of 4, or would be if `n`, `m` and the extents were."""

    def place(depth=2):
        if not depth:
            return rng.choice(["n", "m", "at", "4 * t", "8", "-4", "x.shape[1]", "(t << 2)"])
        forms = ["({} + {})", "({} - {})", "min({}, {})", "({} if t & 1 else {})", "({} | {})"]
        forms += ["({} % {})", "({} & t)", "({} * t)", "{}", "{}", "{}"]
        forms += ["({} // 2)", "({} + 2)", "({} | t)", "({} << t)"] * (rng.random() < 0.2)
        return rng.choice(forms).format(place(depth - 1), place(depth - 1))

    def view(name):
        return rng.choice(
            [f"{name}[t % 3]", f"{name}[1, {place(0)} :]", f"{name}[2, : {place(1)}]"]
        )

    count = rng.choice([2, 4, 8])
    source = f"""def kernel(x, out, n, m):
    t = cuda.threadIdx.x
    for at in range({rng.choice(["0", "n", "4 * t"])}, 16, {rng.choice(["4", "4", "m + 4", "6"])}):
        memory.store({view("out")}, {place()}, memory.load({view("x")}, {place()}, {count}, -1))
"""
    names = {"cuda": cuda, "memory": memory, "__name__": __name__}
    exec(source, names)
    return names["kernel"], source


@pytest.mark.parametrize("seed", SEEDS)
def test_random_places_give_the_same_in_it(seed):
    rng = random.Random(seed)
    function, source = random_kernel(rng)
    kernels = [EmulatedKernel(function, x) for x in (Variant.ALIGNED, Variant.UNOPTIMISED)]
    taken = set()
    for case in range(24):
        start, extra, n, m = (rng.choice([0, 0, 0, 0, 1, 2, 4, 8]) * bool(case) for _ in range(4))
        results = []
        for kernel in kernels:
            whole = aligned(128, np.int32), aligned(128, np.int32)
            x, out = (each[start:][: 3 * (16 + extra)].reshape(3, -1) for each in whole)
            x += 1000
            kernel[1, 5](x, out, np.int64(n), np.int64(m))
            results.append(whole[1].tolist())
        assert results[0] == results[1], source
        taken.add(kernels[0].build.lowered.variant)
    assert kernels[0].build.assumptions.nearest_variant() in taken


@pytest.mark.gpu
@pytest.mark.parametrize("cache", [False, True])
def test_alignment_and_the_block_are_noticed_at_every_launch(cache):
    kernel, x = nx.jit(add_the_total, cache=cache), np.arange(300, dtype=np.float32)
    on_gpu = cuda.to_device(x)
    cases = [(0, 256, 64), (1, 256, 64), (0, 255, 64), (0, 160, 40), (4, 100, 64)]
    for start, size, threads in cases * 2:
        out, part = cuda.to_device(np.zeros_like(x)), slice(start, start + size)
        kernel[1, threads](on_gpu[part], out[part])
        expected = np.zeros_like(x)
        expected[part] = x[part] + x[part].sum()
        np.testing.assert_array_equal(out.copy_to_host(), expected)
    (compiled,) = kernel.overloads.values()
    assert {x.variant for x in compiled._loaded.values()} == {Variant.ALIGNED, Variant.DISJOINT}
    assert native_launches(kernel) == 8
