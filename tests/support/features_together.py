"""Programs that use several features at once. Each checks itself, and prints its cache hits."""

import sys
from pathlib import Path

import c_programs
import numpy as np
import tools
from numba import cuda

import numba_ext as nx
from numba_ext import mma

tile = mma.Tile(64, 64, np.float16)
HOST = """
#include <cstdio>
#include "kernels.h"
#define TRY(call) if (call) return __LINE__
int main() {
    CUcontext context; CUdeviceptr buffer; kernels_handle k;
    float x[16], *on_gpu;
    for (int i = 0; i < 16; i++) x[i] = i;
    TRY(cuInit(0)); TRY(cuDevicePrimaryCtxRetain(&context, 0)); TRY(cuCtxSetCurrent(context));
    TRY(cuMemAlloc(&buffer, sizeof x)); TRY(cuMemcpyHtoD(buffer, x, sizeof x));
    TRY(kernels_load(&k));
    on_gpu = reinterpret_cast<float *>(buffer);
    auto in = kernels_float32_1d_contiguous(on_gpu, 8);
    auto means = kernels_float32_1d_contiguous(on_gpu + 8, 2);
    auto maxima = kernels_float32_1d_contiguous(on_gpu + 10, 4);
    TRY(kernels_launch_means(&k, {1, 1, 1}, {2, 1, 1}, 0, nullptr, in, means));
    TRY(kernels_launch_maxima(&k, {1, 1, 1}, {4, 1, 1}, 0, nullptr, in, maxima));
    TRY(cuMemcpyDtoH(x, buffer, sizeof x));
    for (int i = 8; i < 14; i++) printf("%g ", x[i]);
}
"""


@nx.jit(cache=True, keep_float32=True)
def pool(x, out, window: nx.Constant, mode: nx.Constant):
    held, own = cuda.local.array(window, x.dtype), cuda.grid(1)
    for i in nx.unroll(range(window)):
        held[i] = x[window * own + i]
    out[own] = max(held) if mode == "max" else sum(held) / window  # pool


def constants_in_an_export():
    x, out = np.arange(8, dtype=np.float32), np.zeros(6, np.float32)
    pool[1, 2](x, out[:2], 4, "mean")
    pool[1, 4](x, out[2:], 2, "max")
    assert out.tolist() == [1.5, 5.5, 1, 3, 5, 7]
    arrays = "float32[::1], float32[::1]"
    kernels = {"means": f"void({arrays}, 4, 'mean')", "maxima": f"void({arrays}, 2, 'max')"}
    nx.export({name: (pool, each) for name, each in kernels.items()}, "out", arch="sm_90")
    here = Path.cwd()
    (here / "host.cpp").write_text(HOST)
    program = c_programs.build_program(here / "host.cpp", here / "out", "-l:libcuda.so.1")
    assert list(map(float, tools.run(program).split())) == out.tolist()
    return pool


@nx.jit(cache=True, keep_float32=True)
def scaled_product(a, b, c, scale: nx.Constant):
    top, held = 64 * cuda.blockIdx.x, cuda.local.array(tile.elements_per_thread, np.float32)
    tile.clear(held)
    tile.accumulate(a[top : top + 64], b, held)
    for i in range(len(held)):
        held[i] *= scale
    tile.store(held, c[top : top + 64])  # tile


def a_tile_under_torch_compile():
    import torch

    def layer(a, b):
        c = a.new_empty(len(a), b.shape[1])
        scaled_product[-(-len(a) // 64), tile.block_dim](a, b, c, 0.5)
        return c + 1

    a, b = (
        torch.ones(shape, dtype=torch.float16, device="cuda") for shape in [(100, 24), (24, 40)]
    )
    a[99] = 2
    assert torch.compile(layer, fullgraph=True)(a, b).equal(a @ b / 2 + 1)
    return scaled_product


@nx.jit(cache=True, boundscheck=True)
def tally(labels, counts, items: nx.Constant):
    first = cuda.grid(1) * items
    for i in range(first, min(first + items, labels.size)):
        cuda.atomic.add(counts, labels[i], 1)  # tally


@nx.autotune(threads=[32, 64], items=[1, 2])
def count(labels, counts, threads, items):
    tally[-(-labels.size // (threads * items)), threads](labels, counts, items)


def a_tuned_kernel_with_bounds_checks():
    labels = np.arange(100, dtype=np.uint64) % 4
    counts, bad = cuda.to_device(np.zeros(4, np.int32)), labels.copy()
    bad[41] = 2**63
    try:
        count(cuda.to_device(bad), counts)
    except IndexError as error:
        print(error)
    # A trial is undone, but the call with a stored choice is not.
    before = counts.copy_to_host()
    print("counted before the error:", before.any())
    count(cuda.to_device(labels), counts)
    assert (counts.copy_to_host() - before).tolist() == [25] * 4
    return tally


if __name__ == "__main__":
    kernel = globals()[sys.argv[1]]()
    print(f"hits: {bool(kernel.stats.cache_hits)}, misses: {bool(kernel.stats.cache_misses)}")
