"""Arrays that are seen through one protocol alone, as arguments and as captured values."""

import ctypes
from types import ModuleType

import numpy as np
import pytest
from gpu_arrays import DLPackOnly, InterfaceOnly, to_device, to_host
from numba import cuda
from numba.core.errors import TypingError

import numba_ext as nx
from numba_ext.runtime.arguments import readers

pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
# Where dlpack.h puts them in a DLManagedTensorVersioned.
OFFSETS = {"version": 0, "flags": 24, "dtype": 48, "strides": 64, "byte_offset": 72}


class Posing:
    """NumPy's export with some words changed, passed off as the GPU's. Nothing dereferences it."""

    def __init__(self, array, **words):
        self.array, self.words = array, words

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream, max_version=None):
        capsule = self.array.__dlpack__(max_version=max_version)
        for name, word in self.words.items():
            address = pointer_in(capsule, b"dltensor_versioned") + OFFSETS[name]
            ctypes.c_uint64.from_address(address).value = word
        return capsule


class Unversioned(Posing):
    def __dlpack__(self, stream):
        return self.array.__dlpack__()


@pytest.mark.parametrize("producer", [Posing, Unversioned])
@pytest.mark.parametrize("dtype", "?bBhHiIlLefdFD")
def test_an_export_is_read_as_numpy_has_it(producer, dtype):
    whole = np.zeros((4, 6), dtype)
    for view in (whole, whole.T, whole[::-1, 1::2], whole[1, 2, ...]):
        seen, expected = readers.describe(producer(view)), readers.describe(view)
        for name in ("address", "shape", "strides", "numba_type", "alignment"):
            assert getattr(seen, name) == getattr(expected, name)


def test_flags_offsets_and_wrapped_strides():
    x, step = np.zeros(4, np.float32), ctypes.c_int64(2**62 - 1)
    assert readers.describe(Posing(x, flags=1)).readonly
    assert readers.describe(Posing(x, byte_offset=8)).address == x.ctypes.data + 8
    assert readers.describe(Posing(x, strides=ctypes.addressof(step))).strides == (-4,)
    assert readers.describe(Posing(x, strides=0)).strides == (4,)
    assert readers.describe(Posing(x, version=1 | 99 << 32)).shape == (4,)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ({"flags": 2}, "gave a copy"),
        ({"version": 2}, "gave version 2.0, expected 1.x"),
        ({"dtype": 1 | 0x0001_04_01 << 32}, "dtype: code 1, 1 x 4 bits"),
        ({"dtype": 1 | 0x0002_20_02 << 32}, "dtype: code 2, 2 x 32 bits"),
    ],
)
def test_an_export_that_would_be_misread_is_refused(words, message):
    table = Posing(np.zeros(4), **words)
    with pytest.raises(TypeError, match=f"'x' cannot be exported through DLPack .*{message}"):
        nx.jit(lambda x: None)[128, 1](table)
    with pytest.raises(TypingError, match=f"cannot capture a Posing: .*{message}"):
        nx.compile(lambda: table[0], "float64()")


def test_a_captured_array_is_compiled_in_by_its_address():
    table = Posing(np.zeros(4))
    assert str(table.array.ctypes.data + 16) in nx.compile(lambda: table[2], "float64()").ptx


@pytest.mark.gpu
@pytest.mark.parametrize("protocol", [DLPackOnly, InterfaceOnly, lambda array: array])
@pytest.mark.parametrize("step", [1, -1, 8, -3])
def test_captured_arrays(protocol, step):
    expected = np.arange(32, dtype=np.float32)
    base = to_device("cupy", expected)
    table, settings = protocol(base[::step]), ModuleType("settings")
    settings.table, pair = table, (1, table)

    @nx.jit
    def use(out):
        out[0], out[1], out[2], out[3] = table[1], settings.table[2], pair[1][3], table.size
        table[0] = -1

    use[1, 1](out := np.zeros(4))
    assert out.tolist() == [*expected[::step][1:4], expected[::step].size]
    expected[::step][0] = -1
    assert to_host(base).tolist() == expected.tolist()


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("names_stream", [True, False])
def test_jaxs_buffers_in_a_callback(dtype, names_stream):
    jax = pytest.importorskip("jax")
    from jax.experimental.buffer_callback import buffer_callback

    @nx.jit
    def slow_copy(source, target):
        for _ in range(30):
            cuda.nanosleep(1_000_000)
        target[cuda.grid(1)] = source[cuda.grid(1)]

    def callback(context, out, x):
        stream = cuda.external_stream(context.stream) if names_stream else 0
        slow_copy[1, 4, stream](x, out)
        with pytest.raises(TypingError, match="readonly"):
            slow_copy[1, 4, stream](out, x)

    call = buffer_callback(callback, jax.ShapeDtypeStruct((4,), jax.numpy.dtype(dtype)))
    compute = jax.jit(lambda x: call(x + 1) * 2)
    for start in (0, 10):
        result = compute(jax.numpy.arange(start, start + 4, dtype=dtype))
        assert result.tolist() == [2 * (start + n + 1) for n in range(4)]
