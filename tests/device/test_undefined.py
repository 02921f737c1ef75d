"""The simulator reports what a GPU leaves undefined."""

import subprocess
import sys
import time

import numpy as np
import pytest
from numba import cuda
from numba.core.errors import TypingError

import numba_ext as nx
from numba_ext import block, cluster, warp
from numba_ext._device.simulator import scheduler

pytestmark = pytest.mark.simulator


def failure(function, threads=32, kind=nx.Error):
    with pytest.raises(kind) as caught:
        nx.jit(function)[1, threads](np.zeros(64))
    return str(caught.value)


def line(function, offset):
    return f"test_undefined.py:{function.__code__.co_firstlineno + offset}"


def test_a_caller_outside_its_own_mask():
    def kernel(out):
        warp.any(True, mask=0xFFFFFFF7)

    message = failure(kernel)
    assert "lane 3 calls warp.any" in message
    assert line(kernel, 1) in message


@pytest.mark.parametrize(
    "use",
    [
        lambda out, v: out.__setitem__(0, v),
        lambda out, v: out[v],
        lambda out, v: np.float32(1) + v,
        lambda out, v: 1 if v else 0,
        lambda out, v: max(v, 1),
        lambda out, v: np.int32(v),
        lambda out, v: cuda.atomic.add(out, 0, v),
    ],
)
def test_using_a_value_from_an_absent_lane(use):
    def kernel(out):
        use(out, warp.shfl_down(1, 1))

    message = failure(kernel, threads=20)
    assert "undefined value is used" in message
    assert f"lane 19 read it in warp.shfl_down at {__file__}" in message
    assert f"{line(kernel, 1)} from lane 20, which has exited" in message


def test_dropping_a_value_from_an_absent_lane_is_fine():
    @nx.jit
    def kernel(out):
        a, _ = warp.shfl_down((cuda.laneid, 0.5), 1, mask=0xF)
        if cuda.laneid < 3:
            out[cuda.laneid] = a

    out = np.zeros(3)
    kernel[1, 4](out)
    assert out.tolist() == [1, 2, 3]


def test_a_collective_over_lanes_that_have_exited():
    def kernel(out):
        if cuda.laneid < 24:
            out[0] = warp.sum(1)

    assert f"{line(kernel, 2)} needs lanes 24-31" in failure(kernel)


def test_a_block_collective_that_some_threads_skip():
    def kernel(out):
        if cuda.threadIdx.x != 40:
            out[0] = block.sum(1)

    assert f"{line(kernel, 2)} needs thread 40" in failure(kernel, threads=64)


def test_lanes_that_wait_in_different_calls():
    def kernel(out):
        if cuda.laneid < 8:
            warp.ballot(True)
        else:
            cuda.syncthreads()

    message = failure(kernel)
    assert f"lanes 0-7 of warp 0 at {__file__}" in message
    assert f"{line(kernel, 2)}, in warp.ballot, waiting for lanes 8-31" in message
    assert f"{line(kernel, 4)}, in cuda.syncthreads, waiting for threads 0-7" in message


def test_a_block_collective_in_two_arms_of_a_branch():
    def kernel(out):
        if cuda.threadIdx.x < 16:
            out[0] = block.sum(1)
        else:
            out[1] = block.sum(2)

    assert f"{line(kernel, 2)}, in block.sum, waiting for threads 16-31" in failure(kernel)


def test_lanes_that_disagree_on_the_mask():
    def kernel(out):
        warp.all(True, mask=0b011 if cuda.laneid == 0 else 0b111)

    assert "deadlock" in failure(kernel, threads=3)


def test_a_lane_that_spins_for_ever(monkeypatch):
    def kernel(out):
        while cuda.laneid == 5 and out[0] == 0:
            pass
        cuda.syncwarp()
        out[0] = 1

    monkeypatch.setattr(scheduler, "PATIENCE_SECONDS", 0.5)
    assert "in cuda.syncwarp, waiting for lane 5" in failure(kernel)


def test_an_exception_in_one_lane_frees_the_others():
    def kernel(out):
        warp.sum(out[64 if cuda.laneid == 9 else 0])

    assert "tid=[9, 0, 0]" in failure(kernel, kind=IndexError)


@pytest.mark.parametrize(
    ("call", "argument"),
    [
        (lambda out: warp.shfl(out, 0), "value"),
        (lambda out: warp.shfl(1, 0.5), "lane"),
        (lambda out: warp.sum(1, width=3), "width"),
        (lambda out: warp.ballot((1, 2)), "predicate"),
        (lambda out: warp.exclusive_scan(1, initial=0.5), "initial"),
        (lambda out: block.reduce(1, 2), "op"),
        (lambda out: warp.reduce(np.int32(1), lambda a, b: a / b), "op"),
        (lambda out: warp.exclusive_scan(np.int32(1), min, 2**62), "initial"),
    ],
)
def test_wrong_arguments_are_named(call, argument):
    assert f"'{argument}'" in failure(call, kind=TypingError)


def test_linked_functions_use_their_stand_in():
    library = nx.Library.from_source('extern "C" __device__ signed char twice(int x);')
    twice = library.declare("twice", "int8(int32)", simulate=lambda x: 2 * x)
    bare = library.declare("twice", "int8(int32)")

    @nx.jit(link=[library])
    def kernel(out, scale=1):
        out[cuda.grid(1)] = twice(100) * scale + cluster.size()

    out = np.zeros(64)
    kernel.forall(64)(out=out)
    assert (out == -55).all()
    assert "simulate=" in failure(lambda out: bare(1), kind=nx.LinkError)


def test_a_debugger_can_stop_in_one_lane_for_longer_than_the_patience(tmp_path):
    script = tmp_path / "stepping.py"
    script.write_text(
        "from numba import cuda\n"
        "from numba_ext import warp\n"
        "from numba_ext._device.simulator import scheduler\n"
        "scheduler.PATIENCE_SECONDS = 0.3\n"
        "@cuda.jit\n"
        "def kernel():\n"
        "    if cuda.laneid == 1:\n"
        "        breakpoint()\n"
        "    total = warp.sum(cuda.laneid)\n"
        "    return\n"
        "kernel[1, 32]()\n"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-u", script], **pipes) as session:
        session.stdout.readline()
        time.sleep(1)
        output, _ = session.communicate("until 10\np total\ncontinue\n")
    assert "496" in output
    assert session.returncode == 0
