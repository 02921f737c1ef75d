"""Every kind of argument, on the GPU. Launching twice covers the Python and the native path."""

import ctypes
import enum
from collections import namedtuple

import ml_dtypes
import numpy as np
import pytest
from cuda.core import Device
from cuda.core.utils import StridedMemoryView
from gpu_arrays import DLPackOnly, InterfaceOnly, native_launches, to_device, to_host
from hypothesis import given, settings
from hypothesis import strategies as st
from numba import cuda
from numba.core.errors import TypingError
from numba.cuda import types

import numba_ext as nx

pytestmark = pytest.mark.gpu
Point = namedtuple("Point", "x y")


class Level(enum.IntEnum):
    HIGH = 7


@nx.jit
def double_and_list(x, seen):
    """Reads all before it writes any, so it is well defined on a broadcast view."""
    for n, index in enumerate(np.ndindex(x.shape)):
        seen[n] = x[index]
    for n, index in enumerate(np.ndindex(x.shape)):
        x[index] = 2 * seen[n]


@nx.jit
def copy(source, target):
    for i in range(target.size):
        target[i] = source[i]


@st.composite
def layouts(draw, reversible):
    """The offset, shape and strides, in items, of a view into 512 items."""
    steps = st.sampled_from([1, 1, 2, *[-1, -2] * reversible])
    slices = st.builds(slice, st.none() | st.integers(0, 4), st.none() | st.integers(1, 8), steps)
    base = np.arange(512).reshape(8, 8, 8)
    view = base[(*(draw(slices | st.integers(0, 7)) for _ in range(3)), ...)]
    view = view.transpose(draw(st.permutations(range(view.ndim))))
    strides = [stride // 8 * draw(st.sampled_from([1] * 7 + [0])) for stride in view.strides]
    return int(view.flat[0]) if view.size else 0, view.shape, strides


def numpy_view(base, offset, shape, strides):
    return np.ndarray(shape, base.dtype, base, 4 * offset, [4 * stride for stride in strides])


@pytest.mark.parametrize(
    "library", ["numpy", "numba", "torch", "cupy", "interface", "dlpack", "core_view"]
)
@settings(max_examples=60)
@given(data=st.data())
def test_any_layout_behaves_as_in_numpy(library, data):
    offset, shape, strides = layout = data.draw(layouts(reversible=library != "torch"))
    expected = np.arange(512, dtype=np.float32)
    if library == "numpy":
        base = expected.copy()
        view = numpy_view(base, *layout)
    elif library == "torch":
        base = to_device("torch", expected)
        view = base.as_strided(shape, strides, offset)
    else:
        cupy = pytest.importorskip("cupy")
        base = cupy.asarray(expected)
        byte_strides = tuple(4 * stride for stride in strides)
        view = cupy.ndarray(shape, base.dtype, base.data + 4 * offset, byte_strides)
        if library == "numba":
            view = cuda.as_cuda_array(view)
        elif library == "interface":
            view = InterfaceOnly(view)
        elif library == "dlpack":
            view = DLPackOnly(view)
        elif library == "core_view":
            view = StridedMemoryView.from_cuda_array_interface(view, stream_ptr=-1)

    model, seen = numpy_view(expected, *layout), cuda.device_array(512, np.float32)
    for _ in range(2):
        double_and_list[1, 1](view, seen)
        assert seen.copy_to_host()[: model.size].tolist() == model.ravel().tolist()
        model[...] = 2 * model
    assert (base if library == "numpy" else to_host(base)).tolist() == expected.tolist()


@pytest.mark.parametrize("library", ["numpy", "numba", "torch", "cupy"])
def test_an_empty_array_is_contiguous(library):
    @nx.jit("void(float32[:, ::1], float32[::1, :], int64[::1])")
    def sizes(c, f, out):
        out[0] = c.shape[1] + f.shape[1] + c.size

    x, out = np.zeros((0, 6), np.float32), np.zeros(1, np.int64)
    x = x if library == "numpy" else to_device(library, x)
    sizes[1, 1](x if library == "numba" else x[:, ::2], x, out)
    assert out[0] == (12 if library == "numba" else 9)


def test_host_arrays_that_overlap_share_one_copy():
    @nx.jit
    def write_then_read(a, b):
        a[0] = 10
        b[1] += b[0]

    for make, expected in [
        (lambda x: (x, x), [10, 11, 2, 3, 4, 5]),
        (lambda x: (x[2:], x[2::2]), [0, 1, 10, 3, 14, 5]),
        (lambda x: (x[::2], x[1::2]), [10, 1, 2, 4, 4, 5]),
        (lambda x: (x[::-1], x[5::-5]), [10, 1, 2, 3, 4, 10]),
        (lambda x: (cuda.In(x[:3]), x[3:]), [0, 1, 2, 3, 7, 5]),
        (lambda x: (cuda.Out(x[:1]), cuda.InOut(x)), [10, 11, 2, 3, 4, 5]),
    ]:
        x = np.arange(6)
        write_then_read[1, 1](*make(x))
        assert x.tolist() == expected


def test_host_arrays_that_are_read_only_unaligned_or_pinned():
    out = np.zeros(3)
    copy[1, 1](np.broadcast_to(2.0, 3), out)
    assert out.tolist() == [2] * 3
    packed = np.zeros(3, [("flag", "i1"), ("value", "f8")])
    nx.jit("void(float64[:], float64[:])")(copy.py_func)[1, 1](
        np.broadcast_to(3.0, 3), packed["value"]
    )
    assert packed.tolist() == [(0, 3)] * 3
    for make in (cuda.pinned_array, cuda.mapped_array):
        target = make(4)
        target[:] = 0
        copy[1, 1](out, target[1:])
        cuda.synchronize()
        assert target.tolist() == [0, 2, 2, 2]


def test_write_combined_memory():
    source, out = cuda.mapped_array(4, wc=True), np.zeros(3)
    source[:] = range(4)
    copy[1, 1](source[1:], out)
    assert out.tolist() == [1, 2, 3]


def test_an_unaligned_fortran_array_keeps_its_order():
    x = np.ndarray((2, 3), "f8", bytearray(52), offset=4, order="F")
    x[...] = expected = np.arange(6).reshape(2, 3)
    double_and_list[1, 1](x, seen := np.zeros(6))
    assert seen.tolist() == list(range(6))
    assert (x == 2 * expected).all()


def test_an_atomic_write_to_a_read_only_host_array_is_reported():
    @nx.jit
    def count(bins):
        cuda.atomic.add(bins, 0, 1)

    with pytest.raises(TypeError, match="count: 'bins' is read-only, but was written to"):
        count[1, 1](np.frombuffer(bytes(8), np.int64))


def test_scalars_tuples_records_and_enums():
    epoch = np.datetime64("2000")

    @nx.jit
    def gather(out, flag, nested, point, level, when, record, device_record, nothing):
        out[0], out[1], out[2] = flag, nested[0] + nested[1][0].imag, nested[1][1][1]
        out[3], out[4], out[5] = (
            point.x - point.y,
            level == Level.HIGH,
            when > epoch,
        )
        out[6], out[7] = record.b + device_record.b, nothing is None
        record.a = 9

    records = np.array([(1, 2.5), (3, 4.5)], np.dtype([("a", "i1"), ("b", "f8")], align=True))
    nested, out = (np.int8(-3), (np.complex64(2j), cuda.to_device(np.arange(3)))), np.zeros(8)
    when, on_device = np.datetime64("2024"), cuda.to_device(records[0])
    gather[1, 1](
        out, True, nested, Point(2**63, 0.5), Level.HIGH, when, records[1], on_device, None
    )
    assert out.tolist() == [1, -1, 1, 2**63, 1, 1, 7, 1]
    assert records["a"].tolist() == [1, 9]


def test_scalars_on_the_native_path():
    @nx.jit("void(float64[::1], int8, float32, boolean, uint64, complex64, CPointer(float64))")
    def gather(out, a, b, c, d, e, pointer):
        out[0], out[1], out[2], out[3], out[4], pointer[5] = a, b, c, d >> 60, e.imag, 6

    out = cuda.device_array(6)
    address = out.__cuda_array_interface__["data"][0]
    for a in (-1, -128):
        gather[1, 1](out, a, 0.1, True, 2**64 - 1, 2.5j, address)
        assert out.copy_to_host().tolist() == [a, np.float32(0.1), 1, 15, 2.5, 6]
    assert native_launches(gather) == 1
    with pytest.raises(OverflowError, match="gather: 'a' is 128, outside the range of int8"):
        gather[1, 1](out, 128, 0.1, True, 2**64 - 1, 2.5j, address)
    with pytest.raises(OverflowError, match="'d' is -1, outside the range of uint64"):
        gather[1, 1](out, 1, 0.1, True, -1, 2.5j, ctypes.c_void_p(address))


def test_keyword_and_default_arguments():
    @nx.jit
    def fill(out, value=3, offset=None):
        out[0] = value if offset is None else value + offset

    out = cuda.device_array(1, np.int64)
    for _ in range(2):
        for kwargs, expected in (({}, 3), ({"offset": 2}, 5), ({"offset": 1, "value": 8}, 9)):
            fill[1, 1](out=out, **kwargs)
            assert out[0] == expected
    assert native_launches(fill) == 4


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_16_bit_floats(name):
    torch = pytest.importorskip("torch")

    @nx.jit
    def scale(x, factor):
        x[cuda.grid(1)] *= factor

    x = torch.arange(4, device="cuda", dtype=getattr(torch, name))
    factor = getattr(ml_dtypes if name == "bfloat16" else np, name)(1.5)
    scale[1, 4](x, factor)
    scale[1, 4](x, factor)
    number = getattr(types, name)
    nx.jit((number[::1], number))(scale.py_func)[1, 4](x, 2.0)
    assert x.tolist() == [0, 4.5, 9, 13.5]


def test_tensors_that_need_grad_or_change_in_place():
    torch = pytest.importorskip("torch")
    kernel, source = nx.jit(copy.py_func), torch.nn.Parameter(torch.arange(9.0, device="cuda"))
    target = torch.zeros(2, device="cuda")
    for size in (2, 9, 5):
        kernel[1, 1](source, target.resize_(size))
        assert target.tolist() == list(range(size))
    assert native_launches(kernel) == 2
    target.data = torch.zeros(3, device="cuda", dtype=torch.int64)
    kernel[1, 1](source, target)
    assert target.tolist() == [0, 1, 2]


def test_jax_arrays_are_read_only_inputs():
    jnp = pytest.importorskip("jax.numpy")
    out = cuda.device_array(4, np.float32)
    for kernel in (copy, nx.jit("void(float32[::1], float32[::1])")(copy.py_func)):
        for n in range(3):
            kernel[1, 1](jnp.arange(4.0) + n, out)
            assert out.copy_to_host().tolist() == [n, n + 1, n + 2, n + 3]
    with pytest.raises(TypingError, match="readonly"):
        copy[1, 1](out, jnp.zeros(4))


def test_a_cuda_core_buffer_is_bytes():
    cuda.current_context()
    buffer, out = Device().allocate(4, stream=Device().default_stream), np.zeros(4, np.uint8)
    copy[1, 1](np.arange(4, dtype=np.uint8), buffer)
    copy[1, 1](buffer, out)
    assert out.tolist() == [0, 1, 2, 3]


def test_memory_that_would_be_misread_or_fault_is_refused():
    torch, cupy = pytest.importorskip("torch"), pytest.importorskip("cupy")
    kernel = nx.jit(lambda x: None)
    tensor, array, host = (
        torch.zeros(4, device="cuda", dtype=torch.cfloat),
        cupy.zeros(4),
        np.zeros(4),
    )
    for familiar in (tensor, tensor.imag, array):
        kernel[1, 1](familiar)
    elsewhere = cupy.cuda.UnownedMemory(array.data.ptr, 32, array, device_id=1)
    emptied = torch.zeros(4, device="cuda", dtype=torch.cfloat)
    tail = emptied[2:]
    emptied.untyped_storage().resize_(0)
    for value, message in [
        (tensor.conj(), "resolve_conj"),
        (tensor.conj().imag, "resolve_neg"),
        (tensor.cpu(), "on the cpu device"),
        (tensor.to("meta"), "on the meta device"),
        (tensor.to_sparse(), "not a plain strided tensor"),
        (tensor.real.to(torch.float8_e4m3fnuz), "dtype torch.float8_e4m3fnuz"),
        (emptied, "has no storage"),
        (tail, "has no storage"),
        (DLPackOnly(host), "on the CPU"),
        (InterfaceOnly(array, data=(host.ctypes.data, False)), "not GPU memory"),
        (InterfaceOnly(array, shape=(2**40,)), "not GPU memory"),
        (
            cuda.as_cuda_array(InterfaceOnly(array, data=(host.ctypes.data, False))),
            "not GPU memory",
        ),
        (cupy.ndarray(2, "f8", array.data + 4), "not aligned to the 8 B"),
        (cupy.ndarray(4, "f8", cupy.cuda.MemoryPointer(elsewhere, 0)), "on GPU 1, but .* GPU 0"),
        ([1, 2], "without an argument handler"),
    ]:
        with pytest.raises(TypeError, match=f"<lambda>: 'x' .*{message}"):
            kernel[1, 1](value)
    cuda.synchronize()


def test_argument_handlers():
    class Unbox:
        def __init__(self, numba_type=None):
            self.numba_type = numba_type

        def prepare_args(self, ty, val, stream, retr):
            if not isinstance(val, list):
                return ty, val
            retr.append(val.clear)
            return self.numba_type or ty, val[0]

    def store(out, n):
        out[0] = n

    out, boxed = np.zeros(1, np.int32), [5]
    nx.jit("void(int32[::1], int32)", extensions=[Unbox()])(store)[1, 1](out, boxed)
    assert (out[0], boxed) == (5, [])
    with pytest.raises(TypeError, match="handlers gave fields"):
        nx.jit("void(int32[::1], int32)", extensions=[Unbox(types.int8)])(store)[1, 1](out, [5])
    with pytest.raises(TypeError, match="'out' is float64"):
        nx.jit("void(int32[::1], int32)", extensions=[Unbox()])(store)[1, 1](np.zeros(1), 1)
