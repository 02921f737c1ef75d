"""Real generation, linking, caching and export, with no GPU. Each generation takes seconds."""

import re

import c_programs
import exports
import numpy as np
import pytest
import tools
from block_math import factor_with, transform_with
from numba import cuda

import numba_ext as nx
from numba_ext import mathdx
from numba_ext.compiler.cache.fingerprint import Fingerprint

FACTOR = "void(float32[:, :, ::1], int32[:, ::1])"


def test_all_three_link_into_one_kernel_and_share_their_scratch_area():
    fft = mathdx.FFT(64, "complex64", block_dim=32)
    matmul, cholesky = mathdx.Matmul(8, 8, 8, "float32"), mathdx.Cholesky(8, "float32")

    def kernel(row, a):
        held = cuda.local.array(fft.elements_per_thread, np.complex64)
        fft.load(row, held)
        for _ in range(2):
            fft.forward(held)
            fft.inverse(held)
        fft.forward(held)
        fft.store(held, row)
        matmul(a, a, a)
        if cholesky.factor(a) == 0:
            cholesky.solve(a, a[0])

    ptx = nx.compile(kernel, "void(complex64[::1], float32[:, :])", launch_bounds=(64, 2)).ptx
    assert re.findall(r"\.(?:reqntid|maxntid|minnctapersm).*", ptx) == [
        ".reqntid 32, 1, 1",
        ".minnctapersm 2",
    ]
    assert len(re.findall(r"\.shared \.align", ptx)) == 1
    assert set(re.findall(r"\bcall\b[^;]*?(\w+),\s*\(", ptx)) == {"vprintf"}


def test_an_ffts_items_stay_in_registers_and_their_check_costs_nothing():
    kernel = transform_with(mathdx.FFT(64, "complex64", block_dim=32))
    ptx = nx.compile(kernel, f"void({', '.join(['complex64[:, ::1]'] * 3)})").ptx
    assert not re.search(r"ld\.local|isspacep", ptx)


def test_a_second_process_generates_and_loads_nothing(empty_cache):
    code = """
    import sys, numba_ext as nx
    from numba_ext.mathdx import FFT, Cholesky
    FFT(64, "complex64")
    cholesky = Cholesky(8, "float32")

    def kernel(a):
        a[0, 0] = cholesky.factor(a) + {}

    built = nx.compile(kernel, "void(float32[:, :])", cache=True)._build
    mapped = open("/proc/self/maps").read()
    loaded = [name for name in ("libmathdx", "libnvrtc") if name in mapped]
    print("hit", built.from_cache, built.lowered.needs.threads, loaded)
    """
    first, second, edited = (tools.python(code.format(n)) for n in (1, 1, 2))
    assert "libmathdx is generating Cholesky(8, float32)" in first
    assert second.strip() == "hit True 32 []"
    assert edited.strip() == "hit False 32 ['libnvrtc']"


def test_the_key_of_a_kernel_follows_its_objects():
    def key(*arguments, **options):
        return Fingerprint(factor_with(mathdx.Cholesky(*arguments, **options))).digest

    others = key(9, "float32"), key(8, "float64"), key(8, "float32", block_dim=64)
    assert key(8, "float32") == key(8, np.float32, block_dim=32) not in others


def with_users_shared(items):
    cholesky = mathdx.Cholesky(8, "float32")

    def kernel(a):
        mine = cuda.shared.array(items, np.float32)
        mine[cuda.threadIdx.x] = cholesky.factor(a)
        a[0, 0] = mine[int(a[0, 1])]

    return kernel


def test_plain_numba_requires_the_block_and_cannot_reserve_shared_memory():
    ptx, _ = cuda.compile_ptx(with_users_shared(32), "void(float32[:, :])", cc=(8, 0))
    assert ".reqntid 32, 1, 1" in ptx
    with pytest.raises(nx.Error, match=r"cuda\.jit allows 49,152\. Use nx\.jit"):
        cuda.compile_ptx(with_users_shared(12 * 1024), "void(float32[:, :])", cc=(8, 0))


def test_a_library_can_have_all_the_static_shared_memory():
    source = """extern "C" __device__ float crowd(int i) {
        __shared__ volatile float all[12 * 1024];
        all[threadIdx.x] = i;
        return all[i];
    }"""
    crowd = nx.Library.from_source(source).declare("crowd", "float32(int32)")
    cholesky = mathdx.Cholesky(8, "float32")

    def kernel(a):
        a[0, 0] = crowd(cholesky.factor(a))

    assert ".extern .shared" in nx.compile(kernel, "void(float32[:, :])").ptx


@pytest.mark.parametrize("options", [{"lto": False}, {"debug": True, "max_registers": 128}])
def test_without_lto_the_routines_keep_to_the_registers_of_a_large_block(options):
    cholesky = mathdx.Cholesky(64, "float64", block_dim=1024)
    compiled = nx.compile(factor_with(cholesky), FACTOR.replace("float32", "float64"), **options)
    assert b"-maxrregcount 64" in compiled.cubin


def test_a_device_function_is_not_compiled_alone():
    """In another kernel, it would get the scratch area and the block of that kernel's objects."""
    cholesky = mathdx.Cholesky(8, "float32")

    def factor(corner):
        a = cuda.shared.array((8, 8), np.float32)
        a[0, 0] = corner
        return cholesky.factor(a)

    with pytest.raises(nx.Error, match=r"factor uses numba_ext\.mathdx, so it cannot be compiled"):
        nx.compile(factor, "int32(float32)")


def test_a_debug_kernel_links():
    compiled = nx.compile(factor_with(mathdx.Cholesky(8, "float32")), FACTOR, debug=True)
    assert ".reqntid 32, 1, 1" in compiled.ptx


def test_an_export_checks_the_block_and_holds_no_unused_tables(tmp_path):
    fft = mathdx.FFT(64, "complex64", block_dim=32)

    def transform(row):
        held = cuda.local.array(fft.elements_per_thread, np.complex64)
        fft.load(row, held)
        fft.forward(held)
        fft.store(held, row)

    kernels = {
        "transform": (transform, "void(complex64[::1])"),
        "crowded": (with_users_shared(12 * 1024), "void(float32[:, :])"),
    }
    nx.export(kernels, tmp_path, arch="sm_80")
    described = exports.manifest(tmp_path)["kernels"]
    assert [each["block_dim"] for each in described] == [32, 32]
    assert [each["reserved_shared_bytes"] > 0 for each in described] == [False, True]
    assert (tmp_path / "kernels.fatbin").stat().st_size < 300_000
    assert "The block must be {32, 1, 1}" in (tmp_path / "kernels.h").read_text()
    c_programs.compile_strictly(tmp_path / "kernels.c")
