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
from numba_ext import block

THREADS, EPSILON = 128, 1e-6
ROWS, WIDTH, STEPS, RATE = 256, 192, 30, 0.3


@nx.jit
def forward(x, weight, out, scales):
    """One block for each row. `scales` keeps what the backward pass needs."""
    row, width = cuda.blockIdx.x, x.shape[1]
    total = float32(0)
    for i in range(cuda.threadIdx.x, width, THREADS):
        total += x[row, i] * x[row, i]
    scale = float32(1 / math.sqrt(block.sum(total) / width + EPSILON))
    for i in range(cuda.threadIdx.x, width, THREADS):
        out[row, i] = x[row, i] * scale * weight[i]
    if cuda.threadIdx.x == 0:
        scales[row] = scale


@nx.jit
def backward(x, weight, scales, gradient, x_gradient, weight_gradient):
    """Every block adds to `weight_gradient`, which starts as zeros."""
    row, width = cuda.blockIdx.x, x.shape[1]
    scale, total = scales[row], float32(0)
    for i in range(cuda.threadIdx.x, width, THREADS):
        total += gradient[row, i] * weight[i] * x[row, i]
    shared_part = block.sum(total) * scale * scale / float32(width)
    for i in range(cuda.threadIdx.x, width, THREADS):
        x_gradient[row, i] = scale * (gradient[row, i] * weight[i] - x[row, i] * shared_part)
        cuda.atomic.add(weight_gradient, i, gradient[row, i] * x[row, i] * scale)


def loss_of(norm, parameters, x, y):
    first, weight, last = parameters
    return ((norm(x @ first, weight) @ last - y) ** 2).mean()


def train_with_pytorch(start, data):
    import torch

    class RmsNorm(torch.autograd.Function):
        @staticmethod
        def forward(context, x, weight):
            out, scales = torch.empty_like(x), x.new_empty(len(x))
            forward[len(x), THREADS](x, weight, out, scales)
            context.save_for_backward(x, weight, scales)
            return out

        @staticmethod
        def backward(context, gradient):
            x, weight, scales = context.saved_tensors
            gradients = torch.empty_like(x), torch.zeros_like(weight)
            backward[len(x), THREADS](x, weight, scales, gradient, *gradients)
            return gradients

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
    import jax.numpy as jnp

    def with_residuals(x, weight):
        shapes = (jax.ShapeDtypeStruct(shape, x.dtype) for shape in (x.shape, x.shape[:1]))
        out, scales = nx.jax_call(forward[len(x), THREADS], x, weight, *shapes)
        return out, (x, weight, scales)

    def pull_back(residuals, gradient):
        x, weight, _ = residuals
        outputs = jax.ShapeDtypeStruct(x.shape, x.dtype), cuda.InOut(jnp.zeros_like(weight))
        return nx.jax_call(backward[len(x), THREADS], *residuals, gradient, *outputs)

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
