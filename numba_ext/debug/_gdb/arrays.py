"""`Array`: an array on the GPU, with NumPy's indexing. It reads only the elements asked for."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from .array_text import array_text


@dataclass(frozen=True, eq=False, repr=False)
class Array:
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str
    space: str
    _read: Callable[[int], Any]
    """Returns the element at an address."""
    _limit: float = math.inf
    """The most elements that are shown whole."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> Array:
        return replace(self, shape=self.shape[::-1], strides=self.strides[::-1])

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array of no dimensions has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __eq__(self, other: object) -> bool:
        raise TypeError("whole arrays cannot be compared here; compare their elements")

    def __bool__(self) -> bool:
        raise TypeError("a whole array is neither true nor false; test its elements")

    def __getitem__(self, key: Any) -> Any:
        view = self.view(key)
        is_element = not view.shape and not any(each is Ellipsis for each in _as_tuple(key))
        return self._read(view.address) if is_element else view

    def view(self, key: Any) -> Array:
        address, shape, strides = self.address, [], []
        axes = iter(range(self.ndim))
        for index in self._completed(_as_tuple(key)):
            if index is None:
                shape.append(1)
                strides.append(0)
                continue
            axis = next(axes)
            count, stride = self.shape[axis], self.strides[axis]
            if isinstance(index, slice):
                taken = range(count)[index]
                address += taken.start * stride
                shape.append(len(taken))
                strides.append(taken.step * stride)
            else:
                address += _checked(index, axis, count) * stride
        return replace(self, address=address, shape=tuple(shape), strides=tuple(strides))

    def _completed(self, key: tuple[Any, ...]) -> tuple[Any, ...]:
        """Return `key` with an index or a slice for every axis, and no ellipsis."""
        dots = [place for place, each in enumerate(key) if each is Ellipsis]
        given = sum(each is not None for each in key) - len(dots)
        if len(dots) > 1:
            raise IndexError("an index can have only one ellipsis")
        if given > self.ndim:
            raise IndexError(f"too many indices: {given}, for an array of shape {self.shape}")
        place = dots[0] if dots else len(key)
        return (*key[:place], *[slice(None)] * (self.ndim - given), *key[place + 1 :])

    def summary(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}] in {self.space}"

    def elements(self) -> str:
        return array_text(self.shape, self.dtype, self.__getitem__, self._limit)

    def framing(self, elements: str) -> str:
        gap = "\n      " if "\n" in elements else " "
        return f"array({elements},{gap}shape={self.shape}, dtype={self.dtype}, space={self.space})"

    def __repr__(self) -> str:
        return self.framing(self.elements())


def _as_tuple(key: Any) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key,)


def _checked(index: Any, axis: int, count: int) -> int:
    if isinstance(index, bool) or not hasattr(index, "__index__"):
        raise IndexError(f"an index must be an integer, a slice, ... or None, not {index!r}")
    number = operator.index(index)
    if not -count <= number < count:
        raise IndexError(f"index {number} is out of bounds for axis {axis} with size {count}")
    return number % count
