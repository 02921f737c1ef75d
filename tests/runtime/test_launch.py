"""Configurations, limits, threads and contexts."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tools
from cuda.core import Device, LaunchConfig
from gpu_arrays import native_launches, slow_increment
from numba import cuda

import numba_ext as nx
from numba_ext import cluster

pytestmark = pytest.mark.gpu


def count_threads(out):
    cuda.atomic.add(out, 0, 1)
    out[1] = cuda.blockDim.x


def counter():
    return cuda.to_device(np.zeros(2, np.int64))


def test_grids_and_blocks():
    kernel = nx.jit(count_threads)
    for grid, block in [(2, 3), (np.int64(5), (2, np.int8(3))), ((1, 2, 3), (4, 5, 6)), ([2], [7])]:
        out = counter()
        for _ in range(2):
            kernel[grid, block](out)
        assert out[0] == 2 * np.prod(grid) * np.prod(block)


def test_forall():
    kernel, out = nx.jit(count_threads, launch_bounds=128), counter()
    for tasks in (1, 128, 129):
        kernel.forall(tasks)(out)
    assert out.copy_to_host().tolist() == [4 * 128, 128]
    assert native_launches(kernel) == 2
    for _ in range(2):
        before = native_launches(kernel)
        kernel.forall(np.int64(10), tpb=4, stream=cuda.stream(), sharedmem=8)(out)
    assert out.copy_to_host().tolist() == [4 * 128 + 24, 4]
    assert native_launches(kernel) == before + 1


def test_large_dynamic_shared_memory():
    @nx.jit
    def last_byte(out):
        fixed, dynamic = cuda.shared.array(16, np.uint8), cuda.shared.array(0, np.uint8)
        dynamic[-1] = fixed[out[1]] = 7
        cuda.syncthreads()
        out[0] = dynamic.size + dynamic[-1] - fixed[0]

    out = counter()
    limit = Device().properties.max_shared_memory_per_block_optin
    for size in (100, 49_153, limit - 16, 100):
        last_byte[1, 1, 0, size](out)
        assert out[0] == size
    with pytest.raises(nx.LaunchError, match=f"needs {limit + 1:,} B .* allows {limit:,}. Use"):
        last_byte[1, 1, 0, limit - 15](out)


@pytest.mark.parametrize(
    ("grid", "block", "message"),
    [
        (1, 2000, "2,000 threads a block; a GPU allows 1,024. Use more blocks"),
        (1, (1, 1, 65), "65 in block.z; a GPU allows 1 to 64"),
        ((1, 65_536), 1, "65,536 in grid.y; a GPU allows 1 to 65,535"),
        (2**32 + 1, 1, "4,294,967,297 in grid.x"),
        (0, 1, "0 in grid.x.* Skip the launch"),
        (1, 256, "256 threads a block; its launch_bounds allow 128. Use fewer"),
    ],
)
def test_limits(grid, block, message):
    kernel, out = nx.jit(count_threads, launch_bounds=128), counter()
    kernel[1, 1](out)
    with pytest.raises(nx.LaunchError, match=f"count_threads asks for {message}"):
        kernel[grid, block](out)
    assert out[0] == 1


def test_the_register_limit():
    @nx.jit
    def hungry(x):
        held = cuda.local.array(48, np.float64)
        for n in range(48):
            held[n] = x[n]
        cuda.syncthreads()
        for n in range(48):
            x[n] = held[47 - n]

    with pytest.raises(nx.LaunchError, match=r"at \d+ registers a thread.*launch_bounds=1024"):
        hungry[1, 1024](np.zeros(48))


@pytest.mark.parametrize("jit", [nx.jit, cuda.jit])
@pytest.mark.parametrize("size", [None, 4, 16])
def test_blocks_of_a_cluster_read_each_others_shared_memory(jit, size):
    @jit
    def from_neighbour(out):
        own = cuda.shared.array(32, np.int64)
        own[cuda.threadIdx.x] = cuda.grid(1)
        cluster.sync()
        other = cluster.map_shared(own[::-1], (cluster.rank() + 1) % cluster.size())
        out[cuda.grid(1)] = other[cuda.threadIdx.x]
        cluster.sync()

    cuda.current_context()
    if size and Device().compute_capability < (9, 0):
        pytest.skip("clusters need sm_90")
    out = np.zeros((3, size or 1, 32), np.int64)
    nx.launch(None, LaunchConfig(grid=3, cluster=size, block=32), from_neighbour, out.ravel())
    expected = np.roll(np.arange(out.size).reshape(out.shape), -1, axis=1)[..., ::-1]
    np.testing.assert_array_equal(out, expected)
    if size:
        with pytest.raises(nx.LaunchError, match=r"32 blocks a cluster; this GPU allows \d+"):
            nx.launch(None, LaunchConfig(grid=1, cluster=32, block=32), from_neighbour, out.ravel())


def test_cooperative_launches():
    @nx.jit
    def two_phases(out):
        cuda.atomic.add(out, 0, 1)
        cuda.cg.this_grid().sync()
        cuda.atomic.add(out, 1, out[0])

    for launch in (
        lambda out: two_phases[8, 2](out),
        lambda out: nx.launch(
            0, LaunchConfig(grid=8, block=2, is_cooperative=True), two_phases, out
        ),
        lambda out: nx.launch(0, LaunchConfig(grid=4, cluster=2, block=2), two_phases, out),
    ):
        launch(out := counter())
        assert out.copy_to_host().tolist() == [16, 256]
    with pytest.raises(nx.LaunchError, match="100,000 blocks in a cooperative launch; this GPU"):
        two_phases[100_000, 32](out)


def test_a_programmatic_dependent_launch_overlaps_the_kernel_before_it():
    release = nx.inline_ptx("griddepcontrol.launch_dependents;", "void()")
    wait = nx.inline_ptx("griddepcontrol.wait;", "void()")
    slow = nx.jit(slow_increment, device=True)

    @nx.jit("void(int64[::1])")
    def primary(x):
        release()
        slow(x, 100)

    @nx.jit("void(int64[::1], int64[::1])")
    def dependent(x, seen):
        seen[0] = cuda.atomic.add(x, 0, 0)
        wait()
        seen[1] = cuda.atomic.add(x, 0, 0)

    stream = Device().create_stream()
    for overlap, expected in ((False, [1, 1]), (True, [0, 1])):
        x, seen = counter(), counter()
        config = LaunchConfig(grid=1, block=1, programmatic_stream_serialization=overlap)
        cuda.synchronize()
        primary[1, 1, stream](x)
        nx.launch(stream, config, dependent, x, seen)
        stream.sync()
        assert seen.copy_to_host().tolist() == expected


def test_the_first_launch_of_any_sort_may_come_from_any_thread():
    code = """
        from concurrent.futures import ThreadPoolExecutor
        import cupy, numpy as np
        from cuda.core import LaunchConfig
        from numba import cuda
        import numba_ext as nx

        def add(x, y):
            if cuda.grid(1) == 0:
                x[0] += y[0]

        class Lender:
            array = cupy.ones(1)
            __dlpack__, __dlpack_device__ = array.__dlpack__, array.__dlpack_device__

        kernel, host, ones = nx.jit(add), np.zeros(1), cuda.to_device(np.ones(1))
        bound = cuda.to_device(np.ones(1), cuda.stream())
        launch = lambda **how: nx.launch(0, LaunchConfig(1, block=1, **how), kernel, host, ones)
        for work in (
            lambda: kernel[1, 1](host, ones),
            lambda: kernel.forall(1)(host, Lender()),
            lambda: kernel[1, 1, cuda.stream()](host, bound),
            lambda: nx.jit(add, debug=True)[1, 1](host, ones),
            lambda: launch(cluster=2),
            lambda: launch(is_cooperative=True),
        ):
            for _ in range(2):
                with ThreadPoolExecutor(1) as pool:
                    pool.submit(work).result()
                work()
        print(host)
    """
    pytest.importorskip("cupy")
    assert tools.python(code).strip().endswith("[24.]")


def test_launches_from_many_threads():
    @nx.jit
    def add(total, amount):
        cuda.atomic.add(total, 0, amount)

    total = cuda.to_device(np.zeros(1), stream=cuda.stream())

    def work(number):
        stream = cuda.stream() if number % 2 else 0
        for _ in range(2000):
            add[1, 1, stream](total, number if number % 3 else float(number))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    cuda.synchronize()
    assert total[0] == 2000 * sum(range(8))


@pytest.mark.parametrize("native", ["1", "0"])
def test_a_launch_into_a_full_queue_releases_the_gil(native):
    """The first kernel ends only when a Python thread says so, while launches are blocked."""
    code = """
        import threading, time
        import numpy as np
        from numba import cuda
        import numba_ext as nx

        read = nx.inline_ptx("ld.volatile.s32 %0, [%1];", "int32(CPointer(int32))")

        @nx.jit
        def wait_for(flag):
            for _ in range(20_000):
                if read(flag):
                    return
                cuda.nanosleep(1_000_000)
            flag[1] = 1

        flag, nothing, launched = cuda.mapped_array(2, np.int32), nx.jit(lambda: None), [0]
        nothing[1, 1]()
        flag[:] = 0

        def release_once_stuck():
            seen = None
            while seen != launched[0]:
                seen = launched[0]
                time.sleep(0.5)
            print("blocked" if seen < 20_000 else "never blocked")
            flag[0] = 1

        wait_for[1, 1](flag)
        threading.Thread(target=release_once_stuck).start()
        for launched[0] in range(20_001):
            nothing[1, 1]()
        cuda.synchronize()
        print("timed out" if flag[1] else "released")
    """
    assert tools.python(code, NUMBA_EXT_NATIVE=native).split("\n")[-3:-1] == ["blocked", "released"]


def test_kernels_survive_a_close_and_another_context():
    code = """
        import numpy as np, pytest
        from cuda.bindings import driver
        from numba import cuda
        import numba_ext as nx

        events = []
        hooks = cuda.CUSource(
            "",
            setup_callback=lambda code: events.append("setup"),
            teardown_callback=lambda code: events.append("teardown"),
        )

        @nx.jit(link=[hooks])
        def add(x):
            x[0] += 1

        def use():
            x, host = cuda.to_device(np.zeros(1)), np.zeros(1)
            for array in (x, x, x, host):
                add[1, 1](array)
            assert (x[0], host[0]) == (3, 1)
            return x

        stale = use()
        cuda.close()
        add[1, 1](np.zeros(1))
        with pytest.raises(TypeError, match="closed context"):
            add[1, 1](stale)
        use()
        assert events == ["setup", "teardown", "setup"], events

        status, other = driver.cuCtxCreate(None, 0, 0)
        host = np.zeros(1)
        add[1, 1](host)
        add[1, 1](host)
        driver.cuCtxPopCurrent()
        use()
        print(host[0], add._table.launches)
    """
    assert tools.python(code).strip().endswith("2.0 7")


def test_a_gpu_newer_than_the_toolkit_gets_ptx():
    code = """
        import numpy as np
        import numba_ext as nx
        from numba_ext import warp
        from numba_ext.runtime import contexts

        source = 'extern "C" __device__ int twice(int x) { return 2 * x; }'
        twice = nx.Library.from_source(source).declare("twice", "int32(int32)")

        def kernel(out):
            out[0] = warp.sum(twice(1))

        out = np.zeros(2)
        nx.jit(kernel)[1, 32](out)
        nx.jit(kernel, lto=False)[1, 32](out[1:])
        print(*contexts.current().choice, *out)
    """
    output = tools.python(code, NUMBA_FORCE_CUDA_CC="7.5")
    assert output.strip().endswith("sm_75 True 64.0 64.0")


def test_exceptions_from_debug_kernels():
    @nx.jit(debug=True)
    def picky(x):
        if cuda.grid(1) == x[0]:
            raise ValueError("unlucky")

    x, stream = cuda.to_device(np.array([35])), Device().create_stream()
    for _ in range(2):
        with pytest.raises(ValueError, match=r"tid=\[0, 0, 3\] ctaid=\[0, 0, 1\]: unlucky"):
            picky[2, 32, stream](x)
        picky[1, 32, stream](x)


def test_numba_cudas_other_features_keep_working():
    kernel, out = nx.jit(count_threads, shared_memory_carveout="MaxShared"), counter()
    specialized = kernel.specialize(out)
    specialized[1, 2](out)
    assert type(specialized) is type(kernel)
    assert specialized.get_regs_per_thread() > 0
    assert ".entry" in next(iter(specialized.inspect_asm().values()))
    assert "ATOM" in next(iter(specialized.inspect_sass().values())).replace("RED", "ATOM")

    seen = []
    kernel[1, 1](out)
    kernel[1, 1].pre_launch_callbacks.append(lambda _, launch: seen.append(launch.args))
    kernel[1, 1](out)
    kernel[1, 1](out)
    assert seen == [(out,), (out,)]
    assert out[0] == 5
    loaded = next(iter(kernel.overloads.values()))._numba_function(is_general=False)
    assert loaded.kernel.attributes.preferred_shared_memory_carveout == 100


def test_defining_a_kernel_is_enough_to_survive_a_close():
    code = """
import numpy as np, numba_ext as nx
from numba import cuda
nx.jit(lambda x: None)
cuda.to_device(np.ones(3))
cuda.close()
print(cuda.to_device(np.ones(3)).copy_to_host().sum())
"""
    assert tools.python(code).strip().endswith("3.0")
