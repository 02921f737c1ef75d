"""RMSNorm and softmax from the examples, beside the better of Triton and PyTorch.

Needs a GPU, PyTorch and Triton. Exits with 1 on a wrong result, or if a target is missed.
Arguments name the operations to run, by default all.
"""

import functools
import itertools
import sys
from pathlib import Path

import torch
import triton
import triton.language as tl
from gpu_time import milliseconds

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
import rms_norm
from softmax import softmax, split

TARGET = 1.05
ITEMS, WIDTHS, DTYPES = 2**26, (1000, 4096, 16384), (torch.bfloat16, torch.float32)
EPSILON = tl.constexpr(rms_norm.EPSILON)


@triton.jit
def triton_forward(x, weight, out, scales, width: tl.constexpr, size: tl.constexpr):
    row, at = tl.program_id(0), tl.arange(0, size)
    values = tl.load(x + row * width + at, at < width, 0).to(tl.float32)
    weights = tl.load(weight + at, at < width, 0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(values * values) / width + EPSILON)
    tl.store(out + row * width + at, values * scale * weights, at < width)
    tl.store(scales + row, scale)


@triton.jit
def triton_backward(
    x, weight, scales, gradient, x_gradient, shares, rows, width: tl.constexpr, size: tl.constexpr
):
    at = tl.arange(0, size)
    weights = tl.load(weight + at, at < width, 0).to(tl.float32)
    share = tl.zeros([size], tl.float32)
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        scale = tl.load(scales + row)
        normed = scale * tl.load(x + row * width + at, at < width, 0).to(tl.float32)
        slopes = tl.load(gradient + row * width + at, at < width, 0).to(tl.float32)
        share += slopes * normed
        mean = tl.sum(slopes * weights * normed) / width
        results = scale * (slopes * weights - mean * normed)
        tl.store(x_gradient + row * width + at, results, at < width)
    tl.store(shares + tl.program_id(0) * width + at, share, at < width)


@triton.jit
def triton_softmax(x, out, width: tl.constexpr, size: tl.constexpr):
    row, at = tl.program_id(0), tl.arange(0, size)
    values = tl.load(x + row * width + at, at < width, -float("inf")).to(tl.float32)
    powers = tl.exp(values - tl.max(values))
    tl.store(out + row * width + at, powers * (1 / tl.sum(powers)), at < width)


def our_shapes(x):
    """The threads and parts to try."""
    return dict.fromkeys(split(x[0].nbytes, parts) for parts in (1, 2, 4))


def triton_shapes(x):
    """The same for Triton, with 8 to 32 items for each thread."""
    size = triton.next_power_of_2(x.shape[1])
    counts = dict.fromkeys(min(size // (32 * items), 32) for items in (8, 16, 32))
    return [{"width": x.shape[1], "size": size, "num_warps": each} for each in counts]


def grids_for(x, threads):
    """Numbers of blocks that give each multiprocessor 512 to 2,048 threads."""
    processors = torch.cuda.get_device_properties(x.device).multi_processor_count
    return [processors * (total // threads) for total in (512, 1024, 2048) if total >= threads]


# Each operation gives our launches, Triton's and PyTorch's. A launch returns its results.


def forward_launches(x, weight):
    out, scales = torch.empty_like(x), x.new_empty(len(x), dtype=torch.float32)

    def ours(threads, parts):
        rms_norm.forward[len(x), threads](x, weight, out, scales, parts)
        return [out]

    def in_triton(shape):
        triton_forward[(len(x),)](x, weight, out, scales, **shape)
        return [out]

    return (
        [functools.partial(ours, *each) for each in our_shapes(x)],
        [functools.partial(in_triton, each) for each in triton_shapes(x)],
        lambda: [torch.nn.functional.rms_norm(x, weight.shape, weight, rms_norm.EPSILON)],
    )


def backward_launches(x, weight):
    gradient, x_gradient = torch.randn_like(x), torch.empty_like(x)
    scales = torch.rsqrt(x.float().square().mean(1) + rms_norm.EPSILON)
    common = x, weight, scales, gradient, x_gradient
    leaves = [each.detach().requires_grad_() for each in (x, weight)]
    out = torch.nn.functional.rms_norm(leaves[0], weight.shape, leaves[1], rms_norm.EPSILON)

    def ours(blocks, threads, parts):
        shares = scales.new_empty(blocks, len(weight))
        rms_norm.backward[blocks, threads](*common, shares, parts)
        return x_gradient, shares.sum(0).to(x.dtype)

    def in_triton(blocks, shape):
        shares = scales.new_empty(blocks, len(weight))
        triton_backward[(blocks,)](*common, shares, len(x), **shape)
        return x_gradient, shares.sum(0).to(x.dtype)

    return (
        [
            functools.partial(ours, n, *each)
            for each in our_shapes(x)
            for n in grids_for(x, each[0])
        ],
        [
            functools.partial(in_triton, blocks, each)
            for each in triton_shapes(x)
            for blocks in grids_for(x, 32 * each["num_warps"])
        ],
        lambda: torch.autograd.grad(out, leaves, gradient, retain_graph=True),
    )


def softmax_launches(x, _):
    out = torch.empty_like(x)

    def ours(threads, parts):
        softmax[len(x), threads](x, out, parts)
        return [out]

    def in_triton(shape):
        triton_softmax[(len(x),)](x, out, **shape)
        return [out]

    return (
        [functools.partial(ours, *each) for each in our_shapes(x)],
        [functools.partial(in_triton, each) for each in triton_shapes(x)],
        lambda: [torch.softmax(x, 1)],
    )


OPERATIONS = {
    "forward": forward_launches,
    "backward": backward_launches,
    "softmax": softmax_launches,
}


def delay():
    """Keeps the GPU busy while even autograd queues its work."""
    torch.cuda._sleep(500_000)


def fastest(launches):
    times = milliseconds(*launches, before=delay, repeats=3)
    return launches[times.index(min(times))]


def agrees(launch, expected):
    for each in launch():
        each.fill_(torch.nan)  # The sides share their outputs.
    tolerance = 1e-2 if expected[0].dtype == torch.bfloat16 else 1e-4
    pairs = zip(launch(), expected, strict=True)
    return all(torch.dist(x.float(), y.float()) <= tolerance * y.float().norm() for x, y in pairs)


def main(names):
    torch.manual_seed(0)
    print(torch.cuda.get_device_name())
    print(f"{'µs':26}{'ours':>8}{'Triton':>8}{'PyTorch':>9}{'ratio':>7}  our launch")
    missed = []
    for name, dtype, width in itertools.product(names, DTYPES, WIDTHS):
        x = torch.randn(ITEMS // width, width, dtype=dtype, device="cuda")
        *candidates, built_in = OPERATIONS[name](x, torch.randn_like(x[0]))
        launches = list(map(fastest, candidates))
        ours, *peers = (1000 * ms for ms in milliseconds(*launches, built_in, before=delay))
        title, ratio = f"{name} {str(dtype).removeprefix('torch.')} {width}", ours / min(peers)
        print(
            f"{title:26}{ours:8.1f}{peers[0]:8.1f}{peers[1]:9.1f}{ratio:7.2f}  {launches[0].args}"
        )
        missed += [f"{title} is wrong"] * (not all(agrees(each, built_in()) for each in launches))
        missed += [title] * (ratio > TARGET)
    print("missed:", "; ".join(missed) or "nothing")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or list(OPERATIONS)))
