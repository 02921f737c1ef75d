"""Telling whether a `functools.cache` would give what its function gives now."""

import gc
import weakref
from types import FunctionType
from typing import Any

import numpy as np

from numba_ext._numba import callees
from numba_ext._numba.api import types
from numba_ext._toolchain.inert import is_a, of_class, plain_class
from numba_ext._toolchain.user_code import has_trusted_class, is_trusted
from numba_ext.compiler.cache.records import Snapshot, TakeSnapshot

_FIXED = (type(None), bool, bytes, complex, float, int, object, str, FunctionType)
_NUMBERS = (types.Boolean, types.Number, np.dtype, np.number)

_when_empty: "weakref.WeakKeyDictionary[Any, Snapshot | None]" = weakref.WeakKeyDictionary()


def note(memo: Any, take_snapshot: TakeSnapshot) -> None:
    """Record what a memo reads, when it is first seen. Results from before then spoil it."""
    if memo not in _when_empty:
        _when_empty[memo] = None  # It may reach itself.
        if not memo.cache_info().currsize:
            _when_empty[memo] = take_snapshot(memo.__wrapped__)


def is_current(memo: Any, take_snapshot: TakeSnapshot) -> bool:
    """Whether its arguments and results cannot change, and what it reads has not."""
    if not memo.cache_info().currsize:
        _when_empty.pop(memo, None)
        note(memo, take_snapshot)
        return True
    # There is no other way to see what it holds. One of these is its table.
    parts = [x for x in gc.get_referents(memo) if x is not vars(memo)]
    tables = [x for x in parts if type(x) is dict]
    held = [x for x in parts if type(x) is not dict] + [*tables[0].items()]
    earlier = _when_empty.get(memo)
    if earlier is None or len(tables) > 1 or not all(map(_is_fixed, held)):
        return False
    return earlier.is_same(take_snapshot(memo.__wrapped__))


def _is_fixed(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_fixed, value))
    if type(value) is types.Array:
        return _is_fixed(value.dtype)
    if is_a(value, type):
        return is_trusted(of_class(value, "__module__"))
    is_made = of_class(type(value), "__name__") in ("_Intrinsic", "_lru_list_elem")
    is_known = is_made or is_a(value, (*_NUMBERS, *callees.DISPATCHERS))
    return plain_class(value) in _FIXED or (is_known and has_trusted_class(value))
