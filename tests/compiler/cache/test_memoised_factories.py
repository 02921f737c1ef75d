"""`cache=True` for kernels that reach a `functools.cache` which holds Numba's types."""

import functools

import pytest
from numba import cuda
from numba.cuda import extending, types

import numba_ext as nx
from numba_ext.compiler.cache import _memos


def test_a_second_kernel_that_uses_a_factory_of_types_is_cached(empty_cache, caplog):
    @functools.cache
    def make(kind):
        return cuda.jit(lambda x: kind(x * 3), device=True)

    def triple(x): ...

    @extending.overload(triple)
    def _(x):
        made = make(x)
        return lambda x: made(x)

    for function in (lambda x: triple(x) + 1, lambda x: triple(x) + 2):
        nx.compile(function, "float32(float32)", cache=True)
    assert make.cache_info().currsize
    assert "without the cache" not in caplog.text


@pytest.mark.parametrize("kind", [types.boolean, types.bfloat16, types.int32[:, ::1]], ids=str)
def test_types_of_numbers_are_fixed(kind):
    assert _memos._is_fixed(kind)


def test_a_type_that_leads_to_other_objects_is_not():
    assert not _memos._is_fixed(types.Omitted([3]))
    assert not _memos._is_fixed(types.Module(functools))
