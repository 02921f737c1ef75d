"""Putting off numba-cuda's preparations for rare features, until a kernel needs them.

Each has one reader, which is where it is made up for. Nothing that types an operator or a builtin
can wait like this, since every call tries those templates in order, and errors list them.
"""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any

from numba.cuda.compiler import ExternFunction
from numba.cuda.descriptor import cuda_target
from numba.cuda.typing import signature

from numba_ext import _boot
from numba_ext._numba.patches import Patch

RunModule = Callable[[], None]

_deferred: dict[int, tuple[object, Callable[[Any], None]]] = {}
"""By a function's id, the function and what declares it to a typing context."""
_is_importing_halves = ContextVar("is_importing_halves", default=False)


def defer() -> None:
    """Shorten the import of those of numba-cuda's modules that are not imported yet."""
    Patch.DEFERRED_GLOBALS.wrap(_declaring_first)
    Patch.HALF_DECLARATIONS.wrap(_deferring_for_halves)
    _boot.wrap_import("numba.cuda.np.arraymath", _import_arraymath)
    _boot.wrap_import("numba.cuda.libdevicedecl", _import_libdevice_typing)
    _boot.wrap_import("numba.cuda._internal.cuda_fp16", _import_halves)
    _boot.wrap_import("numba.cuda._internal.cuda_bf16", _import_halves)


def _declaring_first(look_up: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    @functools.wraps(look_up)
    def declare_and_look_up(context: Any, value: Any) -> Any:
        if deferred := _deferred.get(id(value)):
            deferred[1](context)
        return look_up(context, value)

    return declare_and_look_up


# BLAS


class _LazyFlag:
    """Stands for a bool, which is worked out when it is first tested."""

    def __init__(self, work_out: Callable[[], bool]) -> None:
        self._value = functools.cache(work_out)

    def __bool__(self) -> bool:
        return self._value()


def _import_arraymath(run_module: RunModule) -> None:
    with Patch.BLAS_CHECK.lent({"ensure_blas": lambda: None}):
        run_module()
    from numba.cuda.np import arraymath, linalg

    arraymath.ensure_blas = linalg.ensure_blas  # It had imported the stand-in.
    Patch.BLAS_FLAG.assign({"_HAVE_BLAS": _LazyFlag(arraymath._check_blas)})


# libdevice


def _import_libdevice_typing(run_module: RunModule) -> None:
    with Patch.LIBDEVICE_FUNCTIONS.lent({"functions": {}}):
        run_module()
    from numba.cuda import libdevice, libdevicedecl, libdevicefuncs

    undeclared = dict(libdevicefuncs.functions)

    def declare(symbol: str, context: Any) -> None:
        if prototype := undeclared.pop(symbol, None):
            libdevicedecl.libdevice_declare(symbol, *prototype)
        if libdevicedecl.registry in context._registries:
            context.install_registry(libdevicedecl.registry)

    for symbol in undeclared:
        function = getattr(libdevice, symbol.removeprefix("__nv_"))
        _deferred[id(function)] = function, functools.partial(declare, symbol)


# The C++ behind float16 and bfloat16


def _import_halves(run_module: RunModule) -> None:
    token = _is_importing_halves.set(True)
    try:
        run_module()
    finally:
        _is_importing_halves.reset(token)


def _deferring_for_halves(declare_now: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(declare_now)
    def declare_device_function(name: str, returns: Any, arguments: Any, *rest: Any) -> Any:
        if not _is_importing_halves.get():
            return declare_now(name, returns, arguments, *rest)
        # Only a closure in those modules holds it, so it needs no more than the real one's type.
        stand_in = ExternFunction(name, signature(returns, *arguments))

        def declare(_: Any) -> None:
            del _deferred[id(stand_in)]
            template = declare_now(name, returns, arguments, *rest)
            cuda_target.typing_context.insert_user_function(stand_in, template)

        _deferred[id(stand_in)] = stand_in, declare
        return SimpleNamespace(key=stand_in)

    return declare_device_function
