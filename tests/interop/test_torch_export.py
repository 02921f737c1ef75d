"""`torch.export`, and graphs that outlive the process that traced them."""

import json
import textwrap

import numpy as np
import pytest
import tools
from cuda.core import LaunchConfig
from numba import cuda

import numba_ext as nx

torch = pytest.importorskip("torch")


@nx.jit
def add_rows(x, out, amount):
    row, column = cuda.grid(2)
    if row < out.shape[0]:
        out[row, column] = x[row, column] + amount


class Model(torch.nn.Module):
    def forward(self, x):
        first, second = x.new_empty(x.shape), x.new_empty(x.shape)
        add_rows[((x.shape[0] + 3) // 4, 1), (4, 3)](x, first, x.shape[0])
        add_rows[(64, 1), (1, 3)](first[1:], out=second[1:], amount=np.float32(0.5))
        double.forall(x.shape[0] - 1)(second[1:, 0])
        return second[1:]


@nx.jit
def double(x):
    if (i := cuda.grid(1)) < x.size:
        x[i] *= 2


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("decomposes", [False, True])
def test_a_program_takes_any_size_and_layout(device, strict, decomposes):
    rows = torch.export.Dim("rows", min=5, max=60)
    example = (torch.randn(8, 3, device=device),)
    program = torch.export.export(Model(), example, dynamic_shapes=[{0: rows}], strict=strict)
    module = (program.run_decompositions() if decomposes else program).module()
    for x in (torch.randn(21, 3, device=device), torch.randn(3, 6, device=device).T):
        expected = x[1:] + len(x) + 0.5
        expected[:, 0] *= 2
        torch.testing.assert_close(module(x), expected)


def test_a_kernel_is_compiled_with_pythons_own_min_and_max(device):
    @nx.jit
    def clamp(x):
        x[0] = max(min(x[0], 5), 0)

    class Clamped(torch.nn.Module):
        def forward(self, x):
            x = x * 10
            clamp[1, 1](x)
            return max(x, x + 1)

    x = torch.ones(1, dtype=torch.int64, device=device)
    assert torch.export.export(Clamped(), (x,), strict=False).module()(x).item() == 6


def test_what_cannot_be_traced_is_named():
    class WithNumpy(torch.nn.Module):
        def forward(self, x):
            add_rows[1, (1, 3)](np.ones((1, 3)), x, 1)

    with pytest.raises(TypeError, match="add_rows: 'x' is a NumPy array"):
        torch.export.export(WithNumpy(), (torch.ones(1, 3),), strict=False)


@pytest.mark.gpu
def test_a_launch_config_is_not_dropped():
    config = LaunchConfig(grid=1, cluster=2, block=1)

    class WithClusters(torch.nn.Module):
        def forward(self, x):
            nx.launch(None, config, double, x)

    with pytest.raises(TypeError, match="double: its LaunchConfig has more than sizes"):
        torch.export.export(WithClusters(), (torch.ones(2, device="cuda"),), strict=False)


def test_a_site_of_version_1(device):
    """Saved programs hold this text, and the operators' schemas."""
    arguments = [["read", 0], ["write", 0], ["real", 0, "float32"]]
    site = json.dumps({"version": 1, "kernel": f"{__name__}:add_rows@0", "arguments": arguments})
    x, out = torch.ones(2, 2, 3, device=device)
    torch.ops.numba_ext.launch(site, [1, 1, 1, 2, 3, 1, 0], [x], [out], [0], [2.0])
    assert out.tolist() == [[3] * 3] * 2
    bases = [torch.ops.numba_ext.copy(out)]
    views = [0, 0, 2, 0, 1, 3, 3, 1, 1, 0, 2, 3, 1, 3, 3, 1]
    torch.ops.numba_ext.run(site, [1, 1, 1, 1, 3, 1, 0], [], bases, [0], [2.0], views)
    assert bases[0].tolist() == [[3] * 3, [5] * 3]


SCRIPT = """
import sys
sys.path.append({support!r})
import torch, numba_ext as nx
if {device!r} == "cpu":
    __import__("torch_launches").run_on_the_cpu()

@nx.jit
def step(x, y, count=0, flag=False, turn=0, half=0, unused=1):
    {body}

def make(amount):
    @nx.jit
    def step(x, y, count, flag, turn, half, unused=1):
        y[0] += amount
    return step

class Model(torch.nn.Module):
    def __init__(self, *kernels):
        super().__init__()
        self.kernels = kernels

    def forward(self, x):
        x, y = x + 1, x + 10
        for kernel in self.kernels:
            kernel[1, 1](x, y, 2**63, True, 1j, 0.5)
        return 100 * x + y

zero = torch.zeros(1, device={device!r})
"""


def last_line(device, body, code):
    script = SCRIPT.format(support=str(tools.ROOT / "tests/support"), device=device, body=body)
    return tools.python(script + textwrap.dedent(code)).splitlines()[-1]


def test_inductors_cache_follows_edits_and_closures():
    code = """
    result = torch.compile(Model(step, make({})), fullgraph=True)(zero).item()
    print(result, torch._dynamo.utils.counters["inductor"]["fxgraph_cache_hit"])
    """
    runs = ("y[0] += x[0]", 1), ("y[0] += 2 * x[0]", 5), ("x[0] += y[0]", 5)
    results = [last_line("cpu", body, code.format(amount)) for body, amount in runs]
    assert results == ["112.0 0", "117.0 1", "1115.0 0"]


def test_a_saved_program_finds_its_kernel_by_name(device, tmp_path):
    save = f"""
    for name, kernel in ("named", step), ("closure", make(1)):
        torch.export.save(torch.export.export(Model(kernel), (zero,)), f"{tmp_path}/{{name}}.pt2")
    print("saved")
    """
    load = f"""
    def outcome(name):
        try:
            return torch.export.load(f"{tmp_path}/{{name}}.pt2").module()(zero).item()
        except nx.LaunchError as error:
            return error
    first = outcome("named")
    step = make(1000)
    compiled = torch.compile(Model(step), backend="eager")(zero).item()
    redefined = outcome("named"), compiled
    torch.export.export(Model(make(2)), (zero,))
    print(first, redefined, outcome("closure"), sep=" | ")
    """
    assert last_line(device, "y[0] += x[0]", save) == "saved"
    same, redefined, closure = last_line(device, "y[0] += x[0]", load).split(" | ")
    assert (same, redefined) == ("111.0", "(1110.0, 1110.0)")
    assert "needs __main__:make.<locals>.step, which is not in this process" in closure
    assert "step writes to 'x', which it only read" in last_line(device, "x[0] += y[0]", load)
