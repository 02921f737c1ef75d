"""A tuned function under PyTorch's tracers, which never time it."""

import pytest

import numba_ext as nx
from numba_ext._tuning._autotune import _gpu_model
from numba_ext._tuning._stored import Entry

torch = pytest.importorskip("torch")


@nx.jit
def fill(out, value):
    out[0] = value


def host(x, width: nx.Constant, flag=True, *, value):
    fill[1, 1](x, value * width)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_graph_has_the_known_choice_or_else_the_first(dynamic, device, empty_cache):
    key = ("flag", True), ("width", 10), ("x", "float32[8]")
    stored = Entry(host, (key, [("value", [1, 2, 3])]), _gpu_model())
    stored.write([0.3, 0.1, "too large"], {fill.py_func.__code__})
    tuned = nx.autotune(value=[1, 2, 3])(host)

    @torch.compile(fullgraph=True, dynamic=dynamic, backend="aot_eager")
    def model(x, width):
        tuned(x, width)
        return x[0] + 0

    calls = (5, 10), (8, 10), (9, 10), (8, 100)
    assert [model(torch.zeros(n, device=device), width) for n, width in calls] == [20, 20, 10, 100]


@pytest.mark.parametrize("strict", [False, True])
def test_an_export_keeps_its_dynamic_sizes(strict, device):
    tuned = nx.autotune(value=[1, 2])(host)

    class Model(torch.nn.Module):
        def forward(self, x):
            out = x.clone()
            tuned(out, 10)
            return out

    sizes = {"x": {0: torch.export.Dim("n", max=10_000)}}
    x = torch.zeros(100, device=device)
    program = torch.export.export(Model(), (x,), dynamic_shapes=sizes, strict=strict)
    assert program.module()(x[:7])[0] == 10
