"""What `memory` and `atomic` refuse: when compiling, and with the same words in the simulator."""

import numpy as np
import pytest
from numba import cuda
from numba.core.errors import TypingError
from numba.cuda import types

import numba_ext as nx
from numba_ext import atomic, memory
from numba_ext._device.simulator import scheduler

# The arguments are float32[4], int16[2, 2] and a read-only int32[4].
WRONG_CALLS = [
    (lambda x, m, r: memory.load(m, 0, 2), "memory.load: 'array' must be a 1-D array of numbers"),
    (lambda x, m, r: memory.load(x, 0.5, 2), "'index' must be an integer"),
    (lambda x, m, r: memory.load(x, 0, 0), "'count' must be from 1 to 128, got 0"),
    (lambda x, m, r: memory.load(r, 0, 2, 0.5), r"'fill' is float\d*, expected int32"),
    (lambda x, m, r: memory.load(x, 0, 2, streaming=1), "'streaming' must be True or False"),
    (lambda x, m, r: memory.store(r, 0, (1, 2)), "memory.store: 'array' is read-only"),
    (lambda x, m, r: memory.store(x, 0, 1.0), "'values' must be a tuple or a 1-D array"),
    (lambda x, m, r: memory.store(x, 0, m), "'values' must be a tuple or a 1-D array"),
    (lambda x, m, r: memory.store(x, 0, (1j, 2)), "'values' holds complex.*, expected float32"),
    (lambda x, m, r: memory.copy_async(r, x), "1-D array of int32, but 'target' is a 1-D array"),
    (lambda x, m, r: memory.copy_async(m[0], m), "but 'target' is a 2-D array of int16"),
    (lambda x, m, r: memory.copy_async(r, r), "'target' is read-only"),
    (lambda x, m, r: memory.wait(-1), "'pending' must not be negative, got -1"),
    (lambda x, m, r: atomic.load(x, 0, "release"), "'acquire' or 'seq_cst', got 'release'"),
    (lambda x, m, r: atomic.store(x, 0, 1, "acq_rel"), "'release' or 'seq_cst', got 'acq_rel'"),
    (lambda x, m, r: atomic.add(x, 0, 1, scope="grid"), "atomic.add: 'scope' must .*got 'grid'"),
    (lambda x, m, r: atomic.fence("consume"), "atomic.fence: 'order' must .*got 'consume'"),
    (lambda x, m, r: atomic.add(m, (0, 0), 1), "'array' must hold .* or bfloat16, got int16"),
    (lambda x, m, r: atomic.xor(x, 0, 1), "'array' must hold .* or uint64, got float32"),
    (lambda x, m, r: atomic.max(r, 0, 1), "atomic.max: 'array' is read-only"),
    (lambda x, m, r: atomic.add(x, (0, 0), 1), "one integer for each of 1 axes, got 2"),
    (lambda x, m, r: atomic.exchange(x, 0, 1j), r"'value' is complex\d*, expected float32"),
]
SIGNATURE = types.float32[::1], types.int16[:, ::1], types.Array(types.int32, 1, "C", readonly=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        *WRONG_CALLS,
        (lambda x, m, r: memory.load(x, 0, r[0]), "'count' must be a constant integer, got int32"),
        (lambda x, m, r: memory.wait(x.size), "'pending' must be a constant integer"),
        (lambda x, m, r: atomic.fence(r[0]), "'order' must be a constant str"),
    ],
)
def test_the_compiler_names_a_wrong_argument(call, message):
    with pytest.raises(TypingError, match=message):
        nx.compile(call, SIGNATURE, device=True)


@pytest.mark.simulator
@pytest.mark.parametrize(("call", "message"), WRONG_CALLS)
def test_the_simulator_names_a_wrong_argument(call, message):
    read_only = np.zeros(4, np.int32)
    read_only.flags.writeable = False
    with pytest.raises(TypingError, match=message):
        nx.jit(call)[1, 1](np.zeros(4, np.float32), np.zeros((2, 2), np.int16), read_only)


@pytest.mark.parametrize("call", [lambda x: memory.load(x, 0, 1), lambda x: atomic.add(x, 0, 1)])
def test_calling_from_the_host_is_an_error(call):
    with pytest.raises(TypeError, match="call it from a kernel"):
        call(np.zeros(1))


@pytest.mark.gpu
@pytest.mark.simulator
def test_a_target_outside_shared_memory_is_reported():
    @nx.jit(debug=True)
    def kernel(x, y):
        memory.copy_async(x, y)

    with pytest.raises(ValueError, match="'target' must be in the block's shared memory"):
        kernel[1, 1](np.zeros(4), np.zeros(4))


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("use", "verb"),
    [
        (lambda tile: tile[1, 2], "read"),
        (lambda tile: tile[:, 2][1], "read"),
        (lambda tile: tile.view(np.uint8)[1, 0], "read"),
        (lambda tile: tile[1].sum(), "read"),
        (lambda tile: list(tile[1]), "read"),
        (lambda tile: memory.load(tile[1], 0, 2), "read"),
        (lambda tile: atomic.load(tile, (1, 0)), "read"),
        (lambda tile: memory.store(tile[1], 0, (1,)), "written"),
    ],
)
def test_a_target_is_not_to_be_used_before_its_wait(use, verb):
    @nx.jit
    def kernel(x, pending):
        tile = cuda.shared.array((2, 4), np.int32)
        memory.copy_async(x, tile[0])
        memory.copy_async(x, tile[1])
        memory.wait(pending)
        assert tile[0, 3] == 3
        use(tile)

    x = np.arange(4, dtype=np.int32)
    kernel[1, 4](x, 0)
    with pytest.raises(nx.Error, match=rf"is {verb} at .*misuse.py:\d+ while memory.copy_async"):
        kernel[1, 4](x, 1)


def skips_a_copy(x):
    tile = cuda.shared.array(4, np.float64)
    if cuda.threadIdx.x < 2:
        memory.copy_async(x, tile)
    memory.wait()


def copies_its_own_part(x):
    tile = cuda.shared.array(4, np.float64)
    memory.copy_async(x[cuda.threadIdx.x :], tile)


def copies_twice(x):
    tile = cuda.shared.array(4, np.float64)
    memory.copy_async(x, tile)
    memory.copy_async(x, tile[2:])


def waits_for_a_later_block(x):
    atomic.add(x, cuda.blockIdx.x, 1)
    while atomic.load(x, 1) == 0:
        pass


def waits_for_a_lock_that_is_never_freed(x):
    while atomic.compare_exchange(x, 0, 0, 1) != 0:
        pass


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (skips_a_copy, "needs threads 2-3; every thread of the block must call it"),
        (copies_its_own_part, "has other views than thread"),
        (copies_twice, "is written at .* while memory.copy_async"),
        (waits_for_a_later_block, r"gave up after 0.3 s: atomic.load at .* still finds 0.0"),
        (waits_for_a_lock_that_is_never_freed, "atomic.compare_exchange at .* still finds 1.0"),
    ],
)
def test_the_simulator_reports_what_a_gpu_would_not(kernel, message, monkeypatch):
    monkeypatch.setattr(scheduler, "PATIENCE_SECONDS", 0.3 if "finds" in message else 60)
    with pytest.raises(nx.Error, match=message):
        nx.jit(kernel)[2, 4](np.zeros(4))


@pytest.mark.gpu
def test_a_target_elsewhere_is_still_filled_without_debug():
    @nx.jit
    def kernel(x, copy, out):
        own = cuda.local.array(6, np.int32)
        memory.copy_async(x, own)
        memory.copy_async(x, copy)
        memory.wait()
        out[cuda.threadIdx.x] = own[5 - cuda.threadIdx.x]

    copy, out = np.ones((2, 6), np.int32)
    kernel[1, 6](np.arange(1, 5, dtype=np.int32), copy, out)
    assert copy.tolist() == out[::-1].tolist() == [1, 2, 3, 4, 0, 0]


@pytest.mark.simulator
def test_a_source_is_not_to_be_changed_before_its_wait():
    @nx.jit
    def kernel(x, index):
        memory.copy_async(x, cuda.shared.array(2, np.int64))
        x[index] = 99
        memory.wait()

    kernel[1, 1](np.arange(3), 2)
    with pytest.raises(nx.Error, match=r"source of memory\.copy_async at .* was changed"):
        kernel[1, 1](np.arange(3), 1)
