"""What the optimiser knows of `memory` and `atomic`, and where it moves vector loads."""

import re

import numpy as np
import pytest
from emulated_runs import EmulatedKernel
from numba import cuda
from numba.cuda import types
from optimised import best_build

from numba_ext import atomic, memory
from numba_ext.compiler.assumptions import Variant

THREE = "void(i4[::1], i4[::1], i4[::1])"


def moves_vectors(a, b, c):
    memory.store(b, 0, memory.load(a[1:], c[0], 4))


def streams(a, b, c):
    memory.store(b[::2], 0, memory.load(a, c[0], 4, streaming=True), streaming=True)


def copies(a, b, c):
    tile = cuda.shared.array(8, np.int32)
    memory.copy_async(a, tile)
    memory.wait()
    b[0] = tile[c[0]]


def counts(a, b, c):
    atomic.max(b, a[0], c[0])


def polls(a, b, c):
    while atomic.load(a, 0) == 0:
        pass
    b[0] = c[0]


def releases(a, b, c):
    atomic.store(b, a[0], c[0], "release")


def takes_a_lock(a, b, c):
    while atomic.exchange(b, 0, a[0]) != c[0]:
        pass


def fences(a, b, c):
    atomic.fence()
    b[0] = a[0] + c[0]


@pytest.mark.parametrize("kernel", [moves_vectors, streams, copies, counts])
def test_what_is_only_read_may_be_cached(kernel):
    build = best_build(kernel, THREE)
    assert build.writes == ((1,), (1,))
    assert build.lowered.variant <= Variant.DISJOINT


@pytest.mark.parametrize("kernel", [polls, releases, takes_a_lock, fences])
def test_a_kernel_that_may_wait_for_another_reads_afresh(kernel):
    build = best_build(kernel, THREE)
    assert build.writes == ((1,), (1,))
    assert build.lowered.variant is Variant.SMALL
    assert ".nc" not in build.ptx


def test_a_polling_load_stays_in_its_loop():
    loop = r"(\$L\w+):[^$]*ld\.relaxed\.gpu\.global[^$]*bra\s+\1;"
    assert re.search(loop, best_build(polls, THREE).ptx)


def order_of_work(build):
    """Return an L for each vector load, and a + for each run of multiplications between them."""
    (text,) = build.lowered.modules
    steps = re.findall(r"load <4 x i32>|fmul", text)
    return re.sub(r"f+", "+", "".join(step[0] for step in steps)).upper()


@cuda.jit(device=True)
def squares(values):
    total = np.float32(0)
    for value in values:
        total += value * value
    return total


def in_a_loop(x, out):
    total = np.float32(0)
    for piece in range(4):
        values = memory.load(x, 4 * (piece * cuda.blockDim.x + cuda.threadIdx.x), 4)
        for i in range(4):
            total += values[i] * values[i] if values[i] > 9 else values[0]
    out[cuda.threadIdx.x] = total


def in_nested_loops(x, out):
    total = np.float32(0)
    for outer in range(3):
        for inner in range(7, -1, -2):
            total += squares(memory.load(x, 8 * outer + inner, 4))
    out[0] = total


def with_skips(x, out):
    total = np.float32(0)
    for piece in range(3):
        values = memory.load(x, 4 * piece, 4)
        if values[0] > 20:
            continue
        for i in range(4):
            total += values[i] * x[i]
            if piece == 1:
                break
    out[0] = total


def after_a_store(x, out):
    first = memory.load(x, 0, 4)
    x[5] = first[1] * first[2]
    out[0] = memory.load(x, 4, 4)[1]


def after_a_barrier(x, out):
    first = squares(memory.load(x, 0, 4))
    cuda.syncthreads()
    out[0] = first + memory.load(x, 4, 4)[1]


def behind_a_test(x, out):
    total = squares(memory.load(x, 0, 4))
    if out.size > 1:
        total += memory.load(x, 4, 4)[1]
    out[0] = total


def at_a_loaded_index(x, out):
    first = squares(memory.load(x, 0, 4))
    out[0] = first + memory.load(x, int(x[3]), 4)[1]


def in_a_local_array(x, out):
    held = cuda.local.array(4, np.float32)
    first = memory.load(x, 0, 4)
    held[1] = first[1] * first[2]
    out[0] = memory.load(held, 0, 4)[1]


def run_as_python(kernel, x, out):
    def load(array, index, count):
        return tuple(
            array[i] if i < array.size else np.float32(0) for i in range(index, index + count)
        )

    class Alone:
        threadIdx, blockDim = (type("Axes", (), {"x": n}) for n in (0, 1))
        local = type("Local", (), {"array": np.zeros})

        def syncthreads():
            pass

    names = {
        "memory": type("Memory", (), {"load": load}),
        "cuda": Alone,
        "squares": squares.py_func,
    }
    type(kernel)(kernel.__code__, {**globals(), **names})(x, out)


@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        (in_a_loop, "LLLL+"),
        (in_nested_loops, "LLLLLLLL+LLLL+"),
        (with_skips, "LLL+"),
        (after_a_store, "L+L"),
        (after_a_barrier, "L+L"),
        (behind_a_test, "L+L"),
        (at_a_loaded_index, "L+L"),
        (in_a_local_array, "L+L"),
    ],
)
def test_loads_are_gathered_where_that_changes_nothing(kernel, expected):
    x = np.random.default_rng(0).integers(0, 30, 23).astype(np.float32)
    out, wanted = np.zeros((2, 2), np.float32)
    run_as_python(kernel, x.copy(), wanted)
    emulated = EmulatedKernel(kernel)
    emulated[1, 1](x, out)
    assert out[0] == wanted[0] != 0
    assert order_of_work(emulated.build) == expected


def test_bfloat16_is_widened_with_no_call():
    def kernel(x, out):
        total = np.float32(0)
        for piece in range(2):
            for value in memory.load(x, 8 * piece, 8):
                total += np.float32(value) * total
        out[0] = total

    build = best_build(kernel, (types.bfloat16[::1], types.float32[::1]))
    assert order_of_work(build) == "LL+"
    assert build.lowered.variant is Variant.ALIGNED
    assert "cvfEv" not in build.lowered.modules[0]
