"""What the simulator shows of the sorts: their misuse, and the pattern of their accesses."""

from collections import defaultdict

import numpy as np
import pytest
from numba import cuda
from numba.core.errors import TypingError

import numba_ext as nx
from numba_ext import block, warp
from numba_ext._device.sorting import block_sort
from numba_ext._device.sorting._merging import Layout

pytestmark = pytest.mark.simulator


def local(shape):
    return cuda.local.array(shape, np.int32)


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda x: warp.sort(x), TypingError, "'value' must be a number"),
        (lambda x: warp.sort(1, 0.5), TypingError, "'descending' must be a bool"),
        (lambda x: warp.sort(1, width=3), TypingError, "'width' must be a power of two"),
        (lambda x: warp.sort(1, cuda.laneid == 5), nx.Error, "the same 'descending'"),
        (lambda x: cuda.laneid < 30 and warp.sort(1), nx.Error, "needs lanes 30-31"),
        (lambda x: block.sort(1), TypingError, "'keys' must be a 1-D local array"),
        (lambda x: block.sort(local((2, 2))), TypingError, "'keys' must be a 1-D local array"),
        (lambda x: block.sort(x), TypingError, "'keys' must be a whole"),
        (lambda x: block.sort(local(2), local(4)[:2]), TypingError, "'values' must be a whole"),
        (lambda x: block.sort(cuda.shared.array(2, np.int32)), TypingError, "must be a whole"),
        (lambda x: block.sort(local(2), local(3)), TypingError, "2 items and 'values' has 3"),
        (lambda x: block.sort(local(400)), nx.Error, "fewer items"),
        (lambda x: block.sort(local(2), None, cuda.laneid == 5), nx.Error, "same 'descending'"),
        (lambda x: cuda.laneid < 30 and block.sort(local(2)), nx.Error, "needs threads 30-31"),
    ],
)
def test_misuse_is_reported(call, kind, message):
    with pytest.raises(kind, match=message):
        nx.jit(call)[1, 32](np.zeros(2))


def accesses_of(threads, items, monkeypatch, dtype=np.float32):
    """Sort, and return the threads that read and that wrote each word between two barriers."""
    readers, writers = defaultdict(set), defaultdict(set)

    class Watched(block_sort.SimulatedThread):
        barriers = 0

        def load(self, address, offset):
            readers[self.barriers, address + offset].add(self.index)
            return super().load(address, offset)

        def store(self, address, offset, word):
            writers[self.barriers, address + offset].add(self.index)
            super().store(address, offset, word)

        def barrier(self):
            self.barriers += 1
            super().barrier()

    @nx.jit
    def sort(x):
        keys = cuda.local.array(items, dtype)
        keys[:] = list(x[cuda.threadIdx.x])
        block.sort(keys)

    monkeypatch.setattr(block_sort, "SimulatedThread", Watched)
    sort[1, threads](np.random.default_rng(threads).random((threads, items)))
    return readers, writers


@pytest.mark.parametrize(
    ("threads", "items"), [(1, 4), (33, 1), (64, 1), (64, 4), (96, 5), (50, 8)]
)
@pytest.mark.parametrize(("dtype", "planes"), [(np.float32, 2), (np.float64, 3)])
def test_a_block_has_no_race_and_stays_in_its_area(threads, items, dtype, planes, monkeypatch):
    readers, writers = accesses_of(threads, items, monkeypatch, dtype)
    assert all(len(each | readers.get(word, set())) == 1 for word, each in writers.items())
    addresses = [address for _, address in (*readers, *writers)]
    assert 0 <= min(addresses) <= max(addresses) <= Layout(threads, items, planes).size - 4
