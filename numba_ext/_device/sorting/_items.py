"""What a block's sort moves for each type of key and value, on the device and in the simulator."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from numba_ext._device import ranks
from numba_ext._device.ranks import Format
from numba_ext._device.sorting._merging import PLACE_BITS, Layout, Merger, Thread, Words
from numba_ext._device.unsigned import joined, resized, split

Parts = list[Any]
"""The bits of a number: two sets for a complex one, and none for a value that is not there."""


class Items(NamedTuple):
    """The formats of the parts of a key, and of a value."""

    key: tuple[Format, ...]
    value: tuple[Format, ...]

    @property
    def rank_words(self) -> int:
        return _word_count(self.key)

    @property
    def words(self) -> int:
        """The number of words in an item as it is merged."""
        return self.rank_words + (self._has_payload and not self._shares_a_word)

    @property
    def _has_real_key(self) -> bool:
        return bool(self.key[0].infinity)

    @property
    def _has_payload(self) -> bool:
        """Whether anything must be fetched. A rank lacks a zero's sign, and a NaN's bits."""
        return self._has_real_key or bool(self.value)

    @property
    def _shares_a_word(self) -> bool:
        return self._has_payload and self.key[0].bits + PLACE_BITS <= 32

    def sort(
        self,
        thread: Thread,
        layout: Layout,
        keys: list[Parts],
        values: list[Parts],
        descending: Any,
    ) -> tuple[list[Parts], list[Parts]]:
        """Return the keys and values that the thread holds once the block's are in order."""
        merger = Merger(thread, layout, self.rank_words)
        items = [self._rank(key, descending) for key in keys]
        if not self._has_payload:
            return [self._integer(item, descending) for item in merger.sort(items)], values

        placed = zip(items, merger.places(), strict=True)
        if self._shares_a_word:
            merged = merger.sort([[rank << PLACE_BITS | place] for (rank,), place in placed])
            items = [[word >> PLACE_BITS, word & 2**PLACE_BITS - 1] for (word,) in merged]
        else:
            items = merger.sort([[*rank, place] for rank, place in placed])

        kept = len(self.key) * self._has_real_key
        forms = self.key[:kept] + self.value
        payloads = [_words(key[:kept] + x, forms) for key, x in zip(keys, values, strict=True)]
        fetched = [_parts(x, forms) for x in merger.fetch(payloads, [item[-1] for item in items])]
        keys = [
            parts[:kept] or self._integer(item[:-1], descending)
            for parts, item in zip(fetched, items, strict=True)
        ]
        return keys, [parts[kept:] for parts in fetched]

    def _rank(self, key: Parts, descending: Any) -> Words:
        if len(key) == 2:
            return _words(ranks.complex_ranks(key[0], key[1], self.key[0], descending), self.key)
        return _words([ranks.rank(key[0], self.key[0], descending)], self.key)

    def _integer(self, rank: Words, descending: Any) -> Parts:
        return [ranks.rank(_parts(rank, self.key)[0], self.key[0], descending)]


def _word_count(forms: Iterable[Format]) -> int:
    return sum(-(-form.bits // 32) for form in forms)


def _words(parts: Parts, forms: Iterable[Format]) -> Words:
    return [word for x, form in zip(parts, forms, strict=True) for word in split(x, form.bits)]


def _parts(words: Words, forms: Iterable[Format]) -> Parts:
    rest = iter(words)
    return [resized(joined([next(rest) for _ in range(0, x.bits, 32)]), x.bits) for x in forms]
