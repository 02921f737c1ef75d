"""What a kernel has no room for: large tables, which move, and new arrays, which are refused."""

import re

import numpy as np
import pytest
from numba import cuda

import numba_ext as nx

SIGNATURE = "void(int32[::1])"
LARGE, MEDIUM, SMALL = (np.arange(size, dtype=np.int32) * 3 for size in (20_000, 10_000, 16))
RECORDS = np.zeros(2, [("items", np.int32, 5_000)])
RECORDS["items"] = MEDIUM.reshape(2, -1)
OTHER_RECORDS = RECORDS[::-1].copy()
WEIGHTS = nx.Library.from_source("""
    __constant__ int weights[10000] = {1, 2, 3, 4, 5, 6, 7, 8};
    __device__ int weight(int i) { return weights[i]; }
""")
weight = WEIGHTS.declare("weight", "int32(int32)")


def one_large(x):
    x[0] = LARGE[x[0]] + SMALL[x[1]]


def one_used_twice(x):
    x[0] = MEDIUM[x[0]] + MEDIUM[x[1]]


def records(x):
    first, second = cuda.const.array_like(RECORDS), cuda.const.array_like(OTHER_RECORDS)
    x[0] = first[1].items[x[0]] + second[1].items[x[1]]


@cuda.jit
def look_up(i):
    return MEDIUM[i]


def with_a_callee(x):
    x[0] = MEDIUM[x[0]] + look_up(x[1])


def with_linked_constants(x):
    x[0] = MEDIUM[x[0]] + weight(x[1])


TABLES = {
    one_large: 36,
    one_used_twice: 36,
    records: 15_036,
    with_a_callee: 36,
    with_linked_constants: 23,
}
each_kernel = pytest.mark.parametrize("function", TABLES, ids=lambda each: each.__name__)
each_way = pytest.mark.parametrize("options", [{}, {"lto": False}, {"debug": True}], ids=str)


@each_kernel
@each_way
def test_tables_past_constant_memory_compile(function, options):
    compiled = nx.compile(function, SIGNATURE, **options)
    assert compiled.cubin
    assert re.search(r"^\.global .* \.b8 \S+\[[48]0000\]", compiled.ptx, re.MULTILINE)


def test_what_fits_stays_in_constant_memory():
    assert re.search(r"^\.const .*\[64\]", nx.compile(one_large, SIGNATURE).ptx, re.MULTILINE)


def test_exported_kernels_share_constant_memory(tmp_path):
    other = MEDIUM + 1

    def first(x):
        x[0] = MEDIUM[x[0]]

    def second(x):
        x[0] = other[x[0]]

    nx.export(
        {each.__name__: (each, SIGNATURE) for each in (first, second)}, tmp_path, arch="sm_90"
    )
    assert "second" in (tmp_path / "kernels.h").read_text()


@pytest.mark.gpu
@each_kernel
@each_way
def test_they_hold_their_values(function, options):
    nx.jit(**options)(function)[1, 1](x := np.array([5, 7], np.int32))
    assert x[0] == TABLES[function]


def copy_a_column(m):
    m[:, 2] = m[:, 0]


def add_rows(m):
    m[0, 0] = (m[0] + m[1])[0]


def add_in_place(m):
    m[0] += m[1]


def copy_a_row(m):
    m[0, 0] = m[1].copy()[0]


def index_a_list(m):
    m[0, 0] = [1, 2, 3][m[0, 1]]


@pytest.mark.parametrize(
    "function", [copy_a_column, add_rows, add_in_place, copy_a_row, index_a_list]
)
def test_work_on_whole_arrays_is_refused_with_its_line_and_the_remedy(function):
    place = re.escape(f"{__file__}:{function.__code__.co_firstlineno + 1} ")
    with pytest.raises(Exception, match=f"(?s)^{place}.*Write a loop"):
        nx.compile(function, "void(int32[:, ::1])")


def test_so_is_a_new_array():
    def kernel(x):
        x[0] = np.zeros(3)[x[1]]

    place = f"test_limits.py:{kernel.__code__.co_firstlineno + 1}"
    with pytest.raises(Exception, match=rf"(?s){place} needs a new array.*cuda\.local\.array"):
        nx.compile(kernel, SIGNATURE)
