"""What a launch costs inside torch.compile and jax.jit, beside Triton's and JAX's own operations.

Needs a GPU, JAX, and all that launch.py does. Exits with 1 if a target is missed.
"""

import os
import statistics
import sys
import time
import warnings

import launch
import numpy as np
import torch
import triton
import triton.language as tl
from cuda.core import Device
from numba import cuda

import numba_ext as nx

GRID, BLOCK, SIZE = launch.GRID, launch.BLOCK, launch.SIZE
ROUNDS, SHORT, LONG = 41, 8, 64
JAX_TARGET = 1.2


@nx.jit
def add(a, b, c):
    i = cuda.grid(1)
    if i < c.size:
        c[i] = a[i] + b[i]


@triton.jit
def triton_add(a, b, c, size, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(c + i, tl.load(a + i, i < size) + tl.load(b + i, i < size), i < size)


def by_ours(a, b):
    c = torch.empty_like(a)
    add[GRID, BLOCK](a, b, c)
    return c


@torch.library.triton_op("benchmark::add", mutates_args=())
def by_triton(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    c = torch.empty_like(a)
    torch.library.wrap_triton(triton_add)[(GRID,)](a, b, c, a.numel(), BLOCK)
    return c


def chain(operation, length):
    def run(a, b):
        for _ in range(length):
            a = operation(a, b)
        return a

    return run


def microseconds(calls, repeats, wait, includes_wait):
    """Return each call's time in every round. They take turns, so drift falls on all alike."""
    times = {name: [] for name in calls}
    for _ in range(ROUNDS + 2):
        for name, call in calls.items():
            start = time.perf_counter()
            for _ in range(repeats):
                result = call()
            queued = time.perf_counter()
            wait(result)
            end = time.perf_counter() if includes_wait else queued
            times[name].append((end - start) / repeats * 1e6)
    return {name: np.array(each[2:]) for name, each in times.items()}


def eager_rows():
    """launch.py's routes that have targets, with the hooks for Dynamo in place."""
    assert "torch._dynamo" in sys.modules
    plain, _, others = launch.make_routes()
    routes = [route for route in plain + others if route.target and route.name.startswith("ours")]
    launch.measure(routes)
    return [(f"eager, {x.name}", x.micros, x.micros / x.ratio, x.ratio, x.target) for x in routes]


def pytorch_rows(mode):
    """The host's time: for one more launch, from two chains, and for a whole call."""
    a, b, calls = torch.ones(SIZE, device="cuda"), torch.ones(SIZE, device="cuda"), {}
    for name, operation in ("ours", by_ours), ("Triton", by_triton):
        for length in 1, SHORT, LONG:
            compiled = torch.compile(
                chain(operation, length), fullgraph=True, dynamic=False, mode=mode
            )
            for _ in range(4):
                assert (compiled(a, b) == 1 + length).all()
            calls[name, length] = lambda compiled=compiled: compiled(a, b)
    before = add._table.launches
    # More calls would fill the driver's queue, and then time the GPU.
    times = microseconds(calls, 5, lambda _: torch.cuda.synchronize(), includes_wait=False)
    ours, theirs = (
        statistics.median(times[name, LONG] - times[name, SHORT]) / (LONG - SHORT)
        for name in ("ours", "Triton")
    )
    is_replayed = mode == "reduce-overhead"
    assert not is_replayed or add._table.launches == before, "a replay launched from the host"
    whole = times["ours", 1], times["Triton", 1], times["ours", 1] / times["Triton", 1]
    target, ratio = (None, None) if is_replayed else (1, ours / theirs)
    return [
        (f"{mode} mode, one more launch", ours, theirs, ratio, target),
        (f"{mode} mode, a call with one launch", *map(np.median, whole), target),
    ]


def jax_rows():
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    def ours(a, b):
        return nx.jax_call(add[GRID, BLOCK], a, b, jax.ShapeDtypeStruct(a.shape, a.dtype))

    def theirs(a, b):
        return jax.lax.optimization_barrier(a + b)

    a, b, rows = jax.numpy.ones(SIZE), jax.numpy.ones(SIZE), []
    for length in SHORT, LONG:
        jitted = {each: jax.jit(chain(each, length)) for each in (ours, theirs)}
        assert all((each(a, b) == 1 + length).all() for each in jitted.values())
        program = jitted[theirs].lower(a, b).compile().as_text()
        assert program.count(" fusion(") == length
        calls = {name: lambda each=each: each(a, b) for name, each in jitted.items()}
        times = microseconds(calls, 100, jax.block_until_ready, includes_wait=True)
        figures = times[ours], times[theirs], times[ours] / times[theirs]
        rows.append((f"jax.jit, a chain of {length}", *map(np.median, figures), JAX_TARGET))
    return rows


def main():
    warnings.simplefilter("ignore")
    torch._dynamo.config.recompile_limit = 12  # Each chain is a form of one function.
    print(f"{Device().name}; median of {ROUNDS} rounds")
    rows = [*pytorch_rows("default"), *pytorch_rows("reduce-overhead"), *eager_rows(), *jax_rows()]
    print(f"{'µs':48}{'ours':>8}{'peer':>8}{'ratio':>8}  target")
    for name, ours, theirs, ratio, target in rows:
        shown = "" if ratio is None else f"{ratio:.2f}"
        print(f"{name:48}{ours:8.2f}{theirs:8.2f}{shown:>8}  {target or ''}")
    missed = [name for name, *_, ratio, target in rows if target and ratio > target]
    print("missed:", "; ".join(missed) or "nothing")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
