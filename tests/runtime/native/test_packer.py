"""The native packer against the Python path, byte for byte. No GPU is needed.

The arrays are the libraries' real classes, over addresses that nothing dereferences.
"""

import ctypes
import sys
import warnings
from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pytest
from cuda.bindings.driver import CUdeviceptr
from cuda.core._kernel_arg_handler import ParamHolder
from hypothesis import given, settings
from hypothesis import strategies as st
from numba.cuda import types
from numba.cuda.cudadrv.devicearray import DeviceNDArray
from numba.cuda.cudadrv.driver import MemoryPointer

from numba_ext import _abi
from numba_ext._numba import memory
from numba_ext.runtime.arguments import matching, packing, placement, readers
from numba_ext.runtime.arguments.arrays import Array
from numba_ext.runtime.native import _packer, _shortcuts, plans

Point = namedtuple("Point", "x y")
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = ["bool", *INTEGERS, "float16", "float32", "float64", "complex64", "complex128"]
RECORD = np.dtype([("a", "i1"), ("b", "f8")], align=True)


def numba_array(address, shape, strides, dtype):
    pointer = MemoryPointer(None, CUdeviceptr(address), 2**20)
    array = DeviceNDArray((1,) * len(shape), strides, dtype, gpu_data=pointer)
    array.shape = shape  # Its constructor needs a GPU for an empty shape.
    memory.mark_checked(array, 1)
    return array


def cupy_array(address, shape, strides, dtype):
    cupy = pytest.importorskip("cupy")
    owner = cupy.cuda.UnownedMemory(address - 2**19, 2**20, None, device_id=0)
    return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(owner, 2**19), strides)


def torch_array(address, shape, strides, dtype):
    torch = pytest.importorskip("torch")
    steps = [abs(stride) // dtype.itemsize for stride in strides]
    return torch.empty(4096, dtype=getattr(torch, dtype.name)).as_strided(shape, steps, address % 7)


@st.composite
def arrays(draw, make, dtype, ndim):
    shape = tuple(draw(st.sampled_from([0, 1, 1, 2, 3, 3, 4, 4])) for _ in range(ndim))
    steps = [draw(st.sampled_from([1, 1, 1, 1, 2, -1, 0])) for _ in range(ndim)]
    whole = np.empty([max(n, 1) for n in shape], dtype, order=draw(st.sampled_from("CF")))
    strides = tuple(stride * step for stride, step in zip(whole.strides, steps, strict=True))
    address = 2**40 + 16 * draw(st.integers(0, 99)) + draw(st.sampled_from([0] * 9 + [1, 4]))
    return make(address, shape, strides, dtype)


def numpy_scalars(dtype):
    size = np.dtype(dtype).itemsize
    bits = (
        st.binary(min_size=size, max_size=size)
        if dtype != "bool"
        else st.sampled_from([b"\0", b"\1"])
    )
    return bits.map(lambda data: np.frombuffer(data, dtype)[0])


def families(make):
    """Strategies that each give values of one sort, so that a second call resembles the first."""
    dtypes = [*map(np.dtype, DTYPES), *[RECORD] * (make is not torch_array)]
    integers = st.integers(-300, 300) | st.integers(-(2**63) - 1, 2**64)
    leaves = (
        st.builds(arrays, st.just(make), st.sampled_from(dtypes), st.integers(0, 3))
        | st.sampled_from([integers, st.floats(), st.booleans(), st.complex_numbers(), st.none()])
        | st.sampled_from(DTYPES).map(numpy_scalars)
    )
    return st.recursive(
        leaves,
        lambda inner: (
            st.lists(inner, max_size=3).map(lambda items: st.tuples(*items))
            | st.builds(st.builds, st.just(Point), inner, inner)
        ),
        max_leaves=3,
    )


def resolve(value):
    if isinstance(value, tuple):
        items = list(map(resolve, value))
        return Point(*items) if isinstance(value, Point) else tuple(items)
    return readers.describe_tensor(value) if readers.is_tensor(value) else readers.resolve(value)


def python_path(values, declared=None):
    """The types, the leaves and the buffer as cuda.core would send it; None if it refuses."""
    try:
        resolved = list(map(resolve, values))
        own_types = list(map(matching.type_of, resolved))
        names = list(map(str, range(len(values))))
        parameters = _abi.lay_out(names, declared or own_types)
        for value, parameter in zip(resolved, parameters, strict=True):
            matching.require_fit(value, parameter.type)
        leaves = packing.leaves_of(names, declared or own_types, resolved)
        for _, _, leaf in leaves:
            if isinstance(leaf, Array):
                placement.check_alignment(leaf)
        holder = ParamHolder(packing.pack("kernel", leaves))
    except (TypeError, OverflowError):
        return None
    buffer = bytearray(_abi.buffer_size(parameters))
    for index, field in enumerate(each for parameter in parameters for each in parameter.fields):
        address, size = ctypes.c_void_p.from_address(holder.ptr + 8 * index), field.dtype.itemsize
        buffer[field.offset : field.offset + size] = ctypes.string_at(address.value, size)
    return SimpleNamespace(types=own_types, parameters=parameters, leaves=leaves, buffer=buffer)


def taught(values, declared=None, defaults=()):
    table = _packer.Table(tuple(sys.intern(f"p{n}") for n in range(len(values))), defaults)
    reference = python_path(values, declared)
    learned = reference and plans.teach(table, values, reference.leaves, reference.parameters)
    return table, reference, learned


@pytest.mark.parametrize("make", [numba_array, cupy_array, torch_array])
@settings(max_examples=300)
@given(data=st.data())
def test_both_paths_fill_the_buffer_identically(make, data):
    calls = st.tuples(*data.draw(st.lists(families(make), max_size=4)))
    first = data.draw(calls)
    table, reference, learned = taught(first)
    if reference is None:
        return
    assert learned
    assert table.pack(*first) == reference.buffer
    for _ in range(4):
        later = data.draw(calls)
        if (packed := table.pack(*later)) is not None:
            again = python_path(later)
            assert again.types == reference.types
            assert packed == again.buffer


@settings(max_examples=600)
@given(data=st.data(), declared=st.sampled_from([*DTYPES, "voidptr", "bfloat16"]))
def test_both_paths_convert_scalars_identically(data, declared):
    integers = st.integers(-2, 2) | st.integers(-70_000, 70_000) | st.integers(-(2**64), 2**64)
    family = data.draw(
        st.sampled_from([integers, st.floats(), st.booleans(), st.complex_numbers()])
        | st.sampled_from(DTYPES).map(numpy_scalars)
    )
    signature = [types.int8, getattr(types, declared)]
    first = 1, data.draw(family)
    table, reference, learned = taught(first, signature)
    if reference:
        own, wanted = reference.types[1], signature[1]
        is_usual = own in (types.int64, types.float64) and declared in ("float32", "float64")
        assert learned or not (own == wanted or is_usual or declared in INTEGERS)
    for later in first, *((1, data.draw(family)) for _ in range(4)):
        again = python_path(later, signature)
        # Integers from 2**63 up have a plan of their own.
        is_planned = learned and again and (later is first or again.types[1] == own != types.uint64)
        packed = table.pack(*later)
        if is_planned or packed is not None:
            assert packed == again.buffer


@pytest.mark.parametrize(
    ("declared", "first", "fits", "refused"),
    [
        (types.uint8, 1, 255, -1),
        (types.int32, np.int64(1), np.int64(-(2**31)), np.int64(2**31)),
        (types.int64, 1, 2**63 - 1, 2**64 + 5),
        (types.float32, 1.0, float("inf"), 1e39),
        (types.float32, 1, 2**24 + 1, 2**70),
        (types.complex64, 1j, 0.1 + 0.2j, 1e39j),
    ],
)
def test_ranges_are_checked_at_every_launch(declared, first, fits, refused):
    table, _, _ = taught((first,), [declared])
    assert table.pack(fits) == python_path((fits,), [declared]).buffer
    assert table.pack(refused) is None


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64"])
def test_a_signalling_nan_keeps_its_bits_on_both_paths(dtype):
    infinity = np.array([np.inf], dtype).tobytes()
    bits = b"\1" + infinity[1:]
    value = np.frombuffer(bits, dtype)[0]
    table, reference, _ = taught((value,))
    assert table.pack(value) == reference.buffer == bits


def test_keywords_and_defaults():
    table, reference, _ = taught((1, 2.0, 3), defaults=(2.0, 3))
    assert table.pack(1) == table.pack(p2=3, p0=1) == table.pack(1, 2.0, p2=3) == reference.buffer
    for args, kwargs in [((), {}), ((1, 2.0, 3, 4), {}), ((1,), {"p0": 1}), ((1,), {"other": 1})]:
        assert table.pack(*args, **kwargs) is None


def test_a_tensor_is_read_again_after_changing_in_place():
    torch = pytest.importorskip("torch")
    tensor = torch.zeros(4, 6)
    table, reference, _ = taught((tensor,))
    tensor.resize_(100, 3)
    assert table.pack(tensor) == python_path((tensor,)).buffer != reference.buffer
    assert table.pack(tensor.t_()) is None
    tensor.data = torch.zeros(4, 6, dtype=torch.int32)
    assert table.pack(tensor) is None


@pytest.mark.parametrize("has_shortcuts", [True, False])
def test_no_dtype_of_pytorch_passes_for_another(has_shortcuts, monkeypatch):
    torch = pytest.importorskip("torch")
    dtypes = {each for each in vars(torch).values() if isinstance(each, torch.dtype)}
    # Viewing as a quantized dtype crashes PyTorch.
    tensors = [torch.zeros(16, dtype=torch.uint8).view(x) for x in dtypes if ".q" not in str(x)]
    connect = plans._connect_torch.__wrapped__
    with monkeypatch.context() as patch:
        if not has_shortcuts:
            patch.setattr(_shortcuts, "torch_functions", lambda _: ())
        plans._connect_torch()
        connect()
        tables = [(x, taught((x,))[0]) for x in tensors if python_path((x,))]
        taken = [[x.dtype for x in tensors if table.pack(x)] for _, table in tables]
    connect()
    assert taken == [[x.dtype] for x, _ in tables]
    assert all([each] in taken for each in (torch.uint8, torch.float8_e4m3fn, torch.float8_e5m2))


@pytest.mark.parametrize("make", [numba_array, cupy_array])
def test_equal_record_dtypes_share_a_plan_unless_their_types_differ(make):
    def records(**options):
        return make(2**40, (2,), (16,), np.dtype([("a", "i8"), ("b", "f8")], **options))

    table, reference, _ = taught((records(),))
    assert all(table.pack(records()) == reference.buffer for _ in range(1100))
    assert table.pack(records(align=True)) is None
    renamed = records()
    assert table.pack(renamed) == reference.buffer
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        renamed.dtype.names = "b", "a"
    assert table.pack(renamed) is None
    assert taught((records(align=True),))[2]


def test_tensors_without_plain_storage_are_declined_quietly(capfd):
    torch = pytest.importorskip("torch")
    shrunk = torch.zeros(8)
    head, tail = shrunk[:4], shrunk[1:5]
    table, _, _ = taught((shrunk,))
    shrunk.untyped_storage().resize_(16)
    assert table.pack(head) == python_path((head,)).buffer
    nested = torch.nested.nested_tensor([torch.zeros(2), torch.zeros(3)])
    freed = torch.zeros(8)
    freed.untyped_storage().resize_(0)

    def require_refusal(tensor):
        assert table.pack(tensor) is None
        with pytest.raises(TypeError, match=r"has no storage|is not a plain strided tensor"):
            readers.describe_tensor(tensor)
        return tensor

    for tensor in (shrunk, tail, freed, head.to_sparse(), torch.eye(2).to_sparse_csr(), nested):
        require_refusal(tensor)
    torch.vmap(require_refusal)(torch.zeros(2, 8))
    torch.func.grad(lambda x: require_refusal(x).sum())(torch.zeros(8))
    assert table.pack(head.to("meta")) is None
    assert capfd.readouterr().err == ""


def test_lazy_views_are_declined_and_refused():
    torch = pytest.importorskip("torch")
    plain = torch.zeros(4, dtype=torch.complex64)
    for eager, lazy in ((plain, plain.conj()), (plain.imag, plain.conj().imag)):
        table, _, _ = taught((eager,))
        assert table.pack(eager) is not None
        assert table.pack(lazy) is None
        with pytest.raises(TypeError, match=r"lazily \w+ view; pass tensor.resolve_"):
            readers.describe_tensor(lazy)


@pytest.mark.parametrize(
    ("make", "library", "shortcut", "nothing"),
    [(cupy_array, "cupy", "cupy_offsets", (0,) * 6), (torch_array, "torch", "torch_functions", ())],
)
def test_shortcuts_are_found_and_can_be_done_without(make, library, shortcut, nothing, monkeypatch):
    found = getattr(_shortcuts, shortcut)(pytest.importorskip(library))
    assert found != nothing
    assert np.hstack(found).all()
    values = (make(2**40, (3, 2), (32, 8), np.dtype("complex64")),)
    reference = python_path(values)
    connect = getattr(plans, f"_connect_{library}").__wrapped__
    with monkeypatch.context() as patch:
        patch.setattr(_shortcuts, shortcut, lambda _: nothing)
        connect()
        table, _, _ = taught(values)
        without = table.pack(*values), library == "torch" and table.pack(values[0].conj())
    connect()
    assert without[0] == reference.buffer
    assert not without[1]


def test_more_kinds_than_the_table_holds():
    table = _packer.Table(("p0",), ())
    for count in range(1, 100):
        values = ((1,) * count,)
        reference = python_path(values)
        assert plans.teach(table, values, reference.leaves, reference.parameters)
        assert table.pack(*values) == reference.buffer
    assert table.pack((1,)) is None
