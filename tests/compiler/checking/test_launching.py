"""After a failed check nothing hangs, and the context and the kernel go on working."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cuda.core import Device, LaunchConfig
from numba import cuda

import numba_ext as nx
from numba_ext import atomic, block, cluster, memory, mma, warp

pytestmark = [pytest.mark.gpu, pytest.mark.timeout(60, method="thread")]
BLOCKS, THREADS = 8, 128
COUNT = BLOCKS * THREADS
TILE = mma.Tile(64, 64, np.float16, block_dim=THREADS)


def at_barriers(index, out):
    i = cuda.grid(1)
    value = out[index[i]]
    for _ in range(3):
        cuda.syncthreads()
        value += cuda.syncthreads_count(value == 0) - THREADS
    out[i] = value + 1


def in_collectives(index, out):
    i = cuda.grid(1)
    keys, values = cuda.local.array(2, np.float32), cuda.local.array(2, np.int64)
    keys[0] = keys[1] = out[index[i]]
    block.sort(keys, values)
    keys[1] += values[0]
    out[i] = block.sum(warp.sum(keys[0])) + cuda.shfl_xor_sync(-1, keys[1], 1) + 1


def at_the_grids_barrier(index, out):
    i, grid = cuda.grid(1), cuda.cg.this_grid()
    grid.sync()
    value = out[index[i]]
    for _ in range(3):
        grid.sync()
    out[i] = value + 1


def waiting_for_the_thread_before(index, out):
    i = cuda.grid(1)
    value = out[index[i]]
    while i >= THREADS and atomic.load(out, i - THREADS) == 0:
        pass
    atomic.store(out, i, value + 1)


def holding_a_lock(index, out):
    i = cuda.grid(1)
    while cuda.atomic.cas(out, COUNT, 0, 1):
        pass
    out[index[i]] = 1
    cuda.threadfence()
    cuda.atomic.exch(out, COUNT, 0)


def on_the_tensor_cores(index, out):
    i = cuda.grid(1)
    factor = cuda.shared.array((64, 16), np.float16)
    held = cuda.local.array(TILE.elements_per_thread, np.float32)
    for k in range(8):
        factor[cuda.threadIdx.x // 2, cuda.threadIdx.x % 2 * 8 + k] = out[index[i]]
    TILE.clear(held)
    TILE.accumulate(factor, factor.T, held)
    out[i] = held[0] + 1


def in_clusters(index, out):
    i, t = cuda.grid(1), cuda.threadIdx.x
    own = cuda.shared.array(THREADS, np.int32)
    own[t] = 0
    cluster.sync()
    value = out[index[i]]
    for _ in range(100):
        value += cluster.map_shared(own, 1 - cluster.rank())[t]
    cluster.sync()
    out[i] = value + 1


def with_vectors(index, out):
    i = cuda.grid(1)
    rows = out[:COUNT].reshape((COUNT, 1))
    out[i] = memory.load(rows[index[i]], 0, 4)[0] + 1


def with_our_atomics(index, out):
    atomic.add(out, index[cuda.grid(1)], 1)


FUNCTIONS = [
    at_barriers,
    in_collectives,
    at_the_grids_barrier,
    waiting_for_the_thread_before,
    holding_a_lock,
    on_the_tensor_cores,
    in_clusters,
    with_vectors,
    with_our_atomics,
]
GUILTY = {
    "a thread": [421],
    "a first thread": [384],
    "a warp": range(416, 448),
    "a block": range(384, 512),
}


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda each: each.__name__)
def test_the_others_do_not_wait_for_a_thread_that_failed(function):
    kernel = nx.jit(function, boundscheck=True, launch_bounds=THREADS)
    size = 2 if function is in_clusters else None
    config = LaunchConfig(BLOCKS // (size or 1), cluster=size, block=THREADS)

    def run(guilty):
        index, out = np.arange(COUNT), cuda.to_device(np.zeros(COUNT + 1, np.int32))
        index[guilty] = 10**9
        nx.launch(0, config, kernel, cuda.to_device(index), out)
        return out.copy_to_host()[:COUNT]

    for guilty in GUILTY.values():
        with pytest.raises(IndexError, match=r"index 1000000000 .*block \(3, 0, 0\)") as raised:
            run(list(guilty))
        assert any(f"thread ({each % THREADS}, 0, 0)" in str(raised.value) for each in guilty)
        assert (run([]) == 1).all()


@nx.jit(boundscheck=True)
def scatter(index, out):
    x, y, z = cuda.grid(3)
    out[index[z, y, x]] += 1


def test_it_names_the_thread_on_every_axis_and_every_launch_is_checked():
    index, out = np.zeros((8, 6, 4), np.int32), cuda.device_array(3, np.int32)
    for _ in range(3):
        scatter[(2, 3, 4), (2, 2, 2)](cuda.to_device(index), out)
    index[7, 4, 3] = -4
    with pytest.raises(IndexError, match=r"index -4 .* \(block \(1, 2, 3\), thread \(1, 0, 1\)\)"):
        scatter[(2, 3, 4), (2, 2, 2)](cuda.to_device(index), out)


def test_concurrent_launches_get_their_own_errors():
    def work(number):
        stream, out = cuda.stream(), cuda.device_array(3, np.int32)
        index, found = cuda.to_device(np.full((1, 1, 32), number, np.int32)), set()
        for _ in range(30):
            try:
                scatter[1, 32, stream](index, out)
            except IndexError as error:
                found.add(str(error).split("index ")[1].split()[0])
            else:
                found.add("none")
        return found

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(work, range(6))) == [{"none"}] * 3 + [{"3"}, {"4"}, {"5"}]


def test_dynamic_shared_memory_has_the_size_that_the_launch_gives():
    @nx.jit(boundscheck=True)
    def kernel(i):
        dynamic = cuda.shared.array(0, np.int32)
        dynamic[i] = 1

    kernel[1, 1, 0, 64](15)
    with pytest.raises(IndexError, match="'dynamic' with size 16"):
        kernel[1, 1, 0, 64](16)


def test_a_linked_functions_status():
    source = (
        'extern "C" __device__ int halve(int *half, int n) { *half = n / 2; return n % 2 * 7; }'
    )
    halve = cuda.declare_device("halve", "int32(int32)", link=cuda.CUSource(source))

    @nx.jit(boundscheck=True)
    def kernel(x):
        x[0] = halve(x[0])

    x = cuda.to_device(np.array([6], np.int32))
    kernel[1, 1](x)
    with pytest.raises(nx.Error, match="in kernel: halve returned the error status 7"):
        kernel[1, 1](x)
    assert x[0] == 3


def test_a_kernel_with_no_check_left_and_one_from_the_cache(empty_cache):
    def fill(x, n):
        for i in range(x.size if n < 0 else n):
            x[i] = 1

    x = cuda.device_array(4, np.int32)
    nx.jit(lambda x: None, boundscheck=True)[1, 1](x)
    for is_hit in False, True:
        kernel = nx.jit(fill, boundscheck=True, cache=True)
        kernel[1, 1](x, -1)
        with pytest.raises(IndexError, match="in fill: index 4 is out of bounds"):
            kernel[1, 1](x, 5)
        assert bool(kernel.stats.cache_hits) == is_hit


def test_a_capture_is_refused_and_goes_on():
    index, out = cuda.to_device(np.zeros((1, 1, 1), np.int32)), cuda.device_array(1, np.int32)
    Device().set_current()
    builder = Device().create_graph_builder().begin_building()
    with pytest.raises(nx.LaunchError, match="cannot be captured: boundscheck=True"):
        scatter[1, 1, builder](index, out)
    builder.end_building().complete()


def test_jax_is_refused():
    jnp = pytest.importorskip("jax.numpy")
    with pytest.raises(TypeError, match="jax_call cannot launch scatter with boundscheck=True"):
        nx.jax_call(scatter[1, 1], jnp.zeros((1, 1, 1), "int32"), cuda.InOut(jnp.zeros(1)))


def test_under_torch_compile():
    torch = pytest.importorskip("torch")

    @torch.compile(fullgraph=True, backend="aot_eager")
    def count(index):
        out = torch.zeros(3, device="cuda")
        scatter[1, 1](index, out)
        return out

    index = torch.full((1, 1, 1), 2, device="cuda")
    assert count(index).tolist() == [0, 0, 1]
    with pytest.raises(IndexError, match="index 3 is out of bounds for axis 0 of 'out'"):
        count(index + 1)
