"""GPU time of examples/top_k.py beside Triton, and of examples/argsort.py beside CUB.

Needs a GPU, PyTorch, Triton and the CCCL headers. Exits with 1 if a target is missed.
Both argsorts load and store alike. A loop also times the sorts with next to no memory traffic.
"""

import functools
import math
import multiprocessing
import runpy
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path

import numpy as np
from cuda import core, pathfinder
from gpu_time import milliseconds
from numba import cuda

import numba_ext as nx
from numba_ext import block, warp

EXAMPLES = Path(__file__).parents[1] / "examples"
THREADS, ITEMS, ROUNDS = 256, (4, 16), 16
CUB_SORTS = {0: "merge", 4: "radix 4", 5: "radix 5", 6: "radix 6"}
TOP_K_TARGET, SORT_TARGET = 1.0, 1.15


def compile_cub(items, digit_bits, arch):
    macros = {"THREADS": THREADS, "ITEMS": items, "ROUNDS": ROUNDS, "DIGIT_BITS": digit_bits}
    headers = [pathfinder.find_nvidia_header_directory(x) for x in ("cccl", "cudart")]
    defined = [(name, str(value)) for name, value in macros.items()]
    options = core.ProgramOptions(
        arch=arch, std="c++17", include_path=headers, define_macro=defined
    )
    program = core.Program(Path(__file__).with_suffix(".cu").read_text(), "c++", options)
    return program.compile("cubin").code


def cub_launch(cubin, name, blocks, *tensors):
    kernel = core.ObjectCode.from_cubin(cubin).get_kernel(name)
    config, stream = core.LaunchConfig(grid=blocks, block=THREADS), core.Device().default_stream
    return lambda: core.launch(stream, config, kernel, *(each.data_ptr() for each in tensors))


@nx.jit(launch_bounds=THREADS)
def sort_repeatedly(seeds, items: nx.Constant):
    """The loop of sorting.cu, which draws new keys for each round."""
    first = cuda.grid(1) * items
    keys, values = cuda.local.array(items, np.float32), cuda.local.array(items, np.int32)
    for i in range(items):
        values[i] = seeds[first + i]
    for _ in range(ROUNDS):
        for i in range(items):
            values[i] = values[i] * 1664525 + 1013904223
            keys[i] = values[i]
        block.sort(keys, values)
    for i in range(items):
        seeds[first + i] = values[i]


@nx.jit
def top_8_by_search(x, values, columns):
    """Simpler than the example, whose lanes sort first: each looks for its best in every round."""
    row, lane = cuda.grid(1) // 32, cuda.laneid
    held = cuda.local.array(8, np.float32)
    for i in range(8):
        held[i] = x[row, 32 * i + lane]
    for rank in range(8):
        best, place = held[0], 0
        for i in range(1, 8):
            if held[i] > best:
                best, place = held[i], i
        best, column = warp.max((best, 32 * place + lane))
        for i in range(8):
            if column == 32 * i + lane:
                held[i] = -math.inf
        if lane == 0:
            values[row, rank], columns[row, rank] = best, column


def compare_top_k(kernel=None, rows=2**19):
    """Return our time, by default the example's, and each peer's by name."""
    import torch  # Late, since the processes that compile CUB import this module.
    from top_k_peers import TUNINGS

    example = runpy.run_path(EXAMPLES / "top_k.py")
    k, width = example["K"], example["WIDTH"]
    x = torch.randn(rows, width, device="cuda")
    outs = [
        (x.new_zeros(rows, k), x.new_zeros(rows, k, dtype=torch.int32))
        for _ in range(1 + len(TUNINGS))
    ]
    ours = (kernel or example["top_k"])[rows // example["ROWS_IN_BLOCK"], example["THREADS"]]
    launches = {"ours": functools.partial(ours, x, *outs[0])}
    for (peer, each, warps), out in zip(TUNINGS, outs[1:], strict=True):
        launch = functools.partial(peer[(rows // each,)], x, *out, k, width, each, num_warps=warps)
        launches[f"{peer.__name__} {each}/{warps}"] = launch
    times = milliseconds(*launches.values())
    expected = x.topk(k).values
    for name, (values, columns) in zip(launches, outs, strict=True):
        assert torch.equal(values, expected), name
        assert torch.equal(x.gather(1, columns.long()), expected), name
        assert columns.sort().values.diff().all(), name
    return times[0], dict(zip(list(launches)[1:], times[1:], strict=True))


def compare_argsort(items, cubins, size=2**25):
    import torch

    x = torch.randn(size, device="cuda").view(-1, THREADS * items)
    outs = [(torch.zeros_like(x), torch.zeros_like(x, dtype=torch.int32)) for _ in [0, *cubins]]
    ours = runpy.run_path(EXAMPLES / "argsort.py")["argsort_rows"][len(x), THREADS]
    pairs = zip(cubins.values(), outs[1:], strict=True)
    peers = [cub_launch(cubin, "sort_rows", len(x), x, *out) for cubin, out in pairs]
    times = milliseconds(lambda: ours(x, *outs[0], items), *peers)
    expected = x.sort(stable=True)
    for name, (ordered, order) in zip(["ours", *cubins], outs, strict=True):
        assert torch.equal(ordered, expected.values), name
        assert torch.equal(order.long(), expected.indices), name
    return times[0], dict(zip(cubins, times[1:], strict=True))


def compare_loops(items, cubins, size=2**24):
    import torch

    seeds = torch.randint(2**31 - 1, (size,), dtype=torch.int32, device="cuda")
    states, blocks = [seeds.clone() for _ in cubins], size // (THREADS * items)
    ours = sort_repeatedly[blocks, THREADS]
    pairs = zip(cubins.values(), states, strict=True)
    peers = [cub_launch(cubin, "sort_repeatedly", blocks, state) for cubin, state in pairs]
    times = milliseconds(lambda: ours(seeds, items), *peers, repeats=7)
    # All have made the same stable sorts, from the same start.
    for name, state in zip(cubins, states, strict=True):
        assert torch.equal(seeds, state), name
    return times[0], dict(zip(cubins, times[1:], strict=True))


def misses(name, target, ours, peers):
    """Print a comparison, and return its name in a list if it misses the target."""
    ratio = ours / min(peers.values())
    others = ", ".join(f"{peer} {peers[peer]:.3f}" for peer in sorted(peers, key=peers.get))
    print(f"{name:28}{ours:8.3f}{ratio:8.2f}{target:8.2f}  {others}", flush=True)
    return [name] * (ratio > target)


def main():
    warnings.simplefilter("ignore")
    device = core.Device()
    device.set_current()
    print(f"{device.name}\n{'ms':28}{'ours':>8}{'ratio':>8}{'target':>8}  peers, best first")
    # CUB takes seconds to compile, which pass while PyTorch loads and Triton compiles.
    with ProcessPoolExecutor(8, multiprocessing.get_context("spawn")) as pool:
        building = {
            case: pool.submit(compile_cub, *case, f"sm_{device.arch}")
            for case in product(ITEMS, CUB_SORTS)
        }
        import torch

        torch.manual_seed(0)
        missed = misses("top 8 of 256", TOP_K_TARGET, *compare_top_k())
        missed += misses("the same, by search", TOP_K_TARGET, *compare_top_k(top_8_by_search))
    for items in ITEMS:
        cubins = {name: building[items, bits].result() for bits, name in CUB_SORTS.items()}
        for title, compare in ("argsort", compare_argsort), ("sort in a loop", compare_loops):
            missed += misses(f"{title}, {THREADS} by {items}", SORT_TARGET, *compare(items, cubins))
    print("missed:", "; ".join(missed) or "nothing")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
