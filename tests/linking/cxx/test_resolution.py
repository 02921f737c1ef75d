"""Cases where a careless wrapper would link, and give a wrong number."""

import re

import numpy as np
import pytest
from device_code import SIGNATURE, SOURCE, built, calling
from numba.cuda import types
from numba.cuda.np.numpy_support import from_dtype

import numba_ext as nx

STATE = from_dtype(np.dtype([("a", "i4"), ("b", "f4")], align=True))


def source(text, **settings):
    """Each @ stands for __device__."""
    return nx.Library.from_source(text.replace("@", "__device__ "), **settings)


def stored(kernel, *more_types, **options):
    """The constants that a kernel stores in its int32 array, as LTO has folded them."""
    ptx = nx.compile(kernel, (types.int32[::1], *more_types), **options).ptx
    registers = dict(re.findall(r"mov\.[ub]32\s+(%r\d+), (-?\d+);", ptx))
    stores = re.findall(r"st\.global\.[ub]32\s+\[%rd\d+(?:\+(\d+))?\], (\S+);", ptx)
    return [int(registers.get(x, x)) for _, x in sorted(stores, key=lambda x: int(x[0] or 0))]


@pytest.mark.parametrize(
    ("wanted", "other", "given"),
    [
        ("size_t", "template <class T> @int f(T)", types.uint64),
        ("long", "template <class T> @int f(T)", types.int64),
        ("long long", "@int f(long)", types.int64),
        ("char", "@int f(int)", types.int8),
        ("size_t *", "@int f(void *)", types.uint64[::1]),
        ("const long *", "@int f(bool)", types.int64[::1]),
        ("const char *", "@int f(const void *)", types.int8[::1]),
        ("void *", "@int f(double *)", types.float32[::1]),
        ("const float *__restrict__", "@int f(double *)", types.float32[::1]),
        ("State &", "@int f(float)", STATE),
        ("const State *", "@int f(float)", STATE),
        ("State", "@int f(float)", STATE),
    ],
)
@pytest.mark.parametrize("declared", [True, False])
def test_the_overload_for_the_type_is_called(wanted, other, given, declared):
    library = source(
        "struct State { int a; float b; };"
        f"@int f({wanted}) {{ return 1; }} {other} {{ return 2; }}"
    )
    f = library.declare("f", types.int32(given) if declared else None)

    def kernel(out, x):
        out[0] = f(x)

    assert stored(kernel, given) == [1]


@pytest.mark.filterwarnings("error:NVRTC")
def test_calls_that_would_convert_or_deduce_wrongly_are_refused():
    library = source("""
        template <class T> @int size_of(const T &) { return sizeof(T); }
        template <class T> @T shifted(T x, int by) { return x << by; }
        enum class Mode {};
        @int either(Mode) { return 1; }
        @int either(double) { return 2; }""")
    size_of, shifted = library.declare("size_of"), library.declare("shifted")
    either = library.declare("either", "int32(int32)")
    for kernel, message in [
        (lambda: size_of((1, 2, 3)), "cannot deduce a struct's type"),
        (lambda: shifted(2, 2.5), "argument 2 differs"),
        (lambda: either(1), "argument 1 differs"),
    ]:
        with pytest.raises(nx.LinkError, match=message) as info:
            nx.compile(kernel, "int32()")
        assert type(info.value) is nx.LinkError


def test_names_with_expressions_and_results_that_are_references():
    library = source("""
        template <int n> @int constant() { return n; }
        template <class T> @const T &larger(const T &a, const T &b) { return a < b ? b : a; }""")
    a, b, c = (library.declare(f"constant<{each}>") for each in ("1 << 4", "128 / 4", "'a'"))
    larger = library.declare("larger")

    def kernel(out):
        out[0], out[1], out[2], out[3] = a(), b(), c(), larger(3, 4)

    assert stored(kernel) == [16, 32, 97, 4]


STRUCTS = """
#include <cuComplex.h>
struct Signal { int n; cuFloatComplex z; double unused; };
struct Gapped { int n; int2 pair; };
struct View { const int *__restrict__ items; int n; };
extern "C" __device__ int real_of(Signal s) { return __float_as_int(s.z.x); }
struct Parts { int a; float b; };
extern "C" __device__ int parts(Parts p) { return p.a; }
__device__ Gapped gapped() { return {1, {2, 3}}; }
__device__ int last(Gapped g) { return g.pair.y; }
__device__ int length(View v) { return v.n; }
"""


@pytest.mark.parametrize("form", ["source", "ltoir"])
def test_a_complex_member_is_aligned_as_in_cuda(form):
    library = nx.Library.from_file(built(form, STRUCTS))
    real_of = library.declare("real_of", "int32(Tuple((int32, complex64, float64)))")

    def kernel(out):
        out[0] = real_of((1, 2 + 3j, 4))

    assert stored(kernel) == [np.float32(2).view(np.int32)]
    less_aligned = library.declare("parts", "int32(Tuple((complex64,)))")
    with pytest.raises(nx.LinkError, match="argument 1 differs"):
        nx.compile(lambda: less_aligned((1j,)), "int32()")


def test_structs_with_gaps_and_restricted_members():
    library = nx.Library.from_source(STRUCTS)
    gapped, last, length = map(library.declare, ("gapped", "last", "length"))

    def kernel(out):
        out[0], out[1], out[2] = gapped()[1][0], last(gapped()), length((out, np.int32(7)))

    assert stored(kernel) == [2, 3, 7]
    wrong = library.declare("last", "int32(Tuple((int32, UniTuple(int32, 2))))")
    with pytest.raises(nx.LinkError, match=r"f0: int32 at 0, f1: record\(.*\) at 8; 16 B"):
        nx.compile(lambda: wrong((1, (2, 3))), "int32()")


@pytest.mark.parametrize(
    ("form", "name", "signature"),
    [
        ("source", "by_reference", None),
        ("source", "by_reference", types.void(STATE)),
        ("source", "by_pointer", None),
        ("source", "overloaded", None),
        ("ltoir", "by_pointer", types.void(STATE)),
    ],
)
def test_a_write_to_a_returned_record_is_refused(form, name, signature):
    text = """struct State { int a; float b; };
        extern "C" __device__ State start() { return {1, 2}; }
        extern "C" __device__ void by_pointer(State *s) { s->a = 7; }
        __device__ void by_reference(State &s) { s.a = 7; }
        __device__ void overloaded(State &s) { s.a = 7; }
        __device__ void overloaded(float) {}"""
    library = nx.Library.from_file(built(form, text))
    start, change = library.declare("start", STATE()), library.declare(name, signature)
    with pytest.raises(nx.LinkError, match="A returned record is read-only"):
        nx.compile(lambda: change(start()), "void()")


@pytest.mark.parametrize("storage", ["constexpr __device__", "static __constant__"])
@pytest.mark.parametrize("lto", [True, False])
def test_one_template_over_two_private_tables(storage, lto):
    text = f"""{storage} int table[2] = {{N, N + 1}};
        template <int> __noinline__ @int item(int i) {{ return table[i]; }}"""
    one, two = (source(text, defines={"N": n}).declare("item<0>") for n in (0x1234AB, 0x5678CD))

    def kernel(out):
        out[0], out[1] = one(out[0]), two(out[1])

    build = nx.compile(kernel, "void(int32[::1])", lto=lto)._build
    assert [piece.form for piece in build.plan.pieces] == ["ltoir" if lto else "cubin", "ptx"]
    assert all(np.int32(n).tobytes() in build.cubin for n in (0x1234AB, 0x5678CD))


@pytest.mark.parametrize("user", ["source", "ltoir", "cubin", "ptx"])
@pytest.mark.parametrize("owner", ["source", "ltoir", "cubin"])
@pytest.mark.parametrize("lto", [True, False])
def test_inputs_are_checked_against_each_other(user, owner, lto, capfd):
    calls = 'extern "C" __device__ float helper(float);\n' + SOURCE.replace("3 * x", "helper(x)")
    helper = 'extern "C" __device__ double helper(double x) { return x + 1; }'
    library = nx.Library.from_file(built(user, calls), name="user")
    other = nx.Library.from_file(built(owner, helper), name="owner")
    with pytest.raises(nx.LinkError, match=r"(?s)helper does not match .* owner.*declared in user"):
        nx.compile(calling(library), SIGNATURE, link=other, lto=lto)
    assert capfd.readouterr() == ("", "")


def test_a_symbol_in_a_namespace_is_checked_fully():
    library = source('namespace a::b { extern "C" { @float f(double *x) { return *x; } } }')
    f = library.declare("f", "float32(CPointer(float32))")
    with pytest.raises(nx.LinkError, match=r"defined: float f\(double\*\)"):
        nx.compile(lambda x: f(x), "float32(float32[::1])")


def test_what_a_mangled_name_records():
    text = """__device__ void deep(float **) {}
        template <class T> __device__ T zero() { return 0; }
        template __device__ float zero<float>();"""
    library = nx.Library.from_file(built("cubin", text))
    deep = library.declare("_Z4deepPPf", "void(CPointer(float32))")
    zero = library.declare("_Z4zeroIfET_v", "int32()")
    for kernel, problem in ((lambda x: deep(x), "argument 1"), (lambda x: zero(), "the result")):
        with pytest.raises(nx.LinkError, match=f"{problem} differs"):
            nx.compile(
                kernel, "int32(float32[::1])" if "result" in problem else "void(float32[::1])"
            )


def test_int64_t_mangles_differently_under_nvcc():
    head = "#include <stdint.h>\n__device__ int64_t wide(int64_t x)"
    library = nx.Library.from_source(f"{head};\n" + SOURCE.replace("3 * x", "wide(x)"))
    with pytest.raises(nx.LinkError, match="int64_t is long to nvcc"):
        nx.compile(calling(library), SIGNATURE, link=built("ltoir", head + "{ return x; }"))


@pytest.mark.parametrize(
    ("parameter", "given"), [("State &", "Tuple((int32, float32))"), ("int &", "int32")]
)
@pytest.mark.parametrize("declared", [True, False])
def test_a_copy_for_a_reference_is_refused_for_that_reason(parameter, given, declared):
    library = source(f"struct State {{ int a; float b; }}; @void change({parameter}) {{}}")
    change = library.declare("change", f"void({given})" if declared else None)
    with pytest.raises(nx.LinkError, match=r"(?s)argument 1 is a copy.*Pass an array") as info:
        nx.compile(lambda x: change(x), f"void({given})")
    assert "where that type is" not in str(info.value)


def test_overloads_that_a_macro_declares_are_listed():
    library = source("#define GPU @\nGPU void f(int *) {}\nGPU void f(float *, int) {}")
    f = library.declare("f")
    listed = r"(?s)defined: <source>\(2\): f\(int \*\)\s+<source>\(3\): f\(float \*, int\)"
    with pytest.raises(nx.LinkError, match=listed):
        nx.compile(lambda x: f(x), "void(float64[::1])")
