"""What the real cuda-gdb prints. Each stop is in the second warp of the second block."""

import os
import re
import subprocess
import sys
from pathlib import Path

import debugged_kernels as kernels
import debugger
import pytest
import tools
from cuda.pathfinder import find_nvidia_binary_utility

# A test may wait for every other one.
pytestmark = [pytest.mark.gpu, pytest.mark.timeout(300)]

SCRIPT = Path(kernels.__file__)
HERE = "if blockIdx.x == 1 && threadIdx.x == 33"


def at(mark):
    return debugger.marked_line(SCRIPT, mark)


def go_to(mark, command="continue", first=""):
    return [(f"tbreak {at(mark)} {HERE}", "…"), (command, f"{first}…{at(mark)}\n…# {mark}")]


def array(values, shape, dtype, space):
    return f"array({values}, shape={shape}, dtype={dtype}, space={space})"


def plain_cuda_gdb():
    return ["cuda-gdb", "-x", tools.run(*debugger.DEBUG, "--extension").strip()]


def test_arrays_in_every_space():
    whole = array("[0., 1., 2., 3., 4., 5., 6., 7.]", (8,), "float32", "global")
    scratch = array("[33, 34, 35]", (3,), "int16", "local")
    table = array("[10, 20, 30, 40]", (4,), "int32", "constant")
    big = array("[   0,    1,    2, ..., 4997, 4998, 4999]", (5000,), "int32", "global")
    # a[0], tile[0, 0], dynamic[1], scratch[0], table[1], column[0] and either[0].
    total = 1000 + 3 - 1 + 0 + 20 + 9 + 132
    dialogue = [
        (f"tbreak spaces {HERE}", "…"),
        ("run", f"…spaces<<<(2,1,1),(64,1,1)>>> (a=float32[8] in global, …{at('ENTRY')}…"),
        ("print n", "42"),
        ("print flag", "True"),
        ("print a", whole),
        ("print t", "<unbound>"),
        ("print tile", "<unbound>"),
        ("pyprint t + 1", "UnboundLocalError: t has not been assigned"),
        *go_to("FILLED"),
        ("print t", "33"),
        ("print/x t", "0x21"),
        ("print k", "2"),
        ("print never", "<unbound>"),
        ("print a", array("[5., 6., 7.]", (3,), "float32", "global")),
        ("print alias", whole),
        ("print column", array("[9., 5., 1.]", (3,), "float64", "global")),
        (
            "print tile",
            "array([[100., 101.,…163.]],\n      shape=(2, 32), dtype=float32, space=shared)",
        ),
        ("print dynamic", "array([  0,  -1,…-63],\n      shape=(64,), dtype=int32, space=shared)"),
        ("print scratch", scratch),
        ("print table", table),
        ("print both", f"({scratch}, {table})"),
        ("print big", big),
        ("print tile$storage[33]", "133.0"),
        ("print TABLE$storage", "{10, 20, 30, 40}"),
        ("print a[1]", "6.0"),
        ("print column[-1]", "1.0"),
        ("print a[3]", "…index 3 is out of bounds for axis 0 with size 3…"),
        ("print matrix[1, 2]", "…Use `pyprint a[i, j]`…"),
        ("print $at(matrix, 1, k)", "6.0"),
        ("pyprint matrix[1, 2]", "6.0"),
        ("pyprint matrix[1:, -1]", array("[ 7., 11.]", (2,), "float64", "global")),
        ("pyprint tile[1, 2:8:3]", array("[134., 137.]", (2,), "float32", "shared")),
        ("pyprint matrix[1, 4]", "IndexError: index 4 is out of bounds for axis 1 with size 4"),
        ("pyprint sum(table[i] for i in range(k)) + cuda.blockIdx.x", "31"),
        ("pyprint y1", "NameError: spaces has no variable 'y1'"),
        ("lanes t // 16", "*  0-15  2\n  16-31  3"),
        ("lanes either", "      0  float32[8] in global\n*     1  float32[32] in shared\n…"),
        ("lanes a[t - 32]", "      0  5.0\n*     1  6.0\n      2  7.0\n      3  <IndexError: …"),
        ("set var a.data[0] = 1000", ""),
        ("set var $at(tile, 0, 0) = 3", ""),
        ("set var scratch[0] = 0", ""),
        ("set var n = 77", ""),
        ("set var flag = 0", ""),
        *go_to("END"),
        ("print total", f"{total}.0"),
        ("print big", big),
        ("continue", f"result: {total + 77 + 10}.0 1000.0…exited normally]"),
    ]
    debugger.check(dialogue, SCRIPT, "spaces")


def test_values_of_every_type():
    listing = f"""i = 97
mixed = (7, 2.5, 9)
point = record(tag=4, x=1.25, near=[5, 6])
z = (97-0.5j)
half = 0.1
brain = 1.5
small = -3
tenth = 0.1
pair = Pair(low=97, high=2.0)
colour = Colour.GREEN
nothing = None
maybe = None
changing = 5
total = 0
huge = {2**60 + 97}
count = 5
k = <unbound>"""
    dialogue = [
        *go_to("BEFORE", "run"),
        ("info locals", listing),
        ("print halves", array("[0.5, 0.1]", (2,), "float16", "global")),
        ("pyprint points[0].near[1] + point['tag'] + pair.low", "104"),
        ("lanes maybe", "      0  96\n*     1  None\n      2  98\n…"),
        ("set var count = 3", ""),
        ("set var total = 100", ""),
        ("set var mixed.f0 = 17", ""),
        ("set var changing.as_int8 = 6", ""),
        ("print total", "100"),
        *go_to("AFTER"),
        ("print changing", "(6+1j)"),
        ("print total", "101.5"),
        ("print total * 2 > k", "true"),
        ("print k", "2"),
        ("set var half = 2", ""),
        ("set var z.real = 0", ""),
        ("continue", f"result: 24.1000…{1 + 101.5 + 1.25 + 2} 7.5…"),
    ]
    debugger.check(dialogue, SCRIPT, "values")


def test_frames_and_lanes():
    in_inner = f"inner (row=int64[4] in shared, k=0) at {at('INNER')}"
    in_outer = f"outer (grid=int64[2, 4] in shared, k=0) at {at('OUTER')}"
    in_kernel = (
        f"frames<<<(2,1,1),(64,1,1)>>> (divisor=3, out=int64[128] in global) at {at('CALL')}"
    )
    diverged = f"(diverged at {SCRIPT.name}:…)"
    dialogue = [
        (f"tbreak inner {HERE}", "…"),
        ("run", f"…{in_inner}…"),
        ("backtrace", f"#0  {in_inner}\n#1  … in {in_outer}\n#2  … in {in_kernel}"),
        ("print row", array("[1, 3, 5, 7]", (4,), "int64", "shared")),
        ("x/i $pc", "=> 0x… <…inner…>:\t…R…"),
        ("up", f"#1  … in {in_outer}…"),
        ("info locals", "doubled = <unbound>"),
        ("up", f"#2  … in {in_kernel}…"),
        ("lanes i // 16", "*  0-15  6\n  16-31  7"),
        ("print i", "97"),
        ("frame 0", "…"),
        ("set var k = 3", ""),
        ("finish", f"…{in_outer}\n…# OUTER"),
        ("next", "…return doubled + 1"),
        ("print doubled", "14"),
        ("finish", f"…{in_kernel}\n…# CALL"),
        ("print i", "97"),
        ("next", "…# RETURNED"),
        ("print i", "97"),
        ("print out[97]", "15"),
        # Python puts this line in both branches.
        (f"tbreak {at('TWICE')} if i == 96", "…"),
        ("continue", "result: 47.0…# TWICE"),
        (f"tbreak {at('TWICE')} if i == 97", "…"),
        ("continue", "…# TWICE"),
        ("info args", "i = 97"),
        *go_to("FEW"),
        ("lanes i // 64", f"*   0-3  1\n   4-27  1  {diverged}\n  28-31  …"),
        ("step", "inner (row=…# INNER"),
        ("lanes k", f"*   0-3  0\n   4-27  <not in inner>  {diverged}\n  28-31  …"),
        ("continue", "…exited normally]"),
    ]
    debugger.check(dialogue, SCRIPT, "frames", "branching", "diverging")


def test_linked_code_and_clusters(tmp_path):
    source = tmp_path / "weigh.cu"
    source.write_text(kernels.SOURCE)
    inlined = tmp_path / "inlined.cu"
    inlined.write_text(
        "__device__ __forceinline__ float more(float value) {\n    return value + 1;\n}\n"
        "__device__ float weigh(float value, int) { return more(value); }\n"
    )
    ltoir = tools.nvcc(kernels.SOURCE, tmp_path / "lto.bin", "-arch=sm_75", "-dlto", "-ltoir")
    dialogue = [
        *go_to("LINKED", "run"),
        (
            "step",
            "…thread (33,0,0)…weigh (value=97, times=3) at …\n2\t    float weighted = …",
        ),
        ("next", "3\t    return weighted + 1;"),
        ("info locals", "weighted = 291"),
        ("lanes (int) value / 16", "*  0-15  6\n  16-31  7"),
        ("backtrace", "#0  …weigh (…weigh.cu:3\n#6  …linked…(out=float32[128] in global) at …"),
        ("up", "…linked<<<…# LINKED"),
        ("print x", "97.0"),
        ("down", "…#0  weigh (…"),
        ("finish", "…linked<<<…# LINKED"),
        ("next", "…# WEIGHED"),
        ("print y", "292.0"),
        *go_to("MAPPED", first="result: 292.0"),
        ("print mine", array("[1, 7]", (2,), "int32", "shared")),
        ("print theirs", array("[0, 7]", (2,), "int32", "shared (of another block)")),
        *go_to("LINKED", first="result: 0.0"),
        ("set var x = 2", ""),
        ("next", "…# WEIGHED"),
        ("print y", "7.0"),
        (f"tbreak inlined.cu:2 {HERE}", "…"),
        ("continue", "result: 7.0…inlined.cu:2…"),
        ("frame function linked", "…"),
        ("print x", "<cuda-gdb misreads this frame from inside inlined C++; `finish` that first>"),
        ("continue", "result: 98.0…"),
    ]
    runs = f"linked:{source}", "clustered", f"linked:{ltoir}", f"linked:{inlined}"
    debugger.check(dialogue, SCRIPT, *runs)


def test_the_debug_option_is_enough_under_plain_cuda_gdb():
    dialogue = [
        ("set breakpoint pending on", ""),
        (f"tbreak inner {HERE}", "…"),
        ("run", f"…inner (row=int64[4] in shared, k=0) at {at('INNER')}…"),
        ("print row", array("[1, 3, 5, 7]", (4,), "int64", "shared")),
        ("up 2", f"#2  … in frames<<<…(divisor=3, out=int64[128] in global) at {at('CALL')}…"),
        ("print i", "97"),
        ("continue", "result: …exited normally]"),
    ]
    debugger.check(dialogue, "--args", sys.executable, SCRIPT, "frames", start=plain_cuda_gdb())


def test_the_transcript_in_the_docs():
    page = (tools.ROOT / "docs" / "debugging.md").read_text()
    transcript = re.search(r"```text\n\$ numba-ext debug (\S+)\n(.*?)```", page, re.DOTALL)
    turns = (each.partition("\n") for each in transcript[2].split("(cuda-gdb) ")[1:])
    dialogue = [(command, f"…{printed.rstrip()}…") for command, _, printed in turns]
    assert len(dialogue) > 5
    debugger.check(dialogue, transcript[1], cwd=tools.ROOT / "examples" / "debugging")


CRASH = """import numpy as np
from numba import cuda
@cuda.jit(lineinfo=True)
def overrun(a, far):
    tile = cuda.shared.array(2, np.float32)
    tile[cuda.threadIdx.x] = a[cuda.threadIdx.x] / 0
    a[far] = tile[0]
    cuda.syncthreads()
overrun[1, 2](cuda.to_device(np.array([1, -2], np.float32)), 2**40)
cuda.synchronize()
"""


def crash(script, *tool, **settings):
    script.write_text(CRASH)
    environment = {**os.environ, "NUMBA_EXT_INSTALL": "1", **settings}
    with debugger.alone():
        result = subprocess.run(
            [*tool, sys.executable, script], env=environment, capture_output=True, text=True
        )
    assert result.returncode, result.stdout
    return result.stdout


def test_a_core_dump_of_an_unedited_script(tmp_path):
    core = tmp_path / "gpu.core"
    settings = {"CUDA_ENABLE_COREDUMP_ON_EXCEPTION": "1", "CUDA_COREDUMP_FILE": str(core)}
    crash(tmp_path / "größe.py", NUMBA_EXT_DEBUG="1", **settings)
    dialogue = [
        (f"target cudacore {core}", "…Illegal Address…overrun…größe.py:7…"),
        ("print far", str(2**40)),
        ("print tile", array("[ inf, -inf]", (2,), "float32", "shared")),
        ("pyprint a[::-1]", array("[-2.,  1.]", (2,), "float32", "global")),
        ("list 7,7", "7\t    a[far] = tile[0]"),
    ]
    debugger.check(dialogue, start=plain_cuda_gdb())


def test_compute_sanitizer_names_the_line(tmp_path):
    report = crash(tmp_path / "größe.py", find_nvidia_binary_utility("compute-sanitizer"))
    assert re.search(
        r"Invalid __global__ write of size 4.*\n.* at .*overrun.*größe\.py:7\n", report
    )


SCATTER = """\
import torch
from numba import cuda

@cuda.jit
def scatter(index, out):
    t = cuda.threadIdx.x
    tile = cuda.shared.array((3, 5), "int32")
    tile[0, t % 5] = t % 5
    cuda.syncthreads()
    out[index[t]] += 1

index = torch.arange(64, device="cuda")
index[41] = 2**40
try:
    scatter[1, 64](index, torch.zeros(8, 8, device="cuda").flatten())
    torch.cuda.synchronize()
except IndexError as error:
    print("Python has", error)
"""


def test_a_bad_index_in_one_lane_of_a_pytorch_script(tmp_path):
    pytest.importorskip("torch")
    script = tmp_path / "scatter.py"
    script.write_text(SCATTER)
    message = (
        f"scatter.py:10, in scatter: index {2**40} is out of bounds for axis 0 of 'out' with "
        "size 64 (block (0, 0, 0), thread (41, 0, 0))"
    )
    dialogue = [
        ("run", "…the thread in focus may be innocent…"),
        ("info locals", "t = …\ntile = int32[3, 5] in shared: 0, 1, 2, 3, ..."),
        (
            "info args",
            "index = int64[64] in global: 0, 1, 2, 3, ...\nout = float32[64] in global: …",
        ),
        ("print tile", "array([[…]],\n…shape=(3, 5), dtype=int32, space=shared)"),
        ("kill", "…"),
        ("set environment NUMBA_EXT_BOUNDSCHECK=1", ""),
        ("run", f"…IndexError: {message}…"),
        ("print t", "41"),
        ("frame", "…scatter.py:10\n…"),
        ("continue", f"…Python has {message}…exited normally]"),
    ]
    printed = debugger.check(dialogue, script)
    assert "Cuda Driver error" not in "".join(printed)
