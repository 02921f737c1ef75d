"""One call in the source is one barrier, wherever Python copies code."""

import ast
import inspect
import os
import random
import re
import sys

import numpy as np
import pytest
import tools
from host_runs import HostKernel
from numba import cuda
from numba.cuda import syncthreads_count, types
from numba.cuda.extending import intrinsic, overload, register_jitable
from optimised import best_build

import numba_ext as nx
from numba_ext import block

SIGNATURE = "void(int32[::1], int32[::1])"
THREADS = 96
KERNELS = {}


def one_vote(left, rounds):
    rounds[0] = cuda.syncthreads_or(left[cuda.threadIdx.x])


def one_collective(left, rounds):
    rounds[0] = block.max(left[cuda.threadIdx.x] + 0)


def kernel(like):
    """Each gives every thread 10: most count the rounds that the block takes to use up `left`."""
    return lambda function: KERNELS.setdefault(function.__name__, (function, like))[0]


@kernel(like=one_vote)
def by_vote(left, rounds):
    me = cuda.threadIdx.x
    while cuda.syncthreads_or(left[me]):
        rounds[me] += 1
        if left[me] == 0:
            continue
        left[me] -= 1


@kernel(like=one_collective)
def by_collective(left, rounds):
    me = cuda.threadIdx.x
    busy = left[me]
    while block.max(busy):
        rounds[me] += 1
        if busy == 0:
            continue
        busy -= 1


@kernel(like=one_collective)
def with_other_types_in_each_copy(left, rounds):
    me = cuda.threadIdx.x
    busy = 1
    while block.max(busy):
        rounds[me] += 1
        if left[me] <= 1:
            busy = 0
            continue
        left[me] -= 1
        busy = left[me]


@cuda.jit
def anyone(flag):
    return cuda.syncthreads_or(flag)


@kernel(like=one_vote)
def in_a_device_function(left, rounds):
    me = cuda.threadIdx.x
    while anyone(left[me]):
        rounds[me] += 1
        if left[me] == 0:
            continue
        left[me] -= 1


@kernel(like=one_vote)
def in_a_nested_function(left, rounds):
    def is_busy(me):
        return cuda.syncthreads_or(left[me])

    me = cuda.threadIdx.x
    while is_busy(me):
        rounds[me] += 1
        if left[me] == 0:
            continue
        left[me] -= 1


def overloaded_vote(flag): ...


overload(overloaded_vote)(lambda flag: lambda flag: cuda.syncthreads_or(flag))


@kernel(like=one_vote)
def in_an_overload(left, rounds):
    me = cuda.threadIdx.x
    while overloaded_vote(left[me]):
        rounds[me] += 1
        if left[me] == 0:
            continue
        left[me] -= 1


@cuda.jit
def count_with(group, left, rounds):
    me = cuda.threadIdx.x
    while group.max(left[me] + 0):
        rounds[me] += 1
        if left[me] == 0:
            continue
        left[me] -= 1


@kernel(like=one_collective)
def through_a_module_that_is_passed(left, rounds):
    count_with(block, left, rounds)


@kernel(like=one_vote)
def in_a_longer_test(left, rounds):
    me = cuda.threadIdx.x
    while (
        rounds[me] < 1  # The call is on a later line.
        or 0 < (busy := syncthreads_count(1 if left[me] > 0 else 0)) <= THREADS
    ):
        rounds[me] += 1
        if left[me] == 0:
            continue
        left[me] -= 1
    left[me] = busy


@cuda.jit
def count_positive(value):
    return syncthreads_count(1 if value > 0 else 0)


@kernel(like=one_vote)
def at_the_end_of_a_function(left, rounds):
    rounds[cuda.threadIdx.x] = count_positive(10 - cuda.threadIdx.x)


each_kernel = pytest.mark.parametrize("name", KERNELS)


def rounds_of(kernel):
    left, rounds = np.arange(THREADS, dtype=np.int32) * 7 % 11, np.zeros(THREADS, np.int32)
    kernel[1, THREADS](left, rounds)
    return rounds.tolist()


def barriers_in(ptx):
    return len(re.findall(r"\bbar(?:rier)?\.(?:cta\.)?(?:sync|red)", ptx))


@each_kernel
@pytest.mark.parametrize("options", [{}, {"opt": False}, {"debug": True}], ids=str)
def test_our_kernels_have_each_barrier_once(name, options):
    ours, once = (nx.compile(x, SIGNATURE, arch="sm_90", **options).ptx for x in KERNELS[name])
    assert barriers_in(ours) == barriers_in(once) > 0


def waiting_with(vote):
    def kernel(left, rounds):
        me = cuda.threadIdx.x
        while vote(left[me]):
            rounds[me] += 1
            if left[me] == 0:
                continue
            left[me] -= 1

    return kernel


def test_a_nested_function_that_loops_over_what_it_captures():
    vote = cuda.syncthreads_or

    def kernel(left, rounds):
        def is_busy(me):
            return cuda.syncthreads_or(left[me])

        def count(me):
            while is_busy(me):
                if left[me] == 0:
                    continue
                left[me] -= 1
            while vote(rounds[me]):
                if rounds[me] == 0:
                    continue
                rounds[me] -= 1

        count(cuda.threadIdx.x)

    assert barriers_in(nx.compile(kernel, SIGNATURE).ptx) == 2


def linked_vote():
    source = "__device__ int vote(int x) { return __syncthreads_or(x); }"
    return nx.Library.from_source(source).declare("vote", "int32(int32)")


def vote_in_ptx():
    template = "{ .reg .pred p; setp.ne.u32 p, $1, 0; bar.red.popc.u32 $0, 0, p; }"
    return nx.inline_ptx(template, "int32(int32)")


each_foreign_vote = pytest.mark.parametrize("vote", [linked_vote, vote_in_ptx])
with_lto_or_not = pytest.mark.parametrize("lto", [True, False])


@each_foreign_vote
@with_lto_or_not
def test_nvvm_does_not_copy_a_barrier_that_it_cannot_see(vote, lto):
    ptx = nx.compile(waiting_with(vote()), SIGNATURE, lto=lto).ptx
    assert barriers_in(ptx) + len(re.findall(r"^\s*call\b", ptx, re.MULTILINE)) == 1


@pytest.mark.gpu
@each_foreign_vote
@with_lto_or_not
def test_threads_meet_in_such_a_barrier(vote, lto):
    assert rounds_of(nx.jit(waiting_with(vote()), lto=lto)) == [10] * THREADS


def test_plain_kernels_have_each_barrier_once():
    script = f"""
from numba import cuda
from numba.cuda import dispatcher
from types import SimpleNamespace
dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=(9, 0))
import runpy
tests = runpy.run_path({__file__!r})
for name, pair in tests["KERNELS"].items():
    plain, once = (cuda.compile_ptx(x, {SIGNATURE!r}, cc=(9, 0))[0] for x in pair)
    assert tests["barriers_in"](plain) == tests["barriers_in"](once) > 0, name
"""
    tools.python(script, PYTHONPATH=os.pathsep.join(sys.path))


@pytest.mark.gpu
@each_kernel
@pytest.mark.parametrize("jit", [nx.jit, cuda.jit], ids=["ours", "plain"])
def test_threads_that_take_different_ways_meet(name, jit):
    assert rounds_of(jit(KERNELS[name][0])) == [10] * THREADS


def test_a_test_that_cannot_wait_keeps_the_types_of_each_copy():
    @cuda.jit
    def is_small(x):
        return x < 100

    def grow(a, out):
        x = a[1]
        while is_small(x) and abs(x) < a[0]:
            x *= 1.5
            cuda.syncthreads()
        out[0] = x

    nx.compile(grow, SIGNATURE)
    assert {str(each[0]) for each in is_small.overloads} == {"int32", "float64"}


@register_jitable
def jitable_differs(a, b):
    return a != b


def overloaded_differs(a, b): ...


@overload(overloaded_differs)
def _(a, b):
    if isinstance(a, types.Integer):
        return lambda a, b: jitable_differs(a, b)


@pytest.mark.parametrize(
    "differs", ["jitable_differs", "overloaded_differs", "lambda a, b: a != b"]
)
def test_such_a_test_does_not_turn_a_large_key_into_a_float(differs):
    source = f"""
        def find(keys, out):
            differs, key = {differs}, 0
            while differs(key, keys[3]):
                key = keys[out[0]]
                out[0] += 1
    """
    exec(inspect.cleandoc(source), namespace := dict(globals()))
    lowered = best_build(namespace["find"], "void(uint64[::1], int64[::1])").lowered
    arguments = [np.arange(2**60, 2**60 + 4, dtype=np.uint64), np.zeros(1, np.int64)]
    HostKernel(lowered, False).run_alone(*arguments)
    assert arguments[1][0] == 4


def test_different_calls_that_generated_code_gives_one_place_stay_apart():
    tree = ast.parse(
        inspect.cleandoc("""
        def kernel(a, out):
            out[0] = cuda.syncthreads_or(a[0])
            out[1] = cuda.syncthreads_or(a[0])
    """)
    )
    for node in ast.walk(tree):
        node.lineno = node.end_lineno = node.col_offset = node.end_col_offset = 1
    exec(compile(tree, "generated", "exec"), namespace := {"cuda": cuda})
    ptx = nx.compile(namespace["kernel"], SIGNATURE).ptx
    assert (barriers_in(ptx), ptx.count("st.global")) == (2, 2)


@intrinsic
def one(context):
    return types.int64(), lambda context, *_: context.get_constant(types.int64, 1)


@register_jitable
def logged(log, value, site=0):
    """Stands for a barrier, as an intrinsic may be one. It notes the calls, and gives up at 30."""
    log[0] += one()
    log[1] = (log[1] * 31 + value + site) % 1_000_003
    return log[1] % 3 if log[0] < 30 else 0


def random_program(seed):
    """Return a function of loops and returns that Python copies, and its number of calls."""
    draw, sites = random.Random(seed), []

    def call():
        sites.append(site := len(sites) + 1)
        value = draw.choice(["a", "a + b", "a if b & 1 else b", "a & 1 or b", "(b := b + 1)"])
        return f"logged(log, {value}, {draw.choice(['', 'site='])}{site})"

    def test():
        forms = ["{}", "a < 3 or\n {}", "b >= 0 and {}", "0 < {} < 9", "not {} == 0", "{} and {}"]
        form = draw.choice(forms)
        return f"({form.format(*(call() for _ in range(form.count('{}'))))})"

    def loop(depth):
        lines = [f"while {test()}:", "  a += 1"]
        for leave in draw.sample(["continue", "break", "return a", "b += 2"], draw.randint(1, 3)):
            lines += [f"  if (a + b) % {draw.randint(2, 6)} == 0:", f"    {leave}"]
        lines += [
            f"  {each}" for each in (loop(depth - 1) if depth and draw.random() < 0.5 else [])
        ]
        return lines + ["else:", "  b += 1"] * draw.randint(0, 1)

    body = [*loop(1), *loop(1), f"return {call()}"]
    source = "\n  ".join(["def function(log, a, b):", *body])
    exec(source, namespace := {"logged": logged})
    return namespace["function"], len(sites)


@pytest.mark.parametrize("seed", range(int(os.environ.get("PROGRAMS", "12"))))
def test_random_programs_keep_their_meaning_and_have_each_call_once(seed, monkeypatch):
    function, count = random_program(seed)
    callee = cuda.jit(function)

    def kernel(log):
        log[2] = callee(log, log[3], 0)

    compiled = HostKernel(best_build(kernel, "void(int64[::1])").lowered, optimises=True)
    for start in range(6):
        expected, log = np.array([[0, start, 0, start]] * 2)
        with monkeypatch.context() as on_the_host:
            on_the_host.setitem(globals(), "one", lambda: 1)
            expected[2] = function(expected, start, 0)
        compiled.run_alone(log)
        assert log.tolist() == expected.tolist()
    (result,) = callee.overloads.values()
    assert len(re.findall(r"call .*logged", str(result.library._module))) == count
