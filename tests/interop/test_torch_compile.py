"""A bare launch under `torch.compile` gives what it gives in eager mode."""

import collections
import enum
import os
import random
import warnings

import numpy as np
import pytest
from gpu_arrays import OnTheGpu
from numba import cuda

import numba_ext as nx

torch = pytest.importorskip("torch")
Pair = collections.namedtuple("Pair", "array factor")
HALF = np.float32(0.5)


class Sign(enum.Enum):
    PLUS, MINUS = 1, -1


@nx.jit
def scale(x, out, factor=2.0):
    i = cuda.grid(1)
    if i < out.size:
        out[i] = factor * x[i]


def scaled(x, factor=2.0):
    out = torch.empty_like(x)
    scale[(x.numel() + 31) // 32, 32](x, out, factor)
    return out


def count(group):
    return sum(torch._dynamo.utils.counters[group].values())


def graph_count():
    return torch._dynamo.utils.counters["stats"]["unique_graphs"]


def assert_as_in_eager(function, *tensors, backend="aot_eager", fullgraph=True, **options):
    """Compare results and what becomes of the arguments. The compiled call is the first launch."""
    compiled = torch.compile(function, backend=backend, fullgraph=fullgraph, **options)
    ours, theirs = ([each.clone() for each in tensors] for _ in range(2))
    torch.testing.assert_close([compiled(*ours), ours], [function(*theirs), theirs])


@pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor"])
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_kernel_that_is_not_yet_compiled(device, backend, mode):
    fresh = nx.jit(scale.py_func)

    def function(x):
        out = torch.empty_like(x)
        fresh[2, 32](x.sin(), out, 3)
        return out + 1

    x = torch.randn(50, device=device)
    with mode():
        result = torch.compile(function, fullgraph=True, backend=backend)(x)
    torch.testing.assert_close(result, 3 * x.sin() + 1)
    assert len(fresh.signatures) == 1


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_sizes_grids_and_integers_that_change_share_one_graph(device, backend):
    def function(x):
        out = torch.empty_like(x)
        scale.forall(x.shape[0])(scaled(x), out, x.shape[0])
        return out

    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend=backend)
    for size in (5, 40, 100):
        x = torch.randn(size, device=device)
        torch.testing.assert_close(compiled(x), 2 * x * size)
    assert graph_count() == 1


def test_a_size_that_depends_on_data(device):
    def function(x):
        chosen = x[x > 0]
        out = torch.empty_like(chosen)
        scale.forall(chosen.shape[0])(chosen, out)
        return out

    for x in (torch.randn(20, device=device), -torch.ones(20, device=device)):
        assert_as_in_eager(function, x)


@pytest.mark.parametrize("dynamic", [False, True])
def test_floats_that_change_are_never_stale(device, dynamic):
    compiled = torch.compile(scaled, fullgraph=True, dynamic=dynamic)
    x = torch.ones(4, dtype=torch.float64, device=device)
    for factor in (0.1, 1e300, 0.5, float("inf")):
        assert compiled(x, factor).cpu().numpy().tobytes() == np.full(4, factor).tobytes()


@nx.jit
def mixed(out, pair, nested, sign, nothing=None, *, shift=0.25, flag=True):
    i = cuda.grid(1)
    out[i] = pair.factor * pair.array[i] + nested[1][0][i] * nested[0] + sign.value * shift + flag
    nested[1][1][i] = nested[1][2].imag if nothing is None else 0


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_keywords_defaults_tuples_and_enums(device, backend):
    def function(x, y, z):
        out = torch.empty_like(x)
        mixed[1, 4](out, Pair(x, 3), sign=Sign.MINUS, nested=(0.5, (y, z, 2j)), flag=False)
        return out

    assert_as_in_eager(function, *torch.randn(3, 4, device=device), backend=backend)


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
@pytest.mark.parametrize("fullgraph", [False, True])
def test_numpy_scalars_keep_their_types(device, backend, fullgraph):
    fresh = nx.jit(scale.py_func)

    def function(x):
        first, second = torch.empty_like(x), torch.empty_like(x)
        fresh[1, 4](x, first, np.int8(3))
        fresh[1, 4](first, second, HALF)
        return second

    x = torch.randn(4, device=device)
    assert_as_in_eager(function, x, backend=backend, fullgraph=fullgraph)
    assert [str(each[2]) for each in fresh.signatures] == ["int8", "float32"]


def test_a_declared_signature_converts_numbers(device):
    declared = nx.jit("void(float32[:], float32[::1], float32)")(scale.py_func)

    def function(x, out):
        declared[1, 4](x[::2], out, 3)

    assert_as_in_eager(function, torch.randn(8, device=device), torch.zeros(4, device=device))


def test_launches_that_were_configured_beforehand(device):
    launches = scale[2, 4], scale.forall(8), scale.configure(2, 4)

    def function(x):
        for launch in launches:
            launch(x, x)

    assert_as_in_eager(function, torch.randn(8, device=device))


@pytest.mark.parametrize("base", [object, torch.nn.Module])
def test_a_kernel_that_is_an_attribute(device, base):
    class Layer(base):
        def __init__(self):
            super().__init__()
            self.kernel, self.launch = scale, scale[1, 8]

        def __call__(self, x):
            self.kernel[1, 8](x, x)
            self.kernel.forall(8)(x, x)
            self.launch(x, x)

    layer = Layer()
    assert_as_in_eager(lambda x: layer(x), torch.randn(8, device=device))


def test_a_plain_kernel_under_install(device):
    nx.install()
    try:
        installed = cuda.jit(scale.py_func)
    finally:
        nx.uninstall()
    assert_as_in_eager(lambda x: installed[1, 8](x, x), torch.randn(8, device=device))


@nx.jit
def in_order(source, first, second):
    """One thread, whose result shows any copy that hides an overlap."""
    for i in range(first.shape[0]):
        for j in range(first.shape[1]):
            first[i, j] += source[i, j] + i
            second[i, j] = second[i, j] * 2 + source[i, j] - j


VIEWS = [
    lambda x: x[:2, :2],
    lambda x: x[1:3, 1:3],
    lambda x: x[2:, :2].T,
    lambda x: x[::2, 1::2],
    lambda x: x.view(8, 2)[3:5],
    lambda x: x.view(-1)[1:5].view(2, 2),
    lambda x: x.view(2, 8)[:, 3:5],
    lambda x: x[1, :2].expand(2, 2),
]


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
@pytest.mark.parametrize("seed", range(*map(int, os.environ.get("SEEDS", "0:6").split(":"))))
def test_views_and_aliases(device, backend, seed):
    choose = random.Random(seed).choice
    launches = [
        [(choose([0, 0, 1, 2]), choose(views)) for views in (VIEWS, VIEWS[:-1], VIEWS[:-1])]
        for _ in range(3)
    ]

    make = choose([torch.sin, torch.clone, torch.ones_like, lambda x: x @ x])

    def function(x, y):
        bases, sums = [make(x), x, y], []
        for launch in launches:
            earlier = bases[launch[1][0]] * 2 + bases[launch[2][0]]
            in_order[1, 1](*[view(bases[base]) for base, view in launch])
            sums.append(sum(bases) + earlier)
            bases[2] = torch.stack(bases)[launch[0][0]].clone()
        return bases[0], sums

    tensors = torch.randn(2, 4, 4, device=device)
    assert_as_in_eager(function, *tensors, backend=backend, dynamic=seed % 3 == 2)


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
@pytest.mark.parametrize(
    "arguments",
    [
        lambda x: (x, x, x),
        lambda x: (x.detach(), x, x.clone()),
        lambda x: (x.clone(), x.detach(), x),
        lambda x: (x.detach()[1:], x[:3], x.clone()[:3]),
        lambda x: (x.view(torch.int32).view(torch.float32), x, x.T),
    ],
)
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_aliases_that_are_not_views(device, backend, arguments, mode):
    def function(x):
        x = x + 1
        in_order[1, 1](*arguments(x))
        return x

    with mode():
        assert_as_in_eager(function, torch.randn(4, 4, device=device), backend=backend)


def test_aliases_of_two_dtypes_break_the_graph(device):
    def function(x):
        x = x + 1
        in_order[1, 1](x.view(torch.int32), x, x.clone())
        return x

    x = torch.randn(4, 4, device=device)
    with pytest.raises(torch._dynamo.exc.Unsupported, match="not views of one tensor"):
        torch.compile(function, fullgraph=True)(x)
    assert_as_in_eager(function, x, fullgraph=False)


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
@pytest.mark.parametrize("overlap", [False, True])
def test_inputs_that_are_views_at_an_offset(device, backend, overlap):
    def function(x, y):
        in_order[1, 1](y[:2], x[1:3], y[1:3])
        return x + y

    results = []
    for each in (function, torch.compile(function, fullgraph=True, backend=backend)):
        base = torch.arange(40.0, device=device).view(10, 4)
        # For any operation, that cache gives overlapping inputs the code for those that are apart.
        with torch._functorch.config.patch(enable_autograd_cache=False):
            results.append([each(base[1:5], base[2:6] if overlap else base[6:]), base])
    torch.testing.assert_close(*results)


@nx.jit
def smooth(source, target):
    for i in range(1, source.size - 1):
        target[i] = source[i - 1] + source[i + 1]


@pytest.mark.parametrize("part", [slice(None), slice(2, 7)])
def test_a_clone_stays_apart_from_its_source(device, part):
    def function(x):
        x = x + 1
        for _ in range(3):
            target = x.clone()
            smooth[1, 1](x[part], target[part])
            x = target
        return x * 2

    assert_as_in_eager(function, torch.randn(8, device=device), backend="inductor")


def test_a_launch_reads_a_clone_of_the_new_tensor_that_it_writes(device):
    def function(x):
        y = torch.zeros_like(x)
        smooth[1, 1](x, y)
        smooth[1, 1](y.clone(), y)
        return y

    assert_as_in_eager(function, torch.randn(8, device=device), backend="inductor")


@pytest.mark.parametrize(
    "make",
    [
        lambda x: x[2:6].clone(),
        lambda x: x.view(2, 4)[1].contiguous() * 1,
        lambda x: x.new_empty(4).copy_(x[4:]),
        lambda x: torch.cat(x.split(2)[1:3]),
        lambda x: x[4:].detach(),
        lambda x: x[4:4:3].clone(),
    ],
)
@pytest.mark.parametrize("of_input", [False, True])
def test_a_tensor_that_inductor_takes_for_a_slice(device, make, of_input):
    def function(x):
        x = x if of_input else x + 1
        part = make(x)
        scale[1, 4](part, part)
        return part + 1, x + 1

    assert_as_in_eager(function, torch.randn(8, device=device), backend="inductor")


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
@pytest.mark.parametrize("before", [lambda x: x + 1, lambda x: x[None].cos()[0], torch.ones_like])
def test_an_input_that_is_written_in_a_graph_with_gradients(device, backend, before):
    def function(x, state):
        earlier = before(state)
        scale[1, 4](state, state)
        return x * earlier + x.sin() * state

    results = []
    for each in (function, torch.compile(function, fullgraph=True, backend=backend)):
        x, state = (torch.arange(1.0, 5, device=device) for _ in range(2))
        y = each(x.requires_grad_(), state)
        y.backward(torch.full_like(y, 7))
        results.append([y, x.grad, state])
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("make", [lambda x: x, lambda x: x @ x, torch.sin, torch.ones_like])
@pytest.mark.parametrize("size", [4, 1025])
def test_earlier_values_and_strides_are_kept(device, make, size):
    """At the larger size, Inductor pads the rows of a product on the GPU."""

    def function(x):
        x = make(x.T)
        earlier = x + 1
        in_order[1, 1](x[2:4, :2], x[:2, 1:3], x[1:3, :2])
        return earlier * 2, x + 1

    x = torch.randint(3, (size, size), device=device).float()
    assert_as_in_eager(function, x, backend="inductor")


@pytest.mark.parametrize("is_aliased", [False, True])
def test_a_symbolic_offset_in_a_clone_of_a_slice(device, is_aliased):
    def function(x):
        y = (x + 1)[1].clone()
        half = y.shape[0] // 2
        scale.forall(half)(y[:half] if is_aliased else x[0], y[half:])
        return y + 1

    compiled = torch.compile(function, fullgraph=True, dynamic=True)
    for size in (8, 12):
        x = torch.randn(3, size, device=device)
        torch.testing.assert_close(compiled(x), function(x))
    assert graph_count() == 1 + is_aliased


def test_a_lazy_view_is_refused_as_in_eager_mode(device):
    def function(x):
        x = x + 1
        scale[1, 4](x.conj(), x)
        return x

    with pytest.raises(TypeError, match="lazily conjugated"):
        torch.compile(function)(torch.ones(4, dtype=torch.complex64, device=device))


def test_vmap_is_refused_as_in_eager_mode(device):
    with pytest.raises(TypeError, match="not a plain strided tensor"):
        torch.compile(torch.vmap(scaled))(torch.ones(3, 4, device=device))


def test_writing_to_an_expanded_tensor_breaks_the_graph(device):
    def function(x):
        in_order[1, 1](x, x, x.clone())
        return x + 1

    def expanded():
        return torch.arange(4.0, device=device).expand(4, 4)

    with pytest.raises(torch._dynamo.exc.Unsupported, match="writes to an expanded view"):
        torch.compile(function, fullgraph=True)(expanded())
    torch.testing.assert_close(torch.compile(function)(expanded()), function(expanded()))


def test_a_graph_from_make_fx_writes_in_place(device):
    from torch.fx.experimental.proxy_tensor import make_fx

    def function(x, y):
        in_order[1, 1](x, x, y)

    ours, theirs = (torch.ones(2, 2, device=device) for _ in range(2))
    graph = make_fx(function, tracing_mode="fake")(ours, theirs)
    graph(ours, ours)
    function(theirs, theirs)
    torch.testing.assert_close(ours, theirs)


def in_branches(x):
    def in_place(x):
        y = x + 1
        smooth[1, 1](y[:-1], y[1:])
        return y

    return torch.cond(x.sum() > 0, scaled, in_place, (x,))


def in_a_loop(x):
    start = torch.tensor(0, device=x.device)
    return torch.while_loop(lambda i, x: i < 3, lambda i, x: (i + 1, scaled(x)), (start, x))[1]


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
@pytest.mark.parametrize("function", [in_branches, in_a_loop])
def test_control_flow(device, backend, function):
    compiled = torch.compile(function, fullgraph=True, backend=backend)
    for sign in 1, -1:
        x = sign * torch.arange(8.0, device=device)
        torch.testing.assert_close(compiled(x), function(x))


def test_a_branch_that_writes_to_its_operand_is_right_or_refused(device):
    def doubled(x):
        scale[1, 8](x, x)
        return x + 1

    def function(x):
        y = x + 1
        return torch.cond(x.sum() > 0, doubled, torch.sin, (y,)), y

    x, compiled = torch.ones(8, device=device), torch.compile(function, fullgraph=True)
    if torch.__version__ >= "2.14":
        assert [each.tolist() for each in compiled(x)] == [[5] * 8, [4] * 8]
        return
    with pytest.raises(Exception, match=r"modifying the input|has alias annotations"):
        compiled(x)


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_gradients_through_branches(device, backend):
    def loss(x):
        return torch.cond(x.sum() > 0, lambda x: Square.apply(x) + 1, torch.sin, (x,)).sum()

    x = torch.arange(8.0, device=device).requires_grad_()
    torch.compile(loss, fullgraph=True, backend=backend)(x).backward()
    torch.testing.assert_close(x.grad, 2 * x.detach())


def test_star_arguments_and_numpy_sizes(device):
    @nx.jit
    def total(out, *rest):
        out[0] = rest[0][0] + rest[1]

    def function(x, out):
        total[np.int64(1), (np.int32(1),)](out, x, 2)

    assert_as_in_eager(function, *torch.randn(2, 4, device=device))


def test_each_way_to_give_an_argument(device):
    table = torch.tensor([700.0], device=device)

    @nx.jit
    def gather(out, /, first, second=20, *rest, third=table, last=None):
        out[0], out[1], out[2], out[3] = first, second, len(rest), third[0]
        if last is not None:
            out[4] = last

    def function(x, out):
        gather[1, 1](out[0], 1)
        gather[1, 1](out[1], last=3, second=2, first=1)
        gather[1, 1](out[2], 1, 2, x, 5, 6, third=x)

    x, out = torch.full([1], 9.0, device=device), torch.zeros(3, 5, device=device)
    torch.compile(function, fullgraph=True, backend="aot_eager")(x, out)
    assert out.tolist() == [[1, 20, 0, 700, 0], [1, 2, 0, 700, 3], [1, 2, 3, 9, 0]]


class Square(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return product(x, x)

    @staticmethod
    def backward(context, gradient):
        result = product(*context.saved_tensors, gradient)
        scale.forall(result.numel())(result, result)
        return result


@nx.jit
def multiply(x, y, out):
    i = cuda.grid(1)
    if i < out.size:
        out[i] = x[i] * y[i]


def product(x, y):
    out = torch.empty_like(x)
    multiply.forall(x.numel())(x, y, out)
    return out


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
@pytest.mark.parametrize("dynamic", [False, True])
def test_both_halves_of_an_autograd_function(device, backend, dynamic):
    def loss(x):
        return Square.apply(Square.apply(x).sin()).sum()

    x = torch.randn(40, device=device, requires_grad=True)
    ours = torch.compile(loss, fullgraph=True, backend=backend, dynamic=dynamic)(x)
    theirs = x.square().sin().square().sum()
    torch.testing.assert_close(*([y, *torch.autograd.grad(y, x)] for y in (ours, theirs)))


@pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor"])
def test_autograd_sees_no_more_than_in_eager_mode(device, backend):
    def function(x, weight):
        tripled = x * 3
        scale[1, 8](tripled, tripled)
        scale[1, 8](weight, weight)
        return (scaled(x) + tripled + weight).sum()

    results = []
    for each in (function, torch.compile(function, fullgraph=True, backend=backend)):
        leaves = [torch.arange(8.0, device=device).requires_grad_() for _ in range(2)]
        loss = each(*leaves)
        results.append([loss, leaves, torch.autograd.grad(loss, leaves)])
    torch.testing.assert_close(*results)


@pytest.mark.gpu
def test_autocast_changes_only_what_reaches_the_kernel():
    def function(x):
        with torch.autocast("cuda", torch.bfloat16):
            return scaled((x @ x)[0]), scaled(x[0])

    x = torch.randint(4, (8, 8), device="cuda").float()
    results = torch.compile(function, fullgraph=True)(x)
    torch.testing.assert_close(results, (2 * (x @ x)[0].bfloat16(), 2 * x[0]))


@pytest.mark.gpu
def test_cuda_graphs_replay_with_no_launch_on_the_host():
    torch._dynamo.utils.counters.clear()
    compiled = torch.compile(lambda x: scaled(scaled(x)) + 1, mode="reduce-overhead")
    counts = []
    for _ in range(6):
        x = torch.randn(100, device="cuda")
        torch.testing.assert_close(compiled(x), 4 * x + 1)
        counts.append(scale._table.launches)
    assert counts[-1] == counts[-3]
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]


@pytest.mark.gpu
def test_the_current_stream_can_be_named():
    def function(x):
        scale[1, 8, torch.cuda.current_stream()](x, x)

    with torch.cuda.stream(torch.cuda.Stream()):
        assert_as_in_eager(function, torch.randn(8, device="cuda"), backend="inductor")


@pytest.mark.gpu
@pytest.mark.parametrize("make", [cuda.stream, torch.cuda.Stream])
def test_another_stream_breaks_the_graph(make):
    stream = make()

    def function(x):
        scale[1, 8, stream](x + 1, x)
        return x + 1

    x = torch.randn(8, device="cuda")
    with pytest.raises(Exception, match="scale: its stream is not PyTorch's current stream"):
        torch.compile(function, fullgraph=True)(x)
    assert_as_in_eager(function, x, fullgraph=False)


@pytest.mark.gpu
def test_limits_are_checked_when_the_graph_runs():
    compiled = torch.compile(lambda x: scale[1, 2048](x, x), fullgraph=True)
    with pytest.raises(nx.LaunchError, match="2,048 threads a block"):
        compiled(torch.ones(8, device="cuda"))


def test_a_numpy_array_breaks_the_graph_cleanly(device):
    table = np.arange(8, dtype=np.float32)

    def function(x):
        out = x + 1
        scale[1, 8](table, out)
        return out + x

    x = torch.randn(8, device=device)
    with pytest.raises(Exception, match="scale: 'x' is a NumPy array"):
        torch.compile(function, fullgraph=True)(x)
    torch._dynamo.reset()
    torch._dynamo.utils.counters.clear()
    with warnings.catch_warnings():
        warnings.filterwarnings("error", category=UserWarning, module="torch._dynamo")
        assert_as_in_eager(function, x, fullgraph=False)
    assert (graph_count(), count("graph_break")) == (2, 1)
    assert torch._dynamo.utils.counters["frames"]["total"] == 2


def with_captured_array():
    captured = OnTheGpu()

    @nx.jit
    def copy(out):
        out[0] = captured[0]

    return lambda x: copy[1, 1](x)


def with_pointer():
    @nx.jit("void(float32[::1], CPointer(float32))")
    def copy(out, source):
        out[0] = source[0]

    return lambda x: copy[1, 1](x, 4096)


def with_no_writes():
    show = nx.jit(lambda x: print(x[0]))
    return lambda x: show[1, 1](x)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (with_captured_array, "copy: it holds the address of an array"),
        (with_pointer, "copy: 'source' is a pointer"),
        (with_no_writes, "writes to no tensor"),
        (lambda: lambda x: scale[1, 1]([1], x), "scale: 'x' is a list"),
        (lambda: lambda x: scale[1, 1](x), "missing a required argument: 'out'"),
        (lambda: lambda x: scale[1.5, 1](x, x), "are not all integers"),
        (lambda: lambda x: scale[1, 1](x, 1), "setitem"),
    ],
)
def test_fullgraph_names_what_cannot_be_traced(make, message):
    torch._dynamo.reset()
    with pytest.raises(torch._dynamo.exc.Unsupported, match=message):
        torch.compile(make(), fullgraph=True, backend="eager")(torch.ones(4))


def test_a_mistake_raises_what_it_raises_in_eager_mode(device):
    compiled = torch.compile(lambda x: scale[1, 1](x + 1), backend="eager")
    with pytest.raises(TypeError, match=r"scale\(x, out, factor\): missing"):
        compiled(torch.ones(4, device=device))


def adding(amount):
    @nx.jit
    def add(x):
        x[cuda.grid(1)] += amount

    return add


def test_kernels_with_one_name_are_told_apart(device):
    def function(kernel, x):
        kernel[1, 4](x)

    compiled, x = torch.compile(function, fullgraph=True), torch.zeros(4, device=device)
    for amount in (1, 10, 100):
        compiled(adding(amount), x)
    assert x.tolist() == [111] * 4


def test_recompiling_a_kernel_traces_again(device):
    @nx.jit
    def copy(x, y):
        if forwards:
            y[0] = x[0]
        else:
            x[0] = y[0]

    compiled = torch.compile(lambda x, y: (copy[1, 1](x, y), x + y)[1], fullgraph=True)
    for forwards in (True, False):
        copy.recompile()
        x, y = torch.tensor([[1.0], [10.0]], device=device).unbind()
        assert compiled(x.clone(), y.clone()).item() == (2 if forwards else 20)
