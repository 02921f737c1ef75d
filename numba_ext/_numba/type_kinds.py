"""Questions about Numba's types that its own classes do not answer."""

from collections.abc import Callable, Iterable
from typing import Any

from numba.cuda import types

from numba_ext._numba.api import Type


def is_real(numba_type: Type) -> bool:
    """Whether it is a floating-point type. bfloat16 is no `types.Float`."""
    return isinstance(numba_type, types.Float) or numba_type == types.bfloat16


def is_number(numba_type: Type) -> bool:
    """Whether it is a bool or a number of any kind."""
    return isinstance(numba_type, types.Boolean | types.Number) or is_real(numba_type)


def is_half(numba_type: Type) -> bool:
    return numba_type in (types.float16, types.bfloat16)


def is_address(numba_type: Type) -> bool:
    return isinstance(numba_type, types.CPointer) or numba_type == types.voidptr


def is_pointer(numba_type: Type) -> bool:
    """Whether C takes it as a pointer: an address, or an array that is not part of a record."""
    is_array = isinstance(numba_type, types.Array) and not isinstance(numba_type, types.NestedArray)
    return is_array or is_address(numba_type)


def tuple_like(original: tuple[Any, ...], items: Iterable[Any]) -> tuple[Any, ...]:
    """Return `items` as the kind of tuple that Numba takes `original` for: named, or plain."""
    return original._make(items) if hasattr(original, "_make") else tuple(items)


def with_items_replaced(original: tuple[Any, ...], replace: Callable[[Any], Any]) -> Any:
    """Return a tuple like this of what `replace` gives, or this very one if nothing changes."""
    items = list(map(replace, original))
    is_same = all(new is old for new, old in zip(items, original, strict=True))
    return original if is_same else tuple_like(original, items)


def spell(numba_type: Type) -> str:
    """A type as a signature would write it."""
    if isinstance(numba_type, types.BaseTuple):
        return f"({', '.join(map(spell, numba_type))})"
    if not isinstance(numba_type, types.Array):
        return "bfloat16" if numba_type == types.bfloat16 else str(numba_type)
    axes = [":"] * numba_type.ndim
    if axes and numba_type.layout != "A":
        axes[-1 if numba_type.layout == "C" else 0] = "::1"
    prefix = "" if numba_type.mutable else "read-only "
    return f"{prefix}{spell(numba_type.dtype)}[{', '.join(axes) or '()'}]"
