"""Streams and memory of another GPU, against a stand-in for the driver that prints its work."""

import pytest
import tools
from cuda.bindings import driver

SCRIPT = """
import sys
from types import ModuleType, SimpleNamespace

import numpy as np
from numba import cuda
from numba.cuda.cudadrv.devicearray import MappedNDArray

import numba_ext as nx
from numba_ext.runtime import contexts
from numba_ext.runtime.arguments import placement, readers

kernel = nx.jit(lambda x, y: None)


def case(title, *arguments, stream=0):
    print("#", title, flush=True)
    for _ in range(2):  # The second may go native.
        try:
            kernel[128, 1, stream](*arguments)
        except (nx.LaunchError, TypeError) as error:
            print(error, flush=True)


with cuda.gpus[1]:
    far, far_stream = cuda.device_array(4), cuda.stream()
near, near_stream = cuda.device_array(4), cuda.stream()
address = near.__cuda_array_interface__["data"][0]
interface = {**near.__cuda_array_interface__, "stream": int(far_stream.handle)}

case("own stream", near.bind(near_stream), near)
print("# native launches", kernel._table.launches, sep="\\n", flush=True)
case("bound", near.bind(far_stream), near)
case("bound and named", near.bind(far_stream), near, stream=near_stream)
case("interface", SimpleNamespace(__cuda_array_interface__=interface), near)
case("far stream", near, near, stream=far_stream)
case("far array", near, far)


class Tensor:
    "What the Python path reads of a tensor. PyTorch itself cannot run on the stand-in."

    is_cuda, dtype = True, "torch.float64"
    is_conj = is_neg = bool

    def __init__(self, size, gpu):
        self.shape, self.stride, self.get_device = (size,), lambda: (1,), lambda: gpu
        self.data_ptr, self.nbytes = lambda: address * bool(size), lambda: 8 * size
        self.untyped_storage = lambda: self


torch = sys.modules["torch"] = ModuleType("torch")
current = [SimpleNamespace(cuda_stream=int(each.handle)) for each in (near_stream, far_stream)]
torch.Tensor, torch.nn = type("Base", (), {}), SimpleNamespace(Parameter=None)
torch.cuda = SimpleNamespace(current_stream=current.__getitem__)
tensor = type("Subclass", (Tensor, torch.Tensor), {})
case("empty last", tensor(4, 0), tensor(0, 1))
case("empty alone", tensor(0, 1), None)

memory = cuda.current_context().memhostalloc(32, mapped=True, wc=True)
mapped = np.ndarray(4, "f8", memory).view(MappedNDArray)
mapped.device_setup(memory)
placement.check(array := readers.resolve(mapped[1:]), contexts.current())
print("# write-combined")
print(array.address - int(memory.device_pointer), array.address == mapped[1:].ctypes.data)
"""


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    """The environment that selects it."""
    library = tmp_path_factory.mktemp("driver") / "libcuda.so.1"
    flags = f"-DDRIVER_VERSION={driver.CUDA_VERSION}", f"-Wl,-soname,{library.name}"
    source = tools.ROOT / "tests/support/two_gpus.c"
    tools.run("cc", "-shared", "-fPIC", *flags, source, "-o", library)
    return {"LD_LIBRARY_PATH": str(library.parent), "NUMBA_CUDA_DRIVER": str(library)}


@pytest.fixture(scope="module")
def seen(stand_in):
    """The lines that each case printed."""
    output = tools.python(SCRIPT, **stand_in)
    return {title: lines for title, *lines in map(str.splitlines, output.split("# ")[1:])}


def test_a_blocking_stream_of_this_gpu_needs_no_events(seen):
    assert seen["own stream"] == ["launch on default0"] * 2
    assert seen["native launches"] == ["1"]


@pytest.mark.parametrize(
    ("case", "stream"),
    [("bound", "default0"), ("interface", "default0"), ("bound and named", "side0")],
)
def test_an_arrays_stream_on_the_other_gpu_is_ordered(seen, case, stream):
    ordered = [f"{stream} waits for side1", f"launch on {stream}", f"side1 waits for {stream}"]
    assert seen[case] == ordered * 2


@pytest.mark.parametrize("case", ["empty last", "empty alone"])
def test_an_empty_tensor_of_the_other_gpu_does_not_choose_the_stream(seen, case):
    assert seen[case] == ["launch on side0"] * 2


@pytest.mark.parametrize(
    ("case", "message"),
    [("far stream", "a stream of GPU 1, but GPU 0"), ("far array", "'y' is on GPU 1, but")],
)
def test_what_cannot_run_here_is_refused(seen, case, message):
    assert [message in line for line in seen[case]] == [True, True]


def test_write_combined_memory_is_passed_by_the_gpus_address(seen):
    assert seen["write-combined"] == ["8 False"]


def test_jax_call_loads_the_kernel_on_each_gpu_and_leaves_the_current_one(stand_in):
    pytest.importorskip("jax")
    code = """
    import jax
    from types import SimpleNamespace
    from numba import cuda
    import numba_ext as nx
    from numba_ext.interop.xla import _plans
    from numba_ext.runtime import contexts

    jax.local_devices = lambda backend: [SimpleNamespace(local_hardware_id=n) for n in (0, 1)]
    cuda.select_device(1)
    kernel, out = nx.jit(lambda x: None), jax.ShapeDtypeStruct((1,), "int32")
    for _ in range(2):
        jax.make_jaxpr(lambda: nx.jax_call(kernel[128, 1], out))()
    loaded = [[x.context.device_id for x in each] for each in _plans._keys]
    print(loaded, contexts.current().device_id)
    """
    assert tools.python(code, JAX_PLATFORMS="cpu", **stand_in).endswith("[[0, 1]] 1\n")


def test_constants_and_weak_floats_launch_natively(stand_in):
    code = """
    import numpy as np
    from cuda.core import LaunchConfig
    from numba import cuda
    import numba_ext as nx

    def function(x, n: nx.Constant, dtype: nx.Constant = np.float32, scale=0.5):
        x[0] = n

    class Doubling:
        def prepare_args(self, numba_type, value, **_):
            return numba_type, 2 * value if isinstance(value, float) else value

    kernel, x = nx.jit(function, keep_float32=True), cuda.device_array(4)
    for _ in range(3):
        for n in 1, 1.0, True:
            kernel[128, 1](x, n)
        kernel[128, 1](x, scale=np.float64(1), n=1)
    kernel.forall(4096, 32)(x, 1, np.float32)
    nx.launch(None, LaunchConfig(grid=128, block=1), kernel, x, 1)
    print("#", kernel._table.launches, *(x[1:] for x in kernel.signatures), sep="\\n#", flush=True)
    kernel.recompile()
    kernel[128, 1](x, 1)
    plain = cuda.jit(function)
    nx.launch(None, LaunchConfig(grid=128, block=1), plain, x, 2)
    nx.install()
    cuda.jit(function, extensions=[Doubling()])[128, 1](x, 2.0)
    print("#", kernel._table.launches, sep="", flush=True)
    """
    lines = tools.python(code, **stand_in).splitlines()
    assert lines.count("launch on default0") == 17
    assert [line[1:] for line in lines if line.startswith("#")][1:] == [
        "10",
        *(f"(Constant({n}), Constant(float32), float)" for n in (1, 1.0, True)),
        "(Constant(1), Constant(float32), float64)",
        "10",
    ]
