"""GPU time of the warp and block collectives, beside CUDA C++, numba-cuda's shuffles and PyTorch.

Needs a GPU, PyTorch and the CCCL headers. Exits with 1 if a target is missed.
An argument sets the threads in a block: a power of two from 32 to 1024, by default 256.
"""

import math
import multiprocessing
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path

import numpy as np
import torch
from cuda import core, pathfinder
from gpu_time import milliseconds
from numba import cuda

import numba_ext as nx
from numba_ext import block, memory, warp

BLOCK = int(sys.argv[1]) if __name__ == "__main__" and sys.argv[1:] else 256
ROUNDS = 1000
WARPS = BLOCK // 32
FULL = 0xFFFFFFFF
DTYPES = {"int32": "int", "float32": "float", "float64": "double"}
PEERS = {"warp": ("warp_cub", "warp_by_hand"), "block": ("block_cub",)}
OPERATIONS = {"sum": "sum", "max": "maximum", "inclusive_scan": "scan"}


def compile_peer(variant, operation, dtype, threads, arch):
    options = core.ProgramOptions(
        arch=arch,
        std="c++17",
        include_path=[pathfinder.find_nvidia_header_directory(x) for x in ("cccl", "cudart")],
        define_macro=[
            ("NUMBER", DTYPES[dtype]),
            ("OPERATION", OPERATIONS[operation]),
            ("VARIANT", variant),
            ("THREADS", str(threads)),
            ("ROUNDS", str(ROUNDS)),
        ],
    )
    source = Path(__file__).with_suffix(".cu").read_text()
    return core.Program(source, "c++", options).compile("cubin").code


def repeating(collective, dtype):
    """The loop of collectives.cu."""
    number, is_int = getattr(np, dtype), dtype == "int32"

    @cuda.jit(device=True)
    def step(value, seed):
        result = collective(value)
        return number(result ^ seed if is_int else result * number(1 / 1024) + seed)

    def repeat(x, out):
        i = cuda.grid(1)
        seed = value = x[i]
        for _ in range(ROUNDS):
            value = step(value, seed)
        out[i] = value

    return repeat


def with_plain_shuffles(scope, operation, dtype):
    """What a numba-cuda user writes today."""
    number, is_max, is_scan = getattr(np, dtype), operation == "max", operation == "inclusive_scan"

    @cuda.jit(device=True)
    def combine(a, b):
        return number(max(a, b) if is_max else a + b)

    @cuda.jit(device=True)
    def in_warp(value):
        for step in range(5):
            if not is_scan:
                value = combine(value, cuda.shfl_xor_sync(FULL, value, 1 << step))
            else:
                earlier = cuda.shfl_up_sync(FULL, value, 1 << step)
                if cuda.laneid >= 1 << step:
                    value = combine(earlier, value)
        return value

    @cuda.jit(device=True)
    def in_block(value):
        totals = cuda.shared.array(WARPS, number)
        own, value = cuda.threadIdx.x >> 5, in_warp(value)
        if cuda.laneid == 31:
            totals[own] = value
        cuda.syncthreads()
        for other in range(WARPS):
            if other < own or (other > own and not is_scan):
                value = combine(totals[other], value)
        cuda.syncthreads()
        return value

    return in_warp if scope == "warp" else in_block


def compare_loops(scope, operation, dtype, peers):
    grid = 4096 // BLOCK * core.Device().properties.multiprocessor_count
    x = (torch.rand(grid * BLOCK, device="cuda") * 100).to(getattr(torch, dtype))
    outs = [torch.empty_like(x) for _ in range(2 + len(peers))]
    module = {"warp": warp, "block": block}[scope]
    ours = nx.jit(repeating(getattr(module, operation), dtype))
    shuffled = nx.jit(repeating(with_plain_shuffles(scope, operation, dtype), dtype))
    config = core.LaunchConfig(grid=grid, block=BLOCK)

    def peer_launch(cubin, out):
        kernel = core.ObjectCode.from_cubin(cubin).get_kernel("repeat")
        stream = core.Device().default_stream
        return lambda: core.launch(stream, config, kernel, x.data_ptr(), out.data_ptr())

    times = milliseconds(
        lambda: ours[grid, BLOCK](x, outs[0]),
        lambda: shuffled[grid, BLOCK](x, outs[1]),
        *map(peer_launch, peers, outs[2:]),
    )
    for out in outs[1:]:
        torch.testing.assert_close(outs[0], out)
    return times[0], times[1], min(times[2:])


PIECES = 4
"""Loads of four numbers that each thread has in flight."""
HELD = 4 * PIECES


@nx.jit
def partial_sums(x, totals):
    """Each block sums a row."""
    row, total = x[cuda.blockIdx.x], np.float32(0)
    for piece in range(PIECES):
        a, b, c, d = memory.load(row, 4 * (piece * BLOCK + cuda.threadIdx.x), 4)
        total += (a + b) + (c + d)
    total = block.sum(total)
    if cuda.threadIdx.x == 0:
        totals[cuda.blockIdx.x] = total


@nx.jit
def final_sum(totals, out):
    total = np.float32(0)
    for i in range(cuda.threadIdx.x, totals.size, cuda.blockDim.x):
        total += totals[i]
    out[0] = block.sum(total)


@nx.jit
def softmax(x, out):
    """A block holds a row in its registers."""
    row, thread, threads = cuda.blockIdx.x, cuda.threadIdx.x, cuda.blockDim.x
    held = cuda.local.array(HELD, np.float32)
    for piece in range(PIECES):
        loaded = memory.load(x[row], 4 * (piece * threads + thread), 4)
        for k in range(4):
            held[4 * piece + k] = loaded[k]
    peak, total = held[0], np.float32(0)
    for k in range(HELD):
        peak = max(peak, held[k])
    peak = block.max(peak)
    for k in range(HELD):
        held[k] = math.exp(held[k] - peak)
        total += held[k]
    scale = np.float32(1) / block.sum(total)
    for k in range(HELD):
        held[k] *= scale
    for piece in range(PIECES):
        memory.store(out[row], 4 * (piece * threads + thread), held[4 * piece : 4 * piece + 4])


def compare_bandwidth():
    """Yields a name, the bytes moved, our time, PyTorch's time and the target ratio."""
    x = torch.rand(2**28, device="cuda")
    rows = x.view(-1, HELD * BLOCK)
    totals, total = torch.empty(len(rows), device="cuda"), torch.empty(1, device="cuda")

    def our_sum():
        partial_sums[len(rows), BLOCK](rows, totals)
        final_sum[1, 1024](totals, total)

    times = milliseconds(our_sum, x.sum)
    torch.testing.assert_close(total[0].double(), x.sum(dtype=torch.float64), rtol=1e-5, atol=0)
    yield "sum of 1 GiB", x.nbytes, *times, 0.97

    for width in (1024, 4096):
        rows = x.view(-1, width)
        ours, theirs = torch.empty_like(rows), torch.empty_like(rows)
        launch = softmax[len(rows), width // HELD]
        times = milliseconds(
            lambda: launch(rows, ours),  # noqa: B023
            lambda: torch.softmax(rows, 1, out=theirs),  # noqa: B023
        )
        torch.testing.assert_close(ours, theirs, rtol=1e-5, atol=0)
        yield f"softmax, rows of {width}", 2 * x.nbytes, *times, 1.0


def main():
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    device = core.Device()
    device.set_current()
    cases = list(product(PEERS, OPERATIONS, DTYPES))
    missed = []
    print(f"{device.name}\n{'ms':30}{'ours':>8}{'shuffles':>10}{'C++':>8}{'ours/C++':>10}")
    # CUB takes seconds to compile, and threads do not speed that up.
    with ProcessPoolExecutor(8, multiprocessing.get_context("spawn")) as pool:
        building = {
            case: [
                pool.submit(compile_peer, x, *case[1:], BLOCK, f"sm_{device.arch}")
                for x in PEERS[case[0]]
            ]
            for case in cases
        }
    for case, peers in building.items():
        ours, shuffled, cpp = compare_loops(*case, [peer.result() for peer in peers])
        name = "{}.{} {}".format(*case)
        print(f"{name:30}{ours:8.3f}{shuffled:10.3f}{cpp:8.3f}{ours / cpp:10.2f}")
        missed += [name] * (ours > 1.05 * cpp)
    print(f"\n{'GB/s':30}{'ours':>8}{'PyTorch':>8}{'ratio':>8}")
    for name, size, ours, theirs, target in compare_bandwidth():
        print(f"{name:30}{size / ours / 1e6:8.0f}{size / theirs / 1e6:8.0f}{theirs / ours:8.3f}")
        missed += [name] * (theirs / ours < target)
    print("missed:", "; ".join(missed) or "nothing")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
