"""Host arrays: when they are read, and which of their bytes are written."""

import numpy as np
import pytest
from gpu_arrays import slow_increment
from numba import cuda

import numba_ext as nx

pytestmark = pytest.mark.gpu
PAIR = np.dtype([("a", "i8"), ("b", "i8")])
INNER = np.dtype({"names": ["a"], "formats": ["i8"], "itemsize": 16})


@nx.jit
def store(source, target, index):
    target[index] = source[0]


@pytest.mark.parametrize("step", [1, 4])
def test_a_pinned_input_can_be_changed_as_soon_as_the_call_returns(step):
    buffer, out, busy = cuda.pinned_array(8), cuda.device_array(5), cuda.to_device(np.zeros(1))
    delay = nx.jit(slow_increment)
    for n in range(5):
        delay[1, 1](busy, 10)
        buffer[0] = n
        store[1, 1](cuda.In(buffer[::step]), out, n)
    assert out.copy_to_host().tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("step", [1, 4])
def test_a_pinned_input_is_read_after_its_streams_earlier_work(step):
    stream, delay, out = cuda.stream(), nx.jit(slow_increment), np.zeros(3)
    buffer, counts = cuda.pinned_array(8), cuda.to_device(np.zeros(8))
    for n in range(3):
        delay[1, 1, stream](counts, 30)
        counts.copy_to_host(buffer, stream)
        store[1, 1, stream](buffer[::step], out, n)
    assert out.tolist() == [1, 2, 3]


@nx.jit
def fill_a(records):
    for n in range(records.size):
        records[n].a = 7


@nx.jit
def fill_inner(records):
    for n in range(records.size):
        records[n].inner.a = 7


@nx.jit
def fill_one(record):
    record.a = 7


@nx.jit
def copy_first(records):
    records[1] = records[0]


@pytest.mark.parametrize("hint", [cuda.Out, cuda.InOut])
@pytest.mark.parametrize(
    ("kernel", "view", "rows"),
    [
        (fill_a, lambda x: x[["a"]], slice(None)),
        (fill_a, lambda x: x[["a"]][::-1], slice(None)),
        (fill_a, lambda x: x[["a"]][::4], slice(None, None, 4)),
        (fill_inner, lambda x: x.view([("inner", INNER)]), slice(None)),
        (fill_one, lambda x: x[["a"]][2], 2),
    ],
)
def test_the_fields_that_a_view_lacks_are_kept(hint, kernel, view, rows):
    records = np.arange(100, 116).view(PAIR)
    expected = records.copy()
    expected["a"][rows] = 7
    kernel[1, 1](hint(view(records)))
    assert records.tolist() == expected.tolist()


def test_assigning_a_whole_record_of_a_view_keeps_the_other_fields():
    records = np.arange(4).view(PAIR)
    copy_first[1, 1](records[["b"]])
    assert records.tolist() == [(0, 1), (2, 1)]
