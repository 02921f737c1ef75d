"""Constants and `nx.unroll`: what is folded, what it gives, and what is refused."""

import collections
import enum
import math
import random
import re

import numpy as np
import pytest
from lone_threads import in_both_places, on_the_cpu, types_of
from numba import cuda, float32
from numba.cuda import types
from optimised import best_build

import numba_ext as nx
from numba_ext._numba.api import TypingError

ROWS, COLUMNS, NUMPY_SIZE = 4, 8, np.int32(3)
TILE = collections.namedtuple("Tile", "rows columns")(2, 3)


class Mode(enum.Enum):
    PLAIN, NEGATED = range(2)


def defined(source):
    exec(source, globals() | {"math": math}, made := {})
    return made["kernel"]


def built(function, *arguments, **options):
    return best_build(function, types_of(function, arguments), **options)


def whole(count):
    return np.arange(1, count + 1)


SIZES = {
    "(ROWS, COLUMNS + 8)": 64,
    "ROWS * COLUMNS // 3": 10,
    "max(ROWS, 2) << 1": 8,
    "math.ceil(COLUMNS / 3)": 3,
    "NUMPY_SIZE": 3,
    "(NUMPY_SIZE + 1, TILE.columns)": 12,
    "TILE[:1] + (5,)": 10,
    "16 // out.itemsize": 2,
    "32 // out[1:].itemsize + cuda.local.array((2, 2), float32).ndim": 6,
    "np.dtype(np.int16).itemsize + out.ndim": 3,
}


@pytest.mark.parametrize("space", ["local", "shared"])
@pytest.mark.parametrize(("size", "count"), SIZES.items())
def test_arithmetic_on_globals_sizes_an_array(space, size, count):
    kernel = defined(
        f"def kernel(out):\n s = {size}\n out[0] = cuda.{space}.array(s, float32).size"
    )
    if space == "local":
        on_the_cpu(kernel, out := whole(1))
        assert out[0] == count
    else:
        assert re.search(rf"\b{count};", built(kernel, whole(1)).ptx)


def test_a_literal_argument_sizes_an_array():
    @cuda.jit(device=True)
    def count(n):
        return cuda.local.array(shape=2 * n + 1, dtype=float32).size

    def kernel(out):
        out[0] = count(4)

    on_the_cpu(kernel, out := whole(1))
    assert out[0] == 9


def test_a_parameter_that_is_not_annotated_is_compiled_once():
    @cuda.jit(device=True)
    def double(n):
        return 2 * n

    def kernel(x, count: nx.Constant):
        for i in nx.unroll(range(count)):
            x[i] = double(i) + double(count)

    on_the_cpu(kernel, x := whole(3), 3)
    assert x.tolist() == [6, 8, 10]
    assert list(double.overloads) == [(types.int64,)]


def test_an_arrays_dtype_keeps_its_attributes():
    def kernel(x, value: nx.Constant):
        dtype = x.dtype
        x[0] = dtype.type(value) * 2

    on_the_cpu(kernel, x := whole(1), 2.5)
    assert x[0] == 4


def test_an_inlined_function_takes_constants():
    @cuda.jit(device=True, inline="always")
    def pick(x, mode: nx.Constant):
        return x[1] if mode[0] + 1 == 2 else x.no_such_thing

    def kernel(x):
        x[0] = pick(x, (1, 2))

    on_the_cpu(kernel, x := whole(2))
    assert x[0] == 2


def test_a_named_tuples_field_is_not_taken_for_an_arrays():
    def kernel(out, settings, _: nx.Constant):
        out[0], out[1], out[2] = settings.size, settings.shape, len(settings)

    settings = collections.namedtuple("Settings", "size shape")(1000, 7)
    ptx = built(kernel, whole(3), settings, 0).ptx
    assert len(re.findall(r"ld\.param\.\w+\s.*_param_[78]\]", ptx)) == 2


def test_sizes_alone_leave_a_device_functions_arguments():
    @cuda.jit(device=True)
    def inverse(value):
        return value**-1

    def kernel(out):
        out[0] = inverse(math.ceil(COLUMNS / 2)) * cuda.local.array(ROWS - 3, float32).size

    on_the_cpu(kernel, out := np.zeros(1))
    assert out[0] == 0.25


def test_sizes_alone_change_no_types():
    def kernel(out):
        value = 2**62 + 1
        if ROWS + 1 > 9:
            value = 0.5
        out[0] = value + cuda.local.array(ROWS - 3, float32).size - 1

    on_the_cpu(kernel, out := whole(1))
    assert out[0] == 2**62


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("m = 2 * n; cuda.shared.array((ROWS, m + 8), float32)", "shared.array.*`n: nx.Constant`"),
        ("cuda.local.array(x.shape[0] + 1, float32)", "local.array.*depends on 'x.shape'"),
        ("cuda.shared.array(cuda.blockDim.x, float32)", "depends on 'cuda.blockDim.x'"),
        ("cuda.local.array(x[0], float32)", r"depends on 'x\[...\]'"),
        ("cuda.local.array(cuda.grid(1), float32)", r"depends on 'cuda.grid\(...\)'"),
        ("m = 4 if n else 8; cuda.local.array(m, float32)", "depends on 'm'"),
        ("\n for i in range(1, 3): cuda.local.array(i, float32)", "depends on 'i'"),
        ("\n for i in nx.unroll(range(min(n, 4))): pass", "nx.unroll.*`n: nx.Constant`"),
        ("\n for i in nx.unroll(range(len(x))): pass", r"nx.unroll.*depends on 'len\(x\)'"),
        ("\n for i in nx.unroll((1, x[0])): pass", "nx.unroll is not constant"),
        ("\n for i in nx.unroll(4): pass", "takes a range or a tuple, got int"),
        ("\n for i in nx.unroll(0, 4): pass", "takes one argument"),
        ("\n for i, j in enumerate(nx.unroll(range(2))): pass", "only be what a `for`"),
        ("\n for i in nx.unroll(range(2)) if n else range(3): pass", "only be what a `for`"),
        ("\n for i in nx.unroll(range(2**62)): pass", "more than 4,096 copies"),
        (
            "\n for i in nx.unroll(range(64)):\n  for j in nx.unroll(range(65)): pass",
            "more than 4,096 copies",
        ),
        ("x[0] = first(x, n + 1)", "first: 'count' is not constant.*parameter 'n'"),
        ("x[0] = first(x, None)", "first: 'count' is None, but a constant is"),
        ("x[0] = first(x, count=x[0])", "first: 'count' is not constant"),
    ],
)
def test_what_is_not_constant_is_named(body, message):
    with pytest.raises(TypingError, match=message):
        built(defined(f"def kernel(x, n): {body}"), whole(1), 1)


@cuda.jit(device=True)
def first(x, count: nx.Constant, mode: nx.Constant = "sum", dtype: nx.Constant = np.int64):
    held = cuda.local.array(count, dtype)
    for i in nx.unroll(range(len(held))):
        held[i] = x[i]
    if mode == "last":
        return held[-1]
    if mode != "sum":
        return x.no_such_thing
    return held.sum()


@in_both_places
def test_device_functions_take_constants(run):
    def kernel(x, count: nx.Constant):
        x[0], x[1], x[2] = first(x, count), first(x, count + 1, "last"), first(x, 1, dtype=np.int8)

    x = whole(8)
    x[0] = 257
    run(kernel, x, 3)
    assert x[:3].tolist() == [262, 4, 1]


@pytest.mark.parametrize(
    ("test", "value", "other"),
    [
        ("value", True, False),
        ("not value", 0, 3),
        ("value % 8 == 0 and value > 8", 16, 8),
        ("0 < value < 1", 0.5, 1.5),
        ("value > 1", np.float32(2), np.float32(1)),
        ("value in ('relu', 'gelu')", "gelu", "tanh"),
        ("value == np.float32", np.float32, np.float16),
        ("value == float32", np.float32, types.bfloat16),
        ("value is types.bfloat16", types.bfloat16, np.float16),
        ("value == x.dtype", np.int64, np.int32),
        ("x.dtype == value", "i8", "bfloat16"),
        ("x.dtype in value", ("int32", "int64"), (np.int32, "nonsense")),
        ("value[1][0] == 'a'", (1, ("a", 2.5)), (1, ("b", 2.5))),
        ("len(value) == 2", (1, 2), (1,)),
        ("value is Mode.PLAIN", Mode.PLAIN, Mode.NEGATED),
        ("math.copysign(1, value) > 0", 0.0, -0.0),
    ],
    ids=str,
)
def test_a_branch_that_is_ruled_out_is_not_typed(test, value, other):
    kernel = defined(f"def kernel(x, value: nx.Constant): x[0] = 7 if {test} else x.no_such_thing")
    on_the_cpu(kernel, x := whole(1), value)
    assert x[0] == 7
    with pytest.raises(Exception, match="no_such_thing"):
        built(kernel, x, other)


@pytest.mark.parametrize(
    "expression",
    [
        "a * 2**62 + 1",
        "a ** -1",
        "(a > 0) + (~(a > 0))",
        "-a // 2 + -a % 2",
        "max(a, 0.5) / 2",
        "a << 62 >> 62",
        "min(math.nan, a)",
        "(-1.0 * a) ** 0.5",
        "a / (a - 3) > 0",
        "a * np.float32(0.1)",
    ],
)
def test_folding_gives_what_run_time_does(expression):
    results = []
    for annotation in "", ": nx.Constant":
        kernel = defined(f"def kernel(out, a{annotation}): out[0] = {expression}")
        on_the_cpu(kernel, out := np.zeros(1), 3)
        results.append(out[0])
    np.testing.assert_array_equal(*results)


def random_loops(rng, depth=0, names=("n",), indent=" "):
    def value():
        operands = (rng.choice([*names, "t", "k", "x[0]", str(rng.randrange(4))]) for _ in range(2))
        return f"({rng.choice('+-^&|').join(operands)})"

    for _ in range(rng.randint(1, 3)):
        kind, inner = rng.choice("ssstkiiuuuurj" if depth < 3 else "stkj"), indent + " "
        if kind in "ur":
            bound = rng.choice([x for x in names if x[0] != "r"] + ["3"])
            loop = f"range({rng.choice(['', '1, '])}{bound})"
            yield f"{indent}for {kind}{depth} in {f'nx.unroll({loop})' if kind == 'u' else loop}:"
            yield from random_loops(rng, depth + 1, (*names, f"{kind}{depth}"), inner)
        elif kind == "i":
            yield f"{indent}if {value()} % 2:"
            yield from random_loops(rng, depth + 1, names, inner)
        elif kind == "j":
            jumps = ["break", "continue", "break", "continue", "return"][4 * (len(names) == 1) :]
            yield f"{indent}if {value()} % 3 == 1: {rng.choice(jumps)}"
        elif kind == "s":
            yield f"{indent}x[{value()} % 4] = (x[{value()} % 4] * 3 + {value()}) % 1000"
        else:
            yield f"{indent}{kind} = {value()} % 100"
        if kind in "iur" and rng.random() < 0.3:
            yield f"{indent}else:"
            yield from random_loops(rng, depth + 1, names, inner)


@pytest.mark.parametrize("seed", range(25))
def test_random_loops_do_what_python_does(seed):
    body = random_loops(random.Random(seed))
    lines = ["def kernel(x, n: nx.Constant):", " t, k = 1, n", *body, " x[4], x[5] = t, k"]
    kernel = defined(source := "\n".join(lines))
    kernel(expected := whole(6), 3)
    on_the_cpu(kernel, x := whole(6), 3)
    assert x.tolist() == expected.tolist(), source


def odd_loops(x):
    mixed = (x[0], 2.5, True)
    for i in nx.unroll(range(len(mixed))):
        x[i] += mixed[i] * 2
    for low, high in nx.unroll(((0, 1), (2, 3))):
        x[low], x[high] = x[high], x[low]
    for i in nx.unroll(range(3, 0, -1)):
        x[4] = x[4] * 2 + i
    for _ in nx.unroll(range(0)):
        x[5] = x.no_such_thing
    for j in nx.unroll(range(5, 9)):
        x[5] += j
        break

    def add_all(count):
        for k in nx.unroll(range(count)):
            x[6] += k

    add_all(4)
    x[7] = i + j


@in_both_places
@pytest.mark.parametrize("debug", [False, True])
def test_odd_loops_do_too(run, debug):
    odd_loops(expected := whole(8))
    if debug and run is on_the_cpu:
        assert built(odd_loops, expected, debug=True).cubin
        return
    run(odd_loops, x := whole(8), debug=debug)
    assert x.tolist() == expected.tolist()


@in_both_places
def test_the_turn_is_constant_on_the_way_out_of_a_loop(run):
    def kernel(x):
        mixed = (x[0], 2.5, 30)
        for i in nx.unroll(range(3)):
            if x[i] == 3:
                x[4] = mixed[i]
                break
        for i in nx.unroll(range(3)):
            for j in nx.unroll(range(1, 3)):
                if x[i] * j == 4:
                    x[5] = first(x, i + j) + mixed[j]
                    return

    run(kernel, x := whole(6))
    assert x[4:].tolist() == [30, 36]


def test_what_follows_a_loop_is_not_copied():
    def kernel(x):
        for i in nx.unroll(range(3)):
            if x[i] == cuda.threadIdx.x:
                break
        else:
            return
        cuda.syncthreads()
        x[3] = i

    modules = built(kernel, whole(4), opt=False).lowered.modules
    assert len(re.findall(r"call .*barrier", "".join(modules))) == 1


@pytest.mark.gpu
@pytest.mark.simulator
def test_a_shared_array_has_each_size_that_it_is_given():
    @nx.jit
    def kernel(x):
        for i in nx.unroll(range(1, 4)):
            x[i] = cuda.shared.array(10 * i, np.int32).size

    kernel[1, 2](x := whole(4))
    assert x.tolist() == [1, 10, 20, 30]


@pytest.mark.gpu
@pytest.mark.simulator
def test_a_plain_kernel_unrolls_and_passes_constants():
    @cuda.jit(device=True)
    def total(x, count: nx.Constant):
        result = 0
        for i in nx.unroll(range(count)):
            result += x[i]
        return result

    @cuda.jit
    def kernel(x):
        for i in nx.unroll(range(3)):
            x[-1 - i] = total(x, i + 1)

    kernel[1, 1](x := whole(6))
    assert x.tolist() == [1, 2, 3, 6, 3, 1]


def test_unrolling_keeps_an_array_in_registers():
    source = """def kernel(x):
        held = cuda.local.array(96, float32)
        for i in LOOP(range(96)):
            held[i] = math.gamma(x[i]) if x[i] > 0 else 1
        for i in LOOP(range(96)):
            x[i] = held[95 - i]"""
    kernels = (defined(source.replace("LOOP", x)) for x in ("nx.unroll", ""))
    unrolled, rolled = (built(each, np.zeros(1, np.float32)).ptx for each in kernels)
    assert ".local" not in unrolled
    assert ".local" in rolled
