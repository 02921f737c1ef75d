"""`unroll`, as the simulator runs it. On the GPU no call of it is left to compile."""

from typing import Any, TypeVar

from numba_ext._numba.api import TypingError

MOST_COPIES = 4096

_Items = TypeVar("_Items", range, tuple[Any, ...])


def unroll(items: _Items, /) -> _Items:
    """Have a ``for`` loop's body compiled once for each item, which is a constant in that copy.

    Arrays that are indexed by it can stay in registers.

    Parameters
    ----------
    items : range or tuple
        Of constants. Nested loops may make 4,096 copies between them.
    """
    if not isinstance(items, range | tuple):
        raise TypingError(f"nx.unroll takes a range or a tuple, got {type(items).__name__}")
    check_copies(items)
    return items


def check_copies(items: range | tuple[Any, ...], outer_copies: int = 1) -> None:
    # A slice, since a range may be too long for `len`.
    if items[MOST_COPIES // outer_copies :]:
        raise TypingError(
            f"nx.unroll would make more than {MOST_COPIES:,} copies of a loop's body. "
            "Use a plain range for the outer or the longest loop."
        )
