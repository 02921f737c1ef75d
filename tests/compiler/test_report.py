"""`report()`: its figures beside the assembler's and the driver's, and its hints."""

import inspect
import math
import re

import numpy as np
import pytest
from numba import cuda

import numba_ext as nx
from numba_ext import block, memory, mma

FLOATS, INTEGERS = "void(f4[::1], f4[::1])", "void(i8[::1], i8[::1])"


def hungry(x, out):
    tile, held = cuda.shared.array(5000, np.float32), cuda.local.array(60, np.float32)
    for i in nx.unroll(range(60)):
        held[i] = x[i]
    tile[cuda.threadIdx.x] = out[0]
    cuda.syncthreads()
    for i in nx.unroll(range(60)):
        out[i] = held[i] * tile[i] + held[59 - i]


def copies(x, out):
    out[cuda.grid(1)] = x[cuda.grid(1)]


@pytest.mark.parametrize("arch", ["sm_75", "sm_80", "sm_90", "sm_100", "sm_120"])
@pytest.mark.parametrize("function", [hungry, copies])
def test_the_figures_are_the_assemblers(function, arch):
    compiled = nx.compile(function, FLOATS, arch, launch_bounds=(1024, 1), max_registers=32)
    _, log = compiled._build.plan.link(compiled._build.inputs, "cubin", "-Xptxas=-v", "-no-cache")
    words = "registers", "bytes stack frame", "bytes smem"
    expected = [int((re.findall(rf"(\d+) {each}", log) or [0])[0]) for each in words]
    report = compiled.report()
    assert [report.registers, report.local_bytes, report.shared_bytes] == expected
    assert report.shared_bytes == 20_000 * (function is hungry)
    assert report.spill_bytes >= report.local_bytes - 8


def test_spills_are_told_from_arrays():
    assert nx.compile(hungry, FLOATS, max_registers=32).report().spill_bytes > 0
    report = nx.compile(picks, INTEGERS).report()
    assert (report.spill_bytes, report.local_bytes) == (0, 64)


def test_occupancy_names_its_limit():
    found = nx.compile(hungry, FLOATS, "sm_90", max_registers=48).report().occupancy
    assert found[32] == (11, 11 / 64, "shared memory")
    assert found[256] == (5, 40 / 64, "registers")
    found = nx.compile(copies, FLOATS, "sm_86", launch_bounds=384).report().occupancy
    assert list(found) == [32, 64, 128, 256, 384]
    assert (found[32], found[384]) == ((16, 1 / 3, "blocks"), (4, 1, "threads"))


TILE = mma.Tile(128, 128, np.float16)


def multiplies(a, b, c):
    held = cuda.local.array(TILE.elements_per_thread, np.float32)
    TILE.clear(held)
    TILE.accumulate(a, b, held)
    TILE.store(held, c)


def test_what_a_kernel_requires():
    report = nx.compile(multiplies, "void(f2[:, ::1], f2[:, ::1], f4[:, ::1])", "sm_90a").report()
    assert [report.required_block] == list(report.occupancy) == [TILE.block_dim]
    assert f"a block of {TILE.block_dim} and {report.required_shared_bytes:,} B" in str(report)
    assert report.required_shared_bytes > 48 << 10
    assert (report.writes, report.hints) == (("c",), ())


def test_what_it_writes_and_what_that_costs():
    peek = nx.Library.from_source("__device__ float peek(float *x) { return *x; }")
    peek = peek.declare("peek", "float32(CPointer(float32))")

    def kernel(pair, handed, n):
        pair[1][n] = pair[0][0] + peek(handed)

    report = nx.compile(kernel, "void(UniTuple(f4[::1], 2), f4[::1], i8)").report()
    assert (report.writes, report.may_write, report.assumptions) == (("pair[1]",), ("handed",), ())
    assert report.lost == (
        "the small variant: nx.compile gives code for any arguments",
        "the disjoint variant: other code gets the address of 'handed'",
    )
    assert "pair[1], perhaps handed" in repr(report)
    assert report._repr_html_().startswith("<pre>kernel((float32[::1], float32[::1]), ")


def strided(x, out, step):
    memory.store(out, 4 * cuda.grid(1), memory.load(x, 4 * cuda.grid(1), 4))
    out[step] = 0


def test_a_kernel_tells_what_its_best_variant_assumes():
    kernel = nx.jit(strided)
    assert (len(kernel.report()), str(kernel.report())) == (
        0,
        "strided has not been compiled yet; launch it first",
    )
    kernel.compile("void(f4[::1], f4[::1], i8)")
    (report,) = kernel.report()
    assert (report.variant, report.lost) == ("aligned", ())
    assert report.assumptions[1:] == (
        "from 0 to 2**30: 'step'",
        "overlapping nothing else that is written: 'x'",
        "multiples of 4: x.shape[0], out.shape[0]",
        "multiples of 16: x.data, out.data",
    )


@cuda.jit(device=True)
def halved(value):
    return 0.3 * value + 1  # hint


def scales(x, out):
    out[0] = halved(x[0])


def scales_by_a_python_float(x, out, factor):
    out[0] = x[0] * factor  # hint


def in_float32(x, out):
    out[0] = math.sin(x[0]) + np.float32(0.1) * block.sum(x[1])
    out[1] = 0.5 * x[0]  # NVVM does this exactly in float32.


def picks(x, out):
    used = cuda.local.array(4, np.int64)
    held = cuda.local.array(8, np.int64)  # hint
    for i in range(4):
        used[i] = x[i]
    held[x[0]] = 1
    out[0] = held[x[1]] + used[3]


def divides(x, out):
    out[0] = x[0] // x[1]
    for i in range(x.size):
        out[1] += x[i] // 10
        out[2] += x[i] % out[3]  # hint


@pytest.mark.parametrize(
    "options", [{}, {"lto": False}, {"lineinfo": True}, {"cache": True}], ids=str
)
@pytest.mark.parametrize(
    ("function", "signature", "guilty", "words"),
    [
        (scales, FLOATS, halved.py_func, "Try keep_float32=True"),
        (scales_by_a_python_float, "void(f4[:], f4[:], f8)", scales_by_a_python_float, "float64"),
        (picks, INTEGERS, picks, "'held' is a local array that stayed in memory"),
        (divides, INTEGERS, divides, "a 64-bit division in a loop"),
    ],
)
def test_a_hint_names_its_line(function, signature, guilty, words, options):
    lines, first = inspect.getsourcelines(guilty)
    (line,) = (first + n for n, text in enumerate(lines) if text.endswith("# hint\n"))
    if "cache" in options:
        nx.compile(function, signature, **options)
    report = nx.compile(function, signature, **options).report()
    (hint,) = report.hints
    assert (hint.path, hint.line) == (__file__, line)
    assert words in hint.message
    assert f"test_report.py:{line}: " in str(report)


@pytest.mark.parametrize(
    ("function", "signature", "options"),
    [
        (scales, FLOATS, {"keep_float32": True}),
        (scales, "void(f8[::1], f4[::1])", {}),
        (scales, FLOATS, {"debug": True}),
        (in_float32, FLOATS, {}),
        (in_float32, FLOATS, {"boundscheck": True}),
        (divides, "void(i4[::1], i2[::1])", {}),
        (hungry, FLOATS, {"max_registers": 32}),
    ],
)
def test_no_hint_where_there_is_nothing_to_do(function, signature, options):
    assert nx.compile(function, signature, **options).report().hints == ()


def test_an_array_that_only_a_callee_indexes():
    @cuda.jit(device=True)
    def swap(given, i, j):
        given[i] = 1
        return given[j]

    def kernel(x, out):
        one, other = cuda.local.array(8, np.int64), cuda.local.array(8, np.int64)
        other[x[2]] = 1
        out[0] = swap(one, x[0], x[1]) + other[x[3]]

    hints = nx.compile(kernel, INTEGERS).report().hints
    assert {each.message.split("'")[1] for each in hints} in ({"other", "one"}, {"other", "given"})


def test_the_copy_of_a_loop_that_hardly_any_thread_takes_gives_no_hint():
    def sparse_row(bounds, out):
        for j in range(bounds[0], bounds[1]):
            out[j] = j // bounds[2]

    compiled = nx.compile(sparse_row, "void(i4[::1], i4[::1])")
    assert ("div.s64" in compiled.ptx, compiled.report().hints) == (True, ())


def test_a_report_changes_no_code():
    compiled = nx.compile(scales, FLOATS)
    compiled.report()
    assert nx.compile(scales, FLOATS).cubin == compiled.cubin


def test_a_device_function_has_none():
    with pytest.raises(nx.Error, match="halved is a device function"):
        nx.compile(halved, "f8(f4)").report()


@pytest.mark.gpu
@pytest.mark.parametrize("registers", [24, 40, 72, 200])
@pytest.mark.parametrize("function", [hungry, copies])
def test_the_driver_agrees(function, registers):
    kernel = nx.jit(FLOATS, max_registers=registers)(function)
    (report,), (compiled,) = kernel.report(), kernel.overloads.values()
    (loaded,) = set(compiled._loaded.values())
    driver = compiled.regs_per_thread, compiled.local_mem_per_thread, compiled.shared_mem_per_block
    assert (report.registers, report.local_bytes, report.shared_bytes) == driver
    fitting = loaded.kernel.occupancy.max_active_blocks_per_multiprocessor
    assert [x.blocks for x in report.occupancy.values()] == [
        fitting(x, 0) for x in report.occupancy
    ]


@pytest.mark.gpu
def test_each_variant_tells_which_argument_led_to_it():
    kernel, x = nx.jit(strided), cuda.to_device(np.zeros(64, np.float32))
    for arguments in (x[:8], x[8:], 0), (x[1:9], x[16:], 0), (x, x, 0), (x[:8], x[8:], -1):
        kernel[1, 1](*arguments)
    assert {each.variant: each.lost for each in kernel.report()} == {
        "aligned": (),
        "disjoint": ("the aligned variant: 'x.data' was not a multiple of 16",),
        "small": ("the aligned variant: 'x' overlapped 'out'",),
        "general": ("the aligned variant: 'step' was -1",),
    }


def test_bfloat16_is_spelled_as_in_a_signature():
    report = nx.compile(lambda x, y: None, "void(bfloat16[::1], bfloat16)").report()
    assert "(bfloat16[::1], bfloat16)" in str(report)
