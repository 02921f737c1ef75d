"""`autotune` with no GPU: its arguments, its keys and what it stores."""

import enum
import types

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import cuda

import numba_ext as nx
from numba_ext import mma
from numba_ext._errors import is_past_limit
from numba_ext._tuning._keys import Keys
from numba_ext._tuning._stored import Entry

Mode = enum.Enum("Mode", "SUM MAX")


def host(x, others=(), width: nx.Constant = 1, mode=Mode.SUM, rate=0.1, *, threads, items=4):
    return threads, items


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nx.autotune(host), "needs values to try"),
        (lambda: nx.autotune(threads=128), "threads must be a list of values to try, got 128"),
        (lambda: nx.autotune(threads="128"), "threads must be a list"),
        (lambda: nx.autotune(threads=[]), "threads has no values to try"),
        (lambda: nx.autotune(threads=range(10**12)), "at most 10,000 combinations"),
        (lambda: nx.autotune(key=["x"], threads=[1]), "key must be a function"),
        (lambda: nx.autotune(thread=[1])(host), "host has no parameter 'thread'"),
        (lambda: nx.autotune(n=[1])(nx.jit(lambda n: None)), "takes a host function"),
    ],
)
def test_misuse(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_parameters_that_are_passed_are_not_tuned():
    tuned = nx.autotune(threads=[128, 256], items=[1, 2])(host)
    for _ in range(2):
        assert [tuned(None, threads=n, items=n + 1) for n in (7, 9)] == [(7, 8), (9, 10)]
    assert str(tuned.report()) == "host has not been tuned yet"
    by_position = nx.autotune(threads=[128])(lambda x, threads: threads)
    assert [by_position(0, 7), by_position(0, 9), by_position(0)] == [7, 9, 128]


def test_a_call_that_launches_nothing_runs_once():
    calls = []
    tuned = nx.autotune(threads=[128, 256])(lambda threads: calls.append(threads))
    tuned()
    assert (calls, len(tuned.report())) == ([128], 0)


def test_only_some_objects_of_a_class_may_look_like_arrays():
    class Holder(types.SimpleNamespace):
        pass

    tuned = nx.autotune(threads=[128])(lambda x, threads: threads)
    assert tuned(Holder(dtype="float32", shape=(3,))) == tuned(Holder(rate=0.1)) == 128


KEYS = Keys(host, None, ("threads", "items"))


def test_the_default_key():
    arguments = np.zeros((3, 1024), "f4"), [np.zeros(0, "i1"), 5], 7
    assert dict(KEYS.key(arguments, {"rate": 0.3, "items": 2})) == {
        "x": "float32[4, 1024]",
        "others": "int8[1]",
        "width": 7,
        "mode": Mode.SUM,
        "items": 2,
    }


ARRAYS = st.builds(np.zeros, st.sampled_from([3, 4, 5, (4, 1)]), st.sampled_from(["f4", "f8"]))
CALLS = st.tuples(
    st.tuples(ARRAYS | st.none(), st.lists(ARRAYS, max_size=1), st.integers(1, 2)),
    st.fixed_dictionaries({}, optional={"mode": st.sampled_from(Mode), "items": st.integers(1, 2)}),
)


@given(st.lists(CALLS, min_size=20, max_size=20), st.sampled_from([None, lambda *a, **k: a[2]]))
def test_the_quick_look_never_joins_two_keys(calls, custom):
    keys, found = Keys(host, custom, ("threads", "items")), {}
    for call in calls:
        assert found.setdefault(keys.exact(*call), keys.key(*call)) == keys.key(*call)


PROGRAM = """
import functools
import numba_ext as nx

@nx.jit(device=True)
def callee(x):
    return x + {term}

@nx.jit({options})
def kernel(x):
    x[0] = callee(x[0])

@functools.cache
def helper(x):
    kernel[{grid}, 1](x)

def host(x, threads):
    helper(x[:{size}])
"""


def entry(gpu="H100", choices=(1, 2), term=1, options="", grid=1, size=1):
    program = types.ModuleType("program")
    exec(PROGRAM.format(term=term, options=options, grid=grid, size=size), vars(program))
    return Entry(program.host, choices, gpu), {program.kernel.py_func.__code__}


@pytest.mark.parametrize(
    "change",
    [
        {"gpu": "H200"},
        {"choices": (1, 3)},
        {"term": 2},
        {"options": "fastmath=True"},
        {"options": "fma=False"},
        {"options": "shared_memory_carveout=25"},
        {"grid": 2},
        {"size": 2},
    ],
    ids=str,
)
def test_a_stored_choice_belongs_to_its_code_and_gpu(change, empty_cache):
    first, launched = entry()
    first.write([0.5, "too large"], launched)
    assert entry()[0].read() == [0.5, "too large"]
    assert entry(**change)[0].read() is None


def test_a_choice_made_with_the_optimiser_off_is_kept_apart(empty_cache, monkeypatch):
    first, launched = entry()
    first.write([0.5, 1], launched)
    monkeypatch.setenv("NUMBA_EXT_OPTIMIZE", "0")
    assert entry()[0].read() is None


def test_any_global_or_closure_can_be_looked_at(empty_cache):
    def key_with(dtype):
        itself = [dtype]
        itself.append(itself)

        def function():
            return itself, later

        found = Entry(function, (), "H100")._key
        later = None
        return found

    assert key_with(np.float32) == key_with(np.float32) != key_with(np.float64)


def test_the_users_key_gets_no_tuned_parameter():
    keys = Keys(lambda x, threads: None, lambda x: x, ("threads",))
    assert keys.key((5, 32), {}) == keys.key((5,), {"threads": 32}) == (("key", 5), ("threads", 32))


def test_nothing_is_stored_if_a_kernel_could_change_unseen(empty_cache, caplog):
    first, launched = entry()
    first.write([0.5, 0.6], {*launched, host.__code__})
    assert entry()[0].read() is None
    assert "it does not refer to host by name" in caplog.text


def too_much_shared(x):
    tile = cuda.shared.array(20_000, np.float32)
    tile[x[0]] = 1
    x[0] = tile[x[1]]


def too_much_to_sort(x):
    keys = cuda.local.array(64, np.int64)
    nx.block.sort(keys)
    x[0] = keys[0]


@pytest.mark.parametrize(
    ("action", "is_limit"),
    [
        (lambda: nx.compile(too_much_shared, "void(i4[::1])"), True),
        (lambda: nx.compile(too_much_to_sort, "void(i4[::1])"), True),
        (lambda: mma.Tile(256, 256, np.float16), True),
        (lambda: nx.jit(too_much_shared).configure(1, 2048)._check_shape(), True),
        (lambda: nx.compile(too_much_shared, "void(i4[::1])", link=[b"nonsense"]), False),
        (lambda: nx.compile(too_much_shared, "void(i4)"), False),
    ],
)
def test_which_errors_only_skip_a_combination(action, is_limit):
    with pytest.raises(Exception) as raised:  # noqa: PT011
        action()
    assert is_past_limit(raised.value) == is_limit
