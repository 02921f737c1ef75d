"""The block size and the shared memory, on every way to launch."""

import pickle
from pathlib import Path

import c_programs
import numpy as np
import pytest
import tools
from block_math import assert_close, factor_with, positive_definite, wide
from cuda import core
from gpu_arrays import native_launches
from numba import cuda

import numba_ext as nx
from numba_ext import mathdx

pytestmark = pytest.mark.gpu

SMALL, LARGE = 32, 120  # The second needs more than static shared memory can be.


def check_factors(n, launch):
    a = positive_definite(2, n, "float32")
    on_gpu, info = cuda.to_device(a), cuda.to_device(np.zeros((2, 1024), np.int32))
    launch(on_gpu, info)
    assert_close(np.tril(on_gpu.copy_to_host()), np.linalg.cholesky(wide(a)))


def check_every_launch(kernel, n, threads):
    def through_core(block, **settings):
        config = core.LaunchConfig(grid=2, block=block, **settings)
        return lambda *arguments: nx.launch(0, config, kernel, *arguments)

    wrong = [kernel[2, x] for x in (1, threads // 2, 2 * threads, (threads // 2, 2), (threads, 2))]
    wrong += kernel.forall(4 * threads, 2 * threads), through_core(threads // 2, cluster=1)
    right = kernel[2, threads], kernel.forall(2 * threads), through_core(threads)
    for _ in range(2):  # The second time, the native packer has a plan.
        before = native_launches(kernel)
        for launch in wrong:
            with pytest.raises(nx.LaunchError, match=rf"Cholesky\({n}.* needs exactly {threads},"):
                check_factors(n, launch)
        for launch in (*right, through_core(threads, cluster=1)):
            check_factors(n, launch)
    assert native_launches(kernel) == before + len(right)


@pytest.mark.parametrize("n", [SMALL, LARGE])
def test_the_block_is_checked_when_fresh_cached_and_pickled(n, empty_cache):
    cholesky = mathdx.Cholesky(n, "float32")
    fresh, cached = (nx.jit(factor_with(cholesky), cache=True) for _ in range(2))
    for kernel in fresh, cached, pickle.loads(pickle.dumps(fresh)):
        check_every_launch(kernel, n, cholesky.block_dim)
    assert cached.stats.cache_hits


def test_the_block_is_checked_through_device_functions():
    cholesky = mathdx.Cholesky(SMALL, "float32")
    inner = cuda.jit(lambda solver, a: solver.factor(a), device=True)
    outer = nx.jit(lambda a: inner(cholesky, a), device=True)

    def kernel(a, info):
        outer(a[cuda.blockIdx.x])

    for options in {}, {"lto": False}:
        check_every_launch(nx.jit(kernel, **options), SMALL, cholesky.block_dim)


def test_the_driver_refuses_a_plain_kernel_the_wrong_block():
    kernel = cuda.jit(factor_with(mathdx.Cholesky(SMALL, "float32")))
    for block in 16, 64, (16, 2), (32, 2):
        with pytest.raises(Exception, match="CUDA_ERROR_INVALID_VALUE"):
            check_factors(SMALL, kernel[2, block])
    check_factors(SMALL, kernel[2, 32])


@pytest.mark.parametrize(("n", "static"), [(SMALL, 100), (SMALL, 12_000), (LARGE, 100)])
def test_the_users_shared_memory_is_left_alone(n, static):
    cholesky = mathdx.Cholesky(n, "float32")

    @cuda.jit(device=True)
    def dynamic_size():
        return cuda.shared.array(0, np.uint8).size

    @nx.jit
    def kernel(a, report):
        fixed, rest = cuda.shared.array(static, np.int32), cuda.shared.array(0, np.uint8)
        first, step = cuda.threadIdx.x, cholesky.block_dim
        for i in range(first, static, step):
            fixed[i] = i
        for i in range(first, rest.size, step):
            rest[i] = i % 251
        cholesky.factor(a[cuda.blockIdx.x])
        report[0, 0], report[0, 1] = rest.size, dynamic_size()
        for i in range(first, static, step):
            cuda.atomic.add(report, (0, 2), fixed[i] != i)
        for i in range(first, rest.size, step):
            cuda.atomic.add(report, (0, 2), rest[i] != i % 251)

    @nx.jit
    def another(report):
        report[0] = dynamic_size()

    for size in 0, 1001, 100_000, 1001:

        def launch(a, report, size=size):
            kernel[2, cholesky.block_dim, 0, size](a, report)
            assert report.copy_to_host()[0, :3].tolist() == [size, size, 0]

        check_factors(n, launch)
    limit = core.Device().properties.max_shared_memory_per_block_optin
    with pytest.raises(nx.LaunchError, match="B of shared memory"):
        check_factors(n, kernel[2, cholesky.block_dim, 0, limit - 4 * static - 64])
    report = np.zeros(1, np.int32)
    another[1, 1, 0, 1001](report)
    assert report[0] == 1001


@pytest.mark.parametrize("options", [{}, {"lto": False}, {"debug": True}])
def test_a_librarys_shared_memory_is_left_alone(options):
    source = """__shared__ int kept[12 * 1024];
    extern "C" __device__ void fill() {
        for (int i = threadIdx.x; i < 12 * 1024; i += blockDim.x) kept[i] = i;
    }
    extern "C" __device__ int count_intact() {
        int count = 0;
        for (int i = 0; i < 12 * 1024; i++) count += kept[i] == i;
        return count;
    }"""
    library, cholesky = nx.Library.from_source(source), mathdx.Cholesky(SMALL, "float32")
    fill, count_intact = library.declare("fill"), library.declare("count_intact")

    @nx.jit(**options)
    def kernel(a, report):
        fill()
        cholesky.factor(a[cuda.blockIdx.x])
        report[cuda.blockIdx.x, cuda.threadIdx.x] = count_intact()

    def launch(a, report):
        kernel[2, cholesky.block_dim](a, report)
        assert (report.copy_to_host()[:, : cholesky.block_dim] == 12 * 1024).all()

    check_factors(SMALL, launch)


def test_an_export(tmp_path):
    cholesky = mathdx.Cholesky(LARGE, "float32")

    def factor(a):
        cholesky.factor(a)

    nx.export({"factor": (factor, "void(float32[:, ::1])")}, tmp_path, arch="sm_90")
    host = Path(__file__).with_name("host.cpp")
    program = c_programs.build_program(host, tmp_path, "-l:libcuda.so.1")
    assert tools.run(program).split() == ["1", "1", "0", "2", "2"]
