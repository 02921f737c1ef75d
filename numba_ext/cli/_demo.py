"""`numba-ext demo`: GELU from C++ fused with an RMS norm, and a plain kernel's speed."""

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
_SIDE, _TAPS, _BLURS = 4096, 7, 20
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


def blur(image: Any, weights: Any, out: Any) -> None:
    column, row = cuda.grid(2)
    if row < out.shape[0] and column < out.shape[1]:
        for i in range(weights.shape[0]):
            for j in range(weights.shape[1]):
                out[row, column] += weights[i, j] * image[row + i, column + j]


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


def _blur_micros(kernel: Any) -> tuple[float, Any]:
    """Return the time on the GPU, and the first launch's result."""
    shapes = (_SIDE + _TAPS - 1,) * 2, (_TAPS, _TAPS)
    rng = np.random.default_rng(0)
    arrays = [cuda.to_device(rng.random(shape, np.float32)) for shape in shapes]
    out = cuda.to_device(np.zeros((_SIDE, _SIDE), np.float32))
    launch = kernel[(_SIDE // 32, _SIDE // 8), (32, 8)]
    launch(*arrays, out)
    result, start, end = out.copy_to_host(), cuda.event(), cuda.event()
    start.record()
    for _ in range(_BLURS):
        launch(*arrays, out)
    end.record()
    end.synchronize()
    return 1e3 * cuda.event_elapsed_time(start, end) / _BLURS, result


def _print_times(title: str, ours: float, theirs: float, remark: str) -> None:
    print(f"{title}:\n  numba_ext  {ours:7.1f} us  ({remark})")
    print(f"  numba-cuda {theirs:7.1f} us  ({theirs / ours:.1f} times as long)")


def _on_gpu() -> int:
    from numba_ext.runtime.native.availability import WHY_UNAVAILABLE

    ours = nx.jit(gelu_norm)
    is_right, x, out = _check(ours, 256, f"on the {cuda.get_current_device().name}")
    nx.uninstall()  # Under NUMBA_EXT_INSTALL=1, cuda.jit would be ours too.
    fast, slow = (_launch_micros(kernel, x, out) for kernel in (ours, cuda.jit(gelu_norm)))
    path = f"Python path: {WHY_UNAVAILABLE}" if WHY_UNAVAILABLE else "native path"
    _print_times("Host time for a launch", fast, slow, path)
    (fast, result), (slow, expected) = (_blur_micros(jit(blur)) for jit in (nx.jit, cuda.jit))
    agrees = np.allclose(result, expected, rtol=_TOLERANCE)
    title = f"GPU time for a plain {_TAPS} by {_TAPS} blur of {_SIDE} by {_SIDE} pixels"
    _print_times(title, fast, slow, "the same result" if agrees else "A DIFFERENT RESULT")
    return 0 if is_right and agrees else 1


def _without_gpu() -> int:
    print("There is no GPU here, so the kernel is compiled and linked for sm_90.")
    linked, separate = (
        nx.compile(gelu_norm, _SIGNATURE, "sm_90", lto=lto) for lto in (True, False)
    )
    before, after = (len(re.findall(r"\bcall\b[^;]*gelu", x.ptx)) for x in (separate, linked))
    is_inlined = before and not after
    verdict = "is inlined" if is_inlined else "IS NOT INLINED"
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
    return 0 if is_inlined and simulated.returncode == 0 else 1


def run() -> int:
    warnings.simplefilter("ignore", NumbaPerformanceWarning)
    if IN_SIMULATOR:
        return 0 if _check(nx.jit(gelu_norm), 4, "in the simulator")[0] else 1
    from numba_ext.runtime.contexts import has_gpu

    print("gelu_norm: a Python kernel that calls C++ and sums across the warp.")
    return _on_gpu() if has_gpu() else _without_gpu()
