"""Adam for PyTorch parameters in float32 or float16: one launch a tensor, moments in float32.

Checks it against torch.optim.Adam, then times 200 small tensors on numba-cuda, on numba_ext and
as a captured graph.
"""

import math
import statistics
import time
import warnings

import torch
from numba import cuda
from numpy import float32

import numba_ext as nx

BLOCK = 256


def adam_update(parameter, gradient, mean, square, step, rate, beta1, beta2, epsilon):
    i = cuda.grid(1)
    if i < parameter.size:
        g = float32(gradient.flat[i])
        mean[i] = m = beta1 * mean[i] + (1 - beta1) * g
        square[i] = v = beta2 * square[i] + (1 - beta2) * g * g
        size = rate / (1 - beta1 ** step[0])
        spread = math.sqrt(v / (1 - beta2 ** step[0])) + epsilon
        parameter.flat[i] = float32(parameter.flat[i]) - float32(size * m / spread)


class Adam:
    def __init__(self, parameters, kernel, rate=1e-3, betas=(0.9, 0.999), epsilon=1e-8):
        self.kernel, self.settings = kernel, (rate, *betas, epsilon)
        # On the GPU, so that a captured graph counts its own steps.
        self.count = torch.zeros(1, dtype=torch.int32, device="cuda")
        # numba-cuda refuses tensors that require grad, hence the detached views.
        self.states = [
            (p, p.detach(), -(-p.numel() // BLOCK), *torch.zeros(2, p.numel(), device="cuda"))
            for p in parameters
        ]

    def step(self):
        self.count += 1
        for parameter, values, grid, mean, square in self.states:
            if parameter.grad is not None and grid:
                self.kernel[grid, BLOCK](
                    values, parameter.grad, mean, square, self.count, *self.settings
                )


def make_parameters(shapes, dtype):
    parameters = [torch.randn(shape, device="cuda").to(dtype).requires_grad_() for shape in shapes]
    for parameter in parameters:
        parameter.grad = torch.randn_like(parameter)
    return parameters


def captured(optimiser):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        optimiser.step()
    return graph.replay


def check(kernel, dtype, as_graph):
    ours = make_parameters([(1000,), (33, 7), (2, 3, 5)], dtype)
    masters = [parameter.detach().float().clone().requires_grad_() for parameter in ours]
    optimiser, reference = Adam(ours, kernel, rate=0.05), torch.optim.Adam(masters, lr=0.05)
    step = captured(optimiser) if as_graph else optimiser.step
    for _ in range(10):
        for parameter, master in zip(ours, masters, strict=True):
            master.data.copy_(parameter)
            master.grad = parameter.grad.normal_().float()
        step()
        reference.step()
        for parameter, master in zip(ours, masters, strict=True):
            torch.testing.assert_close(parameter, master.to(dtype))


def milliseconds(step):
    times = []
    for _ in range(23):
        torch.cuda.synchronize()
        start = time.perf_counter()
        step()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[2:])


def main():
    warnings.filterwarnings("ignore", ".*Grid size")
    torch.manual_seed(0)
    ours, plain = nx.jit(adam_update), cuda.jit(adam_update)
    for dtype in (torch.float32, torch.float16):
        check(ours, dtype, as_graph=False)
        check(ours, dtype, as_graph=True)
        print(f"{dtype}: matches torch.optim.Adam")

    parameters = make_parameters([(32, 32)] * 200, torch.float32)
    baseline = milliseconds(Adam(parameters, plain).step)
    print(f"One step over 200 tensors on the {torch.cuda.get_device_name()}:")
    print(f"  numba-cuda      {baseline:7.2f} ms")
    optimiser = Adam(parameters, ours)
    for name, step in (("numba_ext", optimiser.step), ("captured graph", captured(optimiser))):
        taken = milliseconds(step)
        print(f"  {name:15} {taken:7.2f} ms, {baseline / taken:.1f} times faster")


if __name__ == "__main__":
    main()
