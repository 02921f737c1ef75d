"""Results that show themselves as text, at a prompt and in a notebook alike."""

import html
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar, overload

_Item = TypeVar("_Item")


class Printed:
    """Has a notebook show its `repr` with the columns aligned."""

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


class Several(Printed, Sequence[_Item]):
    """A sequence whose items print one after another. An empty one prints as `if_none`."""

    def __init__(self, items: Iterable[_Item], if_none: str) -> None:
        self._items, self._if_none = tuple(items), if_none

    @overload
    def __getitem__(self, index: int) -> _Item: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[_Item]: ...
    def __getitem__(self, index: Any) -> Any:
        return self._items[index]

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return "\n\n".join(map(repr, self._items)) or self._if_none


def aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Yield each row, indented, with its cells in columns. Its last may be of any width."""
    count = max(map(len, rows), default=0)
    widths = [max((len(x[n]) for x in rows if n < len(x) - 1), default=0) for n in range(count)]
    for row in rows:
        yield "  ".join(["", *map(str.ljust, row, widths)]).rstrip()
