"""A dropped kernel is freed, unless running work or a graph may need it."""

import gc
import weakref

import numpy as np
import pytest
from cuda.bindings import driver
from cuda.core import Device
from gpu_arrays import native_launches
from numba import cuda

import numba_ext as nx
from numba_ext.runtime import contexts
from numba_ext.runtime.native import plans

SOURCE = """
@nx.jit(device=True)
def look_up():
    return table[0]

@nx.jit(link=link)
def kernel(x, milliseconds):
    for _ in range(milliseconds):
        cuda.nanosleep(1_000_000)
    x[0] += look_up()
"""


def define(table, link=()):
    """A kernel that its own globals hold, as generated ones are."""
    scope = {"__name__": "generated", "nx": nx, "cuda": cuda, "table": table, "link": link}
    exec(SOURCE, scope)
    return scope["kernel"]


def watched(link=()):
    """A kernel that adds 5, and a function that tells whether its table is freed."""
    table = cuda.to_device(np.full(1, 5.0))
    alive = weakref.ref(table)
    return define(table, link), lambda: alive() is None


def load_another():
    gc.collect()
    nx.jit("void()")(lambda: None)


def test_a_dropped_kernel_is_collected():
    kernel = define(np.ones(1))
    alive = weakref.ref(kernel.compile("void(float64[::1], int64)"))
    del kernel
    gc.collect()
    assert alive() is None


def test_a_native_plan_does_not_keep_a_cycle_alive():
    kernel = define(np.ones(1))
    kernel._table = plans.packer.Table((), ())
    assert plans.teach(kernel._table, (), (), (), owner=kernel)
    alive = weakref.ref(kernel)
    del kernel
    gc.collect()
    assert alive() is None


@pytest.mark.gpu
def test_a_dropped_kernel_is_freed_once_it_has_run():
    (kernel, freed), x, stream = watched(), cuda.to_device(np.zeros(1)), cuda.stream()
    kernel[1, 1, stream](x, 0)
    load_another()
    kernel[1, 1, stream](x, 1000)
    assert native_launches(kernel) == 1
    del kernel
    gc.collect()
    with cuda.defer_cleanup():
        assert not freed()
        load_another()
        assert not freed()
    load_another()
    assert freed()
    assert x[0] == 10


@pytest.mark.gpu
def test_the_number_of_modules_does_not_grow():
    x, counts = cuda.to_device(np.zeros(1)), []
    for n in range(5):
        define(np.full(1, n))[1, 1](x, 20)
        gc.collect()
        counts.append(len(cuda.current_context().modules))
    assert counts[-1] <= counts[0]
    assert x[0] == 10


@pytest.mark.gpu
def test_the_driver_frees_the_modules_memory():
    source = "__device__ char big[64 << 20]; __device__ size_t where() { return (size_t)big; }"
    where = nx.Library.from_source(source).declare("where", "uint64()")

    @nx.jit
    def kernel(x):
        x[0] = where()

    def is_allocated():
        return driver.cuMemGetAddressRange(int(x[0]))[0] == driver.CUresult.CUDA_SUCCESS

    kernel[1, 1](x := cuda.device_array(1, np.uint64))
    assert is_allocated()
    del kernel
    load_another()
    assert not is_allocated()


@pytest.mark.gpu
@pytest.mark.parametrize("is_warm", [False, True])
def test_a_graph_keeps_its_kernel(is_warm):
    (kernel, freed), x = watched(), cuda.to_device(np.zeros(1))
    for _ in range(2 * is_warm):
        kernel[1, 1](cuda.to_device(np.zeros(1)), 0)
    builder = Device().create_graph_builder().begin_building()
    for _ in range(2):
        kernel[1, 1, builder](x, 0)
    assert native_launches(kernel) == 1 + is_warm
    graph = builder.end_building().complete()
    del kernel
    load_another()
    assert not freed()
    graph.launch(Device().default_stream)
    assert x[0] == 10


@pytest.mark.gpu
def test_a_kernel_whose_handle_was_taken_stays():
    kernel, freed = watched()
    kernel.compile("void(float64[::1], int64)").library.get_cufunc()
    del kernel
    load_another()
    assert not freed()


@pytest.mark.gpu
@pytest.mark.parametrize("callback", ["setup_callback", "teardown_callback"])
def test_a_kernel_with_a_callback_stays(callback):
    kernel, freed = watched([cuda.CUSource("", **{callback: lambda _: None})])
    kernel.compile("void(float64[::1], int64)")
    del kernel
    load_another()
    assert not freed()


@pytest.mark.gpu
def test_unloading_waits_for_the_running_kernel():
    (kernel, freed), x, stream = watched(), cuda.to_device(np.zeros(1)), Device().create_stream()
    kernel[1, 1, stream](x, 3000)
    finished = stream.record()
    del kernel
    gc.collect()
    contexts.current().modules.unload()
    assert freed()
    assert finished.is_done
    assert x[0] == 5


@pytest.mark.gpu
def test_freeing_a_kernel_does_not_spoil_a_capture():
    torch = pytest.importorskip("torch")
    (kernel, freed), x = watched(), torch.zeros(1, device="cuda")
    kernel[1, 1](x, 0)
    del kernel
    gc.collect()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        define(np.ones(1))[1, 1](x, 0)
    assert freed()
    load_another()
    graph.replay()
    assert x.item() == 6
