"""Every conversion and operator of float16 and bfloat16, on all 65,536 values.

One kernel serves a whole table. A case is ``statements; expression``, with what NumPy and ml_dtypes
make of it. Results come back as float64, which holds them all.
"""

import math

import ml_dtypes
import numpy as np
import pytest
from numba import cuda
from numba.cuda import types
from numba.cuda.np.numpy_support import from_dtype
from numbers_model import INTEGERS, random_bits
from optimised import best_build

import numba_ext as nx
from numba_ext._numba.halves import bfloat16_bits

COUNT = 65536
FLOAT16, BFLOAT16 = np.dtype("float16"), np.dtype(ml_dtypes.bfloat16)
OTHERS = ["bool_", *INTEGERS, "float16", "bfloat16", "float32", "float64"]

pytestmark = [
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
    pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning"),
]


def every(half):
    return np.arange(COUNT, dtype=np.uint16).view(half)


def ladder(half):
    """The values from zero up, with the power of two that infinity stands for, and the ties."""
    values = every(half)[: np.array(np.inf, half).view(np.uint16) + 1].astype(np.float64)
    values[-1] = 2 * values[-2] - values[-3]
    return values, (values[:-1] + values[1:]) / 2


def nearest(numbers, half):
    """Round once. Old ml_dtypes goes by way of float32. A long double holds every int64."""
    wide = np.asarray(numbers)
    wide = (wide.astype(np.float32) if wide.dtype == BFLOAT16 else wide).astype(np.longdouble)
    ties = ladder(half)[1].astype(np.longdouble)
    down, up = (np.searchsorted(ties, abs(wide), side) for side in ("left", "right"))
    bits = np.where(down % 2, up, down) | np.signbit(wide) << 15
    return np.where(np.isnan(wide), np.nan, bits.astype(np.uint16).view(half)).astype(half)


def hard_to_round(name, half, rng):
    """All values of a small type. For a large one: ties, their neighbours, and random bits."""
    dtype = np.dtype(name)
    if dtype.itemsize <= 2:
        return np.resize(np.arange(2, dtype=np.uint8) if name == "bool_" else every(dtype), COUNT)
    ties = ladder(half)[1]
    if dtype.kind == "f":
        ties = ties.astype(dtype)
        near = [ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)]
    else:
        ties = ties[(ties > 1) & (ties < np.iinfo(dtype).max)].astype(dtype)
        near = [ties, ties + 1, ties - 1]
    near = rng.permutation(np.concatenate(near))[: COUNT - 8192]
    near[::2] *= -1 if dtype.kind != "u" else 1
    return np.concatenate([near, random_bits(rng, COUNT - len(near), dtype)]).astype(dtype)


def conversions_from(half):
    x = every(half)
    wide, cases = x.astype(np.float64), {}
    for name in [*OTHERS, "complex64", "complex128"]:
        if name in INTEGERS:
            # Out of range, NumPy's result is undefined too.
            whole, limits = np.trunc(wide), np.iinfo(name)
            expected = np.ma.array(
                whole + 0, mask=~((whole >= limits.min) & (whole < limits.max + 1))
            )
        else:
            expected = wide != 0 if name == "bool_" else wide.astype(name).real
        real = ".real" * name.startswith("complex")
        kind = f"types.{name}"
        cases[f"{kind}(x){real}"] = expected
        cases[f"a = cuda.local.array(1, {kind}); a[0] = x; a[0]{real}"] = expected
    cases["int(x)"] = cases["types.int64(x)"]
    cases["round(x)"] = np.ma.array(np.rint(wide) + 0, mask=cases["int(x)"].mask)
    cases |= dict.fromkeys(["float(x)", "complex(x).real", "complex(x, x).imag"], wide)
    cases |= dict.fromkeys(["x.real", "x.conjugate()", "x.item()"], wide)
    cases |= dict.fromkeys(["bool(x)", "1 if x else 0", "not (not x)"], wide != 0)
    return {"x": x}, cases | {"x.imag": np.zeros(COUNT), "x or 3": np.where(wide != 0, wide, 3)}


def conversions_to(half):
    rng = np.random.default_rng(1)
    inputs, cases = {name: hard_to_round(name, half, rng) for name in OTHERS}, {}
    inputs["bool_"] = inputs["bool_"].astype(bool)
    for name, numbers in inputs.items():
        store = f"a = cuda.local.array(1, half); a[0] = {name}; a[0]"
        # Each lane is a group of its own, so it gets `initial`.
        scan = f"warp.exclusive_scan(half(0), initial={name}, width=1)"
        cases |= dict.fromkeys([f"half({name})", store, scan], nearest(numbers, half))
    cases["uint16.view(half)"] = inputs["uint16"].view(half)
    cases["float16.view(np.int16)"] = inputs["float16"].view(np.int16)
    for literal in 0, 1, -3, 259, 2051, 2**60 + 2**52 + 1, True, 0.1, -0.0:
        store = f"a = cuda.local.array(1, half); a[0] = {literal}; a[0]"
        fill = f"a = cuda.local.array(2, half); a[:] = {literal}; a[1]"
        cases |= dict.fromkeys([f"half({literal})", store, fill], nearest(literal, half))
    cases |= {"CONSTANT": half.type(-1.3), "CONSTANTS[1]": half.type(2), "CONSTANTS[0]": np.inf}
    cases["a = cuda.shared.array((2, 1024), dtype=half); a[1, i % 1024] = 5; a[1, i % 1024]"] = 5
    return inputs, cases


def first_unless(later_wins, first, later):
    return np.where(later_wins, later, first)


def operators(half):
    special = np.array([0, -0.0, 1, -1, 3, np.inf, -np.inf, np.nan, 2**-24], half)
    rng, x = np.random.default_rng(2), every(half)
    # Partners at random, close by, and special. The last pairs are of two special values.
    near = (x.view(np.uint16) + rng.integers(-600, 600, COUNT)).astype(np.uint16).view(half)
    y = np.concatenate([rng.permutation(x), near, x, rng.choice(special, COUNT)])
    x, y = np.append(np.tile(x, 4), special.repeat(9)), np.append(y, np.tile(special, 9))
    cases = {}
    for op in "+", "-", "*", "/":
        cases |= dict.fromkeys([f"x {op} y", f"a = x; a {op}= y; a"], eval(f"x {op} y"))
    for op in "<", "<=", "==", "!=", ">=", ">":
        cases[f"x {op} y"] = eval(f"x {op} y")
    cases |= {"sum((x, y))": 0 + x.astype(np.float64) + y.astype(np.float64)}
    cases |= {"-x": -x, "+x": x, "abs(x)": abs(x), "x in (y, y)": x == y}
    # As Python's: a NaN wins only if it comes first.
    cases |= dict.fromkeys(["max(x, y)", "max((x, y))"], first_unless(y > x, x, y))
    cases |= dict.fromkeys(["min(x, y)", "min(x, y, y)"], first_unless(y < x, x, y))
    cases |= {"max(x, 0)": first_unless(x < 0, x, 0), "min(0.5, x)": first_unless(x < 0.5, 0.5, x)}
    # These give float32.
    a, b = x.astype(np.float32), y.astype(np.float32)
    cases |= {
        "x ** 2": a * a,
        "math.copysign(x, y)": np.ma.array(np.copysign(a, b), mask=np.isnan(b)),
        "math.fmod(x, y)": np.fmod(a, b),
    }
    for source, function in ("x // y", np.floor_divide), ("x % y", np.mod):
        expected = function(a, b)
        cases |= dict.fromkeys([source, f"a = x; a {source[2:-2]}= y; a"], expected)
    cases |= {"divmod(x, y)[0]": cases["x // y"], "divmod(x, y)[1]": cases["x % y"]}
    cases |= {"np.maximum(x, y)": np.ma.array(np.maximum(a, b), mask=(a == 0) & (b == 0))}
    return {"x": x, "y": y}, cases


def common_types(half, name):
    """The type of their arithmetic, and of a variable that may hold either."""
    if name in ("int8", half.name) or (name, half) in (("uint8", BFLOAT16), ("bool_", FLOAT16)):
        return half, half
    if name in ("bool_", "uint8"):
        return np.float32, half
    if name == "uint16":
        return np.float64, np.float32
    return [np.promote_types(np.float32, "float32" if name == "bfloat16" else name)] * 2


def mixed_operands(half):
    rng = np.random.default_rng(3)
    x, cases = rng.permutation(every(half)), {}
    inputs = {name: random_bits(rng, COUNT, np.dtype(name)) for name in OTHERS}
    for name, other in inputs.items():
        for_arithmetic, for_either = common_types(half, name)
        a, b = x.astype(for_arithmetic), other.astype(for_arithmetic)
        cases |= {f"x + {name}": a + b, f"{name} - x": b - a, f"a = x; a *= {name}; a": a * b}
        cases |= {f"x / {name}": a / b, f"x < {name}": a < b, f"{name} != x": a != b}
        a, b = x.astype(for_either), other.astype(for_either)
        cases[f"x if i % 2 else {name}"] = np.where(np.arange(COUNT) % 2, a, b)
        if name != "bool_":
            cases[f"max(x, {name})"] = first_unless(b > a, a, b)
    wide = x.astype(np.float64)
    cases |= {
        "x + 1": wide + 1,
        "0.1 * x": 0.1 * wide,
        "x == 0.1": False,
        "(x + 1j).real": wide + 0,
    }
    return {"x": x, **inputs}, cases


def exact_functions(half):
    wide = every(half).astype(np.float64)
    names = "ceil", "floor", "trunc", "fabs", "isnan", "isinf", "isfinite"
    cases = {f"math.{name}(x)": getattr(np, name)(wide) for name in names}
    cases |= {"np.isnan(x)": np.isnan(wide), "math.modf(x)[1]": np.modf(wide)[1]}
    cases |= {"math.frexp(x)[0]": np.frexp(wide)[0], "math.sqrt(x)": nearest(np.sqrt(wide), half)}
    return {"x": every(half)}, cases


def rounded_functions(half):
    wide = every(half).astype(np.float64)
    names = "sin cos tan sinh cosh tanh exp exp2 expm1 log log2 log10 log1p degrees radians"
    cases = {f"math.{name}(x)": getattr(np, name)(wide) for name in names.split()}
    for name in "sin", "cos", "tan", "sinh", "cosh", "tanh":
        cases[f"math.a{name}(x)"] = getattr(np, f"arc{name}")(wide)
    cases |= {"math.erf(x)": np.vectorize(math.erf)(wide), "np.sin(x)": np.sin(wide)}
    cases |= {"x ** half(1.5)": wide**1.5, "math.hypot(x, x)": np.hypot(wide, wide)}
    cases |= {"math.atan2(x, half(2))": np.arctan2(wide, 2), "round(x, 1)": np.round(wide, 1)}
    return {"x": every(half)}, cases


EXACT = [conversions_from, conversions_to, operators, mixed_operands, exact_functions]


def kernel_for(half, inputs, cases):
    lines = [f"def kernel(out, {', '.join(f'all_{name}' for name in inputs)}):"]
    lines += ["    i = cuda.grid(1)", "    if i >= out.shape[1]: return"]
    lines += [f"    {name} = all_{name}[i]" for name in inputs]
    for row, case in enumerate(cases):
        *statements, expression = case.split("; ")
        lines += [f"    {each}" for each in (*statements, f"out[{row}, i] = {expression}")]
    names = {
        "cuda": cuda,
        "math": math,
        "np": np,
        "types": types,
        "warp": nx.warp,
        "half": from_dtype(half),
    }
    names |= {"CONSTANT": half.type(-1.3), "CONSTANTS": (half.type(np.inf), half.type(2))}
    exec("\n".join(lines), names)
    return names["kernel"]


def failures(table, half, agree):
    """Describe the first wrong result of each case."""
    inputs, cases = table(half)
    out = np.zeros((len(cases), len(next(iter(inputs.values())))))
    nx.jit(kernel_for(half, inputs, cases)).forall(out.shape[1])(out, *inputs.values())
    found = []
    for (case, wanted), actual in zip(cases.items(), out, strict=True):
        expected = np.broadcast_to(np.asarray(wanted).astype(np.float64), actual.shape)
        is_right = agree(actual, expected) | np.isnan(actual) & np.isnan(expected)
        if len(wrong := np.flatnonzero(~(is_right | np.ma.getmask(wanted)))):
            at = wrong[0]
            given = {name: each[at] for name, each in inputs.items() if name in case}
            found.append(
                f"{case}: {actual[at]}, not {expected[at]}, for {given} ({len(wrong)} wrong)"
            )
    return "\n".join(found)


@pytest.mark.gpu
@pytest.mark.parametrize("half", [FLOAT16, BFLOAT16], ids=str)
@pytest.mark.parametrize("table", EXACT)
def test_results_are_exact(table, half):
    found = failures(table, half, lambda a, b: a.view(np.int64) == b.view(np.int64))
    assert not found, found


@pytest.mark.gpu
@pytest.mark.parametrize("half", [FLOAT16, BFLOAT16], ids=str)
def test_other_functions_are_within_one_step(half):
    def agree(*both):
        actual, expected = (nearest(each, half).view(np.uint16).astype(int) for each in both)
        return (abs(actual - expected) <= 1) & ~np.isnan(both).any(0)

    found = failures(rounded_functions, half, agree)
    assert not found, found


@pytest.mark.parametrize("half", [FLOAT16, BFLOAT16], ids=str)
def test_conversions_and_operators_compile_for_the_oldest_gpu_and_are_optimised(half):
    inputs, cases = {}, {}
    for table in conversions_from, conversions_to, operators, mixed_operands:
        for merged, part in zip((inputs, cases), table(half), strict=True):
            merged |= part
    arrays = [from_dtype(each.dtype)[::1] for each in inputs.values()]
    signature = types.void(types.float64[:, ::1], *arrays)
    build = best_build(kernel_for(half, inputs, cases), signature).for_arch("sm_75")
    assert build.lowered.draft.program is not None
    assert build.cubin.startswith(b"\x7fELF")


@pytest.mark.parametrize("half", [FLOAT16, BFLOAT16], ids=str)
def test_the_reference_rounds_float32_as_numpy_and_ml_dtypes_do(half):
    numbers = hard_to_round("float32", half, np.random.default_rng(4))
    expected = numbers.astype(half).astype(np.float32)
    np.testing.assert_array_equal(nearest(numbers, half).astype(np.float32), expected)


@pytest.mark.parametrize("name", ["int64", "uint64", "float64"])
def test_bfloat16_constants_are_rounded_once(name):
    numbers = hard_to_round(name, BFLOAT16, np.random.default_rng(5))[:2000]
    expected = nearest(numbers, BFLOAT16).view(np.uint16).tolist()
    assert list(map(bfloat16_bits, numbers.tolist())) == expected


def test_the_largest_float64_is_an_infinite_bfloat16_constant():
    limits = np.finfo(np.float64)
    assert [bfloat16_bits(limits.max), bfloat16_bits(limits.min)] == [0x7F80, 0xFF80]
