"""`Checks`: which variant of a kernel a launch's arguments allow. checks.c does the same."""

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from numba_ext._abi import Item, Parameter, array_fields, items_of
from numba_ext._numba.api import types
from numba_ext.compiler.assumptions import (
    MOST_BLOCKS,
    MOST_BYTES,
    SMALL,
    WARP,
    Assumptions,
    Variant,
    smallest_size,
)

_INTEGERS = (int, np.integer)


class _Region(NamedTuple):
    """The numbers of the fields that tell which bytes an array covers."""

    data: int
    size: int
    itemsize: int
    shape: int
    """The first extent. The strides follow the extents."""
    axes: int
    """How many of them to go by: none, if it is contiguous."""

    @classmethod
    def of(cls, array: Item) -> "_Region":
        roles, start = [field.role for field in array_fields(1)], array.fields.start
        data, size, itemsize, shape = (start + roles.index(role) for role in cls._fields[:-1])
        return cls(data, size, itemsize, shape, 0 if array.type.is_contig else array.type.ndim)

    def bytes_in(self, fields: Sequence[Any]) -> tuple[int, int]:
        """Return the first address and the one past the last."""
        start, size = int(fields[self.data]), int(fields[self.size])
        itemsize = int(fields[self.itemsize])
        if not (size and self.axes):
            return start, start + size * itemsize
        axes = range(self.shape, self.shape + self.axes)
        reaches = [(int(fields[axis]) - 1) * int(fields[axis + self.axes]) for axis in axes]
        lowest = sum(reach for reach in reaches if reach < 0)
        return start + lowest, start + sum(reaches) - lowest + itemsize


class Checks:
    def __init__(self, assumptions: Assumptions, parameters: Sequence[Parameter]) -> None:
        self._best = assumptions.nearest_variant()
        self._unaligned = assumptions.nearest_variant(Variant.DISJOINT)
        self._factors, self._needs_whole_warps = assumptions.factors, assumptions.has_whole_warps
        self._fields = [field for parameter in parameters for field in parameter.fields]
        items = items_of(parameter.type for parameter in parameters)
        self._lowest = {items[number].fields.start: 0 for number in assumptions.small_integers}
        """For each field that must be small, its lowest value."""
        for item in items:
            if assumptions.is_small and isinstance(item.type, types.Array):
                self._lowest[_Region.of(item).size] = smallest_size(item.type.ndim)
        self._compact = [_Region.of(items[number]) for number in assumptions.compact]
        self._apart = [_Region.of(items[number]) for number in assumptions.apart]
        self._written = [_Region.of(items[number]) for number in assumptions.written]

    def judge(
        self, fields: Sequence[Any], blocks: int, block: Sequence[int]
    ) -> tuple[Variant, str]:
        """Return the best variant for packed `fields`, the grid's size in x, and the block's.

        With it comes what rules out a better one, for reports.
        """
        if self._best is Variant.GENERAL:
            return Variant.GENERAL, ""
        if blocks > MOST_BLOCKS or blocks * block[0] > SMALL:
            return Variant.GENERAL, f"the grid had {blocks:,} blocks of {block[0]} threads along x"
        for number, lowest in self._lowest.items():
            # An argument handler may give a field as another type of the same size.
            field = fields[number]
            if not (isinstance(field, _INTEGERS) and lowest <= field <= SMALL):
                return Variant.GENERAL, f"{self._fields[number].name!r} was {field}"
        for region in self._compact:
            start, end = region.bytes_in(fields)
            if end - start > MOST_BYTES:
                return Variant.GENERAL, f"{self._name(region)!r} spanned {end - start:,} B"
        written = [(region, *region.bytes_in(fields)) for region in self._written]
        for region in self._apart:
            start, end = region.bytes_in(fields)
            for other, other_start, other_end in written:
                is_shared = max(start, other_start) < min(end, other_end)
                if is_shared and other != region:
                    return Variant.SMALL, f"{self._name(region)!r} overlapped {self._name(other)!r}"
        cause = self._why_unaligned(fields, block)
        return self._unaligned if cause else self._best, cause

    def _why_unaligned(self, fields: Sequence[Any], block: Sequence[int]) -> str:
        if self._needs_whole_warps and (block[0] % WARP or block[1] * block[2] > 1):
            return f"the block was {tuple(block)}"
        for number, factor in self._factors:
            if not (isinstance(fields[number], _INTEGERS) and fields[number] % factor == 0):
                return f"{self._fields[number].name!r} was not a multiple of {factor}"
        return ""

    def _name(self, region: _Region) -> str:
        return self._fields[region.data].name.rpartition(".")[0]

    def for_packer(self) -> bytes:
        """Return them as checks.c reads them, with offsets in the buffer for fields' numbers."""
        words = [self._best, self._unaligned, SMALL, MOST_BLOCKS, MOST_BYTES]
        words.append(WARP * self._needs_whole_warps)
        words += map(len, (self._lowest, self._compact, self._apart, self._written, self._factors))
        for number, lowest in self._lowest.items():
            words += self._fields[number].offset, self._fields[number].dtype.itemsize, lowest
        for region in self._compact + self._apart + self._written:
            offsets = [self._fields[number].offset for number in region[:3]]
            words += *offsets, region.axes and self._fields[region.shape].offset, region.axes
        for number, factor in self._factors:
            words += self._fields[number].offset, factor
        return struct.pack(f"{len(words)}I", *words)
