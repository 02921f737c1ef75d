"""The time to build and load a debug kernel, beside numba-cuda's.

Needs a GPU. Exits with 1 if the target is missed.
"""

import json
import math
import os
import subprocess
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numba import cuda

TARGET, PROCESSES, TILE = 1.5, 9, 16
VECTORS = "void(float32[::1], float32[::1])"
MATRICES = "void(float32[:, ::1], float32[:, ::1], float32[:, ::1])"


def add(jit):
    @jit(VECTORS)
    def kernel(x, out):
        i = cuda.grid(1)
        if i < out.size:
            out[i] += x[i]


def tiled_product(jit):
    @jit(MATRICES)
    def kernel(a, b, c):
        left = cuda.shared.array((TILE, TILE), np.float32)
        right = cuda.shared.array((TILE, TILE), np.float32)
        x, y = cuda.grid(2)
        tx, ty = cuda.threadIdx.x, cuda.threadIdx.y
        total = 0
        for start in range(0, a.shape[1], TILE):
            left[ty, tx], right[ty, tx] = a[y, start + tx], b[start + ty, x]
            cuda.syncthreads()
            for k in range(TILE):
                total += left[ty, k] * right[k, tx]
            cuda.syncthreads()
        c[y, x] = total


def device_functions(jit):
    @jit(device=True)
    def largest(row):
        found = row[0]
        for item in row[1:]:
            found = max(found, item)
        return found

    @jit(device=True)
    def normalise(row, out):
        shift, total = largest(row), 0.0
        for k in range(row.size):
            out[k] = math.exp(row[k] - shift)
            total += out[k]
        return total

    @jit(MATRICES)
    def kernel(x, out, totals):
        i = cuda.grid(1)
        totals[i // 4, i % 4] = normalise(x[i], out[i])


def many_variables(jit):
    lines = [f"v{n} = v{n - 1} * 2 if x[{n}] > 0 else {n}" for n in range(1, 100)]
    scope = {}
    exec("\n    ".join(["def kernel(x, out):", "v0 = x[0]", *lines, "out[0] = v99"]), scope)
    jit(VECTORS)(scope["kernel"])


# The first also pays for imports and for loading the compilers.
CASES = [add, tiled_product, device_functions, many_variables]


def time_builds(side):
    cuda.current_context()
    times = []
    for case in CASES:
        start = time.perf_counter()
        jit = __import__("numba_ext").jit if side == "ours" else cuda.jit
        case(lambda *args, jit=jit, **options: jit(*args, debug=True, opt=False, **options))
        times.append(1e3 * (time.perf_counter() - start))
    print(json.dumps(times))


def in_new_process(side):
    environment = {**os.environ, "CUDA_CACHE_DISABLE": "1"}
    return json.loads(subprocess.check_output([sys.executable, __file__, side], env=environment))


def main():
    print(cuda.get_current_device().name)
    with ThreadPoolExecutor(max(1, min(6, os.cpu_count() // 2))) as pool:
        runs = np.array(list(pool.map(in_new_process, ["ours", "numba-cuda"] * PROCESSES)))
    ours, theirs = np.median(runs.reshape(PROCESSES, 2, -1), axis=0)
    print(f"{'Debug build, ms':20}{'ours':>8}{'numba-cuda':>12}{'ratio':>8}  target")
    for case, one, other in zip(CASES, ours, theirs, strict=True):
        print(f"{case.__name__:20}{one:8.0f}{other:12.0f}{one / other:8.2f}  {TARGET}")
    return bool((ours > TARGET * theirs).any())


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    sys.exit(time_builds(sys.argv[1]) if sys.argv[1:] else main())
