"""GPU time of fused FFT convolution, batched GEMM and batched Cholesky, beside PyTorch and
nvmath.device at its defaults; and how long a second process takes to start.

Needs a GPU with 32 GB, PyTorch and the mathdx extra. Exits with 1 if a target is missed.
"""

import multiprocessing
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import numpy as np
from cuda import core
from gpu_time import milliseconds
from numba import cuda

import numba_ext as nx
from numba_ext import mathdx

START_LIMIT = 1.0


class Case(NamedTuple):
    kind: str
    size: int
    dtype: str
    batch: int
    target: float
    """The least that PyTorch's time over ours may be."""

    def __str__(self):
        return f"{self.kind} {self.size} {self.dtype} x {self.batch:,}"

    @property
    def signature(self):
        rows, matrices = f"{self.dtype}[:, ::1]", f"{self.dtype}[:, :, ::1]"
        return {
            "convolution": f"void({rows}, {self.dtype}[::1], {rows})",
            "gemm": f"void({matrices}, {matrices}, {matrices})",
            "cholesky": f"void({matrices}, int32[::1])",
        }[self.kind]


CASES = [
    Case("gemm", 32, "float32", 131_072, 1.1),
    Case("gemm", 64, "float16", 65_536, 0.9),
    Case("convolution", 1024, "complex64", 131_072, 2.2),
    Case("convolution", 4096, "complex64", 32_768, 1.5),
    Case("cholesky", 32, "float32", 131_072, 4.0),
]


def our_convolution(size, dtype, **options):
    fft = mathdx.FFT(size, dtype, **options)

    def kernel(x, spectrum, y):
        held = cuda.local.array(fft.elements_per_thread, x.dtype)
        weights = cuda.local.array(fft.elements_per_thread, x.dtype)
        fft.load(x[cuda.blockIdx.x], held)
        fft.forward(held)
        fft.load(spectrum, weights)
        for i in range(fft.elements_per_thread):
            held[i] *= weights[i]
        fft.inverse(held)
        fft.store(held, y[cuda.blockIdx.x])

    return kernel, fft.block_dim


def our_gemm(size, dtype, **options):
    matmul = mathdx.Matmul(size, size, size, dtype, **options)

    def kernel(a, b, c):
        i = cuda.blockIdx.x
        matmul(a[i], b[i], c[i])

    return kernel, matmul.block_dim


def our_cholesky(size, dtype, **options):
    cholesky = mathdx.Cholesky(size, dtype, **options)

    def kernel(a, info):
        status = cholesky.factor(a[cuda.blockIdx.x])
        if cuda.threadIdx.x == 0:
            info[cuda.blockIdx.x] = status

    return kernel, cholesky.block_dim


def nvmath_convolution(size, dtype):
    from nvmath.device import FFT

    forward, inverse = (
        FFT(size, np.float32, "c2c", "Block", direction=x) for x in ("forward", "inverse")
    )
    count, stride, value = forward.elements_per_thread, forward.stride, forward.value_type
    room, scale = max(x.shared_memory_size for x in (forward, inverse)) // 8, np.float32(1 / size)

    def kernel(x, spectrum, y):
        held, scratch = cuda.local.array(count, value), cuda.shared.array(room, value, alignment=16)
        row, first = cuda.blockIdx.x, cuda.threadIdx.x
        for i in range(count):
            held[i] = x[row, first + i * stride]
        forward.execute(held, scratch)
        for i in range(count):
            held[i] = held[i] * spectrum[first + i * stride]
        inverse.execute(held, scratch)
        for i in range(count):
            y[row, first + i * stride] = held[i] * scale

    return kernel, forward.block_dim[0]


def nvmath_gemm(size, dtype):
    from nvmath.device import Matmul

    number = np.dtype(dtype).type
    matmul = Matmul((size, size, size), number, "real", arrangement=("row_major",) * 3)
    count, threads = size * size, matmul.block_dim[0]

    def kernel(a, b, c):
        left, right = cuda.shared.array(count, number), cuda.shared.array(count, number)
        result, i = cuda.shared.array(count, number), cuda.blockIdx.x
        for at in range(cuda.threadIdx.x, count, threads):
            left[at], right[at] = a[i, at // size, at % size], b[i, at // size, at % size]
            result[at] = 0
        cuda.syncthreads()
        matmul.execute(number(1), left, right, number(0), result)
        cuda.syncthreads()
        for at in range(cuda.threadIdx.x, count, threads):
            c[i, at // size, at % size] = result[at]

    return kernel, threads


def nvmath_cholesky(size, dtype):
    from nvmath.device import CholeskySolver

    number = np.dtype(dtype).type
    # Its matrices are column-major, so its lower triangle is our upper one.
    solver = CholeskySolver((size, size), number, "Block", "lower")
    count, threads = size * size, solver.block_dim[0]

    def kernel(a, info):
        tile, i = cuda.shared.array(count, number), cuda.blockIdx.x
        for at in range(cuda.threadIdx.x, count, threads):
            tile[at] = a[i, at // size, at % size]
        cuda.syncthreads()
        solver.factorize(tile, info[i:])
        cuda.syncthreads()
        for at in range(cuda.threadIdx.x, count, threads):
            a[i, at // size, at % size] = tile[at]

    return kernel, threads


def ours(case, **options):
    """The kernel, and its block size."""
    function, threads = globals()[f"our_{case.kind}"](case.size, case.dtype, **options)
    return nx.jit(case.signature, cache=True)(function), threads


def build_ours(case):
    """In a worker, to fill the cache."""
    ours(case)


def build_nvmath(case):
    """In a worker. nvmath.device keeps nothing on disk, so this sends the cubin back."""
    warnings.simplefilter("ignore")
    function, threads = globals()[f"nvmath_{case.kind}"](case.size, case.dtype)
    (kernel,) = cuda.jit(case.signature)(function).overloads.values()
    return bytes(kernel.library.get_cubin().code), kernel.entry_name, threads


def nvmath_launch(built, batch, tensors):
    cubin, entry, threads = built
    kernel = core.ObjectCode.from_cubin(cubin).get_kernel(entry)
    fields = [
        np.int64(field)
        for x in tensors
        for size in [x.element_size()]
        for field in (0, 0, x.numel(), size, x.data_ptr(), *x.shape, *np.multiply(x.stride(), size))
    ]
    config, stream = core.LaunchConfig(grid=batch, block=threads), core.Device().default_stream
    return lambda: core.launch(stream, config, kernel, *fields)


class Problem:
    """Random inputs, PyTorch's way to the answer, and the answer in float64."""

    def __init__(self, case):
        import torch

        def random(*shape):
            return torch.randn(shape, dtype=getattr(torch, case.dtype), device="cuda")

        n, self.tolerance = case.size, 2e-3 if case.dtype == "float16" else 2e-6
        self.keep = lambda x: x
        if case.kind == "convolution":
            x, spectrum, y = random(case.batch, n), random(n), random(case.batch, n)
            self.tensors, self.result = (x, spectrum, y), y
            scaled = spectrum / n  # This spares PyTorch a fourth pass over the data.
            self.pytorch = lambda: torch.fft.ifft(torch.fft.fft(x).mul_(scaled), norm="forward")
            self.exact = torch.fft.ifft(torch.fft.fft(x.cdouble()) * spectrum.cdouble())
        elif case.kind == "gemm":
            a, b, c = self.tensors = [random(case.batch, n, n) for _ in range(3)]
            self.result, self.exact = c, a.double() @ b.double()
            self.pytorch = lambda: torch.bmm(a, b, out=c)
        else:
            root = random(case.batch, n, n)
            a = root @ root.mT + n * torch.eye(n, device="cuda")
            info = torch.empty(case.batch, dtype=torch.int32, device="cuda")
            self.tensors, self.result, self.keep = (root, info), root, torch.tril
            self.pytorch = lambda: torch.linalg.cholesky_ex(a).L
            self.exact = torch.linalg.cholesky_ex(a.double()).L
        is_in_place = case.kind == "cholesky"
        self.reset = lambda: self.result.copy_(a) if is_in_place else self.result.fill_(torch.nan)

    def error(self, action, view=lambda x: x):
        self.reset()
        returned = action()
        found = self.keep(view(self.result if returned is None else returned))
        return float((found - self.exact).norm() / self.exact.norm())

    def keep_busy(self):
        for _ in range(4):
            self.reset()


def compare(case, built):
    """The times of ours, nvmath.device and PyTorch, and then their errors."""
    problem, (kernel, threads) = Problem(case), ours(case)
    launch = kernel[case.batch, threads]
    peer = nvmath_launch(built, case.batch, problem.tensors)
    actions = (lambda: launch(*problem.tensors)), peer, problem.pytorch
    peers_view = (lambda x: x.mT) if case.kind == "cholesky" else (lambda x: x)
    errors = problem.error(actions[0]), problem.error(peer, peers_view), problem.error(actions[2])
    assert all(error < problem.tolerance for error in errors), f"{case}: errors of {errors}"
    return milliseconds(*actions, before=problem.keep_busy), errors


def seconds_to_start():
    """In a new process: making every object and kernel from the cache, and launching each once."""
    warnings.simplefilter("ignore")
    arguments = []
    for case in CASES:
        n, eye = case.size, np.eye(min(case.size, 64), dtype=case.dtype)[None]
        row = np.ones((1, n), case.dtype)
        arrays = {"convolution": (row, row[0], row), "gemm": (eye, eye, eye)}
        arguments.append([*map(cuda.to_device, arrays.get(case.kind, (eye, np.ones(1, "i4"))))])
    start = time.perf_counter()
    for case, arrays in zip(CASES, arguments, strict=True):
        kernel, threads = ours(case)
        kernel[1, threads](*arrays)
        assert kernel.stats.cache_hits
    cuda.synchronize()
    return time.perf_counter() - start


def start_pytorch():
    import torch

    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    for case in CASES:
        Problem(case._replace(batch=2)).pytorch()  # It loads its libraries at their first use.
    return torch.cuda.get_device_name()


def main():
    # Kernels run only in workers: as __main__, they would have another key in the cache.
    spawn = multiprocessing.get_context("spawn")
    timer = ProcessPoolExecutor(1, spawn)
    name = timer.submit(start_pytorch)
    with ProcessPoolExecutor(2 * len(CASES), spawn) as pool:
        filled, peers = pool.map(build_ours, CASES), pool.map(build_nvmath, CASES)
        _, peers = list(filled), list(peers)
    with ProcessPoolExecutor(1, spawn) as pool:
        start = pool.submit(seconds_to_start).result()
    print(f"A second process starts all {len(CASES)} kernels in {start:.2f} s")
    missed = ["starting"] * (start > START_LIMIT)
    columns = "ours", "nvmath", "PyTorch", "speed-up", "target", "error"
    print(f"{name.result()}\n{'ms':40}", *(f"{column:>8}" for column in columns))
    for case, (times, errors) in zip(CASES, timer.map(compare, CASES, peers), strict=True):
        figures = *times, times[2] / times[0], case.target
        print(f"{case!s:40}", *(f"{figure:8.3f}" for figure in figures), f"{errors[0]:8.1e}")
        missed += [f"{case}, against PyTorch"] * (times[2] / times[0] < case.target)
        missed += [f"{case}, against nvmath.device"] * (times[0] > times[1])
    timer.shutdown()
    print("missed:", "; ".join(missed) or "nothing")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
