"""The block's merge sort. The GPU and the simulator run this same code; see `unsigned`.

Each thread sorts its own items, and then runs of threads merge in pairs until one is left. In the
scratch area a thread's items are a column, and the second run of a pair is stored backwards. So
the pair rises and then falls, and each thread's share of the merge is a stretch from the rising
side and a stretch from the falling side. A binary search finds where they start.

Those two stretches hold exactly one item of each row, and a warp's shares of a row lie in 32
different banks. So a thread loads its share a row at a time, with no conflict and with no load
waiting for another. That gives a rotation of a bitonic sequence, which a small network sorts.

Networks are not stable, so each item carries its first place, which breaks ties. At the end, that
place also fetches the item's payload.

Columns and places are counted in bytes, which saves a multiplication at each access.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol

from numba_ext._abi import round_up
from numba_ext._device.sorting import _networks
from numba_ext._device.unsigned import exceeds, greatest, least, select

Words = list[Any]

_WORD = 4
PLACE_BITS = 16
"""Enough for any place, since a plane is in static shared memory."""


class Thread(Protocol):
    """What the sort needs of a thread, beside arithmetic."""

    index: Any
    block_size: Any

    def load(self, address: Any, offset: int) -> Any: ...

    def store(self, address: Any, offset: int, word: Any) -> None: ...

    def barrier(self) -> None: ...

    def in_order(self, one: Words, other: Words) -> tuple[Words, Words]:
        """Return the lesser item, and then the greater."""

    def loop(self, state: Words, goes_on: Callable[..., Any], step: Callable[..., Words]) -> Words:
        """Replace `state` with `step(*state)` while `goes_on(*state)`, and return the last."""


class Layout(NamedTuple):
    """The scratch area: planes that each hold one word of every item, and a spare row."""

    threads: int
    """The most that a block may have."""
    rows: int
    """The number of items that a thread holds."""
    planes: int
    """At least one for each word of a rank. Other words take turns if they must."""

    @property
    def pitch(self) -> int:
        return _WORD * round_up(self.threads, 32)

    def row(self, row: int, plane: int = 0) -> int:
        # Thread 0's search reads the word before its column, so each plane starts with a spare one.
        return (plane + 1) * _WORD + (plane * (self.rows + 1) + row) * self.pitch

    @property
    def size(self) -> int:
        return self.row(0, self.planes) - _WORD


class _Pair(NamedTuple):
    """The columns of two runs that merge. The second may be short or empty."""

    start: Any
    middle: Any
    end: Any


class Merger:
    """One thread's part in a sort. An item is a list of words, of which the first are its rank."""

    def __init__(self, thread: Thread, layout: Layout, rank_words: int) -> None:
        self._thread, self._layout, self._rank_words = thread, layout, rank_words
        self._own, self._columns = thread.index * _WORD, thread.block_size * _WORD

    def places(self) -> Words:
        """Return a number for each of the thread's items, which rises through the block."""
        # With an odd stride, the threads of a warp store their payloads in different banks.
        first = self._own * (self._layout.rows | 1)
        return [first + row * _WORD for row in range(self._layout.rows)]

    def sort(self, items: list[Words]) -> list[Words]:
        """Return the thread's share of all the block's items, in order."""
        width = len(items[0])

        def grouped(words: Iterable[Any]) -> list[Words]:
            return [list(item) for item in zip(*[iter(words)] * width, strict=True)]

        def merge(run: Any, *words: Any) -> Words:
            merged = self._merge(grouped(words), run)
            return [run * 2, *(word for item in merged for word in item)]

        items = self._through(_networks.for_any_order(len(items)), items)
        state = [_WORD, *(word for item in items for word in item)]
        _, *words = self._thread.loop(state, lambda run, *_: run < self._columns, merge)
        return grouped(words)

    def fetch(self, payloads: list[Words], places: Words) -> list[Words]:
        """Offer the thread's own payloads, and return those that started at `places`."""
        own = self.places()[0]
        targets = [(own, row * _WORD) for row in range(len(places))]
        return self._pass(payloads, 0, targets, [(place, 0) for place in places])

    def _through(self, network: _networks.Network, items: list[Words]) -> list[Words]:
        items = list(items)
        for low, high in network:
            items[low], items[high] = self._thread.in_order(items[low], items[high])
        return items

    def _merge(self, items: list[Words], run: Any) -> list[Words]:
        layout, own = self._layout, self._own
        start = own - (own & run * 2 - 1)
        pair = _Pair(
            start, least(start + run, self._columns), least(start + run * 2, self._columns)
        )
        is_first_run, pitch = own < pair.middle, layout.pitch
        mirrored = pair.middle + pair.end - own - _WORD + (layout.rows - 1) * pitch
        top = select(is_first_run, own, mirrored)
        stride = select(is_first_run, pitch, own * 0 - pitch)  # One choice must be an `Unsigned`.
        targets = [(top + stride * row, 0) for row in range(layout.rows)]
        self._store(items, 0, targets)
        sources = [(column, row * pitch) for row, column in enumerate(self._share(pair, run))]
        loaded = self._load(len(items[0]), sources)
        rest = self._pass(items, layout.planes, targets, sources)
        items = [some + more for some, more in zip(loaded, rest, strict=True)]
        return self._through(_networks.for_bitonic_order(len(items)), items)

    def _search(self, pair: _Pair, run: Any) -> Any:
        """Return the address of the first item of the first run that no earlier thread takes.

        The items that those threads leave fill `left` columns from there on.
        """
        thread, layout = self._thread, self._layout
        left = pair.end - self._own
        low, high = greatest(pair.start + left, pair.middle) - left, least(pair.middle, self._own)

        def is_taken(address: Any, offset: int) -> Any:
            offsets = [layout.row(0, plane) + offset for plane in range(self._rank_words)]
            first, second = (
                [thread.load(at, x) for x in offsets] for at in (address, address + left)
            )
            return exceeds(first, second) ^ True

        def halve(step: Any, column: Any) -> Words:
            beyond = least(column + step, high)
            last_before = (layout.rows - 1) * layout.pitch - _WORD
            return [step >> 1, select(is_taken(beyond, last_before), beyond, column)]

        _, address = thread.loop([run, low], lambda step, _: step >= _WORD, halve)
        may_take_more, rows = address < high, layout.rows
        while step := rows // 2:
            advances = is_taken(address, (step - 1) * layout.pitch) & may_take_more
            address, rows = select(advances, address + step * layout.pitch, address), rows - step
        return address

    def _share(self, pair: _Pair, run: Any) -> Words:
        """Return the column that holds the thread's item, in each row."""
        thread, layout, own = self._thread, self._layout, self._own
        first, spare, last = self._search(pair, run), layout.row(layout.rows), pair.end - _WORD
        thread.store(own, spare, first)
        thread.barrier()
        # The thread's stretch of the first run stops where that of the next thread starts.
        stop = thread.load(least(own + _WORD, last), spare)
        column, row = first % layout.pitch, first // layout.pitch
        wraps = select(own < last, stop % layout.pitch, pair.middle) > column
        stop_row = select(own < last, stop // layout.pitch, 0)
        # The rest of a column's worth comes from the second run, this many columns on.
        far = column + last - own
        inner, outer = select(wraps, far + _WORD, column), select(wraps, column, far)
        above = _rows_before(least(row, stop_row), layout.rows)
        within = _rows_before(greatest(row, stop_row), layout.rows)
        return [
            select(is_above, outer + _WORD, select(is_within, inner, outer))
            for is_above, is_within in zip(above, within, strict=True)
        ]

    def _pass(
        self, items: list[Words], first: int, targets: list[Any], sources: list[Any]
    ) -> list[Words]:
        """Move the items' words, from word `first` on, through the scratch area."""
        moved: list[Words] = [[] for _ in items]
        for start in range(first, len(items[0]), self._layout.planes):
            self._store(items, start, targets)
            for item, words in zip(moved, self._load(len(items[0]) - start, sources), strict=True):
                item += words
        return moved

    def _store(self, items: list[Words], first: int, targets: list[Any]) -> None:
        for item, (address, offset) in zip(items, targets, strict=True):
            for plane, word in enumerate(item[first : first + self._layout.planes]):
                self._thread.store(address, self._layout.row(0, plane) + offset, word)
        self._thread.barrier()

    def _load(self, words: int, sources: list[Any]) -> list[Words]:
        planes = [self._layout.row(0, plane) for plane in range(min(words, self._layout.planes))]
        items = [
            [self._thread.load(at, plane + offset) for plane in planes] for at, offset in sources
        ]
        self._thread.barrier()
        return items


def _rows_before(limit: Any, rows: int) -> Words:
    """Return whether each row is before `limit`, which is one of them."""
    if rows > 32:
        return [limit > row for row in range(rows)]
    # One instruction turns several bits into conditions.
    later = 0xFFFFFFFF << limit
    return [later & 1 << row < 1 for row in range(rows - 1)] + [False]
