import math
import re

import numpy as np
import pytest
from numba import cuda
from numba.core.errors import TypingError
from numba.cuda import types
from numba.cuda.core.errors import NumbaInvalidConfigWarning

import numba_ext as nx
from numba_ext._toolchain import architectures
from numba_ext.compiler.options import Options

SIGNATURE = "void(float32[::1])"
HALVE = nx.Library.from_source('extern "C" __device__ float halve(float x) { return x / 2.1f; }')
halve = HALVE.declare("halve", "float32(float32)")


@cuda.jit(device=True)
def helper(x):
    return x * x + x


def kernel(x):
    x[0] = helper(x[1]) / halve(x[2])


def compiled_by(decorator_form, **options):
    made = {
        "compile": lambda: None,
        "direct": lambda: nx.jit(kernel, **options),
        "options": lambda: nx.jit(**options)(kernel),
        "signature": lambda: nx.jit(SIGNATURE, **options)(kernel),
        "signatures": lambda: nx.jit([SIGNATURE, "void(float32[:])"], **options)(kernel),
    }[decorator_form]()
    return nx.compile(made, SIGNATURE) if made else nx.compile(kernel, SIGNATURE, **options)


def test_the_products():
    compiled = nx.compile(kernel, SIGNATURE, arch="sm_80")
    assert compiled.cubin.startswith(b"\x7fELF")
    assert compiled.name.encode() in compiled.cubin
    assert f".entry {compiled.name}(" in compiled.ptx
    assert ".target sm_80" in compiled.ptx
    assert nx.Library.from_bytes(compiled.ltoir).kind == "ltoir"


@pytest.mark.parametrize("form", ["compile", "direct", "options", "signature", "signatures"])
@pytest.mark.parametrize(
    ("options", "present", "absent"),
    [
        ({}, r"fma\.rn\.f32", r"call|\.loc\b|ftz"),
        ({"lto": False}, r"call", r"\.loc\b"),
        ({"fastmath": True}, r"div\.\w+\.ftz", r"div\.rn"),
        ({"fastmath": True, "lto": False}, r"div\.\w+\.ftz", r"div\.rn"),
        ({"fma": False}, r"mul\.rn\.f32", r"fma"),
        ({"fma": False, "lto": False}, r"mul\.rn\.f32", r"fma\."),
        ({"lineinfo": True}, r"\.loc\b", r"debug_info\s*\{\s*\.b"),
        ({"debug": True}, r"\.target sm_90, debug", r"ftz"),
        ({"launch_bounds": (96, 2)}, r"\.maxntid 96[\s\S]*\.minnctapersm 2", r"call"),
        ({"opt": False, "lto": False}, r"call[^;]*helper", r"\.loc\b"),
    ],
    ids=str,
)
def test_options_are_honoured_in_every_form(form, options, present, absent):
    ptx = compiled_by(form, **options).ptx
    assert re.search(present, ptx)
    assert not re.search(absent, ptx)


def test_max_registers_reaches_the_linker():
    def hungry(x):
        held = cuda.local.array(40, np.float32)
        for n in range(40):
            held[n] = x[n]
        cuda.syncthreads()
        for n in range(40):
            x[n + 40] = held[39 - n]

    free, capped = (nx.compile(hungry, SIGNATURE, max_registers=n).cubin for n in (None, 24))
    assert b"-maxrregcount 24" in capped
    assert len(capped) > len(free)


def test_launch_bounds_reach_code_that_is_linked_without_lto():
    source = """extern "C" __device__ void reverse(volatile float *x) {
        float held[150];
        _Pragma("unroll") for (int n = 0; n < 150; n++) held[n] = x[n];
        _Pragma("unroll") for (int n = 0; n < 150; n++) x[n] = held[149 - n];
    }"""
    reverse = nx.Library.from_source(source).declare("reverse")
    compiled = nx.compile(lambda x: reverse(x), SIGNATURE, lto=False, launch_bounds=1024)
    assert b"-maxrregcount 64" in compiled.cubin


def test_a_plain_kernels_options_are_kept_and_can_be_overridden():
    plain = cuda.jit(fastmath=True)(kernel)
    assert "ftz" in nx.compile(plain, SIGNATURE).ptx
    assert "ftz" not in nx.compile(plain, SIGNATURE, fastmath=False).ptx
    assert b".debug_info" in nx.compile(plain, SIGNATURE, debug=True).cubin


@pytest.mark.parametrize("product", ["ltoir", "cubin", "ptx"])
def test_a_device_function_can_be_linked_back_as_c(product):
    def cube_root(x):
        return helper(x) ** (1 / 3)

    compiled = nx.compile(cube_root, "float32(float32)")
    code = getattr(compiled, product)
    library = nx.Library.from_source(code) if product == "ptx" else nx.Library.from_bytes(code)
    linked = library.declare(compiled.name, "float32(float32)")

    def caller(x):
        x[0] = linked(x[0])

    assert compiled.name == "cube_root"
    call = re.search(r"call[^;]*cube_root,", nx.compile(caller, SIGNATURE).ptx)
    assert bool(call) == (product != "ltoir")


def test_numba_cudas_support_code_is_linked():
    def needs_support(x, halves):
        x.reshape(2, 2)[1, 1] = math.sin(halves[0] + halves[1])
        cuda.cg.this_grid().sync()

    cubin = nx.compile(needs_support, (types.float32[::1], types.float16[::1])).cubin
    assert cubin.startswith(b"\x7fELF")


def test_too_many_options_by_position():
    with pytest.raises(TypeError, match="has only 17 options, got 18"):
        nx.jit(kernel, *[False] * 18)


@pytest.mark.parametrize(
    ("arguments", "options", "kind", "message"),
    [
        ((kernel, SIGNATURE), {"fast_math": True}, TypeError, "unknown option 'fast_math'"),
        ((kernel, SIGNATURE), {"arch": "90"}, ValueError, "look like 'sm_90'"),
        ((kernel, SIGNATURE), {"arch": "sm_35"}, nx.Error, "cannot compile for sm_35; it supports"),
        ((kernel, SIGNATURE), {"arch": "sm_80a"}, nx.Error, "cannot compile for sm_80a"),
        ((kernel, SIGNATURE), {"link": [3]}, TypeError, "in link=, got int"),
        ((kernel, SIGNATURE), {"shared_memory_carveout": 101}, ValueError, "between -1 and 100"),
        ((kernel, SIGNATURE), {"launch_bounds": -1}, ValueError, "launch_bounds must be a whole"),
        ((kernel, SIGNATURE), {"launch_bounds": (64.0, 2)}, ValueError, r"got \(64.0, 2\)"),
        ((kernel, "void(flot32[:])"), {}, TypeError, "cannot read the signature"),
        ((kernel, "void()"), {}, TypeError, "has 1 parameters, but the signature has 0"),
        ((kernel, "void(int32)"), {}, TypingError, "getitem"),
        ((nx.jit(kernel), "int32(float32[:])"), {}, TypeError, "void return type"),
        ((3, SIGNATURE), {}, TypeError, "expected a kernel or a Python function"),
    ],
)
def test_bad_requests(arguments, options, kind, message):
    with pytest.raises(kind, match=message):
        nx.compile(*arguments, **options)


@pytest.mark.parametrize("bounds", [np.int64(1024), [1024], (np.int32(512), 2)])
def test_launch_bounds_limit_registers_in_any_spelling(bounds):
    options = Options.create({"launch_bounds": bounds, "lto": False})
    assert options.target("sm_90", links=True).max_registers == 64


def test_debug_with_opt_warns():
    with pytest.warns(NumbaInvalidConfigWarning, match="debug=True with opt=True"):
        nx.jit(kernel, debug=True, opt=True)


@pytest.mark.parametrize(
    ("gpu", "arch", "as_ptx"),
    [
        (80, "sm_80", False),
        (90, "sm_90a", False),
        (86, "sm_80", False),
        (89, "sm_87", True),
        (121, "sm_120", False),
        (100, "sm_90", True),
        (150, "sm_120", True),
    ],
)
def test_the_closest_architecture_is_chosen(gpu, arch, as_ptx):
    assert architectures.for_gpu(gpu, [75, 80, 87, 90, 120]) == (arch, as_ptx)


def test_a_gpu_that_is_too_old():
    with pytest.raises(nx.Error, match=r"\(sm_70\) is too old for NVRTC .* sm_75 sm_80"):
        architectures.for_gpu(70, [75, 80])


@pytest.mark.parametrize("lto", [True, False])
def test_fma_false_is_written_into_ptx_for_the_driver(lto):
    def kernel(x):
        x[0] = x[1] * x[2] + x[3]

    ptx = nx.compile(kernel, "void(float16[::1])", fma=False, lto=lto)._build.whole_program_ptx
    assert re.findall(r"(?:mul|add)[.\w]*f16", ptx) == ["mul.rn.f16", "add.rn.f16"]


@pytest.mark.gpu
@pytest.mark.parametrize("lto", [True, False])
def test_fma_false_reaches_float16_and_inline_ptx(lto):
    product = nx.inline_ptx("mul.f32 %0, %1, %2;", "float32(float32, float32)")
    total = nx.inline_ptx("add.f32 %0, %1, %2;", "float32(float32, float32)")

    def kernel(halves, singles):
        i = cuda.threadIdx.x
        halves[i] = halves[i] * halves[i] + halves[i]
        singles[i] = total(product(singles[i], singles[i]), singles[i])

    for fma in (True, False):
        arrays = [(np.arange(1, 257) / 7).astype(dtype) for dtype in (np.float16, np.float32)]
        expected = [x * x + x for x in arrays]
        nx.jit(kernel, fma=fma, lto=lto)[1, 256](*arrays)
        is_exact = list(map(np.array_equal, arrays, expected))
        assert not is_exact[1] if fma else all(is_exact)
