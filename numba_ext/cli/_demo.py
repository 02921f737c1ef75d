"""`numba-ext demo`: GELU from C++, fused with a row-wise RMS norm."""

import collections
import math
import os
import re
import statistics
import subprocess
import sys
import timeit
import warnings
from typing import Any

import numpy as np

import numba_ext as nx
from numba_ext import warp
from numba_ext._numba.api import IN_SIMULATOR, NumbaPerformanceWarning, cuda

_SOURCE = """
extern "C" __device__ float gelu(float x) { return 0.5f * x * (1.0f + erff(x * 0.70710678f)); }
"""
_SIGNATURE = "void(float32[:, ::1], float32[:, ::1])"
_COLUMNS = 128
_TOLERANCE = 1e-5


def _gelu_in_python(x: float) -> float:
    return 0.5 * x * (1 + math.erf(x / math.sqrt(2)))


_gelu = nx.Library.from_source(_SOURCE, name="gelu.cu").declare(
    "gelu", "float32(float32)", simulate=_gelu_in_python
)


def gelu_norm(x: Any, out: Any) -> None:
    row, columns = cuda.blockIdx.x, x.shape[1]
    squares = np.float32(0)
    for column in range(cuda.laneid, columns, 32):
        out[row, column] = value = _gelu(x[row, column])
        squares += value * value
    scale = 1 / math.sqrt(warp.sum(squares) / columns)
    for column in range(cuda.laneid, columns, 32):
        out[row, column] *= scale


def _check(kernel: Any, rows: int, where: str) -> tuple[bool, Any, Any]:
    x = np.random.default_rng(0).standard_normal((rows, _COLUMNS), np.float32)
    on_device, out = cuda.to_device(x), cuda.to_device(np.full_like(x, np.nan))
    kernel[rows, 32](on_device, out)
    activated = np.vectorize(_gelu_in_python)(x.astype(np.float64))
    expected = activated / np.sqrt(np.mean(activated**2, axis=1, keepdims=True))
    error = np.abs(out.copy_to_host() - expected).max()
    is_right = bool(error < _TOLERANCE)
    verdict = "matches" if is_right else "DOES NOT MATCH"
    print(f"{rows} rows of {_COLUMNS} {where}: {verdict} NumPy (largest error {error:.1e})")
    return is_right, on_device, out


def _launch_micros(kernel: Any, x: Any, out: Any) -> float:
    batches = []
    for _ in range(22):
        batches.append(timeit.timeit(lambda: kernel[len(x), 32](x, out), number=200) / 200)
        cuda.synchronize()
    return statistics.median(batches[1:]) * 1e6


def _on_gpu() -> int:
    from numba_ext.runtime.native.availability import WHY_UNAVAILABLE

    ours = nx.jit(gelu_norm)
    is_right, x, out = _check(ours, 256, f"on the {cuda.get_current_device().name}")
    nx.uninstall()
    fast, slow = (_launch_micros(kernel, x, out) for kernel in (ours, cuda.jit(gelu_norm)))
    path = f"Python path: {WHY_UNAVAILABLE}" if WHY_UNAVAILABLE else "native path"
    print(f"Host time for a launch:\n  numba_ext  {fast:6.1f} us  ({path})")
    print(f"  numba-cuda {slow:6.1f} us  ({slow / fast:.1f} times as long)")
    return 0 if is_right else 1


def _without_gpu() -> int:
    print("There is no GPU here, so the kernel is compiled and linked for sm_90.")
    linked, separate = (
        nx.compile(gelu_norm, _SIGNATURE, "sm_90", lto=lto) for lto in (True, False)
    )
    before, after = (len(re.findall(r"\bcall\b[^;]*gelu", x.ptx)) for x in (separate, linked))
    verdict = "is inlined" if before and not after else "IS NOT INLINED"
    print(f"  cubin: {len(linked.cubin):,} B")
    print(f"  gelu {verdict}: the PTX has {before} call(s) to it without LTO, and {after} with")
    found = re.findall(r"\b(?:shfl|vote|redux|match)\.[\w.]+", linked.ptx)
    counts = collections.Counter(found)
    print(
        "  warp instructions:", ", ".join(f"{n} x {name}" for name, n in counts.items()), flush=True
    )
    # The simulator is chosen when Numba is imported, so it needs a process of its own.
    command = [sys.executable, "-P", "-m", "numba_ext", "demo"]
    simulated = subprocess.run(command, env={**os.environ, "NUMBA_ENABLE_CUDASIM": "1"})
    return 0 if verdict.islower() and simulated.returncode == 0 else 1


def run() -> int:
    warnings.simplefilter("ignore", NumbaPerformanceWarning)
    if IN_SIMULATOR:
        return 0 if _check(nx.jit(gelu_norm), 4, "in the simulator")[0] else 1
    from numba_ext.runtime.contexts import has_gpu

    print("gelu_norm: a Python kernel that calls C++ and sums across the warp.")
    return _on_gpu() if has_gpu() else _without_gpu()
