"""numba-cuda's wrong instructions are corrected in our kernels alone, whoever compiled a callee."""

import re

import ml_dtypes
import numpy as np
import pytest
from llvmlite import ir
from numba import TypingError, cuda
from numba.cuda import extending, types
from optimised import best_build

import numba_ext as nx

FULL = 0xFFFFFFFF
SIGNATURE = types.void(types.float16[::1], types.uint64[::1], types.bfloat16[::1], types.int64[::1])


def faulty(halves, keys, brains, out):
    lane = cuda.threadIdx.x
    out[lane] = halves[lane]
    out[2 + lane] = cuda.match_any_sync(3, keys[lane])
    out[4 + lane] = cuda.syncthreads_count(keys[0])
    brains[:] = 259


def calling(callee):
    return lambda halves, keys, brains, out: callee(halves, keys, brains, out)


def as_overload():
    def stub(halves, keys, brains, out):
        raise NotImplementedError

    extending.overload(stub, target="cuda")(lambda halves, keys, brains, out: faulty)
    return stub


def plain_ptx(function, signature=SIGNATURE):
    return cuda.compile_ptx(function, signature, cc=(8, 0))[0]


def faults_in(ptx):
    return [
        "cvt.rni.s64.f16" in ptx,
        "cvt.rn.f64.u64" in ptx,
        "cvt.u32.u64" in ptx or bool(re.search(r"ld\.global\S*\.[ub]32", ptx)),
        str(np.array(260, ml_dtypes.bfloat16).view(np.uint16)) not in ptx,
    ]


@pytest.fixture
def plain_kernels_compile_without_a_gpu(monkeypatch):
    """A callee asks the driver for an architecture. Our first build wraps the same name."""
    nx.compile(lambda x: None, "void(int32)")
    if not cuda.is_available():
        device = type("Device", (), {"compute_capability": (8, 0)})
        monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", device)


@pytest.mark.usefixtures("plain_kernels_compile_without_a_gpu")
@pytest.mark.parametrize("plain_is_first", [True, False])
@pytest.mark.parametrize("make_callee", [lambda: cuda.jit(faulty, device=True), as_overload])
def test_a_shared_callee_is_corrected_for_us_alone(make_callee, plain_is_first):
    kernel = calling(make_callee())
    if plain_is_first:
        plain_ptx(kernel)
    assert faults_in(nx.compile(kernel, SIGNATURE, "sm_80").ptx) == [False] * 4
    assert faults_in(plain_ptx(kernel)) == [True] * 4


@pytest.mark.parametrize(
    "options", [{}, {"lineinfo": True}, {"debug": True, "opt": False}], ids=str
)
def test_a_kernels_own_code_is_corrected(options):
    assert faults_in(nx.compile(faulty, SIGNATURE, "sm_80", **options).ptx) == [False] * 4


def test_the_same_instructions_stay_where_the_user_asks_for_them():
    @extending.intrinsic
    def to_nearest(context, value):
        def generate(context, builder, signature, args):
            prototype = ir.FunctionType(ir.IntType(64), [ir.IntType(16)])
            return builder.asm(prototype, "cvt.rni.s64.f16 $0, $1;", "=l,h", args, False)

        return types.int64(value), generate

    def kernel(halves, keys, brains, out):
        out[0] = to_nearest(halves[0])
        out[1] = cuda.match_any_sync(FULL, np.float64(keys[0]))
        out[2] = cuda.syncthreads_count(np.int32(keys[1]))

    assert faults_in(nx.compile(kernel, SIGNATURE).ptx)[:3] == [True] * 3


def test_plain_kernels_gain_no_features():
    def kernel(x):
        x[0] = cuda.syncthreads_or(True)

    assert "bar.red.or" in nx.compile(kernel, "void(int32[:])").ptx
    with pytest.raises(TypingError, match="syncthreads_or"):
        plain_ptx(kernel, "void(int32[:])")


@pytest.mark.gpu
def test_results_are_right_after_a_plain_kernel_has_compiled_the_callee():
    callee = cuda.jit(faulty, device=True)

    def kernel(halves, keys, bits, out):
        callee(halves, keys, bits.view(types.bfloat16), out)

    def results(jit):
        halves, keys = np.float16([-7.75, 2.75]), np.uint64([2**60, 2**60 + 1])
        brains, out = np.zeros(2, ml_dtypes.bfloat16), np.zeros(6, np.int64)
        jit(kernel)[1, 2](halves, keys, brains.view(np.uint16), out)
        return [*out.tolist(), float(brains[0])]

    plain = results(cuda.jit)
    assert results(nx.jit) == [-7, 2, 1, 2, 2, 2, 260]
    assert results(cuda.jit) == plain


def divide_and_round(x, y, out):
    i = cuda.grid(1)
    out[0, i], out[1, i] = x[i] % y[i], x[i] // y[i]
    out[2, i], out[3, i] = divmod(x[i], y[i])
    out[4, i], out[5, i] = round(x[i], 1), round(x[i], 20)


@pytest.mark.parametrize(
    "options", [{}, {"debug": True, "opt": False}, {"fastmath": True}], ids=str
)
def test_remainders_are_exact_unless_fastmath_and_digits_need_no_int64(options):
    build = best_build(divide_and_round, "void(f4[:], f8[:], f8[:, :])", **options)
    assert "cvt.rni.s64.f64" not in build.ptx
    assert (" frem " in "".join(build.lowered.modules)) == ("fastmath" in options)
    assert "debug" in options or build.lowered.draft.program


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_remainders_and_rounding_to_digits_are_numpys(dtype):
    x = np.array([1, 1e30, -5.5, 3, -0.01, 0.1, 1e20, 7], dtype)
    y = np.array([0.1, 7, 1e-9, np.inf, -3, 0.1, -3.3, -2], dtype)
    out = np.zeros((6, len(x)), dtype)
    nx.jit(divide_and_round)[1, len(x)](x, y, out)
    np.testing.assert_array_equal(out[:4], [x % y, x // y, *np.divmod(x, y)])
    rounded = [[round(each, digits) for each in x.tolist()] for digits in (1, 20)]
    np.testing.assert_allclose(out[4:], rounded, rtol=2 * np.finfo(dtype).eps)
