"""What the optimiser makes of everyday code, and what it leaves alone."""

import re

import numpy as np
import pytest
from host_runs import HostKernel
from index_programs import Launch
from llvmlite import ir
from numba import cuda
from numba.cuda import types
from numba.cuda.extending import intrinsic
from optimised import VECTORS, best_build

import numba_ext as nx
from numba_ext.compiler.assumptions import Variant

WIDE_ARITHMETIC = re.compile(r"\b(?:div|rem|mul\.lo|setp\.\w+|selp)\.[sub]64")
GRIDS = "void(f4[:, ::1], f4[:, ::1])"


@cuda.jit(device=True)
def neighbour(a, i, j):
    n, m = a.shape
    return a[(i + n) % n, (j + m) % m]


@cuda.jit(device=True)
def neighbours(a, i, j):
    total = np.float32(0)
    for di in range(-1, 2):
        total += neighbour(a, i + di, j - 1) + neighbour(a, i + di, j + 1)
    return total


def periodic(a, out):
    j, i = cuda.grid(2)
    if i < a.shape[0] and j < a.shape[1]:
        out[i, j] = neighbours(a, i, j)


def strided_copy(a, out):
    for i in range(cuda.grid(1), a.size, cuda.gridsize(1)):
        out[i] = a[i - 1]


def flat(a, out, height, width):
    i = cuda.grid(1)
    if i // width < height:
        out[i] = a[i % width * height + i // width]


def unravelled(a, out):
    i, (_, h, w) = cuda.grid(1), out.shape
    if i < out.size:
        out[i // (h * w), i // w % h, i % w] = a[i]


def searching(a, out):
    low, high = 0, a.size
    while low < high:
        middle = (low + high) // 2
        if a[middle] < a[0]:
            low = middle + 1
        else:
            high = middle
    out[low] = 1


def zipping(a, out):
    for k, (p, q, r) in enumerate(zip(a, a[cuda.grid(1) :], a[1:])):  # noqa: B905
        out[k] = p * q + r


OFFSETS = np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])


def by_offsets(a, out):
    j, i = cuda.grid(2)
    for di, dj in ((1, 0), (-1, 0), (0, 1), (0, -1)):
        out[i, j] += neighbour(a, i + di, j + dj)
    for k in range(a.size):
        out[i, j] += neighbour(a, i + OFFSETS[k % 4, 0], j + OFFSETS[k % 4][1])


def euclid(a, out):
    x, y = a[0], a[1]
    while y:
        x, y = y, x % y
    out[0] = x


@pytest.mark.parametrize(
    ("function", "signature"),
    [
        (periodic, GRIDS),
        (periodic, "void(f4[:, :], f4[:, :])"),
        (strided_copy, VECTORS),
        (flat, "void(f4[::1], f4[::1], i8, i8)"),
        (unravelled, "void(f4[::1], f4[:, :, ::1])"),
        (searching, VECTORS),
        (zipping, VECTORS),
        (by_offsets, GRIDS),
        (euclid, "void(i4[::1], i4[::1])"),
    ],
)
@pytest.mark.parametrize("lineinfo", [False, True])
def test_small_disjoint_arguments_get_32_bit_indices_and_read_only_loads(
    function, signature, lineinfo
):
    build = best_build(function, signature, lineinfo=lineinfo)
    assert WIDE_ARITHMETIC.findall(build.ptx) == []
    assert "ld.global.nc" in build.ptx
    assert "ld.global.nc" not in build.for_variant(Variant.SMALL).ptx
    assert WIDE_ARITHMETIC.search(build.for_variant(Variant.UNOPTIMISED).ptx)


def test_a_loop_over_zipped_arrays_is_unrolled_with_one_narrow_counter():
    def weighted(a, b, out):
        for k, (p, q) in enumerate(zip(a, b)):  # noqa: B905
            out[0] += p * q * np.float32(k)

    ptx = best_build(weighted, "void(f4[::1], f4[::1], f4[::1])").ptx
    loop = max(ptx.split("$L__"), key=lambda block: block.count("ld.global"))
    assert len(re.findall(r"ld\.global\.nc.*\+4\]", loop)) == 2
    assert loop.count("setp") == 1
    assert not re.search(r"cvt\S*\.[su]64", loop)


def row_by_range(ptr, a, out):
    for j in range(ptr[0], ptr[1]):
        out[0] += a[j]


def row_by_while(ptr, a, out):
    j = ptr[0]
    while j < ptr[1]:
        out[0] += a[j]
        j += 1


@pytest.mark.parametrize("function", [row_by_range, row_by_while])
@pytest.mark.parametrize("kind", ["i4", "i8"])
def test_a_loop_from_a_loaded_start_steps_a_pointer(function, kind):
    ptx = best_build(function, f"void({kind}[::1], f4[::1], f4[::1])").ptx
    assert re.search(r"ld\.global\.nc\.f32.*\+4\]", ptx)


def with_a_barrier(ptr, a, out):
    for j in range(ptr[0], ptr[1]):
        out[0] += a[j]
        cuda.syncthreads()


def checking_its_index(ptr, a, out):
    for j in range(ptr[0], ptr[1]):
        if j >= 0:
            out[0] += a[j]


def around_a_centre(ptr, a, out):
    for j in range(ptr[0], ptr[1]):
        out[0] += a[cuda.grid(1) + j]


def test_a_range_may_outlive_a_loop_from_a_loaded_start():
    def kernel(ptr, a, out):
        j = ptr[0]
        while True:
            steps = enumerate(range(j & 3))
            out[0] += a[j]
            j += 1
            if j >= ptr[1]:
                break
        for count, step in steps:
            out[1] += 10 * count + step

    arguments = np.array([-2, 4], np.int32), np.arange(1, 6), np.zeros(2, np.int64)
    build = best_build(kernel, "void(i4[::1], i8[::1], i8[::1])")
    HostKernel(build.lowered, optimises=True).run(Launch(None, arguments, 1, 1))
    assert arguments[2].tolist() == [19, 33]


@pytest.mark.parametrize("function", [with_a_barrier, checking_its_index, around_a_centre])
def test_a_loop_is_not_copied_where_threads_could_part(function):
    def copies(function):
        graph = best_build(function, "void(i4[::1], f4[::1], f4[::1])").lowered.draft.program.graph
        return sum(bool(block.latches()) for block in graph.blocks)

    assert (copies(function), copies(row_by_range)) == (1, 2)


def inside_a_border(a, out, r, slip):
    i = cuda.grid(1)
    if r <= i < a.size - r:
        for d in range(-r, r + 1):
            out[i] += a[i + d - slip]


def inside_a_flat_border(a, out, r, slip):
    x, y = cuda.grid(2)
    if r <= x and r <= y:
        for i in range(-r, r + 1):
            for j in range(-r, r + 1):
                out[x] += a[(y + i) * out.size + x + j - slip]


def causal_filter(a, out, r, slip):
    i = cuda.grid(1)
    for k in range(min(i + 1, r)):
        out[i] += a[i - k - slip]


@pytest.mark.parametrize("function", [inside_a_border, inside_a_flat_border, causal_filter])
@pytest.mark.parametrize("slip", [0, 1])
def test_tests_and_bounds_together_show_that_an_index_is_not_negative(function, slip):
    helper = cuda.jit(function, device=True)
    build = best_build(lambda a, out, r: helper(a, out, r, slip), "void(f4[::1], f4[::1], i8)")
    operands = build.lowered.draft.program.intervals(build.assumptions).operands
    assert sum(spans[0][0] < 0 for x, spans in operands.items() if x.op == "wrap") == slip


def test_an_index_that_flips_is_not_negative():
    def ping_pong(a, out):
        side = 0
        while out[side] < out[2]:
            out[1 - side] = out[side] + a[side]
            side = 1 - side

    assert not re.search(r"selp|min\.", best_build(ping_pong).ptx)


def test_a_block_fills_a_small_tile_with_no_division():
    def fill(a, out):
        for k in range(cuda.threadIdx.x, 400, cuda.blockDim.x * cuda.blockDim.y):
            out[k] = a[k]

    assert "div." not in best_build(fill).ptx


def test_a_square_bounds_its_root():
    def trial_division(a, out):
        n, d = cuda.grid(1), 2
        while d * d <= n:
            out[n] += a[n % d]
            d += 1

    assert set(re.findall(r"\brem\.\w+", best_build(trial_division).ptx)) == {"rem.u32"}


@pytest.mark.parametrize(("kind", "has_wide_path"), [("i4", False), ("i8", True)])
def test_a_loaded_offset_that_is_small_is_divided_in_32_bits(kind, has_wide_path):
    def kernel(offsets, out):
        out[(cuda.grid(1) + offsets[0]) % out.size] = 1

    widths = re.findall(
        r"\b(?:div|rem)\.[su](\d+)", best_build(kernel, f"void({kind}[::1], f4[::1])").ptx
    )
    assert set(widths) == ({"32", "64"} if has_wide_path else {"32"})


def test_compile_assumes_nothing():
    compiled = nx.compile(strided_copy, VECTORS)
    assert "ld.global.nc" not in compiled.ptx
    assert WIDE_ARITHMETIC.search(compiled.ptx)


def test_sums_into_arrays_stay_in_registers():
    def moments(a, first, second):
        for item in a:
            first[0] += item
            second[0] += item * item

    ptx = best_build(moments, "void(f4[::1], f4[::1], f4[::1])").ptx
    assert re.findall(r"ld\.global(\.nc)?", ptx).count("") == 2


def test_a_local_array_is_cleared_16_bytes_at_a_time():
    def kernel(a, out):
        table = cuda.local.array(32, np.float32)
        table[a.size] = 1
        out[0] = table[out.size]

    assert len(re.findall(r"st\.local\.(?:v4\.\w32|v2\.\w64)", best_build(kernel).ptx)) == 8


def test_calls_share_local_memory():
    @cuda.jit(device=True)
    def lookup(a, i):
        table = cuda.local.array(100, np.float32)
        for k in range(a.size):
            table[k] = a[k] * i
        return table[i]

    def kernel(a, out):
        for i in range(out.size):
            out[i] = lookup(a, i) + lookup(out, i + 1) + lookup(a, i + 2)

    assert re.findall(r"__local_depot\d+\[(\d+)\]", best_build(kernel).ptx) == ["400"]


def test_a_kernel_that_calls_a_debugged_function_is_left_as_it_is():
    twice = cuda.jit(lambda x: 2 * x, device=True, debug=True, opt=False)

    def kernel(a, out):
        out[0] = twice(a[0])

    assert best_build(kernel).lowered.draft.program is None


def test_ir_that_is_wrong_gets_the_compilers_own_error():
    def kernel(a, out):
        out[0] = cuda.selp(a.size, 1, 2)

    with pytest.raises(Exception, match="select condition must be i1"):
        nx.compile(kernel, VECTORS)


def floor_by_eight(a, out):
    out[0], out[1] = a[0] // 8, a[1] % 8


@pytest.mark.parametrize(
    ("options", "variable", "is_on"),
    [
        ({}, None, True),
        ({}, "0", False),
        ({"opt": False}, "1", False),
        ({"debug": True}, "1", False),
    ],
)
def test_it_can_be_turned_off(options, variable, is_on, monkeypatch):
    monkeypatch.setenv("NUMBA_EXT_OPTIMIZE", variable or "")
    build = best_build(floor_by_eight, "void(i8[::1], i8[::1])", **options)
    assert ("sdiv" not in "".join(build.lowered.modules)) == is_on
    assert build.assumptions.is_small == is_on


def test_a_plain_kernel_that_shares_a_device_function_keeps_its_code():
    def plain_ir():
        return [str(x.library._module) for each in helpers for x in each.overloads.values()]

    helpers = neighbour, neighbours
    nx.compile(periodic, GRIDS, opt=True)
    before = plain_ir()
    assert "sdiv" in before[0]
    best_build(periodic, GRIDS)
    assert plain_ir() == before


def with_shared(first, second):
    def kernel(a, out):
        one, other = cuda.shared.array(first, np.float32), cuda.shared.array(second, np.float32)
        one[cuda.threadIdx.x] = other[cuda.threadIdx.y] = a[0]
        cuda.syncthreads()
        out[0] = one[1] + other[2]

    return kernel


@pytest.mark.parametrize(
    ("sizes", "alignment"), [((33, 5), "16"), ((12_283, 5), "4"), ((33, 0), "4"), ((32, 0), "16")]
)
def test_shared_arrays_are_aligned_where_that_takes_no_needed_room(sizes, alignment):
    build = best_build(with_shared(*sizes))
    assert set(re.findall(r"\.shared \.align (\d+) .*\[\d+\]", build.ptx)) == {alignment}
    assert build.cubin


@intrinsic
def enter_a_loop_twice(_, flag):
    def generate(context, builder, signature, args):
        one, other, done = (builder.append_basic_block() for _ in range(3))
        builder.cbranch(args[0], one, other)
        for block, following in (one, other), (other, one):
            builder.position_at_end(block)
            builder.cbranch(ir.Constant(ir.IntType(1), 0), following, done)
        builder.position_at_end(done)

    return types.void(types.boolean), generate


def test_ir_that_it_does_not_know_is_compiled_as_it_is():
    def kernel(a, out):
        enter_a_loop_twice(a[0] > 0)
        out[0] = a[1]

    build = best_build(kernel)
    assert build.lowered.draft.program is None
    assert build.writes.possible == (0, 1)
    assert "st.global" in build.ptx


@pytest.mark.parametrize("options", [{}, {"opt": False}], ids=str)
def test_code_that_is_not_optimised_wraps_around_too(options):
    def grows(x):
        x[0] = x[1] + 1 > x[1]

    lowered = best_build(grows, "void(i8[::1])", **options).for_variant(Variant.UNOPTIMISED).lowered
    x = np.array([5, 2**63 - 1])
    HostKernel(lowered, optimises=True).run_alone(x)
    assert x[0] == 0
