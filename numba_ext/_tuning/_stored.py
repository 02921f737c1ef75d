"""The times of a tuned function's combinations in the store, under its code, key and GPU model."""

import contextlib
import inspect
import json
from collections.abc import Callable
from types import CodeType, ModuleType
from typing import Any

import numpy as np

from numba_ext._numba.api import global_compiler_lock
from numba_ext._numba.callees import GpuDispatcher, with_nested
from numba_ext._toolchain import identity, store
from numba_ext._toolchain.store import Uncacheable
from numba_ext.compiler.cache.fingerprint import Fingerprint

Outcomes = list[float | str]
"""For each combination, its time in seconds, or why it was skipped."""

_PLAIN = (int, float, str, bytes, type(None))


class Entry:
    """`subject` has the combinations and the key, which may hold functions and kernels too.

    The cache's fingerprint refuses host code that uses PyTorch, say. So it is given only the
    kernels and other values that the function, and its package's functions, refer to by name.
    """

    def __init__(self, function: Callable[..., Any], subject: object, gpu: str) -> None:
        self._name = function.__name__
        self._package = str(function.__module__).partition(".")[0]
        self._codes: set[CodeType] = set()
        self._seen: dict[int, object] = {}
        self._parts: list[bytes | str] = ["tuning 1", gpu, identity.recalled()]
        try:
            with global_compiler_lock:
                self._add((function, subject), is_needed=True)
            self._key: bytes | None = store.digest(self._parts)
        except Uncacheable as reason:
            store.log.warning("the choice for %s is not stored: %s", self._name, reason)
            self._key = None

    def read(self) -> Outcomes | None:
        found = self._key and store.read(self._key)
        return json.loads(found[0]) if found else None

    def write(self, outcomes: Outcomes, launched: set[CodeType | None]) -> None:
        """Store them, unless a kernel could change and leave the key as it is."""
        if self._key and (unknown := launched - self._codes):
            reason = f"it does not refer to {getattr(unknown.pop(), 'co_name', 'a kernel')} by name"
            store.log.warning("the choice for %s is not stored: %s", self._name, reason)
        elif self._key:
            store.write(self._key, [json.dumps(outcomes).encode()])

    def _add(self, value: Any, is_needed: bool = False) -> None:
        if isinstance(value, _PLAIN):
            self._parts.append(repr(value))
        elif id(value) in self._seen:
            self._parts.append(f"again {list(self._seen).index(id(value))}")
        elif isinstance(value, tuple | list | dict):
            if not isinstance(value, tuple):  # Only these can hold themselves.
                self._seen[id(value)] = value
            self._parts.append(f"{len(value)} items")
            for each in value.items() if isinstance(value, dict) else value:
                self._add(each, is_needed)
        elif isinstance(value, GpuDispatcher):
            self._add_fingerprint(value)
            # These change a kernel's speed, but not what its fingerprint covers.
            ours = getattr(value, "_options", None)
            carveout = value.targetoptions.get("shared_memory_carveout")
            self._parts.append(repr((carveout, ours and (ours.fma, ours.uses_optimiser))))
        elif callable(value) and inspect.isfunction(function := _unwrapped(value)):
            if is_needed or str(function.__module__).partition(".")[0] == self._package:
                self._seen[id(value)] = value
                self._add_function(function)
        elif type(value).__module__ == "torch":  # A tensor, a dtype or a device
            self._parts.append(type(value).__name__ if hasattr(value, "shape") else repr(value))
        elif is_needed:
            self._add_fingerprint(value)
        elif not isinstance(value, ModuleType | np.ndarray):  # An array is data, not code.
            with contextlib.suppress(Uncacheable):
                self._add_fingerprint(value)

    def _add_fingerprint(self, value: object) -> None:
        fingerprint = Fingerprint(value)
        self._codes.update(fingerprint.codes)
        self._parts.append(fingerprint.digest)

    def _add_function(self, function: Any) -> None:
        codes = list(with_nested(function.__code__))
        self._codes.update(codes)
        for code in codes:
            self._parts.append(code.co_code)
            self._add((code.co_names, tuple(x for x in code.co_consts if not inspect.iscode(x))))
        names = dict.fromkeys(name for code in codes for name in code.co_names)
        named = [function.__globals__.get(name) for name in names]
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # It has not been assigned yet.
                named.append(cell.cell_contents)
        modules = [x for x in named if isinstance(x, ModuleType)]
        named += (
            vars(x)[name] for x in modules if not _is_ours(x) for name in names if name in vars(x)
        )
        for value in named, function.__defaults__, function.__kwdefaults__:
            self._add(value)


def _unwrapped(function: Any) -> Any:
    return inspect.unwrap(getattr(function, "__func__", function))


def _is_ours(module: ModuleType) -> bool:
    """The toolchain's identity stands for these, whose names appear only as they are used."""
    return module.__name__.partition(".")[0] in ("numba_ext", "numba")
