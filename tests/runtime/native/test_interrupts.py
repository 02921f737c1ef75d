"""Wherever the packer calls Python, a signal's handler may raise. That must reach the caller."""

import numpy as np
import pytest
from gpu_arrays import native_launches
from numba import cuda

import numba_ext as nx
from numba_ext.runtime.arguments import placement
from numba_ext.runtime.native import plans

pytestmark = pytest.mark.parametrize("error", [KeyboardInterrupt, TimeoutError])


def failing_once(error, function):
    """Like a signal, it does not come again if the packer hands over to the Python path."""
    errors = [error]

    def fail(*arguments):
        if errors:
            raise errors.pop()
        return function(*arguments)

    return fail


@pytest.mark.parametrize(
    "configure",
    [
        lambda kernel, n: kernel[n, 1],
        lambda kernel, n: kernel[128, (1, n)],
        lambda kernel, n: kernel[128, 1, 0, n],
        lambda kernel, n: kernel.forall(n),
        lambda kernel, n: kernel.forall(1, tpb=n),
    ],
)
def test_while_reading_a_count(error, configure):
    count = type("Count", (), {"__index__": failing_once(error, lambda _: 128)})()
    with pytest.raises(error):
        configure(nx.jit(lambda: None), count)


@pytest.mark.gpu
@pytest.mark.parametrize("place", ["view", "dtype", "stream"])
def test_while_launching(error, place, monkeypatch):
    class Wrapper:
        def __cuda_stream__(self):
            return 0, 1

    @nx.jit
    def count(x):
        x[0].n += 1

    def fresh():
        return cuda.to_device(np.zeros(1, [("n", "i8")]))

    count[1, 1, Wrapper()](fresh())
    x = fresh()
    owner, name = {
        "view": (placement, "check"),
        "dtype": (plans, "element_of"),
        "stream": (Wrapper, "__cuda_stream__"),
    }[place]
    monkeypatch.setattr(owner, name, failing_once(error, getattr(owner, name)))
    with pytest.raises(error):
        count[1, 1, Wrapper()](x)
    count[1, 1, Wrapper()](x)
    assert (x.copy_to_host()["n"][0], native_launches(count)) == (1, 1)
