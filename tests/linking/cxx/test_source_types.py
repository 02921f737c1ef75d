"""A function that is linked by its symbol is checked against its source. These need no nvcc."""

import numpy as np
import pytest
from cuda.bindings import nvrtc
from device_code import SIGNATURE, SOURCE, calling
from numba import cuda
from numba.cuda import types

import numba_ext as nx
from numba_ext._numba.signatures import parse_signature

FUNCTIONS = """
enum Mode { OFF, ON };
struct Pair { int a, b; };
typedef float real;
__device__ int overloaded(double *) { return 0; }
namespace detail { __device__ double triple(int x) { return x; } }
#define DEFINE(type) __device__ type twice_##type(type x) { return x + x; }
extern "C" {
__device__ real triple(real x) { return 3 * x; }
__device__ float ignores(float) { return 1; }
__device__ int mode(Mode m) { return m; }
__device__ int numba_triple(float &result, float x) { result = 3 * x; return 0; }
__device__ float first(const float *__restrict__ x) { return *x; }
__device__ unsigned loose(unsigned n, Pair *p, void *v, char *c, float *f, int *i) { return n; }
__device__ float overloaded(float x) { return x; }
DEFINE(double)
}
namespace ns { extern "C" __device__ float inside(float *x) { return *x; } }
__device__ float mangled(float *x) { return *x; }
__device__ int mangled() { return 0; }
"""
BUILDS = pytest.mark.parametrize("options", [{}, {"arch": "sm_100"}, {"lto": False}], ids=str)


def compile_call(name, signature, abi="c", **options):
    function = cuda.declare_device(name, signature, link=cuda.CUSource(FUNCTIONS), abi=abi)
    arguments, _ = parse_signature(signature)
    names = ", ".join(f"a{n}" for n in range(len(arguments)))
    scope = {"function": function}
    exec(f"def kernel(out, {names}): out[0] = function({names})", scope)
    return nx.compile(scope["kernel"], (types.float64[::1], *arguments), **options)


@BUILDS
@pytest.mark.parametrize(
    ("name", "signature", "abi", "problem"),
    [
        ("triple", "float32(int32)", "c", "argument 1"),
        ("triple", "int32(float32)", "c", "the result"),
        ("ignores", "float32(int32)", "c", "argument 1"),
        ("mode", "int32(float32)", "c", "argument 1"),
        ("twice_double", "float64(int64)", "c", "argument 1"),
        ("numba_triple", "float32(int32)", "numba", "argument 2"),
        ("numba_triple", "int32(float32)", "numba", "argument 1"),
        ("numba_triple", "float64(float32)", "numba", "argument 1"),
        ("_Z7mangledPf", "int32(CPointer(float32))", "c", "the result"),
    ],
)
def test_a_wrong_declaration_is_refused(name, signature, abi, problem, options):
    with pytest.raises(nx.LinkError, match=f"{name} does not match .*: {problem} differs"):
        compile_call(name, signature, abi, **options)


@BUILDS
@pytest.mark.parametrize(
    ("name", "target"), [("first", "float64"), ("inside", "int32"), ("_Z7mangledPf", "int32")]
)
def test_a_pointer_to_another_number_links_with_a_warning(name, target, options):
    with pytest.warns(UserWarning, match=f"{name} does not match .*: argument 1 points at another"):
        assert compile_call(name, f"float32(CPointer({target}))", **options).cubin


@BUILDS
@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    ("name", "signature", "abi"),
    [
        ("numba_triple", "float32(float32)", "numba"),
        ("triple", "float32(float32)", "c"),
        ("overloaded", "float32(float32)", "c"),
        ("inside", "float32(CPointer(float32))", "c"),
        ("_Z7mangledPf", "float32(CPointer(float32))", "c"),
        ("loose", "i4(i4, CPointer(i4), CPointer(f8), CPointer(f4), voidptr, uint64)", "c"),
    ],
)
def test_a_declaration_that_passes_the_right_bits_links(name, signature, abi, options):
    assert compile_call(name, signature, abi, **options).cubin


def test_an_overloaded_c_name_is_checked_as_ltoir_is():
    with pytest.raises(nx.LinkError, match="argument 1 differs"):
        compile_call("overloaded", "float32(int32)", lto=False)


def test_a_debug_build_is_checked():
    triple = cuda.declare_device("triple", "f4(i4)", link=cuda.CUSource(FUNCTIONS), abi="c")
    with pytest.raises(nx.LinkError, match="argument 1 differs"):
        nx.compile(lambda x: triple(x), "float32(int32)", debug=True)


@BUILDS
def test_a_source_older_than_cxx17_is_checked(options):
    old = nx.Library.from_source(FUNCTIONS, options=["-std=c++11"])
    first = old.declare("first", "float32(CPointer(int32))")
    with pytest.warns(UserWarning, match=r"(?s)argument 1 points at.*defined: \(float32\*\)"):
        nx.compile(lambda x: first(x), "float32(int32[::1])", **options)


@BUILDS
def test_one_source_is_checked_against_another(options):
    calls = 'extern "C" __device__ float helper(float);\n' + SOURCE.replace("3 * x", "helper(x)")
    user = nx.Library.from_source(calls, name="user")
    owner = nx.Library.from_source('extern "C" __device__ float helper(int n) { return n; }')
    with pytest.raises(nx.LinkError, match=r"(?s)argument 1 differs.*declared in user"):
        nx.compile(calling(user), SIGNATURE, link=owner, **options)


def test_sources_that_differ_in_a_pointers_target_link_with_a_warning():
    body = "helper((int *)&x)"
    calls = 'extern "C" __device__ float helper(int *);\n' + SOURCE.replace("3 * x", body)
    user = nx.Library.from_source(calls, name="user")
    owner = nx.Library.from_source('extern "C" __device__ float helper(float *x) { return *x; }')
    with pytest.warns(UserWarning, match=r"(?s)argument 1 points at.*declared in user"):
        assert nx.compile(calling(user), SIGNATURE, link=owner).cubin


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    ("start", "flags"),
    [
        ("#ifndef __CUDACC_DEBUG__\n#error\n#endif\n", []),
        ("", ["--warning-as-error=all-warnings"]),
    ],
)
def test_asking_for_types_spoils_no_build(start, flags):
    _, program = nvrtc.nvrtcCreateProgram(b"", b"empty.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [*map(str.encode, flags)])
    nvrtc.nvrtcDestroyProgram(program)
    if status == nvrtc.nvrtcResult.NVRTC_ERROR_INVALID_OPTION:
        pytest.skip("this NVRTC is older than the option")
    library = nx.Library.from_source(start + SOURCE, options=flags)
    triple = cuda.declare_device("triple", "f4(f4)", abi="c")
    assert nx.compile(lambda x: triple(x), "float32(float32)", link=library, debug=True).cubin


def test_a_sources_warning_comes_once():
    source = SOURCE.replace("return", "int unused; return")
    triple = cuda.declare_device("triple", "f4(f4)", link=cuda.CUSource(source), abi="c")
    with pytest.warns(UserWarning, match="unused") as caught:
        nx.compile(lambda x: triple(x), "float32(float32)", lto=False)
    assert len(caught) == 1


@pytest.mark.gpu
@pytest.mark.parametrize("lto", [True, False])
def test_a_checked_declaration_runs(lto):
    triple = cuda.declare_device("numba_triple", "f4(f4)", link=cuda.CUSource(FUNCTIONS))

    @nx.jit(lto=lto)
    def kernel(x):
        x[0] = triple(x[0])

    x = np.float32([1.5])
    kernel[1, 1](x)
    assert x[0] == 4.5
