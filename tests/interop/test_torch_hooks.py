"""How launches are joined to Dynamo and Inductor. These fail if PyTorch changes what is used."""

import importlib.util
import re
import sys

import pytest
import tools

import numba_ext as nx
from numba_ext.runtime import tracers

torch = pytest.importorskip("torch")

DEFINE = """
import numba_ext as nx

@nx.jit
def increment(x):
    x[0] += 1
"""
COMPILE = f"""
import sys, torch
sys.path.append({str(tools.ROOT / "tests/support")!r})
__import__("torch_launches").run_on_the_cpu()

def function(x):
    x = x * 2
    increment[1, 1](x)
    increment.forall(1)(x)
    return x * 3

result = torch.compile(function, backend="aot_eager")(torch.ones(1)).item()
print(result, "whole" if not torch._dynamo.utils.counters["graph_break"] else "broken")
"""


@pytest.mark.parametrize(
    ("first", "environment"),
    [("", {}), ("import torch._dynamo", {}), ("", {"NUMBA_EXT_NATIVE": "0"})],
)
def test_any_order_of_imports_on_either_path(first, environment):
    output = tools.python(first + DEFINE + COMPILE, **environment)
    assert output.splitlines()[-1] == "12.0 whole"
    assert "under torch.compile" not in output


def test_a_pytorch_that_has_changed_gives_a_warning_and_a_graph_break():
    change = "import torch._dynamo; del torch.compiler.assume_constant_result"
    output = tools.python(change + DEFINE + COMPILE)
    assert "each launch breaks the graph: AttributeError" in output
    assert output.splitlines()[-1] == "12.0 broken"


def test_neither_library_is_imported_for_us():
    libraries = [name for name in ("torch", "jax") if importlib.util.find_spec(name)]
    code = f"{DEFINE}nx.jax_call, increment[1, 1]\nimport sys\n"
    assert tools.python(f"{code}print(sys.modules.keys() & {libraries})").endswith("set()\n")
    assert tools.python(f"import torch\n{code}print('torch._dynamo' in sys.modules)").endswith(
        "False\n"
    )


def test_eager_launches_run_no_python_of_the_hooks():
    kernel = nx.jit(lambda x: None)
    torch.compile(lambda x: x, backend="eager")
    assert tracers.TracedLaunch is not None
    shown = [type(kernel).__getitem__, *[type(kernel).forall] * (sys.version_info >= (3, 12))]
    (cell,) = shown[0].__closure__
    is_traced, calls = cell.cell_contents, []
    cell.cell_contents = lambda: calls.append(1)
    try:
        # A profiler would stop the interpreter from specialising the loop.
        for _ in range(1000):
            kernel[128, 1], len(shown) == 2 and kernel.forall(1)
        assert not calls
        assert type(shown[0](kernel, (128, 1))) is type(kernel[128, 1])
        assert calls
    finally:
        cell.cell_contents = is_traced


def test_inductor_launches_directly_and_copies_nothing(device):
    @nx.jit
    def copy(x, out):
        out[0] = x[0]

    def function(x, state):
        first, second = torch.empty_like(x), x.view(8, 8) @ x.view(8, 8)
        copy[1, 1](x, first)
        copy[1, 1](first, second[0])
        copy[1, 1](second[0], first)
        copy[1, 1](first, state)
        return first

    x, state = torch.ones(64, device=device), torch.zeros(64, device=device)
    compiled = torch.compile(function, fullgraph=True)
    result, (code,) = torch._inductor.utils.run_and_get_code(compiled, x, state)
    assert result[0] == state[0] == 1
    # Only the first has neither a product's buffer nor an input that it writes.
    assert re.findall(r"numba_ext\.run\.(\w+)\('", code) == ["unaliased", *["directly"] * 3]
    assert "numba_ext.copy" not in code
    assert "clone" not in code


def test_defining_and_nx_launch_break_the_graph(device):
    from cuda.core import LaunchConfig

    config = LaunchConfig(grid=1, block=1)

    def increment(x):
        x[0] += 1

    def function(x):
        x = x * 2
        kernel = nx.jit(increment)
        kernel[1, 1](x)
        nx.launch(None, config, kernel, x)
        return x * 3

    assert torch.compile(function, backend="aot_eager")(torch.ones(1, device=device)).item() == 12
