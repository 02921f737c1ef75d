"""Declarations are checked against the real prototypes, and reach any C++ function."""

import functools
import pickle
import re

import numpy as np
import pytest
from device_code import SIGNATURE, SOURCE, built, calling, has_call, row_sums_with
from numba import cuda
from numba.core.errors import TypingError
from numba.cuda import types
from numba.cuda.np.numpy_support import from_dtype

import numba_ext as nx
from numba_ext._numba.signatures import parse_signature

C = """
struct Bytes { signed char a, b, c; };
struct Mixed { int a; float b; };
extern "C" {
__device__ double wide(double x) { return x + 1; }
__device__ float narrow(float x) { return x + 1; }
__device__ int count(unsigned n, const float *x) { return n + x[0]; }
__device__ int bytes(Bytes s) { return s.a + s.c; }
__device__ float mixed(Mixed s) { return s.a + s.b; }
__device__ void nothing() {}
__device__ int variable;
__global__ void entry() {}
}
__device__ float mangled(float x, int *n) { return x + *n; }
"""
CXX = """
enum class Mode : short { A, B };
struct Spaced { char a; alignas(2) char b; int c; };
struct Vector { float x, y; __device__ Vector(float y, float x) : x(x), y(y) {} };
class Hidden { float x; public: __device__ float get() const { return x; } };
struct Tagged { signed char tag; double value; };
struct Holder { __device__ static int member(int x) { return x; } };
namespace ns {
template <int n> __device__ float power(float x) { return n ? x * power<(n ? n - 1 : 0)>(x) : 1; }
template <class T> __device__ auto larger(T a, T b) { return a > b ? a : b; }
template <class T> __device__ T first(const T *items, double scale) { return items[0] * scale; }
template <int n> __device__ int ends(int (&items)[n]) { return items[0] + items[n - 1]; }
template <class T> __device__ T only_ints(T x) { static_assert(!T(0.5), "ints only"); return x; }
__device__ int pick(int) { return 1; }
__device__ int pick(double) { return 2; }
__device__ int pick(long) { return 3; }
__device__ int pick(float2) { return 4; }
__device__ int pick(int2) { return 5; }
__device__ int pick(const long *) { return 6; }
__device__ int real(float) { return 32; }
__device__ int real(double) { return 64; }
template <class T> __device__ int special(T) { return 1; }
__device__ int special(int) { return 2; }
extern "C" __device__ float inside(float x) { return x; }
}
[[maybe_unused]] static __device__ int with_default(int a, int b = 5) { return a + b; }
__device__ __forceinline__ void increment(int &n) { n++; }
__device__ float by_reference(const float &x) { return x; }
__device__ Mode other(Mode m) { return m == Mode::A ? Mode::B : Mode::A; }
__device__ int spaced(Spaced s) { return s.b; }
__device__ float vector_x(Vector v) { return v.x; }
__device__ float hidden(Hidden h) { return h.get(); }
__device__ Hidden make_hidden() { return {}; }
__device__ void retag(Tagged &t) { t.tag = 7; }
"""
# These headers take most of a second to compile, so only the cases that need them have them.
STD = """
#include <cuda/std/array>
#include <cuda/std/utility>
__device__ cuda::std::pair<int, double> pair_of(int n) { return {n, n / 2.0}; }
__device__ cuda::std::array<short, 3> row() { return {1, 2, 3}; }
__device__ float array_sum(cuda::std::array<float, 2> a) { return a[0] + a[1]; }
"""
TAGGED = [("tag", "i1"), ("value", "f8")]
ALIGNED, PACKED = (from_dtype(np.dtype(TAGGED, align=align)) for align in (True, False))


@functools.cache
def library_of(form, source=C):
    return nx.Library.from_file(built(form, source), name="mine")


def source_with(name):
    return library_of("source", STD if name in ("pair_of", "row", "array_sum") else C + CXX)


def compile_call(function, argument_types, **options):
    """Compile a kernel that passes its own arguments on, and return the result's type."""
    names = ", ".join(f"p{n}" for n in range(len(argument_types)))
    scope = {"function": function}
    exec(f"def kernel({names}):\n    result = function({names})", scope)
    compiled = nx.compile(scope["kernel"], tuple(argument_types), **options)
    return compiled._build.lowered.result.type_annotation.typemap["result"]


def check(library, name, signature, **options):
    return compile_call(library.declare(name, signature), parse_signature(signature)[0], **options)


EVERY_FORM = ["source", "ltoir", "lto_object", "ptx", "cubin", "archive", "ptx_fatbin"]


@pytest.mark.parametrize("form", EVERY_FORM)
def test_sizes_are_checked_in_every_form(form, capfd):
    library = library_of(form)
    for name, signature, problem in [
        ("wide", "float32(float32)", "argument 1 differs"),
        ("wide", "float32(float64)", "the result differs"),
        ("wide", "void(float64)", "the result differs"),
        ("nothing", "int32()", "the result differs"),
        ("count", "int32(uint32)", "the number of arguments differs"),
        ("count", "int32(uint32, int32)", "argument 2 differs"),
        ("bytes", "int32(int8, int8, int8)", "the number of arguments differs"),
        ("bytes", "int32(UniTuple(int8, 4))", "argument 1 differs"),
        ("mixed", "float32(int64)", "argument 1 differs"),
        ("_Z7mangledfPi", "float32(int32, CPointer(int32))", "argument 1 differs"),
        ("_Z7mangledfPi", "float32(float32, CPointer(float32))", "argument 2 differs"),
    ]:
        with pytest.raises(nx.LinkError, match=f"{name} does not match .* mine.*: {problem}"):
            check(library, name, signature)
    assert check(library, "_Z7mangledfPi", "float32(float32, CPointer(int32))") == types.float32
    for name in ("variable", "entry"):
        with pytest.raises(nx.LinkError, match=name):
            check(library, name, "void()")
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("form", "real"),
    [
        ("source", "double wide(double)"),
        ("ltoir", "wide(float64) -> float64"),
        ("cubin", "wide(64 bits) -> 64 bits"),
    ],
)
@pytest.mark.parametrize("options", [{}, {"debug": True}])
@pytest.mark.filterwarnings("ignore:.*Could not find source")
def test_a_mismatch_shows_both(form, real, options):
    both = re.escape(f"declared: float32 wide(float32)\n  defined: {real}\n")
    with pytest.raises(nx.LinkError, match=both):
        check(library_of(form), "wide", "float32(float32)", **options)


@pytest.mark.parametrize("form", ["source", "ltoir", "lto_fatbin"])
@pytest.mark.parametrize("arch", ["sm_80", "sm_120"])
def test_integers_are_told_from_floats(form, arch):
    for name, signature in [
        ("narrow", "float32(int32)"),
        ("narrow", "int32(float32)"),
        ("count", "int32(float32, CPointer(float32))"),
        ("wide", "float64(voidptr)"),
    ]:
        with pytest.raises(nx.LinkError, match="does not match"):
            check(library_of(form), name, signature, arch=arch)


@pytest.mark.parametrize("form", ["ltoir", "ptx", "cubin"])
def test_reading_the_bits_of_a_float_is_no_mismatch(form):
    source = """extern "C" {
        __device__ int bits(float x) { return __float_as_int(x) + 1; }
        __device__ float unbits(int n) { return __int_as_float(n) + 1; }
        __device__ double ignoring(double, long) { return 0; } }"""
    for name, signature in {"bits": "i4(f4)", "unbits": "f4(i4)", "ignoring": "f8(f8, i8)"}.items():
        assert check(library_of(form, source), name, signature) == parse_signature(signature)[1]


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        ("count", "i4(u4, CPointer(f4))", ["i4(i4, CPointer(f4))", "i4(u2, CPointer(f4))"]),
        ("count", "i4(u4, voidptr)", ["i4(u4, CPointer(i4))", "i4(u4, i8)", "u4(u4, voidptr)"]),
        ("mixed", "f4(Tuple((i4, f4)))", ["f4(Tuple((f4, i4)))", "f4(complex64)"]),
        ("ns::power<4>", "f4(f4)", ["f4(f8)", "f8(f4)"]),
        ("ns::larger", "i2(i2, i2)", ["i2(i2, i4)", "i4(i2, i2)"]),
        ("ns::larger<double>", "f8(f8, f8)", ["f8(f4, f8)"]),
        ("ns::first", "f4(CPointer(f4), f8)", ["f4(CPointer(f4), f4)", "f4(CPointer(f4), i8)"]),
        ("ns::ends<4>", "i4(CPointer(i4))", ["i4(CPointer(f4))"]),
        ("ns::pick", "i4(i8)", ["i4(f4)", "i4(i2)", "i4(u8)", "i4()"]),
        ("ns::pick", "i4(UniTuple(i4, 2))", ["i4(UniTuple(u4, 2))"]),
        ("ns::pick", "i4(CPointer(i8))", ["i4(CPointer(f8))"]),
        ("ns::special", "i4(f4)", ["f4(f4)"]),
        ("inside", "f4(f4)", ["f8(f8)"]),
        ("::Holder::member", "i4(i4)", ["i4(b1)"]),
        ("with_default", "i4(i4, i4)", ["i4(i4)"]),
        ("increment", "void(CPointer(i4))", ["void(i4)"]),
        ("by_reference", "f4(f4)", ["f4(f8)"]),
        ("other", "i2(i2)", ["i4(i4)"]),
        ("vector_x", "f4(UniTuple(f4, 2))", ["f4(UniTuple(i4, 2))"]),
        ("array_sum", "f4(UniTuple(f4, 2))", ["f4(Tuple((f4, i4)))"]),
        ("retag", types.void(ALIGNED), [types.void(PACKED), "void(Tuple((i1, f8)))"]),
        ("spaced", None, ["i4(Tuple((i1, i1, i4)))"]),
    ],
)
def test_source_is_checked_fully(name, right, wrong):
    library = source_with(name)
    if right:
        assert check(library, name, right) == parse_signature(right)[1]
    for signature in wrong:
        with pytest.raises(nx.LinkError, match=r"(?s)does not match.*declared: .*defined: \w"):
            check(library, name, signature)


@pytest.mark.filterwarnings("error")
def test_an_array_in_the_other_order_gets_a_warning():
    count = library_of("source").declare("count", "int32(uint32, float32[:, ::1])")
    for given in types.float32[:, ::1], types.float32[::1]:
        compile_call(count, [types.uint32, given])
    with pytest.warns(UserWarning, match=r"argument 2 is float32\[::1, :\].*transposed"):
        compile_call(count, [types.uint32, types.float32[::1, :]])


def test_a_packed_record_gets_its_remedy():
    with pytest.raises(
        nx.LinkError, match=r"(?s)value: float64 at 1.*retag\(Tagged&\).*align=True"
    ):
        check(source_with("retag"), "retag", types.void(PACKED))


@pytest.mark.parametrize(
    ("name", "given", "result"),
    [
        ("ns::power<2 + 1>", "(f8,)", "f4"),
        ("ns::larger", "(u2, u2)", "u2"),
        ("ns::larger", "(float16, float16)", "float16"),
        ("ns::first", "(f8[:, ::1], i4)", "f8"),
        ("with_default", "(i8,)", "i4"),
        ("increment", "(i4[::1],)", "void"),
        ("other", "(i8,)", "i2"),
        ("pair_of", "(i4,)", "Tuple((i4, f8))"),
        ("row", "()", "Tuple((UniTuple(i2, 3),))"),
    ],
)
def test_the_result_comes_from_the_compiler(name, given, result):
    function = source_with(name).declare(name)
    assert compile_call(function, eval(given, vars(types))) == eval(result, vars(types))


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        (
            "ns::larger",
            "(f4, f8)",
            r"no form of it.*larger\(float32, float64\).*larger\(T a, T b\)",
        ),
        ("with_default", "(f4,)", "argument 1 differs"),
        ("count", "(u4, f8[::1])", r"argument 2 differs.*int count\(unsigned int, float const\*\)"),
        ("increment", "(Array(i4, 1, 'C', readonly=True),)", "read-only int32"),
        ("ns::only_ints", "(f4,)", "ints only"),
        ("hidden", "(UniTuple(f4, 1),)", "cannot be called"),
        ("make_hidden", "()", "not a number, a pointer or a simple struct.*Give a signature"),
        ("ns::powr<2>", "(f4,)", "Did you mean 'power'"),
        ("larger", "(f4, f4)", "Did you mean 'ns::larger'"),
    ],
)
def test_calls_that_cannot_be_inferred(name, given, message):
    with pytest.raises(nx.LinkError, match=f"(?s){message}") as info:
        compile_call(source_with(name).declare(name), eval(given, vars(types)))
    assert "nx_" not in str(info.value)


def choosing():
    names = (
        "ns::pick ns::real ns::special ns::power<3> ns::ends<2> increment retag pair_of vector_x"
    )
    declared = (source_with(name).declare(name) for name in names.split())
    pick, real, special, power, ends, increment, retag, pair_of, vector_x = declared

    def kernel(out, ints, tagged):
        one = np.float32(1)
        out[0], out[1], out[2] = pick(ints[0]), pick(one), pick(7)
        out[3], out[4], out[5] = pick((one, one)), pick((ints[0], ints[1])), pick(out)
        # Numba first takes this for an integer, which neither overload would accept.
        total = 0
        for i in range(2):
            total += ints[i] / 2
        out[6], out[7], out[8] = real(total), special(one), special(ints[0])
        out[9], out[10] = power(2), ends(ints)
        out[11], out[12] = 2 * pair_of(5)[1], vector_x((one, np.float32(2)))
        increment(ints[1:])
        retag(tagged[0])

    return kernel, (np.zeros(13, np.int64), np.int32([3, 4]), np.zeros(1, ALIGNED.dtype))


def test_overloads_and_templates_are_inlined():
    kernel, given = choosing()
    assert not has_call(nx.compile(kernel, tuple(map(nx.jit(kernel).typeof_pyval, given))).ptx)


@pytest.mark.gpu
@pytest.mark.parametrize("jit", [nx.jit, nx.jit(debug=True), cuda.jit])
def test_each_call_chooses_its_function(jit):
    kernel, (out, ints, tagged) = choosing()
    jit(kernel)[1, 1](out, ints, tagged)
    assert out.tolist() == [1, 2, 3, 4, 5, 6, 64, 1, 2, 8, 7, 5, 1]
    assert (ints[1], tagged[0]["tag"]) == (5, 7)


@pytest.mark.parametrize("form", ["source", "ltoir", "cubin"])
def test_numba_cudas_declarations_are_checked_too(form):
    path = built(form, C)
    for name, signature, abi in [
        ("wide", "float32(float32)", "c"),
        ("narrow", "float32(float32)", "numba"),
        ("count", "int32(uint32, float32[::1])", "c"),
        ("bytes", "int32(UniTuple(int8, 3))", "c"),
    ]:
        function = cuda.declare_device(name, signature, link=[str(path)], abi=abi)
        with pytest.raises(nx.LinkError, match=rf'(?s){name} does not match.*defined: .*abi="c"'):
            compile_call(function, parse_signature(signature)[0])
    nothing = cuda.declare_device("nothing", "void()", link=[str(path)], abi="c")
    assert compile_call(nothing, ()) == types.void


@pytest.mark.gpu
@pytest.mark.parametrize("form", ["source", "ltoir"])
def test_a_plain_kernel_is_checked_too(form):
    with pytest.raises(nx.LinkError, match="wide does not match"):
        cuda.jit(SIGNATURE)(calling(library_of(form), "wide"))


def test_a_large_ltoir_library_is_checked():
    many = (
        f'extern "C" __device__ float f{n}(float x) {{ return sinf(x) * {n}; }}' for n in range(600)
    )
    data = nx.Library.from_source(C + "\n".join(many)).to_ltoir("sm_90")
    assert len(data) > 2**16
    library = nx.Library.from_bytes(data)
    assert check(library, "f7", "float32(float32)") == types.float32
    for name, message in (("f7", "does not match"), ("variable", "is a variable")):
        with pytest.raises(nx.LinkError, match=f"{name} {message}"):
            check(library, name, "void()")


def test_two_declarations_of_one_symbol_in_a_kernel():
    right, wrong = (library_of("ltoir").declare("narrow", x) for x in ("f4(f4)", "f8(f8)"))
    with pytest.raises(nx.LinkError, match=r"declared: float64 narrow\(float64\)"):
        nx.compile(row_sums_with(nx.jit(lambda x: wrong(right(x)))), SIGNATURE)


def test_a_declaration_with_no_signature_pickles():
    stored = pickle.dumps(nx.Library.from_source(SOURCE).declare("triple"))
    assert "0f40400000" in nx.compile(row_sums_with(pickle.loads(stored)), SIGNATURE).ptx


def test_bad_declarations_and_calls():
    library, compiled = nx.Library.from_source(SOURCE), library_of("ltoir")
    for owner, signature in ((compiled, None), (library, "(float32,)"), (library, "float32(flot)")):
        with pytest.raises(TypeError, match="triple needs a signature"):
            owner.declare("triple", signature)
    for signature in ("void(unicode_type)", "void(Tuple(()))", "void(none)"):
        with pytest.raises(TypeError, match=r"triple: .*cannot cross to C"):
            library.declare("triple", signature)
    for name in ('f"; bad', "f()", "f<1>(x)<2>", "f<1;>", "f<1\n>", "f</*>", "f<)>", "a b", ""):
        with pytest.raises(nx.LinkError, match="not a C symbol"):
            library.declare(name, "void()")
    with pytest.raises(nx.LinkError, match="numba-ext inspect"):
        compiled.declare("ns::f", "void()")

    takes_pointer = library.declare("triple", "void(CPointer(float32))")
    for array, message in (("float64[::1]", "expected float32"), ("float32[:]", "contiguous")):
        with pytest.raises(TypingError, match=f"triple: argument 1 is .*{message}"):
            nx.compile(lambda x: takes_pointer(x), f"void({array})")
    with pytest.raises(TypingError, match="contiguous"):
        compile_call(library.declare("triple"), [types.float32[:]])
    with pytest.raises(TypeError, match="call it from a kernel"):
        takes_pointer(0)
