"""What a checked kernel raises, on the GPU and in its own IR on the CPU."""

import contextlib
import inspect
import re
from typing import NamedTuple

import numpy as np
import pytest
from checked_runs import CheckedOnTheCpu
from hypothesis import given, settings
from hypothesis import strategies as st
from numba import cuda, njit
from numba.cuda.extending import overload

import numba_ext as nx

TABLE = np.arange(5)
RECORDS = np.dtype([("items", np.int64, 3)])
ON_THE_GPU = {"gpu": {}, "unoptimised": {"opt": False}, "debug": {"debug": True}}


@pytest.fixture(params=["cpu", *(pytest.param(x, marks=pytest.mark.gpu) for x in ON_THE_GPU)])
def checked(request):
    if request.param == "cpu":
        return CheckedOnTheCpu
    return nx.jit(boundscheck=True, **ON_THE_GPU[request.param])


def failing_line(function):
    lines, first = inspect.getsourcelines(getattr(function, "py_func", function))
    (offset,) = (n for n, line in enumerate(lines) if line.rstrip().endswith("# fails"))
    return first + offset


def message(function, what):
    place = f"test_messages.py:{failing_line(function)}, in {function.__name__}"
    return f"^{re.escape(f'{place}{what}')} " + r"\(block \(0, 0, 0\), thread \(0, 0, 0\)\)$"


def loads(x, i):
    x[0, 0] = x[1, i]  # fails


def stores(x, i):
    x[1, i] = 7  # fails


def through_a_row(x, i):
    row = x[1]
    row[i] += 1  # fails


def through_an_unnamed_row(x, i):
    x[1][i] = 7  # fails


def takes_a_row(x, i):
    x[0, 0] = len(x[i - 2])  # fails


def through_a_slice(x, i):
    middle = x[1, 1:3]
    middle[i - 2] = 7  # fails


def through_a_transpose(x, i):
    x.T[i, 1] = 7  # fails


def fills_a_column(x, i):
    x[:, i] = 7  # fails


def through_flat(x, i):
    x.flat[i + 4] = 7  # fails


def in_a_local_array(x, i):
    held = cuda.local.array(4, np.int64)
    held[i] = 7  # fails
    x[0, 0] = held[x[0, 1]]


def in_a_shared_array(x, i):
    tile = cuda.shared.array((2, 4), np.int64)
    tile[0, i] = 7  # fails
    x[0, 0] = tile[0, 3]


def in_a_table(x, i):
    x[0, 0] = TABLE[i + 1]  # fails


def in_a_record(x, i):
    held = cuda.local.array(1, RECORDS)
    held[0].items[i - 1] = 7  # fails
    x[0, 0] = held[0].items[2]


def atomically(x, i):
    cuda.atomic.add(x, (1, i), 7)  # fails


def by_exchange(x, i):
    cuda.atomic.cas(x, (1, i), 0, 7)  # fails


def unrolled(x, i):
    for step in nx.unroll(range(2)):
        x[1, (i - 3) * 4 * step] += 0  # fails


@cuda.jit(device=True)
def weigh(tile, i):
    return tile[1, i]  # fails


@cuda.jit(device=True, inline="always")
def inlined(x, i):
    scratch = cuda.local.array(4, np.int64)
    if i > 0:
        scratch[i] = 7  # fails
    return scratch[x[0, 0]]


@njit
def for_the_cpu(values, i):
    return values[1, i]  # fails


def overloaded(values, i):
    raise NotImplementedError


def implementation(values, i):
    return values[1, i]  # fails


overload(overloaded)(lambda values, i: implementation)


def calling(callee):
    def caller(x, i):
        x[0, 0] = callee(x, i)

    return caller


CASES = [
    (loads, loads, "index 4 is out of bounds for axis 1 of 'x' with size 4"),
    (stores, stores, "index 4 is out of bounds for axis 1 of 'x' with size 4"),
    (through_a_row, through_a_row, "index 4 is out of bounds for axis 0 of 'row' with size 4"),
    (through_an_unnamed_row,) * 2 + ("index 4 is out of bounds for axis 0 of 'x[1]' with size 4",),
    (takes_a_row, takes_a_row, "index 2 is out of bounds for axis 0 of 'x' with size 2"),
    (through_a_slice,) * 2 + ("index 2 is out of bounds for axis 0 of 'middle' with size 2",),
    (through_a_transpose,) * 2 + ("index 4 is out of bounds for axis 0 of 'x.T' with size 4",),
    (fills_a_column, fills_a_column, "index 4 is out of bounds for axis 1 of 'x' with size 4"),
    (through_flat, through_flat, "index 8 is out of bounds for 'x.flat' with size 8"),
    (in_a_local_array,) * 2 + ("index 4 is out of bounds for axis 0 of 'held' with size 4",),
    (in_a_shared_array,) * 2 + ("index 4 is out of bounds for axis 1 of 'tile' with size 4",),
    (in_a_table, in_a_table, "index 5 is out of bounds for axis 0 of 'TABLE' with size 5"),
    (in_a_record,) * 2 + ("index 3 is out of bounds for axis 0 of 'held[0].items' with size 3",),
    (atomically, atomically, "index 4 is out of bounds for axis 1 of 'x' with size 4"),
    (by_exchange, by_exchange, "index 4 is out of bounds for axis 1 of 'x' with size 4"),
    (unrolled, unrolled, "index 4 is out of bounds for axis 1 of 'x' with size 4"),
    (calling(weigh), weigh, "index 4 is out of bounds for axis 1 of 'tile' with size 4"),
    (calling(inlined), inlined, "index 4 is out of bounds for axis 0 of 'scratch' with size 4"),
    (
        calling(for_the_cpu),
        for_the_cpu,
        "index 4 is out of bounds for axis 1 of 'values' with size 4",
    ),
    (
        calling(overloaded),
        implementation,
        "index 4 is out of bounds for axis 1 of 'values' with size 4",
    ),
]


@pytest.mark.parametrize(("function", "guilty", "what"), CASES, ids=[x[1].__name__ for x in CASES])
def test_one_past_the_end(checked, function, guilty, what):
    kernel, memory = checked(function), np.zeros((4, 4), np.int64)
    on_the_gpu = checked is not CheckedOnTheCpu
    whole = cuda.to_device(memory) if on_the_gpu else memory
    with pytest.raises(IndexError, match=message(guilty, f": {what}")):
        kernel[1, 1](whole[1:3], np.int64(4))
    assert not (whole.copy_to_host() if on_the_gpu else whole).any()
    kernel[1, 1](whole[1:3], np.int64(3))


@pytest.mark.parametrize(
    ("index", "is_inside"),
    [
        (np.int64(-4), True),
        (np.int64(-5), False),
        (np.int8(-5), False),
        (np.int64(2**32), False),
        (np.int64(-(2**63)), False),
        (np.uint8(3), True),
        (np.uint32(2**32 - 1), False),
        (np.uint64(2**64 - 1), False),
    ],
    ids=repr,
)
def test_the_index_is_told_as_it_was_given(checked, index, is_inside):
    x, refusal = np.zeros((2, 4), np.int64), f"index {index} is out"
    with contextlib.nullcontext() if is_inside else pytest.raises(IndexError, match=refusal):
        checked(stores)[1, 1](x, index)
    assert x.sum() == 7 * is_inside


def adds_to_a_row(x, i):
    cuda.atomic.add(x[1], i, 7)


def adds_by_keyword(x, i):
    nx.atomic.add(x[1], value=7, index=i)


@pytest.mark.parametrize("function", [atomically, adds_to_a_row, adds_by_keyword])
def test_an_atomics_unsigned_index_never_counts_from_the_end(checked, function):
    if function is adds_by_keyword and checked is CheckedOnTheCpu:  # The CPU cannot run its PTX.
        compiled = nx.compile(function, "void(int64[:, :], uint64)", boundscheck=True)
        assert [x.is_signed for x in compiled._build.lowered.sites if x.subject] == [True, False]
        return
    kernel, x = checked(function), np.zeros((2, 4), np.int64)
    with pytest.raises(IndexError, match=f"index {2**64 - 1} is out"):
        kernel[1, 1](x, np.uint64(2**64 - 1))
    kernel[1, 1](x, np.uint64(3))
    kernel[1, 1](x, np.int64(-1))
    assert x.sum() == x[1, 3] == 14


class Wordless(Exception):
    def __init__(self):
        super().__init__()


class Refused(Exception):
    pass


@cuda.jit(device=True)
def refuses(i):
    if i == 4:
        raise Refused("not {four}", 4)  # fails
    return i


def asserts(x, i):
    assert i != 4, "not four"  # fails


def raises_a_class(x, i):
    if i == 4:
        raise Wordless  # fails


def reshapes(x, i):
    x[0, 0] = x.reshape(i + 5)[0]  # fails


def indexes_a_tuple(x, i):
    x[0, 0] = (1, 2, 3, 4)[i]  # fails


def takes_the_least_of_none(x, i):
    x[0, 0] = min(x[0, i:])  # fails


def calls_one_that_refuses(x, i):
    x[0, 0] = refuses(i)


# pytest rewrites the assertions of a test module into code that no kernel can have.
plain = {}
exec(
    compile(
        "\n" * (asserts.__code__.co_firstlineno - 1) + inspect.getsource(asserts), __file__, "exec"
    ),
    plain,
)


@pytest.mark.parametrize(
    ("function", "guilty", "kind", "what"),
    [
        (calls_one_that_refuses, refuses, Refused, ": not {four}"),
        (plain["asserts"], asserts, AssertionError, ": not four"),
        (raises_a_class, raises_a_class, Wordless, ""),
        (takes_the_least_of_none, takes_the_least_of_none, StopIteration, ""),
        (indexes_a_tuple, indexes_a_tuple, IndexError, ": tuple index out of range"),
        pytest.param(
            *(reshapes, reshapes, ValueError, ": total size of new array must be unchanged"),
            marks=pytest.mark.gpu,
        ),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_exceptions(checked, function, guilty, kind, what):
    if function is reshapes and checked is CheckedOnTheCpu:
        checked = nx.jit(boundscheck=True, lto=False)  # It links C++.
    kernel, x = checked(function), np.zeros((2, 4), np.int64)
    with pytest.raises(kind) as raised:
        kernel[1, 1](x, np.int64(4))
    assert re.match(message(guilty, what), raised.value.args[0])
    assert raised.value.args[1:] == (4,) * (kind is Refused)
    kernel[1, 1](x, np.int64(3))


def wanders(x, steps, out, start, stride):
    for j in range(start, steps.size, stride):
        row = x[steps[j] // 3]
        at = steps[j]
        while at > 2 and row[at % 4 - 2] >= 0:
            at -= 2
        if 0 <= j + start < out.size:
            out[j + start] += row[at]
        out[j - 1] += x[-at, j % 5]


class Case(NamedTuple):
    rows: int
    columns: int
    steps: list[int]
    start: int
    stride: int


WANDERS = CheckedOnTheCpu(wanders)
SMALL = st.integers(1, 6)


@settings(max_examples=300)
@given(
    st.builds(
        Case, SMALL, SMALL, st.lists(st.integers(-4, 9), max_size=6), st.integers(-7, 3), SMALL
    )
)
def test_it_fails_just_where_numpy_does(case):
    def outcome(run):
        x, out = np.arange(case.rows * case.columns).reshape(case.rows, -1), np.zeros(5, np.int64)
        try:
            run(x, np.array(case.steps, np.int64), out, np.int64(case.start), np.int64(case.stride))
        except IndexError as error:
            return re.findall(r"(?:index|axis|size) -?\d+", str(error)), out.tolist()
        return None, out.tolist()

    assert outcome(WANDERS[1, 1]) == outcome(wanders)
