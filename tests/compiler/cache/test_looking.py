"""Looking at a user's object, for a key or a record, never runs its code."""

import types

import numpy as np
import pytest
from numba import cuda
from numba.cuda import extending

import numba_ext as nx
from numba_ext._toolchain.store import Uncacheable
from numba_ext.compiler.cache.fingerprint import Fingerprint, snapshot_of

HOOKS = """__bool__ __call__ __contains__ __dir__ __eq__ __fspath__ __getattr__ __getattribute__
    __getitem__ __getnewargs__ __getstate__ __iter__ __len__ __reduce__ __reduce_ex__ __repr__
    __str__ get items keys values"""
PROPERTIES = "__class__ __name__ __wrapped__ py_func"
BASES = [object, dict, list, tuple, set, str, int, float, bytes, types.SimpleNamespace]
PLACES = {
    "alone": lambda x: x,
    "in a tuple": lambda x: (1, x),
    "in a set": lambda x: {x, 1},
    "as a value": lambda x: {"debug": x},
    "in a class": lambda x: type("Holder", (), {"held": x}),
    "in a default": lambda x: lambda held=x: held,
    "in an array": lambda x: np.fromiter([x], object),
}


def watched(base, calls):
    """A subclass that notes every call of a hook, and whose class does too."""

    def hook(name):
        def note(*args):
            calls.append(name)
            raise AttributeError(name)

        return note

    members = {name: hook(name) for name in HOOKS.split()}
    meta = type("Meta", (type,), {**members, "__call__": type.__call__, "__hash__": type.__hash__})
    members.update({name: property(hook(name)) for name in PROPERTIES.split()})
    return meta("Watched", (base,), {**members, "__hash__": object.__hash__})


def look_at(value):
    def reads():
        return value

    snapshot_of(reads)
    try:
        return Fingerprint(reads).digest
    except Uncacheable:
        return None


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("base", BASES, ids=lambda base: base.__name__)
def test_no_hook_is_called(base, place):
    calls = []
    kind = watched(base, calls)
    subjects = [PLACES[place](each) for each in (kind(), kind)]
    calls.clear()
    digests = [look_at(each) for each in subjects]
    assert calls == []
    assert None not in digests


def test_a_gpu_array_is_known_without_asking_for_its_interface():
    calls = []

    class OnGpu:
        __cuda_array_interface__ = property(calls.append)

    assert look_at(OnGpu()) is None
    assert calls == []


def test_a_modules_hooks_are_not_called():
    calls = []
    lazy, subclassed = types.ModuleType("lazy"), watched(types.ModuleType, calls)("subclassed")
    lazy.__getattr__ = lambda name: calls.append(name)
    calls.clear()
    look_at(lambda: (lazy.missing, lazy, subclassed.missing, subclassed))
    assert calls == []


@pytest.mark.parametrize("cache", [False, True])
def test_a_dict_that_makes_its_keys_gains_none(cache, empty_cache):
    class Settings(dict):
        def __getattr__(self, name):
            return self.setdefault(name, Settings())

    settings = Settings(factor=3)

    def scale(x): ...

    @extending.overload(scale)
    def _(x):
        factor = np.float32(settings.factor)
        return lambda x: x * factor

    helper = cuda.jit(lambda x: scale(x), device=True)
    assert "0f40400000" in nx.compile(lambda x: helper(x), "f4(f4)", cache=cache).ptx
    assert settings == {"factor": 3}
