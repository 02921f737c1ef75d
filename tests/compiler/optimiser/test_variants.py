"""Which variants a kernel has, and which of them a launch takes."""

import struct

import numpy as np
import pytest
import tools
from cuda.core import Stream
from gpu_arrays import native_launches
from host_runs import fields_of
from hypothesis import given
from hypothesis import strategies as st
from numba import cuda
from numba.cuda import types
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided
from optimised import VECTORS, best_build

import numba_ext as nx
from numba_ext import _abi
from numba_ext.compiler.assumptions import Assumptions, Variant
from numba_ext.runtime._kernel import current_choice
from numba_ext.runtime.arguments.checks import Checks
from numba_ext.runtime.native import _packer

MEMORY = np.zeros(64, np.float32)
EDGES = st.sampled_from([-(2**31), -1, 0, 1, 5, 2**30, 2**30 + 1, 2**31 - 1])


@st.composite
def views(draw):
    extents = st.sampled_from([0, 1, 1, 2, 2, 3, 3, 2**15, 2**15 + 1])
    strides = st.sampled_from([-8, -4, 0, 4, 4, 12, 12, 2**30, -(2**30)])
    start = MEMORY[draw(st.integers(0, 40)) :]
    return as_strided(start, draw(st.tuples(extents, extents)), draw(st.tuples(strides, strides)))


@given(
    views(),
    st.integers(0, 40),
    st.integers(0, 9),
    EDGES,
    EDGES,
    st.sampled_from([1, 2**21, 2**21 + 1, 2**22 + 1]),
    st.sampled_from([1, 512]),
    st.sampled_from([(3,), (1, 3)]),
)
def test_both_launch_paths_choose_by_the_stated_rules(
    read, start, size, n, k, blocks, threads, outputs
):
    written = MEMORY[start : start + size]
    declared = types.int32, types.float32[:, :], types.int64, types.float32[::1]
    parameters = _abi.lay_out("krnw", declared)
    checks = Checks(Assumptions(True, (0, 2), (1,), (1, 3), outputs), parameters)
    fields = fields_of((np.int32(k), read, np.int64(n), written))

    (low, high), (other_low, other_high) = byte_bounds(read), byte_bounds(written)
    is_small = (
        0 < read.size <= 2**30 and high - low < 2**31 and 0 <= min(n, k) <= max(n, k) <= 2**30
    )
    if not (is_small and blocks <= 2**22 and blocks * threads <= 2**30):
        expected = Variant.GENERAL
    else:
        overlaps = size and max(low, other_low) < min(high, other_high)
        expected = Variant.SMALL if overlaps else Variant.DISJOINT
    assert checks.judge(fields, blocks, (threads, 1, 1))[0] is expected
    buffer = struct.pack(f"i{len(fields) - 1}q", *fields)
    assert _packer.check_buffer(checks.for_packer(), buffer, blocks, (threads, 1, 1)) == expected


def test_only_integers_that_reach_an_index_must_be_small():
    def kernel(out, width, seed, threshold):
        i = cuda.grid(1)
        out[i // width] = (seed * 6364136223846793005 + i) >> 33 > threshold

    assert best_build(kernel, "void(i8[::1], i8, i8, i8)").assumptions.small_integers == (1,)


def calling(source):
    step = nx.Library.from_source(source).declare("step")

    def kernel(a, out):
        out[0] = step(a[0])

    return kernel


@pytest.mark.parametrize(
    ("source", "variant"),
    [
        ("__device__ float step(float x) { return sinf(x); }", Variant.SMALL),
        ("__device__ float n; __device__ float step(float x) { return n += x; }", Variant.GENERAL),
        ("__device__ float step(float x) { static float n; return n += x; }", Variant.GENERAL),
    ],
)
def test_a_kernel_with_device_variables_has_one_module(source, variant):
    build = best_build(calling(source))
    assert build.lowered.variant is variant
    assert (len({build.for_variant(each) for each in Variant}) == 1) == (variant is Variant.GENERAL)


def shift(a, out):
    for i in range(out.size):
        out[i] = a[i] + 1


def test_a_kernel_with_callbacks_has_one_module():
    build = best_build(shift, link=[cuda.CUSource("", setup_callback=print)])
    assert {build.for_variant(each) for each in Variant} == {build}


def test_variants_have_the_globals_of_the_first():
    step = np.ones(1, np.float32)

    def kernel(a, out):
        out[0] = a[0] + step[0]

    build = best_build(kernel)
    step[0] = 2
    assert "0f3F800000" in build.for_variant(Variant.GENERAL).ptx


@pytest.mark.usefixtures("empty_cache")
def test_compile_fills_the_cache_with_every_variant(monkeypatch):
    general = nx.compile(shift, VECTORS, "sm_90", cache=True).cubin
    restored = best_build(shift, cache=True)
    assert restored.from_cache
    assert restored.assumptions == best_build(shift).assumptions
    cubins = [restored.for_variant(each).cubin for each in list(Variant)[1:4]]
    assert len(set(cubins)) == 3
    assert cubins[2] == general
    monkeypatch.setenv("NUMBA_EXT_OPTIMIZE", "0")
    assert not best_build(shift, cache=True).from_cache


def variants_of(dispatcher):
    (kernel,) = dispatcher.overloads.values()
    return {loaded.variant for loaded in kernel._loaded.values()}


@pytest.mark.gpu
@pytest.mark.parametrize("cache", [False, True])
def test_overlap_is_noticed_at_every_launch(cache):
    nx.compile(shift, VECTORS, current_choice().arch, cache=cache)
    kernel = nx.jit(shift, cache=cache)
    for _ in range(3):
        x = cuda.to_device(np.zeros(64, np.float32))
        kernel[1, 1](x[:32], x[32:])
        assert x.copy_to_host().tolist() == [0] * 32 + [1] * 32
        kernel[1, 1](x[:63], x[1:])
        assert x.copy_to_host().tolist() == list(range(64))
    assert (native_launches(kernel), len(kernel.stats.cache_hits)) == (4, cache)
    host = np.zeros(64, np.float32)
    kernel[1, 1](host[:63], host[1:])
    assert host.tolist() == list(range(64))
    assert variants_of(kernel) == {Variant.DISJOINT, Variant.SMALL}
    assert len(kernel.signatures) == len(kernel.inspect_asm()) == 1


@pytest.mark.gpu
def test_two_outputs_may_be_one_array():
    @nx.jit
    def count(first, second):
        for _ in range(first.size):
            first[0] += 1
            second[0] *= 2

    for _ in range(2):
        x, y, z = (cuda.to_device(np.ones(3)) for _ in range(3))
        count[1, 1](x, y)
        count[1, 1](z, z)
        assert (x[0], y[0], z[0]) == (4, 8, 22)
    assert native_launches(count) == 2


@pytest.mark.gpu
def test_reports_are_of_the_best_variant_and_unchecked_launches_take_the_general_one():
    dispatcher = nx.jit(VECTORS)(shift)
    (kernel,), x = dispatcher.overloads.values(), cuda.to_device(np.zeros(64, np.float32))
    assert "ld.global.nc" in dispatcher.inspect_asm(kernel.argtypes)
    assert dispatcher.get_regs_per_thread(kernel.signature) > 0
    assert variants_of(dispatcher) == {Variant.DISJOINT}
    kernel.launch((x[:63], x[1:]), (1, 1, 1), (1, 1, 1), Stream.from_handle(0))
    assert x.copy_to_host().tolist() == list(range(64))


@pytest.mark.gpu
def test_arrays_and_grids_past_32_bits_follow_friendly_ones():
    cupy = pytest.importorskip("cupy")

    @nx.jit
    def mirror(a, out):
        i = cuda.grid(1)
        if i < out.size:
            out[i] = a[-1 - i] + i // 2**31

    for size in 1000, 1000, 2**31 + 77, 2**31 + 77, 1000:
        a, out = cupy.zeros(size + 1, np.uint8)[1:], cupy.zeros(size, np.uint8)
        a[0], a[-1] = 3, 5
        mirror.forall(size)(a, out)
        assert (out[0], out[-1]) == (5, 3 + (size > 2**31))
        assert cupy.count_nonzero(out[: 2**31]) == 1 + (size < 2**31)
    assert variants_of(mirror) == {Variant.DISJOINT, Variant.GENERAL}
    assert native_launches(mirror) == 3


@pytest.mark.gpu
def test_a_wrapping_hash_wraps():
    @nx.jit
    def hashes(out):
        i = h = cuda.grid(1)
        for _ in range(3):
            h = h * 6364136223846793005 + 1
        out[i] = h % 1000 if h >= 0 else -1

    def expected(h):
        for _ in range(3):
            h = (h * 6364136223846793005 + 1) % 2**64
        return h % 1000 if h < 2**63 else -1

    out = np.zeros(256, np.int64)
    hashes[2, 128](out)
    assert out.tolist() == list(map(expected, range(256)))


@pytest.mark.gpu
def test_floats_keep_their_bits_without_fusing(monkeypatch):
    def smooth(a, out):
        i = cuda.grid(1)
        for d in range(-3, 4):
            out[i] += a[(i + d) % a.size] * a[i] / np.float32(d * i + 0.5) + a[i - 1] ** 2

    a, results = np.random.default_rng(0).normal(size=257).astype(np.float32)[1:], []
    for setting in "10":
        monkeypatch.setenv("NUMBA_EXT_OPTIMIZE", setting)
        results.append(np.zeros_like(a))
        nx.jit(smooth, fma=False)[2, 128](a, results[-1])
    assert results[0].tobytes() == results[1].tobytes()


@pytest.mark.gpu
def test_a_kernel_that_polls_sees_other_threads_and_kernels_write():
    tools.python("""
        import numpy as np
        from numba import cuda
        import numba_ext as nx

        @nx.jit
        def relay(flag, data, out, is_waiter):
            if cuda.blockIdx.x == is_waiter:
                for _ in range(10**7):
                    if flag[0]:
                        out[0] = data[0]
                        return
                    cuda.threadfence()

        @nx.jit
        def signal(flag, data):
            data[0] = 7
            cuda.threadfence()
            flag[0] = 1

        @nx.jit
        def both(flag, same_flag, out):
            if cuda.blockIdx.x:
                cuda.nanosleep(100_000)
                cuda.atomic.exch(same_flag, 0, 7)
            for _ in range(10**7):
                if flag[0]:
                    break
                cuda.threadfence()
            out[cuda.blockIdx.x] = flag[0]

        def zeros():
            return cuda.to_device(np.zeros(2, np.int32))

        # A first launch loads a module, which may wait for running kernels.
        relay[1, 1](zeros(), zeros(), zeros(), 1), signal[1, 1](zeros(), zeros())
        flag, data, out, one, other = zeros(), zeros(), zeros(), cuda.stream(), cuda.stream()
        cuda.synchronize()
        relay[1, 1, one](flag, data, out, 0)
        signal[1, 1, other](flag, data)
        cuda.synchronize()
        assert out[0] == 7

        flag, out = zeros(), zeros()
        both[2, 1](flag, flag, out)
        assert out.copy_to_host().tolist() == [7, 7]
    """)


@pytest.mark.gpu
def test_a_block_that_only_unoptimised_code_has_registers_for_still_launches():
    def sums(a, out):
        t = cuda.threadIdx.x
        for j in range(a.shape[0]):
            for k in range(32):
                out[j, t] += a[0, k] * a[1, k] + a[2, k] * out[j, t]

    kernel = nx.jit(sums)
    a = cuda.to_device(np.repeat(np.float32([[1], [1], [0]]), 32, axis=1))
    out = cuda.to_device(np.zeros((3, 1024), np.float32))
    for threads in 1024, 32, 1024, 32:
        kernel[1, threads](a, out)
    assert (out.copy_to_host() == [128] * 32 + [64] * 992).all()
    assert variants_of(kernel) == {Variant.DISJOINT, Variant.UNOPTIMISED}
    assert native_launches(kernel) == 2
