"""What Numba's own objects consist of, without the state that compiling leaves in them."""

import functools
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir

from numba_ext._numba import callees, externs
from numba_ext._numba.api import config, types
from numba_ext._numba.dispatch import declared_signatures
from numba_ext._toolchain.inert import fields_of, is_a, of_class, plain_class
from numba_ext._toolchain.store import Uncacheable, digest
from numba_ext._toolchain.user_code import has_trusted_class, is_trusted
from numba_ext.compiler.cache.records import DeviceCode, Linked

_LAUNCH_OPTIONS = ("extensions", "shared_memory_carveout")
_SPELLED_BY_REPR = (type(None), bool, int, str)
_SPELLED_BY_NAME = (types.NoneType, types.Boolean, types.Integer, types.Float, types.Complex)
# Settings differ between machines or programs in these, and none changes a kernel's code.
_IDLE_SETTINGS = """CACHE COLOR_SCHEME CPU_ CUDA_ARRAY_INTERFACE CUDA_DEALLOCS CUDA_LOG
    CUDA_LOW_OCCUPANCY CUDA_MEMORY_MANAGER CUDA_PER_THREAD CUDA_WARN DISABLE_PERFORMANCE ENABLE_AVX
    NUMBA_ THREADING_LAYER USING_SVML"""


def parts_of(value: Any) -> object:
    """Return what a dispatcher, a type or another of Numba's objects is made of, or else None."""
    kind = type(value)
    if is_a(value, callees.DISPATCHERS):
        return DeviceCode(value.py_func), *settings_of(value)
    if not has_trusted_class(value):
        if not is_a(value, types.Type):
            return None
        # Its key is the user's code, and can only be made of these.
        state = dict(fields_of(value))
        stored = state["__dict__"].items()
        return kind, {**state, "__dict__": {x: y for x, y in stored if not is_derived(kind, x)}}
    if is_a(value, types.Type):
        return kind, value.key
    if isinstance(value, ir.Type):
        if "%" in (text := str(value)):
            raise Uncacheable("is an LLVM struct that is known by its name")
        return text
    if isinstance(value, ir.Constant):
        return value.type, value.constant
    if isinstance(value, externs.ExternFunction):
        extern = externs.describe(value)
        return extern and (*extern[:2], frozenset(map(Linked, extern.link)), *extern[3:])
    if kind.__name__ == "DataModelManager":
        return "data models"  # Each counts as a registration.
    if kind.__name__ == "Signature" and kind.__module__.startswith("numba."):
        return value.return_type, value.args, value.recvr
    if kind.__name__ == "_Intrinsic" and kind.__module__.startswith("numba."):
        return callees.definition_of(value)
    return None


def is_derived(kind: type, name: str) -> bool:
    """Whether Numba itself fills in this attribute of a type: its number, or a cached property."""
    trusted = (x for x in of_class(kind, "__mro__") if is_trusted(of_class(x, "__module__")))
    members = (vars(base).get(name) for base in trusted)
    return name == "_code" or any(type(each) is functools.cached_property for each in members)


def settings_of(dispatcher: Any) -> tuple[dict[str, Any], dict[str, Any], list[Any] | None]:
    """Return all but its function that decides a dispatcher's code."""
    options = vars(dispatcher).get("_options")
    ours = {name: getattr(options, name, False) for name in ("keep_float32", "checks_bounds")}
    return code_options(dispatcher.targetoptions), ours, declared_signatures(dispatcher)


def brief_settings_of(dispatcher: Any) -> tuple[object, ...]:
    """Return `settings_of` a callee, as one string where their repr says all. That is quicker."""
    settings = options, ours, signatures = settings_of(dispatcher)
    others = {name: value for name, value in (options | ours).items() if name != "link"}
    is_spelled = all(plain_class(value) in _SPELLED_BY_REPR for value in others.values()) and all(
        _is_of_numbers(kind) for each in signatures or () for kind in (each.return_type, *each.args)
    )
    if not is_spelled or options["link"] or has_positions(others):
        return settings
    return (repr((others, signatures)),)


def _is_of_numbers(kind: Any) -> bool:
    item = kind.dtype if type(kind) is types.Array else kind
    return any(type(item) is each for each in _SPELLED_BY_NAME)


def has_positions(options: dict[str, Any]) -> bool:
    """Whether a kernel's, a device function's or an overload's options put lines in its code."""
    asks = map(options.get, ("debug", "lineinfo", "checks_bounds"))
    return any(plain_class(each) in (bool, int) and each for each in asks)


def code_options(options: dict[str, Any]) -> dict[str, Any]:
    """Return those of a dispatcher's options that can change its code."""
    kept = {name: options[name] for name in sorted(options) if name not in _LAUNCH_OPTIONS}
    return {**kept, "link": tuple(map(Linked, options.get("link") or ()))}


def settings() -> dict[str, object]:
    """Return the parts of Numba's configuration that can change a kernel's code."""
    values = vars(config)
    return {name: values[name] for name in _active_among(tuple(values))}


def settings_text() -> str:
    """Return text that stands for `settings`, which is quicker to make than their repr."""
    values = vars(config)
    label, pick = _reader_of(tuple(values))
    return label + repr(pick(values))


@functools.lru_cache(1)
def _reader_of(names: tuple[str, ...]) -> tuple[str, Callable[[dict[str, Any]], object]]:
    active = _active_among(names)
    return digest(active).hex(), operator.itemgetter(*active)


@functools.lru_cache(1)
def _active_among(names: tuple[str, ...]) -> list[str]:
    idle = tuple(_IDLE_SETTINGS.split())
    return [name for name in sorted(names) if name.isupper() and not name.startswith(idle)]
