"""What the intrinsics compile to, and what they refuse. No GPU is needed."""

import operator
import re
import sys

import numpy as np
import pytest
import tools
from cuda.pathfinder import find_nvidia_binary_utility
from numba import cuda
from numba.core.errors import TypingError
from numba.cuda import types

import numba_ext as nx
from numba_ext import block, cluster, warp


def instructions(function, signature, **options):
    ptx = nx.compile(function, signature, **options).ptx
    return re.findall(r"\b(shfl|redux|bra|call)\b", ptx)


def total(x):
    x[0] = warp.sum(x[cuda.laneid])


@pytest.mark.parametrize(
    ("dtype", "arch", "expected"),
    [
        ("int32", "sm_80", ["redux"]),
        ("int32", "sm_75", ["shfl"] * 5),
        ("uint8", "sm_90", ["redux"]),
        ("int64", "sm_90", ["redux"] * 3),
        ("float32", "sm_90", ["shfl"] * 5),
        ("float64", "sm_120", ["shfl"] * 10),
    ],
)
def test_a_full_warp_sum_is_straight_line_code(dtype, arch, expected):
    assert instructions(total, f"void({dtype}[::1])", arch=arch) == expected


def test_a_constant_width_drops_rounds():
    def scan(x):
        x[0] = warp.inclusive_scan(x[cuda.laneid], width=4)

    assert instructions(scan, "void(int32[::1])") == ["shfl"] * 2


def everything(x, mask):
    v = x[cuda.laneid]
    x[0], x[1] = warp.shfl_up((v, (v, mask)), 1)[0], warp.max(v, mask)
    x[2], x[3] = warp.exclusive_scan(v, operator.mul, 1), block.sum(v)
    if warp.eq(v) and warp.match_all(v) and warp.rank(warp.match_any(v)):
        x[4] = cluster.map_shared(x, cluster.rank())[cluster.size()]
    cluster.sync()


@pytest.mark.parametrize("arch", ["sm_75", "sm_80", "sm_90a", "sm_100", "sm_120"])
@pytest.mark.parametrize("debug", [False, True])
@pytest.mark.parametrize("dtype", [types.int32, types.bfloat16], ids=str)
def test_all_compile_for_every_architecture(arch, debug, dtype):
    ptx = nx.compile(everything, (dtype[::1], types.int16), arch, debug=debug).ptx
    assert ("redux" in ptx) == (arch != "sm_75")
    assert ("mapa" in ptx) == (arch not in ("sm_75", "sm_80"))


def test_numba_cudas_own_compiler_takes_them():
    ptx, _ = cuda.compile(lambda x: warp.sum(x), "int32(int32)", cc=(8, 0))
    assert "redux.sync.add.s32" in ptx


THREE = np.int64(3)


@cuda.jit(device=True)
def averaging(a, b):
    return a[0] + b[0], (a[1] + b[1]) / 2


@cuda.jit(device=True)
def first_only(a, b):
    return a[0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: warp.shfl(x, 0), r"warp.shfl: 'value' must be a number or a tuple"),
        (lambda x: warp.match_any((1, "a")), r"'value' must be"),
        (lambda x: warp.shfl(1, x[0]), r"'lane' must be an integer, got float32"),
        (lambda x: warp.shfl_down(1, 1.0), r"'delta' must be an integer"),
        (lambda x: warp.shfl_xor(1, True), r"'lane_mask' must be an integer"),
        (lambda x: warp.ballot(1, mask=x[0]), r"'mask' must be an integer"),
        (lambda x: warp.popc(x[0]), r"'mask' must be an integer"),
        (lambda x: warp.any(x), r"'predicate' must be a number"),
        (lambda x: warp.shfl(1, 0, width=12), r"'width' must be a power of two up to 32, got 12"),
        (lambda x: warp.sum(1, width=64), r"'width' must be a power of two"),
        (lambda x: warp.sum(1, width=0), r"'width' must be a power of two"),
        (lambda x: warp.reduce(x[0], operator.xor), r"'op' is bitwise"),
        (lambda x: block.reduce(x[0], 3), r"block.reduce: 'op' must be an operator"),
        (lambda x: warp.reduce((1, 2), first_only), r"'op' returns int64"),
        (lambda x: warp.exclusive_scan(1, initial=0.5), r"'initial' is float64, expected int64"),
        (lambda x: warp.reduce((1, 0), averaging), r"'op' returns .*float64.*, expected"),
        (lambda x: warp.exclusive_scan(np.int32(1), min, 2**62), r"outside int32's range"),
        (lambda x: warp.shfl(1, 0, width=THREE), r"'width' must be a power of two up to 32, got 3"),
        (lambda x: warp.sum(), r"missing a required argument: 'value'"),
        (lambda x: cluster.map_shared(1, 0), r"'array' must be an array"),
    ],
)
def test_wrong_arguments_are_named(call, message):
    with pytest.raises(TypingError, match=message):
        nx.compile(call, (types.float32[::1],), device=True)


def test_calling_from_the_host_is_an_error():
    with pytest.raises(TypeError, match="call it from a kernel"):
        warp.sum(1)


@pytest.mark.gpu
@pytest.mark.parametrize("check", ["racecheck", "synccheck"])
def test_compute_sanitizer_finds_nothing_in_block_collectives(check, tmp_path):
    script = tmp_path / "collectives.py"
    script.write_text(
        """
import numpy as np
from numba import cuda
import numba_ext as nx
from numba_ext import block

@nx.jit
def kernel(out):
    value = np.int32(cuda.threadIdx.x)
    for _ in range(3):
        a, b = block.sum(value), block.sum(value)
        c, d = block.inclusive_scan(a * 0.5), block.exclusive_scan(value)
        value = np.int32((block.max((c, d))[1] + b) & 7)
    out[0] = value

for threads in (1, 33, 100, 256, 1024):
    kernel[2, threads](np.zeros(1))
print("finished")
"""
    )
    sanitizer = find_nvidia_binary_utility("compute-sanitizer")
    output = tools.run(sanitizer, "--tool", check, "--error-exitcode=1", sys.executable, script)
    assert "finished" in output
    assert re.search(r"SUMMARY: 0 (hazards|errors)", output)


@pytest.mark.parametrize(
    "compile", ["nx.compile({}).ptx", "cuda.compile_ptx({}, cc=(9, 0), device=True)[0]"]
)
def test_a_kernel_may_be_the_first_to_name_a_module(compile):
    script = f"""
        from types import SimpleNamespace
        import numba_ext as nx
        from numba import cuda
        cuda.dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=(9, 0))
        for function in (lambda x: nx.warp.sum(x), lambda x: nx.block.max(x)):
            print("shfl" in {compile.format("function, 'f8(f8)'")})
    """
    assert tools.python(script).split() == ["True", "True"]
