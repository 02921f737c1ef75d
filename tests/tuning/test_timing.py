"""`autotune` on the GPU: the choice, and that the caller sees one call."""

import re

import numpy as np
import pytest
import tools
from cuda.core import Device
from numba import cuda

import numba_ext as nx

pytestmark = pytest.mark.gpu


@nx.jit
def add(x, out, pause):
    cuda.nanosleep(pause)
    for i in range(cuda.grid(1), out.size, cuda.gridsize(1)):
        out[i] += x[i]


def tuned_add(calls=None, key=None, **choices):
    @nx.autotune(key, **{"threads": [32, 2048], "pause": [400_000, 0, 200_000], **choices})
    def run(x, out, stream=0, *, threads, pause):
        (calls if calls is not None else []).append((threads, pause))
        add[1, threads, stream](x, out, pause)
        return out

    return run


def ones_and_tens(size=100):
    return cuda.to_device(np.ones(size)), cuda.to_device(np.full(size, 10.0))


def test_it_takes_the_fastest_and_the_caller_sees_one_call(empty_cache):
    calls, (x, out) = [], ones_and_tens()
    add[1, 32](x, out, 0)  # The packer now has a plan.
    run = tuned_add(calls)
    assert run(x, out) is out
    assert (out.copy_to_host() == 12).all()
    (tuning,) = run.report()
    assert (tuning.best, calls[-1]) == ({"threads": 32, "pause": 0}, (32, 0))
    assert (len(tuning.times), len(tuning.skipped)) == (3, 3)
    assert "threads=2048, pause=0       skipped: add asks for 2,048 threads" in str(run.report())
    calls.clear()
    run(*ones_and_tens(128))
    assert calls == [(32, 0)]
    run(*ones_and_tens(129))
    assert len(run.report()) == 2


def test_a_key_of_the_users_and_a_parameter_by_hand(empty_cache):
    run = tuned_add(key=lambda x, out: x.size > 1000)
    for size in 10, 500, 2000:
        run(*ones_and_tens(size))
    run(*ones_and_tens(), threads=64)
    assert [x.key for x in run.report()] == [
        {"key": False},
        {"key": True},
        {"key": False, "threads": 64},
    ]
    assert run.report()[2].best == {"pause": 0}


@cuda.jit
def plain_add(x, out):
    out[cuda.grid(1)] += x[cuda.grid(1)]


def test_every_way_to_write_is_undone(empty_cache):
    x, out = ones_and_tens()
    captured, on_host, streams = (
        cuda.to_device(np.zeros(1)),
        np.zeros(100),
        (cuda.stream(), cuda.stream()),
    )
    for_plain, in_plain = cuda.to_device(np.zeros(100)), cuda.to_device(np.zeros(1))

    @cuda.jit
    def plain_count():
        in_plain[0] += 1

    @nx.jit
    def count(pair):
        captured[0] += 1
        pair[1][0] += 1

    @nx.autotune(threads=[32, 64, 2048])
    def run(threads):
        add[1, 32, streams[0]](x[:50], out[::2], 50_000)
        streams[0].synchronize()
        add[1, 32, streams[1]](x, out, 0)
        streams[1].synchronize()
        add[1, 32](x, on_host[::3], 0)
        add[1, 32](x, on_host, 0)
        plain_count[1, 1]()
        plain_add[1, 100](x, for_plain)
        count[1, 1]((x, for_plain))
        add[1, threads](x, cuda.device_array(100), 0)

    run()
    assert out.copy_to_host().tolist() == [12, 11] * 50
    assert for_plain.copy_to_host().tolist() == [2] + [1] * 99
    assert (captured[0], in_plain[0], on_host.tolist()) == (1, 1, [2, 1, 1] * 33 + [2])


def test_a_new_stream_in_each_call(empty_cache):
    x, out = ones_and_tens()

    @nx.autotune(threads=range(1, 20))
    def run(threads):
        stream = Device().create_stream()
        add[1, threads, stream](x, out, 0)
        stream.sync()

    Device().set_current()
    run()
    assert (out.copy_to_host() == 11).all()


def test_if_all_pass_a_limit_the_error_lists_why(empty_cache):
    with pytest.raises(nx.LaunchError, match=r"(?s)threads=2048, pause=0: .*2,048.*threads=0, "):
        tuned_add(threads=[2048, 0], pause=[0])(*ones_and_tens())


def test_other_errors_propagate_and_lose_nothing(empty_cache):
    x, out = ones_and_tens()
    checked = nx.jit(add.py_func, boundscheck=True)

    @nx.autotune(size=[100, 50])
    def run(size):
        checked[1, 32](x[:size], out, 0)

    with pytest.raises(IndexError, match="'x' with size 50"):
        run()
    assert (out.copy_to_host() == 10).all()


def test_one_tuned_function_within_another(empty_cache):
    inner, (x, out) = tuned_add(), ones_and_tens()
    nx.autotune(pause=[0, 1])(lambda pause: (inner(x, out), add[1, 1](x, out, pause)))()
    assert (out.copy_to_host() == 12).all()


def test_a_capture_takes_the_known_choice_or_else_the_first(empty_cache):
    calls, (x, out) = [], ones_and_tens()
    run = tuned_add(calls)
    Device().set_current()
    stream = Device().create_stream()
    for expected, total in ((32, 400_000), 11), ((32, 0), 13):
        calls.clear()
        builder = stream.create_graph_builder().begin_building()
        run(x, out, builder)
        builder.end_building().complete().launch(stream)
        stream.sync()
        assert (calls, out[0]) == ([expected], total)
        run(x, out)


PROGRAM = """
import time
import numpy as np
from numba import cuda
import numba_ext as nx

@nx.jit
def wait(x, pause):
    cuda.nanosleep(pause)

@nx.autotune(pause=[300_000, 0])
def run(x, pause):
    print("call", pause)
    time.sleep(0.6)
    wait[1, 1](x, pause)

run(cuda.device_array(4))
"""


def test_long_tuning_shows_progress_and_a_new_process_needs_none(empty_cache):
    first, second = (tools.python(PROGRAM) for _ in range(2))
    assert "numba_ext: tuning run, combination 2 of 2" in first
    # The sleep hides which is the faster, but the last call is with the one that was chosen.
    assert re.findall(r"call \d+", second) == re.findall(r"call \d+", first)[-1:]


@nx.jit
def tell(out, pause):
    cuda.nanosleep(pause)
    out[0] += pause


def test_pytorch_on_a_stream_of_its_own_and_compiled(empty_cache):
    torch = pytest.importorskip("torch")

    @nx.autotune(pause=[300_000, 1])
    def run(x, pause):
        out = torch.zeros_like(x)
        tell[1, 1](out, pause)
        tell[1, 1](x, pause)
        return out

    x = torch.zeros(100, device="cuda")
    assert torch.compile(lambda x: run(x), fullgraph=True, backend="aot_eager")(x)[0] == 300_000
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.zeros(100, device="cuda")
        assert (run(x)[0].item(), x[0].item()) == (1, 1)
    assert torch.compile(lambda x: run(x) * 2, fullgraph=True, backend="aot_eager")(x)[0] == 2


def test_jax_tunes_eagerly_and_never_while_it_traces(empty_cache):
    jax = pytest.importorskip("jax")

    @nx.autotune(pause=[900_000, 1])
    def run(x, pause):
        return nx.jax_call(tell[1, 1], cuda.InOut(x), pause)

    x = jax.numpy.zeros(4)
    assert jax.jit(lambda x: run(x))(x)[0] == 900_000
    assert run(x)[0] == 1
    assert jax.jit(lambda x: run(x))(x)[0] == 1
