"""Constants, Python floats and float8 in PyTorch's graphs."""

import collections
import enum
import io
import json

import ml_dtypes
import numpy as np
import pytest
from numba.cuda import types

import numba_ext as nx
from numba_ext._numba.constant_values import constant_type_of
from numba_ext._numba.weak_float import weak_float

torch = pytest.importorskip("torch")
Tile = collections.namedtuple("Tile", "rows columns")
HALF = np.float32(0.5)
on_the_cpu = pytest.mark.parametrize("device", ["cpu"], indirect=True)


class Mode(enum.Enum):
    ADD = 1


@nx.jit
def add(x, amount: nx.Constant, out, unused: nx.Constant = ("a", 1.5)):
    out[0] = x[0] + amount


def added(x, amount, kernel=add, **more):
    out = x.new_zeros(1)
    kernel[1, 1](x.flatten(), amount, out, **more)
    return out


def graph_count():
    return torch._dynamo.utils.counters["stats"]["unique_graphs"]


def compiled(function, backend="aot_eager", fullgraph=True, **options):
    return torch.compile(function, backend=backend, fullgraph=fullgraph, **options)


@pytest.mark.parametrize("dynamic", [None, True])
def test_a_constant_from_a_shape_specialises_only_that_axis(device, dynamic):
    function = compiled(lambda x: added(x, x.shape[1]), dynamic=dynamic)
    for shape in (2, 3), (4, 5), (6, 3), (7, 5):
        assert function(torch.ones(shape, device=device)).item() == 1 + shape[1]
    assert graph_count() == (2 if dynamic else 3)


@pytest.mark.parametrize("dynamic", [None, True])
@on_the_cpu
def test_each_number_has_its_graph(device, dynamic):
    function, x = compiled(added, dynamic=dynamic), torch.ones(1, device=device)
    for amount in [2, 3, 0.5, 0.25, True] * 2:
        assert function(x, amount).item() == 1 + amount
    assert graph_count() == 5


@pytest.mark.parametrize(
    "value",
    [
        *("relu", Mode.ADD, -0.0, float("inf"), float("nan"), 2**63, Tile(2, (False, ()))),
        *(torch.bfloat16, torch.float8_e5m2, np.float32, np.dtype("int8"), ml_dtypes.bfloat16),
        *(types.float16, types.bfloat16, torch.Size([2, 3])),
    ],
    ids=str,
)
@on_the_cpu
def test_every_kind_of_constant_reaches_the_kernel(device, value):
    kernel = nx.jit(add.py_func)
    # PyTorch drops the sign of a symbolic zero.
    function = compiled(lambda x, y: added(x, 1, kernel, unused=y), dynamic=repr(value) != "-0.0")
    assert function(torch.ones(1), value).item() == 2
    assert [each[3] for each in kernel.signatures] == [constant_type_of(value)]


@pytest.mark.parametrize("fullgraph", [False, True])
@on_the_cpu
def test_a_numpy_scalar_that_is_written_inside(device, fullgraph):
    kernel = nx.jit(add.py_func)
    function = compiled(lambda x: added(x, np.float32(0.5), kernel), fullgraph=fullgraph)
    assert function(torch.ones(1, device=device)).item() == 1.5
    assert [each[1] for each in kernel.signatures] == [constant_type_of(HALF)]


@on_the_cpu
def test_a_value_that_is_not_known_breaks_the_graph(device):
    function, x = compiled(added, fullgraph=False), torch.ones(1, device=device)
    for amount in HALF, np.float32(2), np.int64(3), np.int64(4):
        assert function(x, amount).item() == 1 + amount
    function = compiled(lambda x: added(x, x.sum().item()), fullgraph=False)
    assert [function(n * x).item() for n in (1, 2)] == [2, 4]
    torch._dynamo.reset()
    with pytest.raises(Exception, match="add: 'amount' is a number that depends on an input's"):
        compiled(added)(x, HALF)


@on_the_cpu
def test_what_is_no_constant_is_named(device):
    x = torch.ones(1, device=device)
    for value, message in (x, "is a Tensor, but a constant"), ([1], "is a list, but a constant"):
        with pytest.raises(TypeError, match=f"add: 'amount' {message}"):
            compiled(added, fullgraph=False)(x, value)
        torch._dynamo.reset()
        with pytest.raises(Exception, match=r"add: 'amount' is a .*, but a constant"):
            compiled(added)(x, value)


class Model(torch.nn.Module):
    def forward(self, x):
        return added(x, x.shape[1], unused=Tile(Mode.ADD, (x.dtype, np.float32(0.1), "é")))


@pytest.mark.parametrize("strict", [False, True])
@on_the_cpu
def test_a_saved_program(device, strict):
    shapes, file = [{0: torch.export.Dim("rows", min=2)}], io.BytesIO()
    example = (torch.ones(4, 3, device=device),)
    program = torch.export.export(Model(), example, dynamic_shapes=shapes, strict=strict)
    torch.export.save(program, file)
    file.seek(0)
    signatures = add.signatures
    assert torch.export.load(file).module()(torch.ones(9, 3, device=device)).item() == 4
    assert add.signatures == signatures


@on_the_cpu
def test_a_stored_site_with_constants(device):
    """Saved programs hold this text."""
    items = [["constant", "a"], ["dtype", "bfloat16"], ["float", "0x1.8p+0", "float16"]]
    arguments = [["read", 0], ["float", "0x1p-1", None], ["write", 0], ["tuple", None, items]]
    site = json.dumps({"version": 1, "kernel": f"{__name__}:add@0", "arguments": arguments})
    x, out = torch.ones(2, 1, device=device)
    torch.ops.numba_ext.launch(site, [1, 1, 0], [x], [out], [0], [0])
    assert out.item() == 1.5
    assert str(add.signatures[-1][3]) == "Constant(('a', bfloat16, float16(1.5)))"


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
@on_the_cpu
def test_a_symbolic_float_is_weak(device, backend):
    @nx.jit(keep_float32=True)
    def kernel(out, first, wide, default=0.5):
        out[0] = np.float32(first[0])

    def function(x, number):
        out = torch.empty_like(x)
        kernel[1, 1](out, (number,), np.float64(1))
        return out

    x, function = torch.ones(1, device=device), compiled(function, backend, dynamic=True)
    assert [function(x, number).item() for number in (1.5, 2.5)] == [1.5, 2.5]
    ((_, first, *rest),) = kernel.signatures
    assert [*first, *rest] == [weak_float, types.float64, weak_float]


def test_float8_tensors(device):
    @nx.jit
    def swap(x, out):  # It converts nothing, since the CPU cannot run PTX.
        out[0], out[1] = x[1], x[0]

    def function(x):
        out = torch.empty(2, dtype=torch.float8_e4m3fn, device=x.device)
        swap[1, 1](x.to(out.dtype), out)
        return out.float()

    assert compiled(function, "inductor")(torch.tensor([1.1, 19], device=device)).tolist() == [
        20,
        1.125,
    ]
