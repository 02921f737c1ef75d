"""What Numba's own objects consist of, without the state that compiling leaves in them."""

from typing import Any

from llvmlite import ir
from numba.core import dispatcher as cpu
from numba.cuda import dispatcher, types
from numba.cuda.core import config

from numba_ext._numba import externs
from numba_ext._numba.authors import is_trusted
from numba_ext._numba.names import DEBUGS_ALL
from numba_ext._numba.reuse import Linked

TEMPLATE_STATE = """_compiled_overloads _impl_cache _inline_overloads _numba_ext_records
    _overload_cache"""
_LAUNCH_OPTIONS = ("extensions", "shared_memory_carveout")
# Settings differ between machines or programs in these, and none changes a kernel's code.
_IDLE_SETTINGS = """CACHE COLOR_SCHEME CPU_ CUDA_ARRAY_INTERFACE CUDA_DEALLOCS CUDA_LOG
    CUDA_LOW_OCCUPANCY CUDA_MEMORY_MANAGER CUDA_PER_THREAD CUDA_WARN DISABLE_PERFORMANCE ENABLE_AVX
    NUMBA_ THREADING_LAYER USING_SVML"""


def parts_of(value: Any) -> object:
    """None for anything else."""
    kind = type(value)
    if isinstance(value, dispatcher.CUDADispatcher | cpu.Dispatcher):
        fixed = None if value._can_compile else [x.signature for x in value.overloads.values()]
        return value.py_func, code_options(value.targetoptions), fixed
    if isinstance(value, types.Type):
        if is_trusted(kind.__module__):
            return kind, value.key
        return kind, value.key, {name: x for name, x in vars(value).items() if name != "_code"}
    if isinstance(value, ir.Type):
        return str(value)
    if isinstance(value, externs.ExternFunction):
        extern = externs.describe(value)
        return extern and (*extern[:2], frozenset(map(Linked, extern.link)), *extern[3:])
    if kind.__name__ == "Signature" and kind.__module__.startswith("numba."):
        return value.return_type, value.args, value.recvr
    if kind.__name__ == "_Intrinsic" and kind.__module__.startswith("numba."):
        return value._defn, value._prefer_literal, dict(value._ctor_kwargs)
    return None


def code_options(options: dict[str, Any]) -> dict[str, Any]:
    """Those of a dispatcher's options that can change its code."""
    kept = {name: options[name] for name in sorted(options) if name not in _LAUNCH_OPTIONS}
    return {**kept, "link": tuple(map(Linked, options.get("link") or ()))}


def settings() -> dict[str, object]:
    """Numba's configuration, as the next compile will see it."""
    config.reload_config()
    idle = tuple(_IDLE_SETTINGS.split())
    names = (x for x in sorted(vars(config)) if x.isupper() and not x.startswith(idle))
    return {"EXT_DEBUG": DEBUGS_ALL, **{name: getattr(config, name) for name in names}}
