"""Reusing a subroutine of `compile_internal` only where it would compile to the same code."""

import functools
from collections.abc import Hashable
from typing import Any

import numpy as np
from numba.cuda.core.targetconfig import ConfigStack


def compile_subroutine(
    context: Any,
    builder: Any,
    impl: Any,
    sig: Any,
    locals: dict[str, Any] | None = None,
    flags: Any = None,
    caching: bool = True,
) -> Any:
    """Stand for the target context's method, whose key has just the code and what `==` sees."""
    build = functools.partial(
        context._compile_subroutine_no_cache, builder, impl, sig, locals=locals or {}, flags=flags
    )
    if not caching:  # Only then may `impl` be a dispatcher, which has no cells or globals.
        return build()
    fastmath = getattr(flags or ConfigStack.top_or_none(), "fastmath", False)
    captured = tuple(cell.cell_contents for cell in impl.__closure__ or ())
    key = (
        impl.__code__,
        _Same(impl.__globals__),
        _exactly((captured, *(locals or {}).items())),
        sig,
        bool(fastmath),
        type(context.error_model),
        context.enable_nrt,
    )
    compiled = context.cached_internal_func
    if key not in compiled:
        compiled[key] = build()
    context.active_code_library.add_linking_library(compiled[key].library)
    return compiled[key]


class _Same:
    """Compares an object by its identity, and keeps it alive so that no other takes that."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and self.value is other.value


def _exactly(value: Any) -> object:
    """Return a key that tells 1 from 1.0 and True, and 0.0 from -0.0."""
    if isinstance(value, tuple):
        return type(value), *map(_exactly, value)
    if isinstance(value, float | complex | np.generic):
        return type(value), (number := np.asarray(value)).dtype, number.tobytes()
    return (type(value), value) if isinstance(value, Hashable) else _Same(value)
