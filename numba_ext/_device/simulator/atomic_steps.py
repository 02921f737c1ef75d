"""`atomic`'s functions in the simulator, where every one is sequentially consistent."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from numba_ext._device import atomics
from numba_ext._device.simulator import arrays, scheduler
from numba_ext._errors import Error

_LOCK = threading.Lock()
_POLLS = (atomics.LOAD, atomics.EXCHANGE, atomics.COMPARE_EXCHANGE)
_EAGER_POLLS = 100
"""How often a thread may find an item unchanged before it is taken to be waiting."""


def _extreme(choose: Callable[..., Any]) -> Callable[[Any, Any], Any]:
    """Ignore NaN, and put -0.0 below 0.0."""

    def combine(*both: Any) -> Any:
        numbers = [each for each in both if each == each] or both
        return choose(numbers, key=lambda each: (each, not np.signbit(each)))

    return combine


_UPDATES: dict[str, Callable[..., Any]] = {
    "store": lambda old, value: value,
    "add": np.add,
    "min": _extreme(min),
    "max": _extreme(max),
    "and_": np.bitwise_and,
    "or_": np.bitwise_or,
    "xor": np.bitwise_xor,
    "exchange": lambda old, value: value,
    "compare_exchange": lambda old, hoped, value: value if _same(old, hoped) else old,
}


def _same(one: Any, other: Any) -> bool:
    return bool(one.tobytes() == other.tobytes())


def perform(
    operation: atomics.Operation,
    array: Any,
    index: Any,
    operands: Sequence[Any],
    order: Any,
    scope: Any,
) -> Any:
    with arrays.checking(f"atomic.{operation.name}"):
        items = arrays.array("array", array, is_written=bool(operands))
        operation.check_dtype(items.dtype.name)
        indices = index if isinstance(index, tuple) else (index,)
        at = tuple(arrays.integer("index", each) for each in indices)
        atomics.check_rank(len(at), items.ndim)
        named = zip(operation.operands, operands, strict=True)
        given = [arrays.number(name, value, items.dtype) for name, value in named]
        atomics.check_ordering(order, scope, operation.orders)
    with _LOCK, np.errstate(all="ignore"):
        old = new = items[at]
        if given:
            new = items[at] = _UPDATES[operation.name](old, *given)
    if operation in _POLLS:
        _note_poll(operation.name, items[(*at, ...)].ctypes.data, old, new)
    return old


def fence(order: Any, scope: Any) -> None:
    with arrays.checking("atomic.fence"):
        atomics.check_ordering(order, scope)


@dataclass
class _Watch:
    """What a thread has kept finding at one address."""

    value: Any
    since: float = field(default_factory=time.monotonic)
    repeats: int = 0


def _note_poll(name: str, address: int, old: Any, new: Any) -> None:
    """Let other threads run if this one seems to be waiting, and give up if nothing comes."""
    storage, key = scheduler.block_storage(), ("watch", scheduler.thread_index(), address)
    watch = storage.get(key)
    if watch is None or not (_same(watch.value, old) and _same(old, new)):
        storage[key] = _Watch(new)
        return
    watch.repeats += 1
    time.sleep(0.0002 if watch.repeats > _EAGER_POLLS else 0)
    if watch.repeats > _EAGER_POLLS and time.monotonic() - watch.since > scheduler.PATIENCE_SECONDS:
        if not scheduler.is_being_debugged():
            raise Error(
                f"gave up after {scheduler.PATIENCE_SECONDS:g} s: atomic.{name} at "
                f"{scheduler.source_line()} still finds {old}. The simulator runs blocks one after "
                "another, so none can wait for a later one"
            )
        watch.since = time.monotonic()
