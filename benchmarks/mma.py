"""GPU time of `mma.Tile`, beside PyTorch and the best of a few Triton kernels, on random data.

Needs a GPU, PyTorch and Triton. Exits with 1 on a wrong result, or if a target is missed.
"""

import functools
import itertools
import sys
import time
from pathlib import Path

import numpy as np
import torch
import triton
import triton.language as tl
from gpu_time import milliseconds
from numba import cuda

import numba_ext as nx
from numba_ext import mma

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
from grouped_product import grouped_product_for
from swiglu import swiglu_for

# Rows, inner size and columns, with the share of PyTorch's speed to reach.
PRODUCTS = {(4096, 4096, 4096): 0.8, (8192, 4096, 11008): 0.8, (4000, 4008, 4104): 0.7}
SWIGLU, SWIGLU_TARGET = (8192, 1024, 4096), 1.0
EXPERTS, GROUPED, GROUPED_TARGET = 64, (16384, 2048, 1024), 1.5
COMPILE_SECONDS = 3
TRITON_TUNINGS = (128, 256, 3), (128, 256, 4), (256, 128, 4)


@functools.cache
def product_for(dtype, lto):
    tile = mma.Tile(128, 256, dtype)

    @nx.jit(lto=lto)
    def kernel(a, b, c):
        top, left = 128 * cuda.blockIdx.y, 256 * cuda.blockIdx.x
        held = cuda.local.array(tile.elements_per_thread, np.float32)
        tile.clear(held)
        tile.accumulate(a[top : top + 128], b[:, left : left + 256], held)
        tile.store(held, c[top : top + 128, left : left + 256])

    def product(a, b, c):
        kernel[(triton.cdiv(c.shape[1], 256), triton.cdiv(len(c), 128)), tile.block_dim](a, b, c)

    return product


@triton.jit
def triton_product(
    a, b, c, shape: tl.constexpr, b_strides: tl.constexpr, M: tl.constexpr, N: tl.constexpr
):
    # Eight rows of tiles run together, to share their columns in the L2 cache.
    across, program = tl.cdiv(shape[2], N), tl.program_id(0)
    first = program // (8 * across) * 8
    height = min(tl.cdiv(shape[0], M) - first, 8)
    rows = (first + program % height) * M + tl.arange(0, M)[:, None]
    columns = program % (8 * across) // height * N + tl.arange(0, N)[None, :]
    in_a, in_b, held = rows < shape[0], columns < shape[2], tl.zeros((M, N), tl.float32)
    for start in range(0, shape[1], 64):
        k = start + tl.arange(0, 64)
        left = tl.load(a + rows * shape[1] + k[None, :], in_a & (k[None, :] < shape[1]), 0)
        places = k[:, None] * b_strides[0] + columns * b_strides[1]
        held = tl.dot(left, tl.load(b + places, in_b & (k[:, None] < shape[1]), 0), held)
    tl.store(c + rows * shape[2] + columns, held, in_a & in_b)


def in_triton(a, b, c, rows, columns, stages):
    grid = (triton.cdiv(len(c), rows) * triton.cdiv(c.shape[1], columns),)
    sizes = (*a.shape, c.shape[1]), b.stride(), rows, columns
    triton_product[grid](a, b, c, *sizes, num_warps=8, num_stages=stages)


def random(*shape, dtype=torch.bfloat16, scale=1):
    return scale * torch.randn(shape, dtype=dtype, device="cuda")


def delay():
    """Keeps the GPU busy while a loop of launches is queued."""
    torch.cuda._sleep(3_000_000)


def is_close(result, expected):
    return torch.dist(result.float(), expected.float()) < 1e-2 * expected.float().norm()


def compare_product(shape, dtype, is_transposed, lto=True):
    """Return our time, PyTorch's and Triton's, and whether all are right."""
    rows, inner, columns = shape
    a, outs = random(rows, inner, dtype=dtype), random(3, rows, columns, dtype=dtype)
    b = random(columns, inner, dtype=dtype).T if is_transposed else random(*shape[1:], dtype=dtype)
    tunings = [functools.partial(in_triton, a, b, outs[2], *each) for each in TRITON_TUNINGS]
    trials = milliseconds(*tunings, repeats=3)
    times = milliseconds(
        lambda: product_for(dtype, lto)(a, b, outs[0]),
        lambda: torch.matmul(a, b, out=outs[1]),
        tunings[np.argmin(trials)],
    )
    return times, is_close(outs[0], outs[1]) and is_close(outs[2], outs[1])


def compare_swiglu():
    rows, inner, columns = SWIGLU
    x, out, ours = random(rows, inner), random(rows, columns), swiglu_for(torch.bfloat16)
    w, v = random(2, inner, columns, scale=inner**-0.5)

    def eagerly():
        return torch.nn.functional.silu(x @ w) * (x @ v)

    return milliseconds(lambda: ours(x, w, v, out), eagerly), is_close(out, eagerly())


def compare_grouped():
    rows, inner, columns = GROUPED
    generator = np.random.default_rng(0)
    ends = np.cumsum([0, *generator.multinomial(rows, generator.dirichlet([2] * EXPERTS))])
    x, weights, outs = (
        random(rows, inner),
        random(EXPERTS, inner, columns),
        random(2, rows, columns),
    )
    ours, starts = grouped_product_for(torch.bfloat16), torch.tensor(ends, device="cuda").int()
    parts = [slice(*each) for each in itertools.pairwise(ends)]
    views = [(x[part], each, outs[1, part]) for part, each in zip(parts, weights, strict=True)]

    def in_a_loop():
        for a, b, c in views:
            torch.matmul(a, b, out=c)

    times = milliseconds(lambda: ours(x, weights, starts, outs[0]), in_a_loop, before=delay)
    return times, is_close(*outs)


def misses(name, operations, target, times, is_right):
    """Print a comparison, and return what it misses."""
    ours, theirs, *others = (1000 * each for each in times)
    triton_time = f"{others[0]:8.0f}" if others else ""
    figures = f"{ours:8.0f}{theirs:9.0f}{triton_time:8}{operations / ours / 1e6:9.0f}"
    print(f"{name:42}{figures}{theirs / ours:7.2f}{target:8}", flush=True)
    return [name] * (theirs / ours < target) + [f"{name} is wrong"] * (not is_right)


def main():
    torch.manual_seed(0)
    small = random(3, 64, 64)
    start = time.perf_counter()
    product_for(torch.bfloat16, True)(*small)
    seconds = time.perf_counter() - start
    print(f"{torch.cuda.get_device_name()}; the first kernel compiles in {seconds:.1f} s")
    missed = ["compiling"] * (seconds > COMPILE_SECONDS)
    print(f"{'µs':42}{'ours':>8}{'PyTorch':>9}{'Triton':>8}{'TFLOP/s':>9}{'speed':>7}{'target':>8}")
    for case in itertools.product(PRODUCTS, (torch.float16, torch.bfloat16), (False, True)):
        shape, dtype, is_transposed = case
        form = "a @ w.T" if is_transposed else "a @ b"
        name = f"{' x '.join(map(str, shape))} {str(dtype).removeprefix('torch.')} {form}"
        missed += misses(name, 2 * np.prod(shape), PRODUCTS[shape], *compare_product(*case))
    shape = next(iter(PRODUCTS))
    without_wgmma = compare_product(shape, torch.float16, False, lto=False)
    missed += misses("the first with lto=False, so mma.sync", 2 * np.prod(shape), 0, *without_wgmma)
    missed += misses("SwiGLU", 4 * np.prod(SWIGLU), SWIGLU_TARGET, *compare_swiglu())
    missed += misses("grouped", 2 * np.prod(GROUPED), GROUPED_TARGET, *compare_grouped())
    print("missed:", "; ".join(missed) or "nothing")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
