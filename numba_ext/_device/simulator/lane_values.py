"""The values that cross lanes, in the simulator: `_device/values.py`'s rules for Python objects."""

import functools
import operator
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NoReturn

import numpy as np

from numba_ext._device.simulator import scheduler
from numba_ext._device.values import VALUES, check_width
from numba_ext._errors import Error
from numba_ext._numba.api import TypingError
from numba_ext._numba.type_kinds import tuple_like

_PYTHON_TYPES = {bool: np.bool_, int: np.int64, float: np.float64, complex: np.complex128}


class Undefined:
    """What a lane reads from an absent one. It may be dropped or passed on, but not used."""

    def __init__(self, origin: str) -> None:
        self._origin = origin

    def __repr__(self) -> str:
        return f"<undefined: {self._origin}>"

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise Error(f"an undefined value is used at {scheduler.source_line()}: {self._origin}")

    __array_ufunc__ = __array__ = _refuse
    real = imag = property(_refuse)


_BINARY = "add sub mul truediv floordiv mod divmod pow and or xor lshift rshift"
_OTHERS = "eq ne lt le gt ge neg pos abs invert bool int index float complex round"
for _name in (*_BINARY.split(), *(f"r{each}" for each in _BINARY.split()), *_OTHERS.split()):
    setattr(Undefined, f"__{_name}__", Undefined._refuse)


def undefined_like(value: Any, origin: str) -> Any:
    if isinstance(value, tuple):
        return tuple_like(value, (undefined_like(item, origin) for item in value))
    return Undefined(origin)


def numbers(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple):
        for item in value:
            yield from numbers(item)
    elif isinstance(value, Undefined):
        value._refuse()
    else:
        yield value


def _is_number(value: Any) -> bool:
    is_standard = isinstance(value, int | float | complex | np.number | np.bool_)
    return is_standard or type(value).__name__ == "bfloat16"


def _scalar_type(value: Any) -> type:
    if type(value) is int and value >= 2**63:
        return np.uint64
    return _PYTHON_TYPES.get(type(value), type(value))


def check_value(function: str, name: str, value: Any) -> None:
    if isinstance(value, tuple) and value:
        for item in value:
            check_value(function, name, item)
    elif not _is_number(value) and not isinstance(value, Undefined):
        raise TypingError(f"{function}: '{name}' must be {VALUES}, got {type(value).__name__}")


def integer(function: str, name: str, value: Any) -> int:
    if not isinstance(value, int | np.integer | Undefined) or isinstance(value, bool):
        raise TypingError(f"{function}: '{name}' must be an integer, got {type(value).__name__}")
    return operator.index(value)  # type: ignore[arg-type]


def width(function: str, value: Any) -> int:
    check_width(function, integer(function, "width", value))
    return int(value)


def truth(function: str, predicate: Any) -> bool:
    is_float8 = type(predicate).__name__.startswith("float8_")
    if not (_is_number(predicate) or is_float8 or isinstance(predicate, Undefined)):
        kind = type(predicate).__name__
        raise TypingError(f"{function}: 'predicate' must be a number, got {kind}")
    return bool(predicate)


@functools.cache
def _common_type(kinds: frozenset[type]) -> type:
    return np.result_type(*kinds).type


def unify(value: Any, everyone: Collection[Any]) -> Any:
    """`value` in the one type that the compiler would give the variable in all lanes.

    After ``v = x[i] if i < n else 0``, Python leaves some lanes with an int.
    """
    if isinstance(value, Undefined):
        return value
    if isinstance(value, tuple):
        return tuple_like(value, map(unify, value, zip(*everyone, strict=True)))
    # Each thread of a block looks at all the others, so the usual case takes no loop in Python.
    if set(map(type, everyone)) == {type(value)} and (
        type(value) is not int or max(everyone) < 2**63
    ):
        return value
    kinds = frozenset(_scalar_type(each) for each in everyone if not isinstance(each, Undefined))
    return value if len(kinds) == 1 else _common_type(kinds)(value)


def generality(number: Any) -> int:
    return 0 if isinstance(number, int | np.integer | np.bool_) else 1 + np.iscomplexobj(number)


def widened(value: Any) -> Any:
    """Return `value` with its small NumPy integers as Python's.

    Numba does arithmetic on small integers in 64 bits, where NumPy would wrap.
    """
    if isinstance(value, tuple):
        return tuple_like(value, map(widened, value))
    return int(value) if isinstance(value, np.integer) and value.itemsize < 8 else value


def convert(value: Any, like: Any) -> Any:
    """`value` in the type of `like`, wrapping as the GPU does. A lone number fills a tuple."""
    if isinstance(like, tuple):
        items = value if isinstance(value, tuple) else (value,) * len(like)
        return tuple_like(like, (convert(*pair) for pair in zip(items, like, strict=True)))
    kind = _scalar_type(like)
    if generality(value) > generality(like):
        # On the GPU, a variable that holds a Python int here may well be a float.
        if type(like) is int:
            return value
        raise TypingError(f"'op' returns {type(value).__name__}, expected {kind.__name__}")
    if type(value) is int and issubclass(kind, np.integer):
        value = np.uint64(value & 2**64 - 1)
    with np.errstate(all="ignore"):
        result: Any = np.asarray(value).astype(kind)[()]
    return result.item() if type(like) in _PYTHON_TYPES else result


def bits(value: Any) -> tuple[bytes, ...]:
    return tuple(np.asarray(each, _scalar_type(each)).tobytes() for each in numbers(value))


def gather(function: str, mask: Any, value: Any) -> dict[int, Any]:
    check_value(function, "value", value)
    return scheduler.meet_warp(function, integer(function, "mask", mask), value)


def join_collective(
    function: str, value: Any, present: dict[int, Any], wanted: Iterable[int]
) -> Any:
    """Return the caller's value in the type common to all, or raise if any of `wanted` is absent.

    A collective's result is undefined unless everyone takes part.
    """
    scheduler.require_present(function, wanted, present, takes_mask=function.startswith("warp"))
    list(numbers(value))
    return unify(value, present.values())
