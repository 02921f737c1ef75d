"""Python methods for a tracer to read, in front of the C methods that go on running.

Really subscripting in Python would add a third to the time of every launch.
"""

from collections.abc import Callable
from typing import Any

from numba_ext.runtime.native import _packer as packer


def show_as_python(dispatcher_class: Any, is_traced: Callable[[], bool]) -> None:
    """Have a tracer of bytecode take the Python path. `is_traced` is true only as it sees it."""

    # Without `*_`, the interpreter would call this in place of the slot in a hot loop.
    def subscript(self: Any, key: Any, *_: Any) -> Any:
        return self._subscript(key) if is_traced() else packer.Configurable.__getitem__(self, key)

    def forall(self: Any, /, ntasks: int, tpb: int = 0, stream: Any = 0, sharedmem: int = 0) -> Any:
        if is_traced():
            return self._configure_forall(ntasks, tpb, stream, sharedmem)
        return packer.Configurable.forall(self, ntasks, tpb, stream, sharedmem)

    def call(self: Any, /, *args: Any, **kwargs: Any) -> None:
        self._twin(*args, **kwargs)

    packer.show_method(dispatcher_class, "__getitem__", subscript)
    packer.show_method(packer.Configured, "__call__", call)
    forall.__doc__ = packer.Configurable.forall.__doc__
    packer.run_as_forall(forall)
    dispatcher_class.forall = forall
