"""Every kind of value crosses to C and back, whatever form the C is in."""

import collections
import functools

import numpy as np
import pytest
from device_code import built, has_call
from numba import cuda
from numba.cuda import types
from numba.cuda.np.numpy_support import from_dtype

import numba_ext as nx

SOURCE = """
#include <cuComplex.h>
struct Bytes { signed char a, b, c; };
struct Padded { signed char a; double b; short c; };
struct Signal { int n; cuFloatComplex z; bool flags[2]; };
struct Span { const float *data; int size; };
struct Particle { unsigned char tag; double mass; float at[3]; };
struct Parts { float real, imag; };
extern "C" {
__device__ signed char mix(signed char a, unsigned short b, bool c, double d, long long *out) {
    out[0] = a, out[1] = b, out[2] = c, out[3] = d;
    return a - 1;
}
__device__ bool is_odd(unsigned long long n) { return n & 1; }
__device__ void mark(void *out) { ((long long *)out)[6] = 7; }
__device__ float *second(float *items) { return items + 1; }
__device__ float total(const float *items, int n) { return items[0] + items[n - 1]; }
__device__ float2 swap2(float2 z) { return {z.y, z.x}; }
__device__ Parts conjugate(Parts z) { return {z.real, -z.imag}; }
__device__ Bytes rotate(Bytes s) { return {s.b, s.c, s.a}; }
__device__ Padded bump(int by, Padded s) { s.a += by, s.b += by, s.c += by; return s; }
__device__ float4 spread(float x) { return {x, x + 1, x + 2, x + 3}; }
__device__ Signal turned(Signal s) { return {s.n, {-s.z.y, s.z.x}, {s.flags[1], s.flags[0]}}; }
__device__ float last_of(Span s) { return s.data[s.size - 1]; }
__device__ Particle heavier(Particle p) { p.mass *= 2, p.at[2] += p.tag; return p; }
__device__ void tag(Particle *p, int n) { p[n].tag = 9; }
}
"""
WITH_SLOW_HEADERS = """
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda/std/complex>
using Complex = cuda::std::complex<double>;
extern "C" {
__device__ __half half_sum(__half a, __half b) { return __hadd(a, b); }
__device__ __nv_bfloat16 brain(__nv_bfloat16 a) { return __nv_bfloat16(2 * float(a)); }
__device__ Complex times(Complex a, Complex b) { return a * b; }
}
"""
PARTICLE = np.dtype([("tag", "u1"), ("mass", "f8"), ("at", "f4", 3)], align=True)
RECORD = from_dtype(PARTICLE)
Padded = collections.namedtuple("Padded", "a b c")
PADDED = types.NamedTuple([types.int8, types.float64, types.int16], Padded)
SIGNAL = types.Tuple([types.int32, types.complex64, types.UniTuple(types.boolean, 2)])
SIGNATURES = {
    "mix": "int8(int8, uint16, boolean, float64, CPointer(int64))",
    "is_odd": "boolean(uint64)",
    "mark": "void(voidptr)",
    "second": "CPointer(float32)(float32[::1])",
    "total": "float32(CPointer(float32), int32)",
    "half_sum": "float16(float16, float16)",
    "brain": "bfloat16(bfloat16)",
    "times": "complex128(complex128, complex128)",
    "swap2": "UniTuple(float32, 2)(UniTuple(float32, 2))",
    "conjugate": "complex64(complex64)",
    "rotate": "UniTuple(int8, 3)(UniTuple(int8, 3))",
    "bump": PADDED(types.int32, PADDED),
    "spread": "UniTuple(float32, 4)(float32)",
    "turned": SIGNAL(SIGNAL),
    "last_of": "float32(Tuple((CPointer(float32), int32)))",
    "heavier": RECORD(RECORD),
    "tag": types.void(types.CPointer(RECORD), types.int32),
}
CONSTANT = np.float32([100, 200])
FORMS = ["source", "inferred", "ltoir", "cubin", "ptx"]


@functools.cache
def library_of(form, source=SOURCE + WITH_SLOW_HEADERS):
    if form in ("source", "inferred"):
        return nx.Library.from_source(source)
    return nx.Library.from_file(built(form, source))


def library_with(form, name):
    """Each inferred call compiles its source again, so few should have the slow headers."""
    if form != "inferred":
        return library_of(form)
    return library_of(form, WITH_SLOW_HEADERS if f" {name}(" in WITH_SLOW_HEADERS else SOURCE)


def declare(form, names):
    # With no signature, a struct comes back as a plain tuple.
    typed = {"conjugate", "bump", "turned", "heavier"} if form == "inferred" else SIGNATURES
    return [
        library_with(form, x).declare(x, SIGNATURES[x] if x in typed else None)
        for x in names.split()
    ]


def numbers(form):
    mix, is_odd, mark, second, total = declare(form, "mix is_odd mark second total")

    def kernel(ints, floats):
        n = np.int8(ints[0])
        ints[4] = mix(n, 65535, n < 0, 2**40, ints)
        ints[5] = is_odd(np.uint64(2**63 + 1)) + 2 * is_odd(4)
        mark(ints)
        shared, local = cuda.shared.array(2, np.float32), cuda.local.array(2, np.float32)
        shared[0], shared[1], local[0], local[1] = 1, 2, 10, 20
        floats[0] = total(floats[2:], 2) + total(shared, 2) + total(local, 2)
        floats[1] = total(cuda.const.array_like(CONSTANT), 2)
        second(floats[2:])[0] = -1

    given = np.int64([-5, 0, 0, 0, 0, 0, 0]), np.float32([0, 0, 1000, 2000])
    return kernel, given, ([-5, 65535, 1, 2**40, -6, 1, 7], [3033, 300, 1000, -1])


def wide_numbers(form):
    half_sum, brain, times, conjugate = declare(form, "half_sum brain times conjugate")

    def kernel(halves, brains, z):
        halves[0] = half_sum(halves[0], halves[1])
        brains[0] = brain(types.bfloat16(brains[0]))
        z[0], z[1] = times(z[0], z[1]), conjugate(np.complex64(z[1]))

    given = (
        np.float16([1.5, -0.25]),
        np.float32([1.5 * 2**100]),
        np.array([1 + 2j, 3 - 4j]),
    )
    return kernel, given, ([1.25, -0.25], given[1] + given[1], [11 + 2j, 3 + 4j])


def structs(form):
    swap2, rotate, bump, spread, last_of = declare(form, "swap2 rotate bump spread last_of")

    def kernel(x, out):
        out[0], out[1] = swap2((x[0], x[1]))
        out[2], out[3], out[4] = rotate((np.int8(x[0]), np.int8(-x[1]), np.int8(x[2])))
        bumped = bump(2, (-7, x[0] / 4, 300))
        out[5], out[6], out[7] = bumped.a, bumped.b, bumped.c
        out[8], out[9], out[10], out[11] = spread(x[2])
        out[12] = last_of((x, np.int32(3)))

    given = np.float32([1, 2, 3]), np.zeros(13)
    return (
        kernel,
        given,
        (given[0].copy(), [2, 1, -2, 3, 1, -5, 2.25, 302, 3, 4, 5, 6, 3]),
    )


def array_member(form):
    (turned,) = declare(form, "turned")

    def kernel(out):
        out[0], z, (out[1], out[2]) = turned((7, out[0] + 3j, (True, False)))
        out[3], out[4] = z.real, z.imag

    return kernel, (np.full(5, 2.0),), ([7, 0, 1, -3, 2],)


def records(form):
    heavier, tag = declare(form, "heavier tag")

    def kernel(particles, out):
        latest = earlier = heavier(particles[0])
        for _ in range(2):
            earlier, latest = latest, heavier(latest)
        out[0], out[1], out[2] = earlier.mass, latest.mass, latest.at[2]
        particles[1] = latest
        tag(particles, 2)
        tag(particles[0], 0)

    given = np.array([(5, 1.5, (1, 2, 3))] * 3, PARTICLE), np.zeros(3)
    after = np.array([(9, 1.5, (1, 2, 3)), (5, 12, (1, 2, 18)), (9, 1.5, (1, 2, 3))], PARTICLE)
    return kernel, given, (after, [6, 12, 18])


CASES = [numbers, wide_numbers, structs, array_member, records]


@pytest.mark.filterwarnings("error:NVRTC")
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("case", CASES)
def test_calls_link_and_lto_inlines_them(case, form):
    kernel, given, _ = case(form)
    signature = tuple(map(nx.jit(kernel).typeof_pyval, given))
    ptx = nx.compile(kernel, signature).ptx
    is_called = form in ("cubin", "ptx") or (case, form) == (array_member, "ltoir")
    assert has_call(ptx) == is_called
    assert "__nx" not in ptx


@pytest.mark.gpu
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(
    ("form", "jit"),
    [
        *((form, nx.jit) for form in FORMS),
        *((form, nx.jit(lto=False)) for form in ("source", "ltoir", "cubin")),
        ("inferred", nx.jit(debug=True)),
        ("inferred", cuda.jit),
        ("ltoir", cuda.jit),
    ],
)
def test_values_cross(case, form, jit):
    kernel, given, expected = case(form)
    jit(kernel)[1, 1](*given)
    for have, want in zip(given, expected, strict=True):
        assert (have == want).all(), (have, want)


def test_none_is_a_null_pointer_where_a_signature_has_one():
    library = nx.Library.from_source("__device__ int f(const float *p) { return p ? 5 : 777; }")
    declared, inferred = library.declare("f", "int32(CPointer(float32))"), library.declare("f")
    assert "777" in nx.compile(lambda x: declared(None), "int32(int32)").ptx
    with pytest.raises(Exception, match="except for a pointer in a signature"):
        nx.compile(lambda x: inferred(None), "int32(int32)")
