"""`keep_float32=True`: the width of every operation, and the bits that it gives."""

import collections
import gc
import math
import re
import weakref

import numpy as np
import pytest
from lone_threads import in_both_places, on_the_cpu
from numba import cuda, njit
from numba.cuda import types
from numba.cuda.extending import register_jitable
from optimised import best_build

import numba_ext as nx
from numba_ext import block, warp
from numba_ext._numba.api import TypingError
from numba_ext._numba.weak_float import weak_float

f4, f8 = np.float32, np.float64
Pair = collections.namedtuple("Pair", "first second")
TENTH, STRONG_TENTH, SERIES, PAIR = 0.1, f8(0.1), (0.1, 0.2, 0.3), Pair(0.1, 3)
NARROW_TENTH = f4(0.1)
X, D, A, N = f4(1.2345678), f8(1.23456789012345), 0.7123456789012345, 2**24 + 3


@cuda.jit(device=True)
def scaled(value, factor=0.1):
    return value * factor


@nx.jit(device=True)
def ratio(top, bottom):
    return top / bottom, bottom


@nx.jit(device=True)
def scaled_twice(value):
    return scaled(scaled(value))


@nx.jit(device=True)
def truncated(value):
    return int(value)


@cuda.jit(device=True, inline="always")
def inlined(value):
    return value * 0.1


@njit
def for_the_cpu(value):
    return value * 0.1


@register_jitable
def jitable(value):
    return value * 0.1


@nx.jit("float32(float32)", device=True)
def declared_narrow(value):
    return value * 0.1


@nx.jit("float64(float64)", device=True)
def declared_wide(value):
    return value * 0.1


@nx.jit("float64(float32, float64)", device=True)
def second_of(narrow, wide):
    return wide


@nx.jit(device=True)
def relu(value):
    if value < 0:
        return 0
    return value


@nx.jit(device=True)
def tenths(value, count):
    return value if count == 0 else tenths(value * 0.1, count - 1)


@nx.jit(device=True)
def applied(function, value):
    return function(value)


@nx.jit(device=True)
def weighted(left, right):
    return left * 0.1 + right


@nx.jit(device=True)
def swapped(pair):
    return Pair(pair.second, pair.first)


def in_thirds(start, item):
    for _ in range(3):
        start = start + item
    return start


# `x` is a float32, `d` a float64, `a` a Python float and `n` an int. A case is `statements; value`.
NARROW = {
    "0.1 * x": f4(0.1) * X,
    "x * 3 + x / 7": X * f4(3) + X / f4(7),
    "x * n": X * f4(N),
    "x * TENTH + math.pi": X * f4(0.1) + f4(math.pi),
    "x * (1 - 0.999)": X * f4(1 - 0.999),
    "x * math.sqrt(2 / math.pi)": X * f4(math.sqrt(2 / math.pi)),
    "x * (a * a + 1)": X * (f4(A) * f4(A) + f4(1)),
    "x * (n / 7)": X * (f4(N) / f4(7)),
    "x * math.sqrt(n)": X * np.sqrt(f4(N)),
    "x * float(n)": X * f4(N),
    "x * 1e300": f4("inf"),
    "x ** 2 + x ** -2": X * X + f4(1) / (X * X),
    "x * (-1.0) ** n": -X,
    "x * (-1.0) ** (n + 1)": X,
    "max(x, 2) * min(x, 0.1, a)": f4(2) * f4(0.1),
    "x * abs(-a)": X * f4(A),
    "x * (n > 0) * x": X * X,
    "np.float32(a * n)": f4(A) * f4(N),
    "(x if n > 0 else 0) * x": X * X,
    "(x if n < 0 else a) * x": f4(A) * X,
    "cuda.selp(n > 0, x, 0) * x": X * X,
    "SERIES[n % 3] * x": f4(SERIES[N % 3]) * X,
    "PAIR.first * x + Pair(a * a, n).first": f4(0.1) * X + f4(A) * f4(A),
    "sum((x, x * x, x))": X + X * X + X,
    "sum((x, 0.1, n)) * sum((x, x), 1)": (X + f4(0.1) + f4(N)) * (f4(1) + X + X),
    "t = 0.0\n for _ in range(3): t += x; t": in_thirds(f4(0), X),
    "t = 0\n for _ in range(3): t += x; t": in_thirds(f4(0), X),
    "t = 0\n for _ in range(3): t += a; x * t": X * in_thirds(f4(0), f4(A)),
    "t = 0\n for c in SERIES: t = t * x + c; t": (f4(0.1) * X + f4(0.2)) * X + f4(0.3),
    "p = (0.0, 0)\n for i in range(3): p = (p[0] + x, i); p[0]": in_thirds(f4(0), X),
    "t = a\n while t < 2: t *= 1.1; x * (t > 2)": X,
    "t = np.float32(0.1); x * (t == 0.1) * (t in SERIES)": X,
    "x * (NARROW_TENTH == 0.1)": X,
    "def inner(v): return v * 0.1; inner(x)": X * f4(0.1),
    "scaled(x) * scaled(a) * scaled(n, factor=a)": (
        (X * f4(0.1)) * (f4(A) * f4(0.1)) * (f4(N) * f4(A))
    ),
    "x * scaled(*(a, a))": X * (f4(A) * f4(A)),
    "x * scaled_twice(a)": X * (f4(A) * f4(0.1) * f4(0.1)),
    "x * ratio(n, 7)[0]": X * (f4(N) / f4(7)),
    "inlined(x)": X * f4(0.1),
    "for_the_cpu(x)": X * f4(0.1),
    "jitable(x)": X * f4(0.1),
    "declared_narrow(a * a)": f4(A) * f4(A) * f4(0.1),
    "tenths(x, PAIR.second - 2)": X * f4(0.1),
    "x * swapped(Pair(a, 0.1)).first * swapped(PAIR).second": X * f4(0.1) * f4(0.1),
    "relu(x) * x": X * X,
    "applied(scaled, x)": X * f4(0.1),
}
WIDE = {
    "0.1 * d": 0.1 * D,
    "x * d": f8(X) * D,
    "x * STRONG_TENTH": f8(X) * 0.1,
    "x * np.float64(a)": f8(X) * A,
    "d * (a * a + 1)": D * (A * A + 1),
    "a * a": A * A,
    "n / 7": N / 7,
    "math.sqrt(n)": math.sqrt(N),
    "a ** 2": A * A,
    "int(n / 1)": N,
    "int(math.floor(n * 0.5))": N // 2,
    "truncated(n / 1)": N,
    "int(Pair(n / 1, x).first) + Pair(x, 0.1).second": N + 0.1,
    "swapped(Pair(a * a, a)).second": A * A,
    "math.floor(n / 1 - 0.5) * np.float32(1)": N - 1,
    "n > 16777218.5 and n < 16777219.5": True,
    "t = n / 1; t * (t > 16777218.5) * (t < 16777219.5)": N,
    "t = a * a; x * t + d * t": X * f4(A * A) + D * (A * A),
    "t = 0.0\n for _ in range(3): t += a; t": in_thirds(0.0, A),
    "t = 0.1\n for _ in range(3): t += d; t": in_thirds(0.1, D),
    "t = 0\n for c in SERIES: t = t * a + c; t": (0.1 * A + 0.2) * A + 0.3,
    "u, v = a * a, n; u": A * A,
    "SERIES[n % 3] * Pair(a * a, n).first": SERIES[N % 3] * (A * A),
    "sum((a, a * a))": A + A * A,
    "scaled(a) * scaled(n, factor=a)": (A * 0.1) * (N * A),
    "scaled(d, a * a)": D * (A * A),
    "scaled_twice(a)": A * 0.1 * 0.1,
    "ratio(n, 7)[0]": N / 7,
    "second_of(wide=a * a, narrow=a)": A * A,
    "declared_wide(a * a)": A * A * 0.1,
    "tenths(a, n - n + 2)": A * 0.1 * 0.1,
    "applied(scaled, a)": A * 0.1,
    "isinstance(a, float) and not isinstance(x, int)": True,
    "(a * a).conjugate()": A * A,
    "n * n // 3 % 1000 + (n << 20)": N * N // 3 % 1000 + (N << 20),
}


def kernel_of(cases, parameters="out, x, d, a, n"):
    lines = [f"def kernel({parameters}):"]
    for index, case in enumerate(cases):
        *statements, value = case.split("; ")
        # Each case has variables of its own.
        own = re.compile(r"\b(?=[tpuvci]\b|inner\b)")
        lines += [
            own.sub(f"v{index}_", f" {each}") for each in (*statements, f"out[{index}] = {value}")
        ]
    exec("\n".join(lines), globals(), made := {})
    return made["kernel"]


def float64_operations(build):
    found = re.compile(r"= (?:f(?:add|sub|mul|div|cmp)\b.*|[su]itofp.*|call )double.*")
    return found.findall("\n".join(build.lowered.modules))


@in_both_places
@pytest.mark.parametrize("cases", [NARROW, WIDE], ids=["narrow", "wide"])
def test_each_case_gives_the_bits_of_its_width(run, cases):
    # A float64 output shows any bits that a float32 should not have.
    run(kernel_of(cases), out := np.zeros(len(cases)), X, D, A, N, keep_float32=True)
    assert dict(zip(cases, out.tolist(), strict=True)) == {x: float(y) for x, y in cases.items()}


@pytest.mark.filterwarnings("ignore:.*Could not find source")
def test_float32_alone_needs_no_float64():
    signature = types.float32[::1], types.float32, types.float64, weak_float, types.int64
    assert float64_operations(best_build(kernel_of(NARROW), signature, keep_float32=True)) == []
    assert best_build(kernel_of(NARROW), signature, keep_float32=True, debug=True).cubin


OTHER_CALLS = """x ** n | 2 ** x | a ** n | math.pow(x, n) | pow(x, 3) | x % 3 | x // 0.3
    | divmod(x, 2)[1] | math.exp(a) | math.ldexp(x, n) | math.atan2(x, 1) | math.hypot(n, a)
    | math.degrees(x) | math.copysign(1, x) | math.fmod(x, 2) | math.modf(x * 2)[0]
    | math.gamma(x + 1) | math.floor(x * 0.1) | math.frexp(a)[0] | np.maximum(x, 0.1)
    | cuda.fma(x, 0.1, 1) | cuda.atomic.add(out, 1, a * n) | (z * 0.1).real | (z * 1j).imag
    | abs(z * n) | complex(a, n).imag | cuda.shfl_sync(-1, a * n, 0) | block.sum(a * n)
    | block.sum(x * 0.1) | warp.max((a * n, n))[0] | block.reduce(x, weighted) | h * 2 | h * 0.1
    | h ** 2 | b * 0.1 | max(b, 0) | b + n | b / 3 | h if n else 0 | b if n else -math.inf
    | out.fill(n / 5) is None"""


def test_nor_do_other_calls_and_types():
    kernel = kernel_of(map(str.strip, OTHER_CALLS.split("|")), "out, x, h, b, z, n, a")
    kinds = types.float32, types.float16, types.bfloat16, types.complex64, types.int64
    narrow, wide = ((types.float32[::1], *kinds, last) for last in (weak_float, types.float64))
    assert float64_operations(best_build(kernel, narrow, keep_float32=True)) == []
    assert float64_operations(best_build(kernel, wide, keep_float32=True))


@pytest.mark.parametrize("half", [types.float16, types.bfloat16], ids=str)
def test_a_python_number_makes_a_16_bit_float_a_float32(half):
    def kernel(x):
        product, square, total = x[0] * 2, x[0] * x[0], 0
        for each in x:
            total += each
        x[0] = product + square + total

    jitted = nx.jit(keep_float32=True)(kernel)
    typed = jitted.compile((half[::1],))._type_annotation.typemap
    assert (typed["product"], typed["square"]) == (types.float32, half)
    assert {x for name, x in typed.items() if name.startswith("total.")} == {types.float32}


@pytest.mark.parametrize("half", [types.float16, types.bfloat16], ids=str)
def test_max_is_one_instruction_only_for_two_float32(half):
    def mixed(x, out):
        out[0] = max(out[0], x[0])

    def converted(x, out):
        out[0] = max(out[0], np.float32(x[0]))

    signature = half[::1], types.float32[::1]
    assert "max.f32" not in best_build(mixed, signature, keep_float32=True).ptx
    assert "max.f32" in best_build(converted, signature, keep_float32=True).ptx


# `x` and `a` are NaN.
EXTREMES = {
    "max(x, 0)": math.nan,
    "min(x, n)": math.nan,
    "max(*(x, n))": math.nan,
    "np.float32(max(a, n))": math.nan,
    "min(a, n)": math.nan,
    "max(0, x)": 0,
    "min(n, a)": 3,
    "max(x, 0.0)": 0,
    "min(x, np.float32(n))": 3,
    "max(np.float32(n), 4) + 10 * min(np.float32(n), 4)": 34,
    "max(4, np.float32(n)) + 10 * min(4, np.float32(n))": 34,
}


@in_both_places
@pytest.mark.parametrize("keep_float32", [False, True])
def test_it_does_not_change_what_min_and_max_make_of_nan(run, keep_float32):
    arguments = np.zeros(len(EXTREMES)), f4("nan"), D, math.nan, 3
    run(kernel_of(EXTREMES), *arguments, keep_float32=keep_float32)
    np.testing.assert_array_equal(arguments[0], list(EXTREMES.values()))


@pytest.mark.gpu
def test_nor_beside_a_16_bit_float():
    @nx.jit(keep_float32=True)
    def kernel(x, out):
        out[0], out[1] = max(x[0], out[0]), min(x[0], out[1])
        out[2], out[3] = max(out[2], x[0]), min(out[3], x[0])

    kernel[1, 1](np.float16([np.nan]), out := np.float32([2, 3, 4, 5]))
    np.testing.assert_array_equal(out, [np.nan, np.nan, 4, 5])


@in_both_places
def test_a_store_takes_what_its_target_holds(run):
    def kernel(records, whole, a, n):
        records[0].narrow = n / 7
        records[0]["wide"] = n / 7
        records[0].whole = n / 1
        records[1]["whole"] = n / 1
        whole[0] = n / 1

    records = np.zeros(2, np.dtype([("narrow", f4), ("wide", f8), ("whole", "i8")], align=True))
    run(kernel, records, whole := np.zeros(1, np.int64), A, N, keep_float32=True)
    assert records.tolist() == [(f4(N) / f4(7), N / 7, N), (0, 0, N)]
    assert whole[0] == N


@pytest.mark.parametrize("order", [(False, True, False), (True, False, True)])
def test_a_device_function_follows_each_kernel(order):
    @cuda.jit(device=True)
    def tenth(value):
        return value * 0.1

    def kernel(out, x):
        out[0] = tenth(x)

    for keep_float32 in order:
        on_the_cpu(kernel, out := np.zeros(1), X, keep_float32=keep_float32)
        assert out[0] == (X * f4(0.1) if keep_float32 else f8(X) * 0.1)


def test_a_device_function_keeps_its_links():
    library = nx.Library.from_source('extern "C" __device__ float twice(float x) { return 2 * x; }')
    twice = cuda.declare_device("twice", "float32(float32)", abi="c")

    @nx.jit(device=True, link=[library])
    def helper(value):
        return twice(value * 0.1)

    def kernel(x):
        x[0] = helper(x[0])

    assert ".f64" not in nx.compile(kernel, "void(float32[::1])", keep_float32=True).ptx


def test_linked_code_gets_all_the_bits_that_it_declares():
    source = 'extern "C" __device__ float mix(float x, double y) { return x + (y == 0.1); }'
    mix = nx.Library.from_source(source).declare("mix", "float32(float32, float64)")

    def kernel(x):
        x[0] = mix(0.0, 0.1)

    ptx = nx.compile(kernel, "void(float32[::1])", keep_float32=True).ptx
    assert str(f4(1).view(np.uint32)) in ptx


def test_a_device_function_compiled_alone_returns_float32():
    compiled = best_build(lambda n: n / 7, (types.int32,), device=True, keep_float32=True)
    assert ".f64" not in compiled.ptx


def test_an_error_is_numbas_own():
    def kernel(x):
        x[0.5] = 1

    with pytest.raises(TypingError, match="setitem"):
        nx.compile(kernel, "void(float32[::1])", keep_float32=True)


def test_the_copies_go_with_the_kernel():
    def build():
        table = np.arange(3.0)

        @nx.jit(device=True)
        def item(index):
            return table[index] * 0.1

        def kernel(x):
            x[0] = item(1)

        best_build(kernel, "void(float32[::1])", keep_float32=True)
        return weakref.ref(item)

    held = build()
    for _ in range(3):
        gc.collect()
    assert held() is None


@pytest.mark.gpu
def test_collectives_follow_the_kernel():
    @nx.jit(keep_float32=True, fma=False)
    def kernel(x, out, a):
        total = 0.0
        for i in range(cuda.threadIdx.x, x.size, 32):
            total += x[i]
        out[0] = block.sum(total) * 0.1
        out[1] = warp.max(a * cuda.laneid)

    kernel[1, 32](np.arange(20, dtype=f4), out := np.zeros(2), A)
    assert out.tolist() == [f4(190) * f4(0.1), A * 31]
