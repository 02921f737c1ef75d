"""Sorting networks: the pairs of places to compare and exchange, in order."""

from collections.abc import Iterator

Network = Iterator[tuple[int, int]]


def for_any_order(count: int) -> Network:
    """Batcher's odd-even merge sort, less the pairs that reach past the end."""
    for run in (1 << n for n in range((count - 1).bit_length())):
        for distance in (run >> n for n in range(run.bit_length())):
            for low in range(count - distance):
                is_in_one_merge = low // (2 * run) == (low + distance) // (2 * run)
                if is_in_one_merge and bool(low & distance) == (distance < run):
                    yield low, low + distance


def for_bitonic_order(count: int) -> Network:
    """A network for items that rise and then fall, or for any rotation of those."""
    if count & count - 1:
        yield from for_any_order(count)
        return
    for distance in (count >> n for n in range(1, count.bit_length())):
        yield from ((low, low + distance) for low in range(count) if not low & distance)
