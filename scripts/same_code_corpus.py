"""Kernels that use every feature, for same_code.py. Any revision can run it: all is public API.

    python same_code_corpus.py TREE OUTPUT [NAME ...]

A case yields a label, with either the result of `nx.compile`, PTX, or kernels to export.
"""

import math
import operator
import re
import runpy
import sys
import warnings
from pathlib import Path

import numpy as np
from numba import cuda, from_dtype
from numba.cuda import extending, types

import numba_ext as nx
from numba_ext import block, cluster, mathdx, warp

ROOT = Path(__file__).absolute().parents[1]
sys.path.append(str(ROOT / "tests/support"))

import block_math  # noqa: E402
import debugged_kernels  # noqa: E402
import device_code  # noqa: E402
import exported_kernels  # noqa: E402

FLOATS = "void(float32[::1])"
MODES = {
    "default": {},
    "no_lto": {"lto": False},
    "debug": {"debug": True},
    "lineinfo": {"lineinfo": True},
}
OPTIONS = {
    **MODES,
    "unoptimised": {"opt": False},
    "fastmath": {"fastmath": True},
    "no_fma": {"fma": False},
    "registers": {"max_registers": 32},
    "bounds": {"launch_bounds": (256, 2)},
    "bounds_no_lto": {"launch_bounds": 1024, "lto": False},
    "cached": {"cache": True},
    "sm_75": {"arch": "sm_75"},
    "sm_90a": {"arch": "sm_90a"},
    "sm_120": {"arch": "sm_120"},
}
CASES = []


def case(function):
    CASES.append(function)
    return function


def in_modes(label, kernel, signature, modes=MODES):
    for mode, options in modes.items():
        yield f"{label}-{mode}", nx.compile(kernel, signature, **options)


def as_plain_kernel(kernel, signature):
    """Without what shows the order of its modules, which numba-cuda keeps in a set."""
    ptx, _ = cuda.compile_ptx(kernel, signature, cc=(8, 0))
    return re.sub(r"(?m)^(\.common|//).*\n|\$\d+", "", ptx)


@case
def options():
    halve = nx.jit(lambda x: x / 2, device=True)
    double = extending.register_jitable(lambda x: 2 * x)

    def kernel(x):
        i = cuda.grid(1)
        for k in range(x.size // 3):
            x[i] += halve(x[k]) * math.sqrt(x[i]) + double(x[-k])
        cuda.atomic.max(x, 0, x.reshape(2, -1)[1, 0])
        print(i)

    yield from in_modes("kernel", kernel, FLOATS, OPTIONS)


@case
def parameters():
    for name, (kernel, signature) in exported_kernels.KERNELS.items():
        yield name, nx.compile(kernel, signature)


@case
def primitives():
    add = nx.inline_ptx("add.s32 %0, %1, 7;", "int32(int32)")

    def kernel(x, mask):
        v = x[cuda.grid(1)]
        x[0] = warp.shfl(v, 3) + warp.shfl_up((v, mask), 1, mask)[0] + warp.shfl_down(v, 2, width=8)
        x[1] = warp.shfl_xor(np.complex128(v), 1).real + add(mask)
        x[2] = warp.all(v) + warp.any(v > 1) + warp.eq(v, mask) + warp.match_all(v)
        x[3] = warp.popc(warp.ballot(v)) + warp.first(warp.match_any(v)) + warp.rank(mask)
        mine = cuda.shared.array(4, np.float32)
        mine[cluster.rank()] = cluster.size()
        cluster.sync()
        x[4] = cluster.map_shared(mine, 1)[0]

    signature = "void(float32[::1], int64)"
    yield from in_modes("kernel", kernel, signature, {**MODES, "sm_75": OPTIONS["sm_75"]})
    yield "plain", as_plain_kernel(kernel, signature)


@case
def collectives():
    later = nx.jit(lambda a, b: b if b != 0 else a, device=True)

    def across_a_warp(x, mask):
        v = x[cuda.grid(1)]
        x[0], x[1], x[2] = warp.sum(v), warp.min(v, mask), warp.max((v, mask), width=16)[0]
        x[3], x[4] = warp.inclusive_scan(v), warp.exclusive_scan(v, operator.mul, 1, mask)

    def across_a_block(x, mask):
        v = x[cuda.grid(1)]
        x[0], x[1], x[2] = block.sum(v), block.min(v), block.max(v)
        x[3], x[4] = block.inclusive_scan(v), block.exclusive_scan(v, max, 1)

    def with_an_operator(x):
        x[0] = warp.reduce(x[1], later) + block.reduce(x[2], later)

    for kernel in (across_a_warp, across_a_block):
        for name in ("int32", "uint64", "float16", "bfloat16", "float32", "float64"):
            signature = getattr(types, name)[::1], types.int64
            yield f"{kernel.__name__}-{name}", nx.compile(kernel, signature)
    yield from in_modes("operator", with_an_operator, FLOATS, {**MODES, "sm_75": OPTIONS["sm_75"]})
    yield "plain", as_plain_kernel(across_a_warp, "void(float32[::1], int64)")


@case
def formats():
    for form in (*device_code.BUILDS, "source"):
        # A fixed name, since the folder differs from run to run.
        library = nx.Library.from_bytes(device_code.built(form).read_bytes(), name=form)
        if form != "debug_cubin":  # It records that folder.
            modes = {name: MODES[name] for name in ("default", "no_lto")}
            yield from in_modes(form, device_code.calling(library), device_code.SIGNATURE, modes)
    packed = nx.Library.from_source(device_code.SOURCE).to_fatbin(["sm_80", "sm_90"])
    yield "packed", nx.compile(device_code.calling(nx.Library.from_bytes(packed)), "f4[:], f4[:]")


SOURCE = """
struct Span { float low, high; };
template <class T> __device__ __noinline__ T scaled(T x) { return FACTOR * x; }
extern "C" __device__ Span NAME(Span span, const float *by) {
    return {span.low - scaled(*by), span.high + *by};
}
"""


@case
def cxx():
    two, three = (
        nx.Library.from_source(SOURCE, defines={"FACTOR": n, "NAME": f"widen{n}"}) for n in (2, 3)
    )
    spans = "UniTuple(float32, 2)(UniTuple(float32, 2), CPointer(float32))"
    widen, scaled = two.declare("widen2", spans), three.declare("scaled")
    compiled = nx.Library.from_bytes(two.to_ltoir("sm_80")).declare("widen2", spans)
    text = cuda.CUSource('extern "C" __device__ int f(float *y, float x) { *y = -x; return 0; }')
    negate = cuda.declare_device("f", "float32(float32)", link=text)

    def sources(x):
        x[0] = widen((x[1], x[2]), x)[1] + scaled(x[3]) + negate(x[4])

    def structs(x):
        x[0] = compiled((x[1], x[2]), x)[0]

    yield from in_modes("sources", sources, FLOATS, {**MODES, "bounds": OPTIONS["bounds_no_lto"]})
    yield from in_modes("structs", structs, FLOATS)
    sort_rows = runpy.run_path(ROOT / "examples/block_sort.py")["sort_rows"]
    yield "cub", nx.compile(sort_rows, "void(float32[:, ::1])")
    yield "export", {"sources": (sources, FLOATS), "sort": (sort_rows, "void(float32[:, ::1])")}


@case
def device_functions():
    halve = nx.jit(lambda x: x / 2, device=True)
    triple = nx.Library.from_source(device_code.SOURCE).declare("triple", "float32(float32)")

    def helper(x):
        return halve(triple(x)) + warp.sum(x)

    yield from in_modes("alone", helper, "float32(float32)")
    inputs = [nx.compile(helper, "float32(float32)").ltoir, device_code.SOURCE.encode()]
    linked = cuda.declare_device("helper", "float32(float32)", abi="c")
    yield "linked", nx.compile(device_code.row_sums_with(linked), "f4[:], f4[:]", link=inputs)


@case
def debugging():
    kernels, out = debugged_kernels, types.float64[:, ::1]
    spaces = "void(float32[::1], float64[:, ::1], int32[::1], int64, boolean, float64[::1])"
    yield "spaces", nx.compile(kernels.spaces, spaces)
    values = from_dtype(kernels.POINT)[::1], types.float16[::1], out
    yield "values", nx.compile(kernels.values, values)
    yield "frames", nx.compile(kernels.frames, "void(int64, int64[::1])")
    for kernel in (kernels.branching, kernels.diverging, kernels.clustered):
        yield kernel.__name__, nx.compile(kernel, "void(int64[::1])")
    yield "linked", nx.compile(kernels.linking(nx.Library.from_source(kernels.SOURCE)), FLOATS)
    scope = {}
    exec(compile("def odd_path(x):\n    x[0] = 1", '/a "b"/dé\\jà.py', "exec"), scope)
    yield from in_modes("odd_path", scope["odd_path"], FLOATS)


@case
def exports():
    yield "all", exported_kernels.KERNELS
    forms = ("ptx", "cubin_fatbin", "lto_fatbin")
    libraries = {x: nx.Library.from_bytes(device_code.built(x).read_bytes(), name=x) for x in forms}
    for form, library in libraries.items():
        yield form, {"sums": (device_code.calling(library), device_code.SIGNATURE)}


@case
def block_routines():
    fft, cholesky = mathdx.FFT(64, "complex64", block_dim=32), mathdx.Cholesky(8, "float32")
    transform = block_math.transform_with(fft), (types.complex64[:, ::1],) * 3
    multiply = block_math.multiply_with(mathdx.Matmul(8, 8, 8, "float32"))
    room = nx.jit(lambda: cuda.shared.array(0, np.float32).size, device=True)

    def crowded(a):
        mine = cuda.shared.array(12 * 1024, np.float32)
        mine[cuda.threadIdx.x] = cholesky.factor(a) + cuda.shared.array(0, np.int8).size
        a[0, 0] = mine[room()]

    def beside_it(x):
        x[0] = room()

    yield "fft", nx.compile(*transform, launch_bounds=(64, 2))
    yield "matmul", nx.compile(multiply, (*[types.float32[:, :, ::1]] * 3, *[types.float32] * 2))
    modes = {name: MODES[name] for name in ("default", "no_lto", "debug")}
    yield from in_modes("crowded", crowded, "void(float32[:, :])", modes)
    yield "beside_it", nx.compile(beside_it, FLOATS)
    yield "plain", as_plain_kernel(*transform)
    yield "export", {"transform": transform, "crowded": (crowded, "void(float32[:, :])")}


def write(path, made):
    if isinstance(made, dict):
        nx.export(made, path, arch=["sm_80", "sm_90"])
    elif isinstance(made, str):
        path.with_suffix(".ptx").write_text(made)
    else:
        path.with_suffix(".ptx").write_text(made.ptx)
        path.with_suffix(".cubin").write_bytes(made.cubin)
        path.with_suffix(".txt").write_text(f"{made.name}\n{made.parameters}\n")


def main(tree, output, *names):
    assert Path(nx.__file__).is_relative_to(tree), f"{nx.__file__} is not from {tree}"
    warnings.simplefilter("ignore")
    # A record's part in a symbol is Numba's count of types so far, which any import can change.
    types.Record.mangling_args = property(lambda record: ("Record", (record.size,)))
    for each in CASES:
        if not names or any(name in each.__name__ for name in names):
            folder = Path(output, each.__name__)
            folder.mkdir(parents=True)
            for label, made in each():
                write(folder / label, made)


if __name__ == "__main__":
    main(*sys.argv[1:])
