"""Stream order and capture. Each case runs twice, for the Python and the native path."""

import contextlib
import gc
import weakref

import numpy as np
import pytest
from cuda.bindings import driver
from cuda.core import Device
from gpu_arrays import (
    DLPackOnly,
    InterfaceOnly,
    native_launches,
    slow_increment,
    to_device,
    to_host,
)
from numba import cuda

import numba_ext as nx

pytestmark = pytest.mark.gpu
DELAY = 30


@pytest.fixture
def increment():
    return nx.jit(slow_increment)


@pytest.fixture
def device():
    cuda.current_context()
    return Device()


def zero(library):
    array = to_device(library, np.zeros(1, np.float32))
    cuda.synchronize()
    return array


@contextlib.contextmanager
def side_stream(library):
    module = pytest.importorskip(library)
    if library == "torch":
        with module.cuda.stream(stream := module.cuda.Stream()):
            yield stream
    else:
        with module.cuda.Stream(non_blocking=True) as stream:
            yield stream


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_the_current_stream_of_the_arrays_library_is_used(increment, library):
    x = zero(library)
    with side_stream(library):
        for expected in (2, 6):
            increment[1, 1](x, DELAY)
            x *= 2
            assert to_host(x)[0] == expected
    assert native_launches(increment) == 1


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_an_array_from_a_handler_is_ordered_with_its_current_stream(library):
    class Unbox:
        def prepare_args(self, numba_type, value, **_):
            return numba_type, value[0] if isinstance(value, list) else value

    increment = nx.jit("void(float32[::1], int64)", extensions=[Unbox()])(slow_increment)
    x = zero(library)
    with side_stream(library):
        for expected in (2, 6):
            increment[1, 1]([x], DELAY)
            x *= 2
            assert to_host(x)[0] == expected


class ProtocolOnly:
    def __init__(self, stream):
        self.stream = stream

    def __cuda_stream__(self):
        return self.stream.__cuda_stream__()


STREAMS = {
    "numba": lambda device: cuda.stream(),
    "core": lambda device: device.create_stream(),
    "protocol": lambda device: ProtocolOnly(device.create_stream()),
    "torch": lambda device: pytest.importorskip("torch").cuda.Stream(),
    "torch_generic": lambda device: pytest.importorskip("torch").Stream(device="cuda"),
    "cupy": lambda device: pytest.importorskip("cupy").cuda.Stream(non_blocking=True),
    "per_thread": lambda device: cuda.per_thread_default_stream(),
}


@pytest.mark.parametrize("kind", STREAMS)
@pytest.mark.parametrize("library", ["torch", "cupy"])
@pytest.mark.parametrize("on_side_stream", [False, True])
def test_a_named_stream_is_ordered_with_the_arrays_stream(
    increment, device, kind, library, on_side_stream
):
    x, named, earlier = zero(library), STREAMS[kind](device), nx.jit(slow_increment)
    earlier[1, 1](zero(library), 0)
    with side_stream(library) if on_side_stream else contextlib.nullcontext():
        for expected in (4, 12):
            earlier[1, 1](x, DELAY)
            increment[1, 1, named](x, DELAY)
            x *= 2
            assert to_host(x)[0] == expected
    assert native_launches(increment) == 1


def test_ordering_does_not_block_the_host(device):
    # Not an atomic, which writes back what it read, and can so undo the host's write.
    read = nx.inline_ptx("ld.volatile.s32 %0, [%1];", "int32(CPointer(int32))")

    @nx.jit
    def wait_for(flag, x):
        for _ in range(20_000):
            if read(flag):
                x[0] += 1
                return
            cuda.nanosleep(1_000_000)

    flag, x, named = cuda.mapped_array(1, np.int32), zero("cupy"), device.create_stream()
    flag[0] = 1
    for array in (x, InterfaceOnly(x)):
        wait_for[1, 1, named](flag, array)
    cuda.synchronize()
    flag[0] = 0
    with side_stream("cupy") as side:
        wait_for[1, 1](flag, x)
        wait_for[1, 1, named](flag, InterfaceOnly(x))
        still_running = not side.done
        flag[0] = 1
        assert to_host(x)[0] == 4
    assert still_running


def test_arrays_of_several_libraries_on_different_streams():
    @nx.jit
    def all_three(a, b, c):
        slow(a, DELAY)
        b[0] += 1
        c[0] += 1

    slow = nx.jit(slow_increment, device=True)
    arrays = [zero(library) for library in ("torch", "cupy", "numba")]
    with side_stream("torch"), side_stream("cupy"):
        for expected, order in ((1, (1, 0, 2)), (2, (2, 1, 0)), (3, (0, 1, 2))):
            all_three[1, 1](*arrays)
            assert [to_host(arrays[n])[0] for n in order] == [expected] * 3


def test_a_numba_array_bound_to_another_stream(increment):
    own, named = cuda.stream(), cuda.stream()
    x = cuda.to_device(np.zeros(1), stream=own)
    for expected in (2, 4):
        increment[1, 1, own](x, DELAY)
        increment[1, 1, named](x, DELAY)
        result = x.copy_to_host()
        own.synchronize()
        assert result[0] == expected


def test_a_numba_array_with_stream_none_after_streams_have_come_and_gone(increment):
    x = cuda.to_device(np.zeros(1))
    for _ in range(60):
        increment[1, 1, cuda.stream()](x, 0)
        cuda.synchronize()
    increment[1, 1](x.bind(None), 0)
    assert x[0] == 61
    assert native_launches(increment) == 60


@pytest.mark.parametrize("kind", ["torch", "cupy", "core"])
def test_a_stream_is_not_taken_for_a_dead_one_at_the_same_address(increment, device, kind):
    x = zero("numba")
    for expected in range(1, 41):
        stream = STREAMS[kind](device)
        increment[1, 1, stream](x, 5)
        # None of these streams is ordered with the copy's.
        stream.sync() if kind == "core" else stream.synchronize()
        assert x[0] == expected
        del stream
    assert native_launches(increment) == 39


@pytest.mark.parametrize("kind", ["numba", "cupy"])
def test_a_launch_does_not_keep_a_stream_that_owns_its_handle(increment, device, kind):
    x, stream = zero("numba"), STREAMS[kind](device)
    for _ in range(2):
        increment[1, 1, stream](x, 0)
    alive = weakref.ref(stream)
    del stream
    gc.collect()
    assert native_launches(increment) == 1
    assert alive() is None


def test_a_dlpack_producers_work_comes_first(increment, device):
    x, named = zero("cupy"), device.create_stream()
    increment[1, 1, named](DLPackOnly(zero("cupy")), 0)
    with side_stream("cupy"):
        increment[1, 1](x, DELAY)
        increment[1, 1, named](DLPackOnly(x), 0)
    named.sync()
    assert to_host(x)[0] == 2


@nx.jit
def copy_first(source, target):
    target[0] = np.float32(source[0])


@pytest.mark.parametrize(("is_named", "dtype"), [(False, "f4"), (True, "f4"), (True, "bfloat16")])
def test_jaxs_pending_work_comes_first(device, is_named, dtype):
    jax = pytest.importorskip("jax")
    stream = device.create_stream() if is_named else None

    @jax.jit
    def slowly(start):
        large = jax.numpy.full((4096, 4096), 1 / 4096) + start * 0
        for _ in range(20):
            large = jax.numpy.matmul(large, large, precision="highest")
        return (large[0, :1] * 4096 + start).astype(dtype)

    out = np.zeros(1, np.float32)
    for start in (10.0, 20.0, 30.0):
        copy_first[1, 1, stream](slowly(start), out)
        assert out[0] == start + 1


def test_capture_with_a_jax_array(device):
    source, out = pytest.importorskip("jax.numpy").ones(1).block_until_ready(), zero("numba")
    builder, stream = device.create_graph_builder().begin_building(), device.create_stream()
    copy_first[1, 1, builder](source, out)
    builder.end_building().complete().launch(stream)
    stream.sync()
    assert to_host(out)[0] == 1


@pytest.mark.parametrize("library", ["numba", "torch", "cupy"])
def test_capture_with_a_graph_builder(increment, device, library):
    x, stream = zero(library), device.create_stream()
    builder = device.create_graph_builder().begin_building()
    increment[1, 1, builder](x, 0)
    increment[1, 1, builder](x, 0)
    graph = builder.end_building().complete()
    assert to_host(x)[0] == 0
    for _ in range(3):
        graph.launch(stream)
    stream.sync()
    assert to_host(x)[0] == 6


def test_capture_with_pytorch(increment, device):
    torch = pytest.importorskip("torch")
    x, graph, fork = zero("torch"), torch.cuda.CUDAGraph(), device.create_stream()
    with torch.cuda.graph(graph):
        increment[1, 1](x, 0)
        x *= 2
        increment[1, 1](x, 0)
        increment[1, 1, fork](x, 0)
    assert x.item() == 0
    graph.replay()
    graph.replay()
    assert x.item() == 12


@pytest.mark.parametrize("joins", [True, False])
def test_an_earlier_jax_array_does_not_spoil_a_capture(increment, device, joins):
    torch, jnp = pytest.importorskip("torch"), pytest.importorskip("jax.numpy")
    x, outside, stream = zero("torch"), zero("numba"), device.create_stream()
    # Its first launch takes the Python path, which looks after borrowed arrays.
    other = nx.jit("void(float32[::1], int64)")(slow_increment)
    increment[1, 1](zero("torch"), 0)
    copy_first[1, 1](jnp.ones(1), zero("numba"))
    cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        increment[1, 1](x, 0)
        other[1, 1, stream](x if joins else outside, 0)
    graph.replay()
    stream.sync()
    assert (x.item(), to_host(outside)[0]) == ((2, 0) if joins else (1, 1))


def test_capture_with_cupy(increment):
    x = zero("cupy")
    with side_stream("cupy") as stream:
        stream.begin_capture()
        increment[1, 1](x, 0)
        increment[1, 1](x, 0)
        graph = stream.end_capture()
        assert to_host(x)[0] == 0
        graph.launch()
        graph.launch()
        assert to_host(x)[0] == 4


def test_a_refused_launch_does_not_spoil_a_capture(increment, device):
    x, debug = zero("numba"), nx.jit(slow_increment, debug=True)
    builder = device.create_graph_builder().begin_building()
    increment[1, 1, builder](x, 0)
    for launch, array, message in [
        (increment[1, 1, builder], np.zeros(1), "cannot be captured: a host array"),
        (debug[1, 1, builder], x, "cannot be captured: debug=True"),
        (increment[1, 2000, builder], x, "2,000 threads"),
    ]:
        with pytest.raises(nx.LaunchError, match=message):
            launch(array, 0)
    builder.end_building().complete().launch(device.default_stream)
    assert to_host(x)[0] == 1


def test_a_torch_stream_is_the_one_launched_on(increment):
    torch = pytest.importorskip("torch")
    x, stream = zero("numba"), torch.Stream(device="cuda")
    for expected in (1, 2):
        increment[1, 1, stream](x, DELAY)
        stream.synchronize()
        assert x[0] == expected
    assert native_launches(increment) == 1
    with pytest.raises(TypeError, match="stream of a GPU, got one of the cpu device"):
        increment[1, 1, torch.Stream(device="cpu")](x, 0)


def test_an_arrays_stream_in_another_context_is_ordered(increment):
    x = zero("numba")
    increment[1, 1](x, 0)
    _, other = driver.cuCtxCreate(None, 0, 0)
    _, handle = driver.cuStreamCreate(0)
    driver.cuCtxPopCurrent()
    stream = cuda.external_stream(int(handle))
    for _ in range(2):
        increment[1, 1](x.bind(stream), DELAY)
        driver.cuStreamSynchronize(handle)
        assert driver.cuStreamQuery(1) == (driver.CUresult.CUDA_SUCCESS,)
    driver.cuCtxDestroy(other)
    assert x[0] == 3


def test_a_closed_stream_is_refused(increment, device):
    x, stream = zero("numba"), device.create_stream()
    increment[1, 1, stream](x, 0)
    stream.close()
    with pytest.raises(ValueError, match="closed"):
        increment[1, 1, stream](x, 0)
