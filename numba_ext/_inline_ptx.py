"""`inline_ptx`: calling a template of PTX from a kernel. Stored pickles name this module."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from numba_ext._device.inline_ptx import InlinePtx

if TYPE_CHECKING:
    from numba_ext._protocols import Signature


class _PicklablePtx(InlinePtx):
    def __reduce__(self) -> tuple[Any, ...]:
        return inline_ptx, (self._template, self._returns(*self._arguments), self._simulate)


def inline_ptx(
    template: str, signature: "Signature", simulate: Callable[..., Any] | None = None
) -> Callable[..., Any]:
    """Return a function that kernels can call, and that runs `template`.

    Parameters
    ----------
    template : str
        PTX, with operands as ``%0``, ``%1``, ... (or ``$0``, ``$1``, ...), results first.
        It is treated as volatile, and as reading and writing memory.
    signature : str or Numba signature
        Of numbers and pointers. Return a tuple for several results, or ``void`` for none.
    simulate : callable, optional
        What the simulator calls in its place. Numbers are cast to the signature's types.
    """
    return _PicklablePtx(template, signature, simulate)
