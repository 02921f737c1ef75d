"""GPU time of plain Python kernels, beside the same kernels in CUDA C++ and under numba-cuda.

Needs a GPU, CuPy, PyTorch and nvcc. Exits with 1 on a wrong result, or if a target is missed.
Arguments name the kernels to run, by default all.
"""

import statistics
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import cupy
import numpy as np
from careless_kernels import CARELESS
from gpu_time import milliseconds
from kernel_pairs import PAIRS
from numba import cuda

import numba_ext as nx

MEAN_TARGET, WORST_TARGET, NUMBA_CUDA_TARGET = 1.05, 1.25, 1.03
CARELESS_TARGET = 1.1


def compile_cpp(folder):
    """With nvcc itself, because CuPy adds -ftz=true to all that it compiles."""
    source, cubin = Path(__file__).with_suffix(".cu"), Path(folder, "kernels.cubin")
    arch = f"-arch=sm_{cupy.cuda.Device().compute_capability}"
    subprocess.run(["nvcc", "-O3", arch, "-cubin", "-o", cubin, source], check=True)
    return cupy.RawModule(path=str(cubin))


def for_numba(array):
    """numba-cuda waits for the GPU at each launch with CuPy's arrays, and CuPy hides records."""
    return (
        cuda.to_device(array.get()) if array.dtype.names else cuda.as_cuda_array(array, sync=False)
    )


def compare(name, module):
    """Return the times of ours, numba-cuda's and C++'s, and whether ours has C++'s result."""
    careless, pair_name = CARELESS.get(name, (None, name))
    function, grid, block, make, tolerance = PAIRS[pair_name]
    function = careless or function
    arguments, sizes = make()
    own = [for_numba(x) if isinstance(x, cupy.ndarray) else x for x in arguments]
    in_cpp = [np.int32(x) if isinstance(x, int) else x for x in (*arguments, *sizes)]
    ours = nx.jit(function, keep_float32=bool(careless))[grid, block]
    plain, cpp = cuda.jit(function)[grid, block], module.get_function(pair_name)
    launches = [lambda: ours(*own), lambda: plain(*own), lambda: cpp(grid, block, tuple(in_cpp))]

    def result_of(launch):
        arguments[-1][...] = initial
        launch()
        return arguments[-1].astype(np.float64)

    initial = arguments[-1].copy()
    result, expected = result_of(launches[0]), result_of(launches[2])
    is_right = abs(result - expected).mean() <= tolerance * abs(expected).mean()
    # The delay keeps the GPU busy until even the slowest launch path has queued its kernel.
    return *milliseconds(*launches, before=delay[1, 1]), bool(is_right)


@nx.jit
def delay():
    cuda.nanosleep(1_000_000)


def main(names):
    warnings.simplefilter("ignore")
    cupy.random.seed(0)
    print(cuda.get_current_device().name)
    print(f"{'ms':24}{'ours':>8}{'numba-cuda':>12}{'C++':>8}{'ours/C++':>10}{'numba-cuda/C++':>16}")
    ratios, missed = [], []
    with tempfile.TemporaryDirectory() as folder:
        module = compile_cpp(folder)
        for name in names:
            ours, plain, cpp, is_right = compare(name, module)
            print(
                f"{name:24}{ours:8.3f}{plain:12.3f}{cpp:8.3f}{ours / cpp:10.2f}{plain / cpp:16.2f}"
            )
            ratios += [(max(ours / cpp, 1), max(plain / cpp, 1))] * (name in PAIRS)
            target = WORST_TARGET if name in PAIRS else CARELESS_TARGET
            missed += [f"{name} is wrong"] * (not is_right)
            missed += [f"{name} beside C++"] * (ours > target * cpp)
            missed += [f"{name} beside numba-cuda"] * (ours > NUMBA_CUDA_TARGET * plain)
    our_mean, plain_mean = map(statistics.geometric_mean, zip(*ratios or [(1, 1)], strict=True))
    print(f"{'geometric mean, counting a ratio below 1 as 1':52}{our_mean:10.3f}{plain_mean:16.2f}")
    missed += ["the mean"] * (our_mean > MEAN_TARGET)
    print("missed:", "; ".join(missed) or "nothing")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or [*PAIRS, *CARELESS]))
