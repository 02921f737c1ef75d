"""Pickling a kernel together with the declarations that it calls."""

import io
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

from numba.cuda import declare_device, serialize

from numba_ext._numba import externs
from numba_ext._numba.constant_type import portable_annotations
from numba_ext._numba.dispatch import DispatcherBase


def dumps(
    kernel: DispatcherBase, portable: Callable[[Sequence[object]], Sequence[object]]
) -> bytes:
    """Pickle a kernel. `portable` replaces the paths among link items with their content."""

    class Pickler(serialize.NumbaPickler):
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, DispatcherBase):
                return _load_dispatcher_v1, (type(value), value._reduce_states())
            # numba-cuda's would arrive as a name that Numba has no typing or code for.
            if isinstance(value, externs.ExternFunction) and (extern := externs.describe(value)):
                return _load_extern_v1, tuple(extern._replace(link=list(portable(extern.link))))
            recipe = super().reducer_override(value)
            if isinstance(value, FunctionType) and recipe is not NotImplemented:
                # It goes by value, with only the globals that its code reads.
                _, slots = recipe[2]
                slots["__annotations__"] = portable_annotations(value)
            return recipe

    file = io.BytesIO()
    Pickler(file, protocol=4).dump(kernel)
    return file.getvalue()


def _load_dispatcher_v1(kind: type[DispatcherBase], states: dict[str, Any]) -> DispatcherBase:
    """Rebuild a pickled dispatcher from its states.

    Stored pickles name this function and the next: keep their places and their parameters.
    """
    return kind._rebuild(**states)


def _load_extern_v1(
    name: str, signature: Any, link: list[Any], use_cooperative: bool, abi: str
) -> Any:
    return declare_device(name, signature, link, use_cooperative, abi)
