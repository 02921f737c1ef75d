"""float8 arrays as arguments, and their conversions against ml_dtypes', bit for bit."""

import math
import re

import ml_dtypes
import numpy as np
import pytest
import tools
from float8_values import FLOAT8, all_codes, hard_numbers, on_the_cpu, rounded
from numba import cuda
from numba.cuda import types

import numba_ext as nx
from numba_ext._numba import dlpack
from numba_ext._numba.api import TypingError

E4M3, E5M2 = FLOAT8
each_float8 = pytest.mark.parametrize("float8", FLOAT8)
pytestmark = pytest.mark.filterwarnings("ignore:.*encountered in cast")


def copy(source, target):
    for i in range(cuda.grid(1), source.size, cuda.gridsize(1)):
        target[i] = source[i]


def copied_on_the_cpu(source, dtype, capability, **options):
    target = np.zeros(source.size, dtype)
    signature = f"void({source.dtype.name}[::1], {target.dtype.name}[::1])"
    lowered = nx.compile(copy, signature.replace("bool", "boolean"), **options)._build.lowered
    on_the_cpu(lowered, capability).run_alone(source, target)
    return target


def assert_same_bits(ours, theirs):
    assert ours.dtype == theirs.dtype
    np.testing.assert_array_equal(*(x.view(f"u{x.itemsize}") for x in (ours, theirs)))


@each_float8
@pytest.mark.parametrize("capability", [75, 89])
@pytest.mark.parametrize("options", [{}, {"opt": False}, {"fastmath": True}], ids=str)
def test_the_code_for_each_architecture(float8, capability, options):
    codes = all_codes(float8)
    widened = copied_on_the_cpu(codes, np.float32, capability, **options)
    assert_same_bits(widened, codes.astype(np.float32))
    for dtype in np.float32, np.float64:
        numbers = hard_numbers(float8, dtype)
        narrowed = copied_on_the_cpu(numbers, float8, capability, **options)
        assert_same_bits(narrowed, rounded(numbers, float8))


@each_float8
def test_other_numbers(float8):
    other, codes = FLOAT8[float8 is E4M3], all_codes(float8)
    small = codes[np.abs(codes.astype(np.float32)) < 128]
    cases = [(np.arange(-600, 600), float8), (np.array([False, True]), float8), (codes, other)]
    cases += [(small, np.int8), (codes, np.bool_), (codes, np.float64)]
    for source, dtype in cases:
        expected = source.astype(np.float32).astype(dtype)
        assert_same_bits(copied_on_the_cpu(source, dtype, 75), expected)


def test_overflow_is_not_saturated():
    numbers = np.array([464, 465, -1e9, np.inf], np.float32)
    np.testing.assert_equal(
        copied_on_the_cpu(numbers, E4M3, 89).astype(float), [448, *[np.nan] * 3]
    )
    assert copied_on_the_cpu(numbers, E5M2, 89).tolist() == [448, 448, -np.inf, np.inf]


def every_use(x, y, wide, half):
    tile = cuda.shared.array(2, x.dtype)
    held = cuda.local.array((1, 2), ml_dtypes.float8_e5m2)
    tile[0], tile[1] = wide[0], 3
    held[0, 0], held[0, 1] = x[0], half[0]
    x[1] = x.dtype.type(np.float32(tile[0]) * np.float32(tile[1]))
    y[0], y[1] = held[0, 0], held[0, 1]
    wide[0] = x[0] if x[0] else 0.25
    wide[1] = float(ml_dtypes.float8_e4m3fn(wide[1]))
    half[0] = y[0]


@pytest.mark.parametrize("arch", ["sm_75", "sm_80", "sm_89", "sm_90", "sm_100", "sm_120"])
def test_the_instructions_are_used_where_there_are_any(arch):
    signature = "void(float8_e4m3fn[::1], float8_e5m2[::1], float32[::1], float16[::1])"
    ptx = nx.compile(every_use, signature, arch).ptx
    used = set(re.findall(r"cvt\.rn\.(?:satfinite|f16x2)\.e\dm\d", ptx))
    assert len(used) == (0 if arch in ("sm_75", "sm_80") else 4)


@pytest.mark.parametrize("arch", ["sm_75", "sm_90"])
def test_a_debug_build(arch):
    signature = "void(float8_e4m3fn[::1], float8_e5m2[::1], float32[::1], bfloat16[::1])"
    compiled = nx.compile(every_use, signature, arch, debug=True)
    assert b"float8_e4m3fn" in compiled.cubin


@pytest.mark.parametrize(
    "expression",
    ["x[0] + x[1]", "2 * x[0]", "-x[0]", "x[0] > 0", "max(x[0], 0)", "math.exp(x[0])"],
)
def test_arithmetic_is_refused_with_the_remedy(expression):
    function = eval(f"lambda x: {expression}", {"math": math})
    with pytest.raises(TypingError, match=r"float8_e5m2 has no arithmetic.*np\.float32\(x\[i\]\)"):
        nx.compile(function, "float32(float8_e5m2[::1])")


def test_a_local_array_of_bfloat16_needs_none_of_float16_before_it():
    def kernel(x):
        held = cuda.local.array(37, types.bfloat16)
        held[0] = x[0]
        x[1] = held[0]

    assert "bf16" in nx.compile(kernel, "void(float32[::1])", "sm_90").ptx


def test_dlpack_tells_the_formats_apart():
    torch = pytest.importorskip("torch")
    for name in "float8_e4m3fn", "float8_e5m2":
        export = dlpack.export(torch.zeros(4, 6, dtype=getattr(torch, name))[:, ::2], None)
        assert (str(export.element[0]), export.strides) == (name, (6, 2))
    with pytest.raises(BufferError, match="kernels cannot use its dtype"):
        dlpack.export(torch.zeros(4, dtype=torch.float8_e4m3fnuz), None)


def test_a_program_without_float8_does_not_load_its_code():
    code = """
    import sys, numba_ext as nx
    kernel = nx.jit(lambda x: None)
    print([name for name in sys.modules if "float8" in name])
    nx.compile(kernel, "void(float32[::1])")
    print("numba_ext._device.float8" in sys.modules)
    """
    assert tools.python(code).split() == ["[]", "False"]


@pytest.mark.gpu
@pytest.mark.simulator
@each_float8
def test_numpy_arrays(float8):
    kernel, codes, numbers = nx.jit(copy), all_codes(float8), hard_numbers(float8, np.float32)
    for source, dtype in (codes, np.float32), (numbers, float8):
        target = np.zeros(source.size, dtype)
        kernel[1, 32](source, target)
        assert_same_bits(target, source.astype(dtype))


@pytest.mark.gpu
@pytest.mark.simulator
@pytest.mark.parametrize("debug", [False, True])
def test_every_use(debug):
    x, y = np.array([1.375, 0], E4M3), np.zeros(2, E5M2)
    wide, half = np.array([1.1, 19], np.float32), np.array([-5.4], np.float16)
    nx.jit(every_use, debug=debug)[1, 1](x, y, wide, half)
    results = [each.astype(float).tolist() for each in (x, y, wide, half)]
    assert results == [[1.375, 3.5], [1.5, -5], [1.375, 20], [1.5]]


@pytest.mark.gpu
@each_float8
def test_a_float64_is_rounded_once(float8):
    numbers = hard_numbers(float8, np.float64)
    numbers = numbers[~np.isnan(numbers)]
    target = np.zeros(numbers.size, float8)
    nx.jit(copy)[1, 32](numbers, target)
    assert_same_bits(target, rounded(numbers, float8))


@pytest.mark.gpu
@each_float8
def test_tensors_on_both_paths_and_jaxs_arrays(float8):
    torch, jax = pytest.importorskip("torch"), pytest.importorskip("jax")
    kernel, codes = nx.jit(copy), all_codes(float8)
    tensor = torch.from_numpy(codes.view(np.uint8)).cuda().view(getattr(torch, float8.__name__))
    for source in tensor, tensor, jax.numpy.asarray(codes):
        out = torch.zeros(256, device="cuda")
        kernel[1, 32](source, out)
        assert_same_bits(out.cpu().numpy(), codes.astype(np.float32))
    assert kernel._table.launches == 1


@pytest.mark.simulator
def test_it_can_be_a_votes_predicate():
    @nx.jit
    def vote(x, out):
        out[0] = nx.warp.ballot(x[cuda.laneid], 0b1111)

    out = np.zeros(1, np.int64)
    vote[1, 4](np.array([0, 1.5, -0.0, np.nan], E4M3), out)
    assert out[0] == 0b1010
