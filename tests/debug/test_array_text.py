"""The parts of the cuda-gdb extension that are plain Python, against NumPy."""

import ast
import sys

import numpy as np
import pytest
import tools
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from numba_ext.debug._gdb.arrays import Array
from numba_ext.debug._gdb.numbers import Real

DTYPES = ["bool", "int8", "uint64", "int64", "f2", "f4", "f8", "c8", "c16"]


def on_the_gpu(array, limit=200):
    def read(address):
        return np.frombuffer(array.tobytes(), array.dtype, 1, address)[0].item()

    return Array(0, array.shape, array.strides, array.dtype.name, "global", read, limit)


def numpys(array, limit=200):
    return np.array2string(array, separator=", ", prefix="array(", suffix=",", threshold=limit)


@pytest.mark.skipif(
    np.lib.NumpyVersion(np.__version__) < "2.3.0", reason="prints float32 otherwise"
)
@settings(max_examples=400)
@given(st.sampled_from(DTYPES).flatmap(lambda x: arrays.arrays(x, arrays.array_shapes(max_side=8))))
def test_elements_are_printed_as_numpy_prints_them(array):
    assert on_the_gpu(array, 40).elements() == numpys(array, 40)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("scale", [1e-6, 1e-2, 1, 300])
def test_ordinary_data(dtype, scale):
    array = (scale * np.random.default_rng(0).uniform(-2, 2, (3, 70))).astype(dtype)
    assert on_the_gpu(array).elements() == numpys(array)


@given(st.sampled_from([np.float16, np.float32]).flatmap(lambda x: arrays.from_dtype(np.dtype(x))))
def test_a_number_has_the_digits_that_its_type_needs(number):
    assert repr(Real(float(number), number.dtype.name)) == repr(float(str(number)))


@given(st.data())
def test_indexing_is_numpys(data):
    shape = data.draw(arrays.array_shapes(min_dims=0, min_side=0, max_side=5))
    key = data.draw(arrays.basic_indices(shape, allow_newaxis=True))
    array = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    found, expected = on_the_gpu(array)[key], array[key]
    if isinstance(expected, np.ndarray):
        assert (found.shape, found.elements()) == (expected.shape, numpys(expected))
    else:
        assert found == expected


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ((1, 3), "index 3 is out of bounds for axis 1 with size 3"),
        (-3, "index -3 is out of bounds for axis 0 with size 2"),
        ((0, 0, 0), r"too many indices: 3, for an array of shape \(2, 3\)"),
        (1.0, "must be an integer"),
        (True, "must be an integer"),
        ((..., ...), "only one ellipsis"),
    ],
)
def test_a_bad_index(key, message):
    with pytest.raises(IndexError, match=message):
        on_the_gpu(np.zeros((2, 3)))[key]


def test_a_huge_array_is_read_only_at_its_edges():
    read = []
    huge = Array(0, (2**40,), (1,), "int8", "global", lambda x: read.append(x) or 1, 200)
    assert huge.elements() == "[1, 1, 1, ..., 1, 1, 1]"
    assert read == [0, 1, 2, 2**40 - 3, 2**40 - 2, 2**40 - 1]


def test_the_extension_needs_only_python_3_8_and_its_standard_library():
    folder, imported = tools.ROOT / "numba_ext" / "debug", set()
    for path in (folder / "cuda_gdb.py", *(folder / "_gdb").glob("*.py")):
        for node in ast.walk(ast.parse(path.read_text(), feature_version=(3, 8))):
            if isinstance(node, ast.Import):
                imported |= {each.name for each in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module)
    assert {name.partition(".")[0] for name in imported} - sys.stdlib_module_names == {"gdb"}
