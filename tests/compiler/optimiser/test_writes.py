"""Which arguments a kernel writes, and what may be assumed of the others."""

import re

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
    assert build.assumptions.apart == ()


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


def waits_or_counts(a, b, c):
    k = 0
    while a[0] == 0 or k < 10:
        c[0] += 1
        k += 1


def waits_and_then_counts(a, b, c):
    for k in range(10**9):
        c[0] = k
        if a[0] != 0 and k > 10:
            break


def waits_for_each_item(a, b, c):
    k = 0
    while k < c.size:
        if a[k]:
            c[k] = b[k]
            k += 1


def waits_for_all(a, b, c):
    is_done = False
    while not is_done:
        is_done = True
        for flag in a:
            if not flag:
                is_done = False
        cuda.syncthreads()
    c[0] = b[0]


def waits_while_working(a, b, c):
    k = 0
    while (a[0] == 0) & (b[k & 7] >= 0):
        c[0] += 1
        k += 1


def follows_a_queue(a, b, c):
    k = 0
    while k < cuda.atomic.add(b, 0, 0):
        c[k] = a[k]
        k += 1


def fences(a, b, c):
    cuda.threadfence_system()
    c[0] = a[0]


def walks_a_row(a, b, c):
    k = a[0]
    while k < a[1]:
        c[0] += b[k]
        k += 1


def merges(a, b, c):
    i = j = 0
    while i < a.size and j < b.size:
        if a[i] < b[j]:
            c[i + j] = a[i]
            i += 1
        else:
            c[i + j] = b[j]
            j += 1


def masks_columns(a, b, c):
    for row in range(b.size):
        for column in range(cuda.grid(1), a.size, cuda.gridsize(1)):
            if a[column]:
                c[row * a.size + column] = b[row]


@pytest.mark.parametrize(
    "function",
    [
        waits_at_a_barrier,
        waits_and_counts,
        waits_for_an_atomic,
        waits_or_counts,
        waits_and_then_counts,
        waits_for_each_item,
        waits_for_all,
        waits_while_working,
        follows_a_queue,
        fences,
    ],
)
def test_a_kernel_that_may_wait_for_a_write_keeps_ordinary_loads(function):
    assert "ld.global.nc" not in best_build(function, THREE).ptx


@pytest.mark.parametrize("function", [walks_a_row, merges, masks_columns])
def test_a_loop_that_always_moves_on_is_not_waiting(function):
    assert "ld.global.nc" in best_build(function, THREE).ptx


@pytest.mark.parametrize("name", ["set_item", "set_element", "store_flag", "add_vector"])
def test_linked_code_may_write_anything_whatever_its_name(name):
    source = f'extern "C" __device__ int {name}(int* result, long p) {{ return *(int*)p = 0; }}'
    call = cuda.declare_device(name, "int32(int64)", link=cuda.CUSource(source))

    def kernel(a, b, c):
        call(b[0])
        c[0] = a[0]

    assert best_build(kernel, THREE).lowered.variant is Variant.SMALL


@pytest.mark.parametrize(("has_barrier", "apart"), [(False, (0, 1, 2)), (True, (0,))])
def test_written_arrays_are_apart_only_if_no_thread_waits_for_another(has_barrier, apart):
    def kernel(a, b, c):
        b[0] = a[0]
        if has_barrier:
            cuda.syncthreads()
        c[0] = b[1]

    assert best_build(kernel, THREE).assumptions.apart == apart


def test_a_pointer_may_point_into_a_written_array():
    def kernel(pointer, b, c):
        c[0] = pointer[0]
        b[0] = 7
        c[1] = pointer[0]

    build = best_build(kernel, "void(CPointer(i4), i4[::1], i4[::1])")
    assert len(re.findall(r"\bld\.(?!param)", build.ptx)) == 2


def test_a_loop_with_too_many_ways_round_counts_as_waiting():
    pairs = [(k, k + 1) for turn in range(12) for k in range(turn % 2, 11, 2)]
    lines = [
        "def kernel(a, b, c):",
        f"    n, {', '.join(f'i{k}' for k in range(12))} = {tuple(range(13))}",
        "    while n < a.size:",
        "        n = n + 1 if a[n] else n + 2",
        *(f"        if a[n + i{x}] > a[n + i{y}]: i{x}, i{y} = i{y}, i{x}" for x, y in pairs),
        "        c[n] = i6",
    ]
    exec("\n".join(lines), scope := {})
    assert best_build(scope["kernel"], THREE).lowered.variant is Variant.SMALL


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
