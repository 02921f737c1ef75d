"""Host time for one kernel launch, beside the driver's own and every peer's.

Needs a GPU, a C compiler, PyTorch, CuPy and Triton. Exits with 1 if a target is missed.
"""

import ctypes
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
import warnings
from dataclasses import dataclass, field
from pathlib import Path

import cupy
import numpy as np
import torch
import triton
import triton.language as tl
from cuda import pathfinder
from cuda.bindings import driver
from cuda.core import Device, LaunchConfig, ObjectCode
from numba import cuda

import numba_ext as nx

GRID, BLOCK = 4, 256
SIZE = GRID * BLOCK
ROUNDS = 41
LAUNCHES = 400  # A longer batch can fill the driver's queue, and would then time the GPU.
PLAIN_TARGET = 1.25
TARGETS = {"Numba": 1.3, "PyTorch": 1.3, "CuPy": 1.5}
HEADER_TARGET = 1.05
VECTOR = cuda.float32[::1]


def add(a, b, c):
    i = cuda.grid(1)
    if i < c.size:
        c[i] = a[i] + b[i]


def add_within(a, b, c, size: nx.Constant):
    i = cuda.grid(1)
    if i < size:
        c[i] = a[i] + b[i]


@triton.jit
def triton_add(a, b, c, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(c + i, tl.load(a + i) + tl.load(b + i))


RAW_ADD = """extern "C" __global__ void add(const float *a, const float *b, float *c) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    c[i] = a[i] + b[i];
}"""


def idle_function(count):
    scope = {}
    exec(f"def idle({', '.join(f'p{n}' for n in range(count))}): pass", scope)
    return scope["idle"]


@dataclass
class Route:
    name: str
    run_batch: object
    floors: tuple = ()
    target: float | None = None
    samples: list = field(default_factory=list)
    ratios: list = field(default_factory=list)
    """For each batch, its time over that of each floor's batch just before it."""

    def sample(self):
        floors = [floor.sample() for floor in self.floors]
        count = LAUNCHES // 4 if self.name.startswith(("numba-cuda", "Python")) else LAUNCHES
        self.samples.append(self.run_batch(count) / count * 1e6)
        cuda.synchronize()
        self.ratios.append([self.samples[-1] / floor for floor in floors])
        return self.samples[-1]

    @property
    def micros(self):
        return statistics.median(self.samples)

    @property
    def ratio(self):
        return np.median(self.ratios, axis=0).max()


def build_floor_loop():
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("floor.c"), f"{folder}/floor.so"
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", library], check=True)
        loop = ctypes.CDLL(library).launch_many
    loop.argtypes = [ctypes.c_void_p] * 5 + [ctypes.c_uint] * 3
    return loop


def floor_routes(loop, name, function, signature, array, stream=None, handle=None):
    """The same kernel from C, by both of the driver's ways to pass parameters."""
    compiled = nx.compile(function, signature, arch=f"sm_{Device().arch}")
    kernel = ObjectCode.from_cubin(compiled.cubin).get_kernel(compiled.name)
    handle = handle or int(driver.cuKernelGetFunction(kernel.handle)[1])
    fields = [each for parameter in compiled.parameters for each in parameter.fields]
    known = {"size": SIZE, "itemsize": 4, "data": array.data_ptr(), "shape[0]": SIZE}
    buffer = np.array([known.get(f.name.partition(".")[2], 0) for f in fields], np.uint64)
    pointers = np.array([buffer.ctypes.data + each.offset for each in fields] + [0], np.uint64)
    size = np.array([buffer.nbytes], np.uint64)
    extra = np.array([1, buffer.ctypes.data, 2, size.ctypes.data, 0], np.uint64)
    launch = ctypes.CDLL("libcuda.so.1").cuLaunchKernel

    def route(how, *ways):
        def run_batch(count, _alive=(kernel, buffer, pointers, size, extra)):
            start = time.perf_counter()
            error = loop(launch, handle, stream, *ways, GRID, BLOCK, count)
            elapsed = time.perf_counter() - start
            assert error == 0, error
            return elapsed

        return Route(f"floor, {name}, {how}", run_batch)

    return (
        route("by pointers", pointers.ctypes.data, None),
        route("by buffer", None, extra.ctypes.data if fields else None),
    )


def header_routes(loop, array):
    """Through an exported header, from C, and its own kernel by the driver's bare call."""
    with tempfile.TemporaryDirectory() as folder:
        nx.export({"add": (add, (VECTOR,) * 3)}, folder, arch=f"sm_{Device().arch}")
        sources = Path(__file__).with_name("through_header.c"), f"{folder}/kernels.c"
        includes = f"-I{folder}", f"-I{pathfinder.find_nvidia_header_directory('cudart')}"
        command = ["cc", "-O2", "-shared", "-fPIC", *includes, *sources, "-l:libcuda.so.1"]
        subprocess.run([*command, "-o", f"{folder}/header.so"], check=True)
        library = ctypes.CDLL(f"{folder}/header.so")
    library.load.restype = ctypes.c_void_p
    library.launch_many.argtypes = [ctypes.c_void_p] + [ctypes.c_uint] * 3
    function = library.load()
    assert function

    def run_batch(count):
        start = time.perf_counter()
        error = library.launch_many(array.data_ptr(), GRID, BLOCK, count)
        elapsed = time.perf_counter() - start
        assert error == 0, error
        return elapsed

    floors = floor_routes(loop, "exported", add, (VECTOR,) * 3, array, handle=function)
    return [Route("C, through an exported header", run_batch, floors, HEADER_TARGET)]


def python_route(name, statement, floors, target=None, within=None, **names):
    """Times the whole statement, with `names` as its local variables."""
    setup = "; ".join(f"{each} = names[{each!r}]" for each in names)
    timer = timeit.Timer(statement, setup, globals={"names": names})

    def run_batch(count):
        if within is None:
            return timer.timeit(count)
        with within():
            return timer.timeit(count)

    return Route(name, run_batch, floors, target)


def make_routes():
    """Returns ours on the plain launch, the peers, and all other cases."""
    loop = build_floor_loop()
    ours, theirs = nx.jit(add), cuda.jit(add)
    data = np.arange(SIZE, dtype=np.float32)
    makers = {
        "Numba": cuda.to_device,
        "PyTorch": lambda x: torch.from_numpy(x).cuda(),
        "CuPy": cupy.asarray,
    }
    arrays = {name: {x: make(data) for x in "abc"} for name, make in makers.items()}
    scratch = makers["PyTorch"](data)
    side, cupy_side = torch.cuda.Stream(), cupy.cuda.Stream(non_blocking=True)
    streams = {
        "Numba": (cuda.stream(), None),
        "PyTorch": (side, lambda: torch.cuda.stream(side)),
        "CuPy": (cupy_side, lambda: cupy_side),
    }
    floors = floor_routes(loop, "3 arrays", add, (VECTOR,) * 3, scratch)
    plain_launch = f"kernel[{GRID}, {BLOCK}](a, b, c)"
    on_stream = f"kernel[{GRID}, {BLOCK}, stream](a, b, c)"

    plain, peers, others = [], [], []
    for library, abc in arrays.items():
        target, names = TARGETS[library], {"kernel": ours, **abc}
        plain.append(python_route(f"ours, {library}", plain_launch, floors, PLAIN_TARGET, **names))
        peers.append(
            python_route(f"numba-cuda, {library}", plain_launch, floors, kernel=theirs, **abc)
        )
        stream, within = streams[library]
        handle = int(stream.__cuda_stream__()[1])
        stream_floors = floor_routes(loop, f"{library} stream", add, (VECTOR,) * 3, scratch, handle)
        changing = f"grid = grid % 8 + 1; kernel[grid, {BLOCK}](a, b, c)"
        others += [
            python_route(
                f"ours, {library}, explicit stream",
                on_stream,
                stream_floors,
                target,
                within,
                stream=stream,
                **names,
            ),
            python_route(
                f"ours, {library}, changing grid", changing, floors, target, grid=0, **names
            ),
            python_route(
                f"ours, {library}, forall",
                f"kernel.forall({SIZE})(a, b, c)",
                floors,
                target,
                **names,
            ),
        ]

    tensors, config = arrays["PyTorch"], LaunchConfig(grid=GRID, block=BLOCK)
    raw = f"kernel(({GRID},), ({BLOCK},), (a, b, c))"
    peers += [
        python_route(
            "CuPy RawKernel", raw, floors, kernel=cupy.RawKernel(RAW_ADD, "add"), **arrays["CuPy"]
        ),
        python_route(
            "Triton", f"kernel[({GRID},)](a, b, c, {BLOCK})", floors, kernel=triton_add, **tensors
        ),
        python_route("torch.add", "add(a, b, out=c)", floors, add=torch.add, **tensors),
    ]
    others += [
        python_route(
            "ours, PyTorch, stream that needs events",
            on_stream,
            floors,
            kernel=ours,
            stream=side,
            **tensors,
        ),
        python_route(
            "ours, PyTorch, nx.launch",
            "launch(None, config, kernel, a, b, c)",
            floors,
            launch=nx.launch,
            config=config,
            kernel=ours,
            **tensors,
        ),
        python_route(
            "ours, PyTorch, a constant",
            f"kernel[{GRID}, {BLOCK}](a, b, c, {SIZE})",
            floor_routes(loop, "a constant", add_within, (*(VECTOR,) * 3, SIZE), scratch),
            TARGETS["PyTorch"],
            kernel=nx.jit(add_within),
            **tensors,
        ),
    ]
    others += header_routes(loop, scratch)
    slow = nx.jit(add)
    slow[1, 1].pre_launch_callbacks.clear()  # A kernel that may have callbacks never goes native.
    others += [
        python_route(f"Python path, {library}", plain_launch, floors, kernel=slow, **abc)
        for library, abc in arrays.items()
    ]
    for count, kind, values in [
        (0, "arguments", {"": None}),
        (1, "array", {f"{library}, ": abc["a"] for library, abc in arrays.items()}),
        (16, "arrays", {f"{library}, ": abc["a"] for library, abc in arrays.items()}),
        (16, "scalars", {"": 1.5}),
    ]:
        idle, label = idle_function(count), f"{count} {kind}"
        signature = (cuda.float64 if kind == "scalars" else VECTOR,) * count
        own_floors = floor_routes(loop, label, idle, signature, scratch)
        statement = f"kernel[{GRID}, {BLOCK}]({'x, ' * count})"
        others += [
            python_route(f"ours, {prefix}{label}", statement, own_floors, kernel=nx.jit(idle), x=x)
            for prefix, x in values.items()
        ]
    return plain, peers, others


def measure(routes):
    """Routes take turns, so that drift in the machine falls on all alike."""
    for route in routes:
        route.run_batch(LAUNCHES)
        cuda.synchronize()
    for _ in range(ROUNDS):
        for route in routes:
            route.sample()


def growth_in_bytes(route):
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * 4096

    route.run_batch(20_000)
    before = resident()
    route.run_batch(1_000_000)
    cuda.synchronize()
    return resident() - before


def main():
    warnings.simplefilter("ignore")
    plain, peers, others = make_routes()
    routes = plain + peers + others
    floors = list({id(floor): floor for route in routes for floor in route.floors}.values())
    measure(routes)

    missed = [route.name for route in routes if route.target and route.ratio > route.target]
    fastest_peer = min(route.micros for route in peers)
    missed += [f"{route.name} against peers" for route in plain if route.micros >= fastest_peer]
    print(f"{Device().name}; median of {ROUNDS} batches\n{'':44}{'µs':>7} {'/ floor':>8}  target")
    for route in floors + routes:
        ratio = f"{route.ratio:.2f}" if route.floors else ""
        print(f"{route.name:44}{route.micros:7.2f} {ratio:>8}  {route.target or ''}")
    for route in plain:
        growth = growth_in_bytes(route)
        print(f"{route.name}: a million launches grow the process by {growth:,} B")
        missed += [f"{route.name}, memory"] * (growth >= 1e6)
    print("missed:", "; ".join(missed) or "nothing")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
