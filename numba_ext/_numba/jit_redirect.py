"""Redirecting `numba.cuda.jit`. The function keeps its identity, and swaps its code."""

from collections.abc import Callable
from typing import Any

from numba_ext._numba.patches import Patch


def _forward(*args: Any, _target: Callable[..., Any], **kwargs: Any) -> Any:
    return _target(*args, **kwargs)


def redirect_jit(target: Callable[..., Any]) -> None:
    defaults = {"__kwdefaults__": {"_target": target}, "__defaults__": None}
    Patch.JIT.assign({"__code__": _forward.__code__, **defaults})


def restore_jit() -> None:
    Patch.JIT.undo()
