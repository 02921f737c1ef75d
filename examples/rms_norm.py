"""One differentiable RMSNorm, which trains a small model under torch.compile and under jax.jit.

Each library's run is checked against the same model with that library's own operations.
"""

import functools
import math
import os

import numpy as np
from numba import cuda
from numpy import float32

import numba_ext as nx
from numba_ext import block, memory

MOST_THREADS, EPSILON = 512, 1e-6
ROWS, WIDTH, STEPS, RATE = 256, 192, 30, 0.3
THREADS, PARTS, BLOCKS = 32, 2, 64


@nx.jit(keep_float32=True, launch_bounds=MOST_THREADS)
def forward(x, weight, out, scales, parts: nx.Constant):
    """One block for each row, in which each thread takes `parts` runs of 16 bytes.

    `scales` keeps what the backward pass needs.
    """
    row, count = cuda.blockIdx.x, 16 // x.itemsize
    first, step = count * cuda.threadIdx.x, count * cuda.blockDim.x
    held, total = cuda.local.array((parts, count), float32), 0.0
    for part in nx.unroll(range(parts)):
        values = memory.load(x[row], first + part * step, count)
        for i in range(count):
            held[part, i] = values[i]
            total += held[part, i] * held[part, i]
    scale = 1 / math.sqrt(block.sum(total) / x.shape[1] + EPSILON)
    for part in nx.unroll(range(parts)):
        weights = memory.load(weight, first + part * step, count)
        for i in range(count):
            held[part, i] *= scale * weights[i]
        memory.store(out[row], first + part * step, held[part])
    if cuda.threadIdx.x == 0:
        scales[row] = scale


@nx.jit(keep_float32=True, launch_bounds=MOST_THREADS)
def backward(x, weight, scales, gradient, x_gradient, shares, parts: nx.Constant):
    """Each block takes many rows, and writes its share of the weight's gradient to `shares`."""
    count = 16 // x.itemsize
    first, step = count * cuda.threadIdx.x, count * cuda.blockDim.x
    normed = cuda.local.array((parts, count), float32)
    slopes = cuda.local.array((parts, count), float32)
    share = cuda.local.array((parts, count), float32)
    share[:] = 0
    for row in range(cuda.blockIdx.x, len(x), cuda.gridDim.x):
        scale, total = scales[row], 0.0
        for part in nx.unroll(range(parts)):
            values = memory.load(x[row], first + part * step, count)
            incoming = memory.load(gradient[row], first + part * step, count)
            weights = memory.load(weight, first + part * step, count)
            for i in range(count):
                normed[part, i] = scale * values[i]
                slopes[part, i] = scale * incoming[i] * weights[i]
                share[part, i] += incoming[i] * normed[part, i]
                total += slopes[part, i] * normed[part, i]
        mean = block.sum(total) / x.shape[1]
        for part in nx.unroll(range(parts)):
            for i in range(count):
                slopes[part, i] -= mean * normed[part, i]
            memory.store(x_gradient[row], first + part * step, slopes[part])
    for part in nx.unroll(range(parts)):
        memory.store(shares[cuda.blockIdx.x], first + part * step, share[part])


def loss_of(norm, parameters, x, y):
    first, weight, last = parameters
    return ((norm(x @ first, weight) @ last - y) ** 2).mean()


def train_with_pytorch(start, data):
    import torch

    class RmsNorm(torch.autograd.Function):
        @staticmethod
        def forward(context, x, weight):
            out, scales = torch.empty_like(x), x.new_empty(len(x))
            forward[len(x), THREADS](x, weight, out, scales, PARTS)
            context.save_for_backward(x, weight, scales)
            return out

        @staticmethod
        def backward(context, gradient):
            x, weight, scales = context.saved_tensors
            x_gradient, shares = torch.empty_like(x), x.new_empty(BLOCKS, WIDTH)
            backward[BLOCKS, THREADS](x, weight, scales, gradient, x_gradient, shares, PARTS)
            return x_gradient, shares.sum(0)

    def built_in(x, weight):
        return torch.nn.functional.rms_norm(x, weight.shape, weight, EPSILON)

    def train(loss_function):
        parameters = [torch.tensor(each, device="cuda", requires_grad=True) for each in start]
        x, y = (torch.tensor(each, device="cuda") for each in data)
        optimiser, losses = torch.optim.SGD(parameters, RATE), []
        for _ in range(STEPS):
            optimiser.zero_grad()
            loss = loss_function(parameters, x, y)
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
        return losses

    ours = torch.compile(lambda *arguments: loss_of(RmsNorm.apply, *arguments), fullgraph=True)
    return train(ours), train(functools.partial(loss_of, built_in))


def train_with_jax(start, data):
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch shares the GPU.
    import jax

    def with_residuals(x, weight):
        shapes = (jax.ShapeDtypeStruct(shape, x.dtype) for shape in (x.shape, x.shape[:1]))
        out, scales = nx.jax_call(forward[len(x), THREADS], x, weight, *shapes, PARTS)
        return out, (x, weight, scales)

    def pull_back(residuals, gradient):
        x = residuals[0]
        shapes = (jax.ShapeDtypeStruct(shape, x.dtype) for shape in (x.shape, (BLOCKS, WIDTH)))
        launch = backward[BLOCKS, THREADS]
        x_gradient, shares = nx.jax_call(launch, *residuals, gradient, *shapes, PARTS)
        return x_gradient, shares.sum(0)

    rms_norm = jax.custom_vjp(lambda x, weight: with_residuals(x, weight)[0])
    rms_norm.defvjp(with_residuals, pull_back)

    def built_in(x, weight):
        return x * jax.lax.rsqrt((x * x).mean(1, keepdims=True) + EPSILON) * weight

    def train(norm):
        @jax.jit
        def step(parameters):
            loss, gradients = jax.value_and_grad(loss_of, 1)(norm, parameters, *data)
            return loss, jax.tree.map(lambda x, slope: x - RATE * slope, parameters, gradients)

        parameters, losses = start, []
        for _ in range(STEPS):
            loss, parameters = step(parameters)
            losses.append(float(loss))
        return losses

    with jax.default_matmul_precision("highest"):
        return train(rms_norm), train(built_in)


def main():
    random = np.random.default_rng(0)

    def matrix(rows, columns):
        return random.normal(0, rows**-0.5, (rows, columns)).astype(float32)

    start = [matrix(32, WIDTH), np.ones(WIDTH, float32), matrix(WIDTH, 64)]
    x = matrix(ROWS, 32) * ROWS**0.5
    data = x, np.tanh(x @ matrix(32, 64))
    for library, train in ("PyTorch", train_with_pytorch), ("JAX", train_with_jax):
        ours, theirs = train(start, data)
        np.testing.assert_allclose(ours, theirs, rtol=1e-3)
        assert ours[-1] < ours[0] / 2
        print(f"The loss falls from {ours[0]:.3f} to {ours[-1]:.3f}, and matches {library}'s own.")


if __name__ == "__main__":
    main()
