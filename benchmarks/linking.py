"""Linked code's GPU time beside C++ alone, and build times beside numba-cuda's.

Needs a GPU, nvcc and PyTorch. Exits with 1 if a target is missed.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from cuda import core, pathfinder
from gpu_time import milliseconds
from numba import cuda

FUNCTIONS = """
extern "C" __device__ float scale(float x, float by) { return x * by + 0.25f; }
extern "C" __device__ float fold(float x) { return x > 1 ? x - 1.5f : x; }
extern "C" __device__ float2 turn(float2 p) {
    return {.8f * p.x - .6f * p.y, .6f * p.x + .8f * p.y};
}
"""
ROUNDS = 1000
CPP_KERNEL = f"""
extern "C" __global__ void iterate(const float *x, float *out) {{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float2 p = {{x[i], 0}};
    for (int done = 0; done < {ROUNDS}; done++)
        p = turn({{fold(scale(p.x, 0.5f)), fold(scale(p.y, 0.75f))}});
    out[i] = p.x + p.y;
}}"""
SIGNATURES = {
    "scale": "float32(float32, float32)",
    "fold": "float32(float32)",
    "turn": "UniTuple(float32, 2)(UniTuple(float32, 2))",
}
KERNEL_SIGNATURE = "void(float32[::1], float32[::1])"
NVCC_FLAGS = {"ltoir": ["-dlto", "-ltoir"], "cubin": ["-cubin"]}
PROCESSES, LATER_KERNELS = 21, 5  # One process's first kernel varies by more than the margin.


def iterating(scale, fold, turn):
    def iterate(x, out):
        i = cuda.grid(1)
        a, b = x[i], np.float32(0)
        for _ in range(ROUNDS):
            a, b = turn((fold(scale(a, np.float32(0.5))), fold(scale(b, np.float32(0.75)))))
        out[i] = a + b

    return iterate


def compare_gpu_times(files):
    """Yields a name, our time, that of C++ alone, and the target."""
    import torch

    import numba_ext as nx

    def kernel(form, signatures=SIGNATURES, **options):
        library = nx.Library.from_file(files[form])
        return nx.jit(iterating(*(library.declare(*x) for x in signatures.items())), **options)

    kernels = {
        "C++ source": kernel("cu"),
        "C++ source, no signatures": kernel("cu", dict.fromkeys(SIGNATURES)),
        "LTO-IR": kernel("ltoir"),
        "a cubin, so not inlined": kernel("cubin"),
    }
    device = core.Device()
    config = core.LaunchConfig(grid=64 * device.properties.multiprocessor_count, block=256)
    options = core.ProgramOptions(arch=f"sm_{device.arch}")
    cpp = (
        core.Program(FUNCTIONS + CPP_KERNEL, "c++", options).compile("cubin").get_kernel("iterate")
    )
    x = torch.rand(config.grid[0] * 256, device="cuda")
    ours, theirs = torch.empty_like(x), torch.empty_like(x)
    for name, each in kernels.items():
        times = milliseconds(
            lambda each=each: each[config.grid, config.block](x, ours),
            lambda: core.launch(
                device.default_stream, config, cpp, x.data_ptr(), theirs.data_ptr()
            ),
        )
        torch.testing.assert_close(ours, theirs)
        yield name, *times, None if "cubin" in name else 1.02


def time_builds(side, paths):
    """In a new process: from a file's path to a loaded kernel, for one new file after another."""
    cuda.current_context()
    seconds = []
    for path in paths:
        start = time.perf_counter()
        if side == "ours":
            import numba_ext as nx

            library, jit = nx.Library.from_file(path), nx.jit
            scale, fold = (library.declare(x, SIGNATURES[x]) for x in ("scale", "fold"))
        else:
            jit = cuda.jit
            scale, fold = (
                cuda.declare_device(x, SIGNATURES[x], link=path, abi="c") for x in ("scale", "fold")
            )
        jit(KERNEL_SIGNATURE)(applying(scale, fold))
        seconds.append(time.perf_counter() - start)
    print(json.dumps(seconds))


def applying(scale, fold):
    def apply(x, out):
        i = cuda.grid(1)
        if i < out.size:
            out[i] = fold(scale(x[i], np.float32(0.5)))

    return apply


def compare_builds(variants):
    def in_new_process(job):
        side, form = job
        command = [sys.executable, __file__, side, *(files[form] for files in variants)]
        # NVRTC, nvJitLink and this package otherwise keep their results on disk.
        with tempfile.TemporaryDirectory() as empty:
            environment = {**os.environ, "CUDA_CACHE_DISABLE": "1", "NUMBA_EXT_CACHE_DIR": empty}
            return json.loads(subprocess.check_output(command, env=environment))

    jobs = [(side, form) for form in variants[0] for side in ("ours", "numba-cuda")]
    with ThreadPoolExecutor(max(1, min(6, os.cpu_count() // 2))) as pool:
        runs = 1e3 * np.array(list(pool.map(in_new_process, jobs * PROCESSES)))
    runs = runs.reshape(PROCESSES, -1, 2, len(variants))
    for index, form in enumerate(variants[0]):
        yield f"first kernel, .{form}", *np.median(runs[:, index, :, 0], axis=0), 1.15
    for index, form in enumerate(variants[0]):
        yield f"later kernels, .{form}", *np.median(runs[:, index, :, 1:], axis=(0, 2)), None


def compare_library_counts(folder):
    import numba_ext as nx

    def build(numbered):
        os.environ["NUMBA_EXT_CACHE_DIR"] = tempfile.mkdtemp(dir=folder)
        start = time.perf_counter()
        scope = {
            f"f{n}": nx.Library.from_bytes(each).declare(f"f{n}", "float32(float32)")
            for n, each in numbered
        }
        calls = "".join(f"    value = {name}(value)\n" for name in scope)
        exec(f"def chain(x, out):\n    value = x[0]\n{calls}    out[0] = value", scope)
        nx.compile(scope["chain"], KERNEL_SIGNATURE)
        return 1e3 * (time.perf_counter() - start)

    source = 'extern "C" __device__ float f{0}(float x) {{ return x * x + {0}; }}'
    sources = [source.format(n).encode() for n in range(100)]
    ltoir = [nx.Library.from_bytes(each).to_ltoir("sm_90") for each in sources]
    for name, data in {"C++ source": sources, "LTO-IR": ltoir}.items():
        numbered = list(enumerate(data))
        # Ten small builds take as long as the large one, so noise falls on both alike.
        tens = [numbered[start : start + 10] for start in range(0, 100, 10)]
        samples = [(build(numbered), statistics.mean(map(build, tens))) for _ in range(3)]
        yield name, *map(statistics.median, zip(*samples, strict=True)), 10


def write_inputs(folder, number):
    """Each number gives other content, so that nothing is reused from build to build."""
    files = {form: str(Path(folder, f"functions{number}.{form}")) for form in ("cu", *NVCC_FLAGS)}
    Path(files["cu"]).write_text(FUNCTIONS.replace("0.25f", f"{0.25 + number}f"))
    nvcc, arch = pathfinder.find_nvidia_binary_utility("nvcc"), f"-arch=sm_{core.Device(0).arch}"
    for form, flags in NVCC_FLAGS.items():
        subprocess.run(
            [nvcc, "-rdc=true", arch, *flags, files["cu"], "-o", files[form]], check=True
        )
    return files


def main():
    os.environ["CUDA_CACHE_DISABLE"] = "1"
    device = core.Device()
    device.set_current()
    print(device.name)
    missed = []
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NUMBA_EXT_CACHE_DIR"] = folder
        with ThreadPoolExecutor() as pool:
            variants = list(pool.map(lambda n: write_inputs(folder, n), range(1 + LATER_KERNELS)))
        for title, first, second, rows in [
            ("GPU time, ms", "ours", "C++", compare_gpu_times(variants[0])),
            ("Build, ms", "ours", "numba-cuda", compare_builds(variants)),
            ("Libraries, ms", "100", "10", compare_library_counts(folder)),
        ]:
            print(f"\n{title:30}{first:>10}{second:>12}{'ratio':>8}  target")
            for name, one, other, target in rows:
                print(f"{name:30}{one:10.3f}{other:12.3f}{one / other:8.2f}  {target or ''}")
                missed += [f"{title.partition(',')[0]}, {name}"] * bool(
                    target and one > target * other
                )
    print("missed:", "; ".join(missed) or "nothing")
    return bool(missed)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    sys.exit(time_builds(sys.argv[1], sys.argv[2:]) if sys.argv[1:] else main())
