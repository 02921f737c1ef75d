"""Which arguments a kernel writes, and what may be assumed of the others."""

import numpy as np
import pytest
from numba import cuda
from numba.cuda import types
from numba.cuda.np.numpy_support import from_dtype
from optimised import best_build

import numba_ext as nx
from numba_ext import block
from numba_ext.compiler.assumptions import Variant
from numba_ext.runtime.arguments.arrays import ArrayDescription, element_of
from numba_ext.runtime.choosing import kernel_for

THREE = "void(i4[::1], i4[::1], i4[::1])"
TABLE = np.arange(4, dtype=np.int32)
library = nx.Library.from_source("""
    __device__ int peek(const int* x) { return *x; }
    __device__ void poke(int* x) { *x = 1; }
""")
peek, poke = map(library.declare, ("peek", "poke"))
store = nx.inline_ptx("st.u32 [%0], %1;", "void(CPointer(int32), int32)")


@cuda.jit(device=True)
def fill(array, value):
    for i in range(array.size):
        array[i] = value


@nx.jit("void(i4[::1], i8)", device=True)
def fill_recursively(array, count):
    if count:
        array[count] = 0
        fill_recursively(array, count - 1)


def through_views(a, b, c):
    b[1:][::2][0] = a[0]
    c[::-1][0] = 1


def through_another_type(a, b, c):
    c.view(np.uint8)[0] = a[0]


def through_a_choice(a, b, c):
    chosen = a if c[0] else b
    chosen[0] = 1


def through_swaps(a, b, c):
    for _ in range(c[0]):
        b[0] = a[0]
        a, b = b, a


def through_a_tuple(a, b, c):
    for each in (a, c):
        each[0] = b[0]


def through_atomics(a, b, c):
    cuda.atomic.max(a, 0, b[0])
    cuda.atomic.cas(c, 0, 0, 1)


def through_a_function(a, b, c):
    fill(b[2:], a[0] + c[0])


def through_recursion(a, b, c):
    fill_recursively(c, a[0])


def through_ptx(a, b, c):
    store(b, a[0])


def through_linked_code(a, b, c):
    poke(c[a[0] :])


def only_its_own_memory(a, b, c):
    shared, local = cuda.shared.array(8, np.int32), cuda.local.array(8, np.int32)
    fill(local, TABLE[a[0]])
    shared[b[0]] = local[c[0]]
    print(block.sum(shared[0]))


@pytest.mark.parametrize(
    ("function", "certain", "possible"),
    [
        (through_views, "bc", "bc"),
        (through_another_type, "", "c"),
        (through_a_choice, "ab", "ab"),
        (through_swaps, "ab", "ab"),
        (through_a_tuple, "ac", "ac"),
        (through_atomics, "ac", "ac"),
        (through_a_function, "b", "b"),
        (through_recursion, "c", "c"),
        (through_ptx, "", "b"),
        (through_linked_code, "", "c"),
        (only_its_own_memory, "", ""),
    ],
)
@pytest.mark.parametrize("options", [{}, {"lineinfo": True}, {"opt": False}])
def test_writes_are_followed(function, certain, possible, options):
    found = ["".join("abc"[n] for n in x) for x in best_build(function, THREE, **options).writes]
    assert found == [certain, possible]


def test_a_debug_build_may_write_whatever_it_shows_the_debugger():
    assert best_build(through_a_function, THREE, debug=True).writes.possible == (0, 1, 2)


def test_each_array_in_a_tuple_counts_alone():
    def kernel(scale, pair, record):
        pair[1][0] = pair[0][0] * scale
        record.x = 1

    record = from_dtype(np.dtype([("x", "f4")]))
    build = best_build(kernel, (types.float32, types.UniTuple(types.float32[::1], 2), record))
    assert build.writes.certain == (2, 3)
    assert build.assumptions.only_read == ()


def waits_at_a_barrier(a, b, c):
    while a[0] == 0:
        cuda.syncthreads()
    c[0] = b[0]


def waits_and_counts(a, b, c):
    seen = a[0]
    while seen == 0:
        c[0] += 1
        seen = a[0]


def waits_for_an_atomic(a, b, c):
    while cuda.atomic.add(c, 0, 0) == 0:
        pass
    c[1] = a[0]


def fences(a, b, c):
    cuda.threadfence_system()
    c[0] = a[0]


def walks_a_row(a, b, c):
    k = a[0]
    while k < a[1]:
        c[0] += b[k]
        k += 1


@pytest.mark.parametrize(
    "function", [waits_at_a_barrier, waits_and_counts, waits_for_an_atomic, fences]
)
def test_a_kernel_that_may_wait_for_a_write_keeps_ordinary_loads(function):
    assert "ld.global.nc" not in best_build(function, THREE).ptx


def test_a_loop_to_a_loaded_bound_is_not_waiting():
    assert best_build(walks_a_row, THREE).lowered.variant is Variant.DISJOINT


def counts(a, b, c):
    cuda.atomic.add(a, 0, 1)


def peeks(a, b, c):
    c[0] = peek(a)


def pokes(a, b, c):
    poke(a)


@pytest.mark.parametrize(
    ("function", "is_taken"),
    [
        (through_a_function, True),
        (peeks, True),
        (through_swaps, False),
        (counts, False),
        (pokes, False),
    ],
)
def test_a_signature_takes_a_read_only_array_that_is_not_written(function, is_taken):
    dispatcher = nx.jit(THREE)(function)
    plain, fixed = (
        ArrayDescription((8,), (4,), *element_of(np.dtype("i4")), readonly=x) for x in (False, True)
    )
    if is_taken:
        assert kernel_for(dispatcher, [fixed, plain, plain]) in dispatcher.overloads.values()
    else:
        with pytest.raises(TypeError, match=r"'a' is read-only int32.*can write to"):
            kernel_for(dispatcher, [fixed, plain, plain])
