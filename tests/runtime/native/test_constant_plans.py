"""The packer finds a plan only for the very constants that the Python path left it for."""

import collections
import enum
import gc
import sys
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numba.cuda import types

import numba_ext as nx
from numba_ext import _abi
from numba_ext._numba.constant_values import constant_type_of
from numba_ext.runtime.arguments import matching, packing
from numba_ext.runtime.arguments.binding import Parameters
from numba_ext.runtime.native import _packer, plans

Pair = collections.namedtuple("Pair", "first second")
Mode = enum.IntEnum("Mode", "ONE TWO")
NAMES = tuple(map(sys.intern, ("before", "constant", "after")))
LOOK_ALIKES = [
    *(0, 1, -1, 2**63, -(2**63), 2**64 - 1, True, False, Mode.ONE, Mode.TWO),
    *(0.0, -0.0, 1.0, 5e-324, float("nan"), np.float32(1), np.float64(1), np.float16(-0.0)),
    *(np.int8(-1), np.uint8(255), np.uint64(2**64 - 1), np.True_),
    *("", "\0", "1", "a" * 8, "a" * 8 + "\0", "a" * 9, "é", "\N{SNOWMAN}"),
    *(np.float32, np.float64, np.dtype("i4"), np.dtype("u4"), types.float32, types.bfloat16),
]
constants = st.recursive(
    st.sampled_from(LOOK_ALIKES),
    lambda inner: st.lists(inner, max_size=3).map(tuple) | st.builds(Pair, inner, inner),
    max_leaves=4,
)


def new_table(defaults=()):
    return _packer.Table(NAMES, defaults, bytes([False, True, False]))


def teach(table, constant, marker=0, keeps_float32=False, **facts):
    """Leave a plan whose buffer is `marker` bytes longer, which tells it from the others."""
    values, resolved = (1, constant, 2.0), (1, constant_type_of(constant), 2.0)
    own_types = [matching.type_of(each, keeps_float32) for each in resolved]
    parameters = _abi.lay_out(NAMES, own_types)
    leaves = packing.leaves_of(NAMES, own_types, resolved)
    assert b"".join(x.tobytes() for x in packing.pack("kernel", leaves)) == buffer(1, 2.0)
    padding = _abi.Field("", np.dtype("u1"), 15 + marker)
    last = _abi.Parameter("after", own_types[2], (*parameters[2].fields, padding))
    return plans.teach(table, values, leaves, (*parameters[:2], last), **facts)


def buffer(before, after, marker=0):
    return np.int64(before).tobytes() + np.float64(after).tobytes() + bytes(marker)


@settings(max_examples=300)
@given(taught=st.lists(constants, min_size=1, max_size=12), others=st.lists(constants, max_size=12))
def test_a_plan_serves_only_its_own_type(taught, others):
    table, markers = new_table(), {}
    for value in taught:
        assert teach(table, value, markers.setdefault(constant_type_of(value), len(markers)))
    for number, value in enumerate(taught + others):
        packed = table.pack(number, value, 0.5)
        if packed is not None or number < len(taught):
            assert packed == buffer(number, 0.5, markers[constant_type_of(value)])


def test_equal_values_need_not_be_one_object():
    def make():
        return int("4096"), float("nan"), "".join("relu"), np.float32(0.1), Pair(np.int8(3), ())

    table = new_table()
    assert teach(table, make())
    assert table.pack(5, make(), 6.0) == buffer(5, 6)


def test_keywords_defaults_and_a_weak_float():
    table = new_table(defaults=("relu", 2.0))
    assert teach(table, "relu", keeps_float32=True)
    assert table.pack(3) == table.pack(constant="relu", before=3) == buffer(3, 2)
    assert table.pack(3, constant="gelu") is None
    assert table.pack(3, after=np.float64(2)) is None


def test_keyword_only_parameters():
    def kernel(before=1, *, constant: nx.Constant, after=2.0):
        pass

    table = plans.table_for(Parameters(kernel))
    assert teach(table, 8)
    assert table.pack(constant=8) == table.pack(1, after=2.0, constant=8) == buffer(1, 2)
    assert table.pack(1) is table.pack(1, 8) is table.pack(1, 8, 2.0) is None


def test_a_thousand_values_all_keep_their_plans():
    table = new_table()
    for value in range(1000):
        assert teach(table, value, value)
    assert all(table.pack(1, value, 2.0) == buffer(1, 2, value) for value in range(1000))
    table.clear()
    assert table.pack(1, 0, 2.0) is None


def test_new_objects_for_one_value_do_not_pile_up():
    Count, table = type("Count", (int,), {}), new_table()
    first = Count(1)
    references = sys.getrefcount(first)
    assert teach(table, first)
    assert sys.getrefcount(first) == references + 1  # Or another could take its address.
    for _ in range(4096):
        assert teach(table, last := Count(2))
    assert sys.getrefcount(first) == references
    assert table.pack(1, last, 2.0) == buffer(1, 2)


def test_a_cycle_through_a_plan_is_collected():
    owner = type("Owner", (), {})()
    owner.table, reference = new_table(), weakref.ref(owner)
    assert teach(owner.table, 1, owner=owner)
    del owner
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("value", ["\ud800", "x" * 5000, tuple(range(200))], ids=type)
def test_what_it_cannot_hold_is_declined(value):
    table = new_table()
    assert not teach(table, value)
    assert table.pack(1, value, 2.0) is None


@pytest.mark.parametrize("value", [None, 1j, 2**64, [1], np.ones(1)], ids=str)
def test_what_is_no_constant_is_declined(value):
    table = new_table()
    assert all(teach(table, each) for each in (0, 1))
    assert table.pack(1, value, 2.0) is None
