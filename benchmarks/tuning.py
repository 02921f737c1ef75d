"""`nx.autotune` on the examples' kernels: its choice beside the best, and what it adds to a call.

Needs a GPU and PyTorch. Exits with 1 if a target is missed.
"""

import functools
import itertools
import os
import sys
import tempfile
import time
import timeit
import warnings
from pathlib import Path

import numpy as np
import torch
from gpu_time import milliseconds
from numba import cuda

import numba_ext as nx
from numba_ext import mma

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
import rms_norm
import softmax
import top_k

CHOICE_TARGET, MICROSECONDS_TARGET = 1.03, 3.0


def run_softmax(x, out, parts):
    threads, parts = softmax.split(x[0].nbytes, parts)
    softmax.softmax[len(x), threads](x, out, parts)


def run_rms_norm(x, weight, out, scales, parts):
    threads, parts = softmax.split(x[0].nbytes, parts)
    rms_norm.forward[len(x), threads](x, weight, out, scales, parts)


def run_top_k(x, values, columns, threads):
    top_k.top_k[-(-32 * len(x) // threads), threads](x, values, columns)


@functools.cache
def product_for(rows, columns):
    tile = mma.Tile(rows, columns, np.float16)

    @nx.jit
    def product(a, b, c):
        top, left = rows * cuda.blockIdx.y, columns * cuda.blockIdx.x
        held = cuda.local.array(tile.elements_per_thread, np.float32)
        tile.clear(held)
        tile.accumulate(a[top : top + rows], b[:, left : left + columns], held)
        tile.store(held, c[top : top + rows, left : left + columns])

    return product, tile.block_dim


def run_product(a, b, c, rows, columns):
    product, threads = product_for(rows, columns)
    product[(c.shape[1] // columns, len(c) // rows), threads](a, b, c)


def random(*shape, dtype=torch.float16):
    return torch.randn(shape, dtype=dtype, device="cuda")


def cases():
    parts = {"parts": [1, 2, 4, 8]}
    for shape in (32_768, 1024), (8192, 4096), (512, 4096):
        yield run_softmax, (random(*shape), random(*shape)), parts
        scales = random(shape[0], dtype=torch.float32)
        yield run_rms_norm, (random(*shape), random(shape[1]), random(*shape), scales), parts
    x, values = (random(2**17, width, dtype=torch.float32) for width in (top_k.WIDTH, top_k.K))
    yield run_top_k, (x, values, values.int()), {"threads": [32, 64, 128, 256, 512, 1024, 2048]}
    for size in 1024, 4096:
        matrices = [random(size, size) for _ in "abc"]
        yield run_product, matrices, {"rows": [128, 256], "columns": [128, 256]}


@nx.jit
def delay():
    cuda.nanosleep(200_000)


def judge(function, arguments, choices):
    """Return the choice, the seconds to make it, and its time over the best of all."""
    tuned, start = nx.autotune(**choices)(function), time.perf_counter()
    tuned(*arguments)
    seconds, (tuning,) = time.perf_counter() - start, tuned.report()
    actions = [functools.partial(function, *arguments, **choice) for choice, _ in tuning.times]
    times = milliseconds(*actions, before=delay[1, 1], repeats=60)
    return tuning.best, seconds, times[0] / min(times)


def added_microseconds(make):
    @nx.jit
    def kernel(x, y, out, factor):
        out[0] = x[0] + factor * y[0]

    def run(x, y, out, factor, threads):
        kernel[1, threads](x, y, out, factor)

    tuned, arrays = nx.autotune(threads=[32, 64])(run), [make() for _ in range(3)]
    calls = (lambda: tuned(*arrays, 0.5)), (lambda: run(*arrays, 0.5, threads=32))
    times = [[], []]
    for _, (call, taken) in itertools.product(range(20), zip(calls, times, strict=True)):
        torch.cuda.synchronize()
        taken.append(timeit.timeit(call, number=200) / 200 * 1e6)
    return min(times[0]) - min(times[1])


def main():
    print(cuda.get_current_device().name)
    print(f"{'':32}{'choice':36}{'seconds':>8}{'over the best':>15}")
    missed = []
    for function, arguments, choices in cases():
        choice, seconds, ratio = judge(function, arguments, choices)
        name = f"{function.__name__.removeprefix('run_')} {tuple(arguments[0].shape)}"
        print(f"{name:32}{choice!s:36}{seconds:8.1f}{ratio:15.3f}")
        missed += [name] * (ratio > CHOICE_TARGET)
    for name, make in ("PyTorch", lambda: random(8)), ("Numba", lambda: cuda.device_array(8)):
        added = added_microseconds(make)
        print(f"A call with three arrays of {name}'s takes {added:.2f} µs more")
        missed += [f"a call with {name}"] * (added > MICROSECONDS_TARGET)
    print("missed:", "; ".join(missed) or "nothing")
    return bool(missed)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as os.environ["NUMBA_EXT_CACHE_DIR"]:
        sys.exit(main())
