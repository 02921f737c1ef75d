"""Atomic operations on global and shared memory, with the orders and scopes of C++.

`index` is an integer, or a tuple with one for each axis. `order` is "relaxed", "acquire",
"release", "acq_rel" or "seq_cst", and `scope` is "block", "cluster", "device" or "system". Both are
constants. Arrays hold 32 or 64-bit integers or reals. Every update returns the old value.
"""

from typing import Any

from numba_ext._device import atomics as _atomics
from numba_ext._device.intrinsics import public as _public
from numba_ext._device.simulator import atomic_steps as _steps

__all__ = [
    "add",
    "and_",
    "compare_exchange",
    "exchange",
    "fence",
    "load",
    "max",
    "min",
    "or_",
    "store",
    "xor",
]


@_public("atomic", _atomics.LOAD.typer)
def load(array: Any, index: Any, order: str = "relaxed", scope: str = "device") -> Any:
    """Read an item afresh, so a loop can wait for another thread to change it."""
    return _steps.perform(_atomics.LOAD, array, index, [], order, scope)


@_public("atomic", _atomics.STORE.typer)
def store(
    array: Any, index: Any, value: Any, order: str = "relaxed", scope: str = "device"
) -> None:
    """Write an item."""
    _steps.perform(_atomics.STORE, array, index, [value], order, scope)


@_public("atomic", _atomics.ADD.typer)
def add(array: Any, index: Any, value: Any, order: str = "relaxed", scope: str = "device") -> Any:
    """Add to an item, which may also be a float16 or a bfloat16."""
    return _steps.perform(_atomics.ADD, array, index, [value], order, scope)


@_public("atomic", _atomics.MIN.typer)
def min(array: Any, index: Any, value: Any, order: str = "relaxed", scope: str = "device") -> Any:
    """Keep the lesser of an item and `value`, ignoring NaN."""
    return _steps.perform(_atomics.MIN, array, index, [value], order, scope)


@_public("atomic", _atomics.MAX.typer)
def max(array: Any, index: Any, value: Any, order: str = "relaxed", scope: str = "device") -> Any:
    """Keep the greater of an item and `value`, ignoring NaN."""
    return _steps.perform(_atomics.MAX, array, index, [value], order, scope)


@_public("atomic", _atomics.AND.typer)
def and_(array: Any, index: Any, value: Any, order: str = "relaxed", scope: str = "device") -> Any:
    """Replace an integer with its bitwise "and" with `value`."""
    return _steps.perform(_atomics.AND, array, index, [value], order, scope)


@_public("atomic", _atomics.OR.typer)
def or_(array: Any, index: Any, value: Any, order: str = "relaxed", scope: str = "device") -> Any:
    """Replace an integer with its bitwise "or" with `value`."""
    return _steps.perform(_atomics.OR, array, index, [value], order, scope)


@_public("atomic", _atomics.XOR.typer)
def xor(array: Any, index: Any, value: Any, order: str = "relaxed", scope: str = "device") -> Any:
    """Replace an integer with its bitwise "exclusive or" with `value`."""
    return _steps.perform(_atomics.XOR, array, index, [value], order, scope)


@_public("atomic", _atomics.EXCHANGE.typer)
def exchange(
    array: Any, index: Any, value: Any, order: str = "relaxed", scope: str = "device"
) -> Any:
    """Replace an item with `value`."""
    return _steps.perform(_atomics.EXCHANGE, array, index, [value], order, scope)


@_public("atomic", _atomics.COMPARE_EXCHANGE.typer)
def compare_exchange(
    array: Any, index: Any, expected: Any, value: Any, order: str = "relaxed", scope: str = "device"
) -> Any:
    """Replace an item with `value` if it has the bits of `expected`."""
    return _steps.perform(_atomics.COMPARE_EXCHANGE, array, index, [expected, value], order, scope)


@_public("atomic", _atomics.type_fence)
def fence(order: str = "acq_rel", scope: str = "device") -> None:
    """Order the caller's accesses before it and after it, for the threads in `scope`."""
    _steps.fence(order, scope)
