"""What `memory` and `atomic` compile to, and what that does on the CPU or under a sanitizer."""

import functools
import re
import runpy
import sys

import numpy as np
import pytest
import tools
from cuda.pathfinder import find_nvidia_binary_utility
from emulated_runs import EmulatedKernel
from memory_checks import check_copies, check_loads_and_stores, check_memory_spaces
from numba import cuda
from numba.cuda import types
from optimised import best_build

import numba_ext as nx
from numba_ext import atomic, memory
from numba_ext.compiler.assumptions import Variant

SCAN = tools.ROOT / "examples" / "scan.py"


@pytest.mark.parametrize(
    "variant", [Variant.ALIGNED, Variant.GENERAL, Variant.UNOPTIMISED], ids=lambda x: x.name
)
@pytest.mark.parametrize(
    ("dtype", "count"),
    [("bool", 3), ("int8", 16), ("uint16", 6), ("float32", 8), ("int64", 3), ("complex64", 2)],
)
def test_loads_and_stores_on_the_cpu(dtype, count, variant):
    check_loads_and_stores(
        functools.partial(EmulatedKernel, variant=variant), np.dtype(dtype), count
    )


def test_memory_spaces_on_the_cpu():
    check_memory_spaces(EmulatedKernel)


@pytest.mark.parametrize("capability", [75, 90])
@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "complex64", "complex128"])
def test_copies_on_the_cpu(dtype, capability):
    check_copies(functools.partial(EmulatedKernel, capability=capability), np.dtype(dtype))


def scale_rows(x, out):
    row, at, held = cuda.blockIdx.x, 8 * cuda.threadIdx.x, cuda.local.array(8, np.float32)
    values = memory.load(x[row], at, 8, -np.inf)
    for i in range(8):
        held[i] = values[i]
        held[i] *= held[i]
    memory.store(out[row], at, held)


def accesses(ptx, pattern):
    return re.findall(rf"\b{pattern}[\w.]*", ptx)


@pytest.mark.parametrize(("dtype", "pair"), [(types.bfloat16, "bf16x2"), (types.float16, "f16x2")])
def test_eight_halves_are_one_access_and_four_conversions(dtype, pair):
    ptx = best_build(scale_rows, (dtype[:, ::1], dtype[:, ::1])).ptx
    assert len(accesses(ptx, r"ld\.global\.nc\.v")) == len(accesses(ptx, r"st\.global\.v")) == 1
    assert len(accesses(ptx, rf"cvt\.rn\.{pair}")) == 4
    assert ".local" not in ptx
    assert ".f64" not in ptx


def test_a_long_local_array_stays_in_registers():
    def kernel(x, out):
        held = cuda.local.array(64, np.float32)
        memory.store(held, 0, memory.load(x, 64 * cuda.grid(1), 64))
        memory.store(out, 64 * cuda.grid(1), held)

    ptx = best_build(kernel).ptx
    assert len(accesses(ptx, r"st\.global\.v")) == 16
    assert ".local" not in ptx


def test_streaming_is_for_global_memory_alone():
    def kernel(x, out):
        shared, at = cuda.shared.array(128, np.float32), 4 * cuda.threadIdx.x
        memory.store(shared, at, memory.load(x, at, 4, streaming=True), streaming=True)
        memory.store(out, at, memory.load(shared, 124 - at, 4, streaming=True), streaming=True)

    ptx = best_build(kernel).ptx
    assert accesses(ptx, r"\w\w\.\w+\.cs") == ["ld.global.cs.v4.b32", "st.global.cs.v4.b32"]
    assert "isspacep" not in ptx


def test_a_streaming_load_stays_in_its_loop_and_behind_its_tests():
    def kernel(x, trips):
        for _ in range(trips):
            a, b, c, d = memory.load(x, 4 * cuda.threadIdx.x, 4, streaming=True)
            memory.store(x, 4 * cuda.threadIdx.x, (a * b, b + 1, c + d, d + 1))

    ptx = best_build(kernel, "void(int32[::1], int64)").ptx
    first_load = ptx.index("ld.global.cs")
    # Some branch after it goes back to a label before it.
    assert set(re.findall(r"^(\S+):", ptx[:first_load], re.MULTILINE)) & set(
        re.findall(r"bra(?:\.uni)?\s+(\S+);", ptx[first_load:])
    )


def test_an_unused_result_becomes_a_reduction():
    def kernel(x, out):
        atomic.add(x, 0, 1)
        atomic.add(x, 1, 1, "release", "system")
        atomic.add(x, 2, 1, "acquire")
        out[0] = atomic.add(x, 3, 1, scope="block")

    assert accesses(nx.compile(kernel, "void(f4[::1], f4[::1])").ptx, r"(?:red|atom)\.") == [
        "red.relaxed.gpu.global.add.f32",
        "red.release.sys.global.add.f32",
        "atom.acquire.gpu.global.add.f32",
        "atom.relaxed.cta.global.add.f32",
    ]


def test_sequential_consistency_takes_a_fence():
    def kernel(x):
        atomic.store(x, 0, atomic.load(x, 1, "seq_cst"), "seq_cst", "block")
        atomic.fence("relaxed")
        atomic.fence("acquire", "system")

    assert accesses(nx.compile(kernel, "void(i8[::1])").ptx, r"(?:fence|\w\w\.(?:acq|rel))") == [
        "fence.sc.gpu",
        "ld.acquire.gpu.global.b64",
        "fence.sc.cta",
        "st.relaxed.cta.global.b64",
        "fence.acq_rel.sys",
    ]


def everything(x, halves, counts):
    tile, at = cuda.shared.array((4, 8), np.float32), 8 * cuda.threadIdx.x
    memory.copy_async(x, tile)
    memory.wait()
    memory.store(halves, at, memory.load(tile[1], at, 8, streaming=True), streaming=True)
    atomic.add(halves, 0, atomic.max(tile, (0, 1), 2), "acq_rel", "cluster")
    atomic.add(halves, 1, 1)
    atomic.min(x, (0, 1), atomic.compare_exchange(counts, 0, 1, 2, "seq_cst", "system"), "release")
    atomic.fence(scope="cluster")


@pytest.mark.parametrize("arch", ["sm_75", "sm_80", "sm_90a", "sm_100", "sm_120"])
@pytest.mark.parametrize("debug", [False, True])
def test_all_compile_for_every_architecture(arch, debug):
    signature = types.float32[:, :], types.bfloat16[::1], types.uint64[::1]
    ptx = nx.compile(everything, signature, arch, debug=debug).ptx
    assert ("cp.async.cg" in ptx) == ("bf16x2" in ptx) == (arch != "sm_75")
    assert (".cluster" in ptx) == (arch not in ("sm_75", "sm_80"))
    assert ("red.relaxed.gpu.global.add.noftz.bf16" in ptx) == (".cluster" in ptx and not debug)


def test_line_information_and_numba_cudas_own_compiler_take_them():
    signature = types.float32[:, :], types.float16[::1], types.uint64[::1]
    assert "cp.async.cg" in nx.compile(everything, signature, "sm_80", lineinfo=True).ptx
    assert "cp.async.cg" in cuda.compile_ptx(everything, signature, cc=(8, 0))[0]


def test_the_scan_example_keeps_its_tile_in_registers():
    example = runpy.run_path(SCAN)
    signature = "void(i4[::1], i4[::1], i4[::1], i4[:, ::1])"
    ptx = nx.compile(example["scan"], signature, "sm_90").ptx
    assert len(accesses(ptx, r"(?:ld|st)\.global\.v4")) == 2 * example["PIECES"]
    assert ".local" not in ptx


def test_the_scan_example_in_the_simulator(one_core):
    assert "matches" in tools.run(sys.executable, SCAN, 33_999, NUMBA_ENABLE_CUDASIM="1")


@pytest.mark.gpu
@pytest.mark.parametrize("check", ["memcheck", "racecheck", "synccheck"])
def test_compute_sanitizer_finds_nothing(check, tmp_path):
    script = tmp_path / "transfers.py"
    script.write_text(
        """
import numpy as np
from numba import cuda
import numba_ext as nx
from numba_ext import atomic, memory

@nx.jit
def kernel(x, out, total):
    stages, count = cuda.shared.array((2, 4, 32), np.float32), cuda.shared.array(1, np.int32)
    thread = cuda.threadIdx.x
    if thread == 0:
        count[0] = 0
    memory.copy_async(x[:4], stages[0])
    for step in range(3):
        memory.wait()
        memory.copy_async(x[4 * step + 4 :, step:], stages[(step + 1) % 2])
        values = memory.load(stages[step % 2][thread % 4], 4 * (thread // 4), 4)
        memory.store(out[thread % 4], 4 * (thread // 4), values)
        atomic.add(count, 0, 1, scope="block")
    memory.wait()
    atomic.max(total, 0, count[0] + memory.load(x[9], thread, 4)[3], "acq_rel")

for threads in (1, 33, 256):
    total = np.zeros(1, np.float32)
    kernel[1, threads](np.zeros((10, 28), np.float32), np.zeros((4, 30), np.float32), total)
    assert total[0] == 3 * threads
print("finished")
"""
    )
    sanitizer = find_nvidia_binary_utility("compute-sanitizer")
    options = "--tool", check, "--error-exitcode=1", "--report-api-errors=no"
    output = tools.run("timeout", 120, sanitizer, *options, sys.executable, script)
    assert "finished" in output
    assert re.search(r"SUMMARY: 0 (hazards|errors)", output)
