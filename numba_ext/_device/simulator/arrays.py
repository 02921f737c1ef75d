"""The arguments of `memory` and `atomic` in the simulator: `array_checks.py` for Python objects."""

import contextlib
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from numba_ext._device.array_checks import spell_ranks
from numba_ext._device.simulator import lane_values, scheduler
from numba_ext._numba.api import TypingError
from numba_ext._numba.halves import bfloat16_bits
from numba_ext._numba.simulated_arrays import as_numpy


@contextlib.contextmanager
def checking(function: str) -> Iterator[None]:
    """Refuse a call from the host, and put the function's name before any TypingError."""
    scheduler.require_kernel()
    try:
        yield
    except TypingError as error:
        raise TypingError(f"{function}: {error.msg}") from None


def describe(value: Any) -> str:
    is_array = isinstance(value, np.ndarray)
    return f"a {value.ndim}-D array of {value.dtype}" if is_array else type(value).__name__


def holds_numbers(dtype: np.dtype) -> bool:
    # ml_dtypes gives its floats the kind of records.
    return dtype.kind in "biufc" or "float" in dtype.name


def array(name: str, value: Any, ranks: Collection[int] = (), is_written: bool = False) -> Any:
    found = as_numpy(value)
    is_array = isinstance(found, np.ndarray) and holds_numbers(found.dtype)
    if not is_array or (ranks and found.ndim not in ranks):
        wanted = f"{spell_ranks(ranks)} array of numbers"
        raise TypingError(f"'{name}' must be {wanted}, got {describe(found)}")
    if is_written and not found.flags.writeable:
        raise TypingError(f"'{name}' is read-only")
    return found


def places_of(*views: np.ndarray) -> object:
    """Return what is equal for views of the same items."""
    return [(view.shape, view.size and (view.ctypes.data, view.strides)) for view in views]


def integer(name: str, value: Any) -> int:
    list(lane_values.numbers(value))
    if not isinstance(value, int | np.integer) or isinstance(value, bool):
        raise TypingError(f"'{name}' must be an integer, got {describe(value)}")
    return int(value)


def is_number(value: Any) -> bool:
    list(lane_values.numbers(value))
    is_numpys = isinstance(value, np.generic) and holds_numbers(value.dtype)
    return is_numpys or isinstance(value, int | float | complex)


def cast(number: Any, dtype: np.dtype) -> Any:
    """Return a number as a `dtype`, wrapping around and rounding once as the GPU does."""
    if type(number) is dtype.type:
        return number
    is_whole = isinstance(number, int | np.integer)
    if dtype.name == "bfloat16":
        return np.uint16(bfloat16_bits(int(number) if is_whole else number)).view(dtype)
    if is_whole and dtype.kind in "iu":
        number = np.uint64(int(number) % 2**64)
    with np.errstate(all="ignore"):
        return np.asarray(number).astype(dtype)[()]


def number(name: str, value: Any, dtype: np.dtype) -> Any:
    """Return it as a `dtype`, which must lose no fraction or imaginary part."""
    if not is_number(value) or lane_values.generality(value) > lane_values.generality(
        dtype.type(0)
    ):
        raise TypingError(f"'{name}' is {describe(value)}, expected {dtype}")
    return cast(value, dtype)
