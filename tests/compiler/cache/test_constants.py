"""Constants, `keep_float32` and float8 in the cache's key."""

import collections
import enum

import ml_dtypes
import numpy as np
import pytest
import tools
from numba import cuda
from numba.cuda import types

import numba_ext as nx

pytestmark = pytest.mark.usefixtures("empty_cache")
Tile = collections.namedtuple("Tile", "rows columns")
VECTOR = types.float32[::1]


def is_hit(function, signature, **options):
    return nx.compile(function, signature, cache=True, **options)._build.from_cache


def ignore(x, value: nx.Constant):
    x[0] = 1


def test_each_value_has_an_entry():
    first, edited = (enum.Enum("Mode", {"ADD": n}).ADD for n in (1, 2))
    values = [1, 1.0, True, "1", np.float32(1), 0.0, -0.0, float("nan"), (1, 2), Tile(1, 2)]
    values += [np.float32, np.int32, types.bfloat16, ml_dtypes.float8_e5m2, first, edited]
    assert not any([is_hit(ignore, (VECTOR, value)) for value in values])  # noqa: C419
    assert all(is_hit(ignore, (VECTOR, value)) for value in values)


def test_a_callees_annotation_is_in_the_key():
    def make(annotation):
        @cuda.jit(device=True)
        def twice(n: annotation):
            return 2 * n

        def kernel(x):
            x[0] = twice(3)

        return kernel

    hits = [is_hit(make(each), (VECTOR,)) for each in (int, nx.Constant, "nx.Constant", float)]
    assert hits == [False, False, True, True]


def test_keep_float32_is_in_the_key():
    def kernel(x, unused):
        x[0] = x[1]

    cases = [("float64", False), ("float64", True), ("float", True)] * 2
    hits = [is_hit(kernel, f"float32[::1], {kind}", keep_float32=keeps) for kind, keeps in cases]
    assert hits == [False] * 3 + [True] * 3


def test_a_hit_in_another_process_loads_no_compiler():
    code = """
    import sys, ml_dtypes, numba_ext as nx

    @nx.jit("void(float8_e5m2[::1], (3, 'a'), float)", cache=True, keep_float32=True)
    def kernel(x, n: nx.Constant, unused):
        x[0] = ml_dtypes.float8_e4m3fn(n[0])

    print(len(kernel.stats.cache_hits), "numba_ext.compiler.pipeline" in sys.modules)
    """
    assert [tools.python(code).split()[-2:] for _ in range(2)] == [["0", "True"], ["1", "False"]]
