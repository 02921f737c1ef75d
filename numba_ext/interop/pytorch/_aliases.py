"""Keeping a launch's tensors aliased in a compiled graph just as they are in eager mode.

PyTorch gets this wrong for an operator that writes: it copies one of two aliases, misplaces a view
of an input, or merges a clone with its source. So it is shown each written base once, and never a
view. The views travel as integers, and are made again at the launch.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch._C._dynamo.guards import _reinterpret_tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false

from numba_ext.interop.pytorch._copies import needs_copy

_WHOLE = -1
"""In place of a view's rank: the base itself."""


def take_apart(reads: list[Any], writes: list[Any]) -> tuple[list[Any], list[Any], list[int]]:
    """Return the tensors that share no memory with a written one, the bases of the rest, and views.

    The views are flat: for each, its place among `reads` and `writes`, its base's number, and its
    rank, offset, shape and strides. There are none if the bases are `writes`.
    """
    tensors = [*reads, *writes]
    all_bases = list(map(_base_of, tensors))
    written = all_bases[len(reads) :]
    apart, bases, views = [], list[Any](), list[int]()
    for place, (tensor, own_base) in enumerate(zip(tensors, all_bases, strict=True)):
        if not any(_overlap(own_base, each) for each in written):
            apart.append(tensor)
            continue
        group = [n for n, each in enumerate(all_bases) if _overlap(own_base, each)]
        base = _widest([all_bases[n] for n in group])
        is_copied = needs_copy(base)
        if is_copied and all(tensors[n] is tensor for n in group):
            base = tensor  # There is less to copy.
        if not any(base is each for each in bases):
            bases.append(base)
        views += place, next(n for n, each in enumerate(bases) if each is base)
        if tensor is base:
            views.append(_WHOLE)
        else:
            offset = tensor.storage_offset() - base.storage_offset()
            # Inductor works a symbolic offset out again, after it has replaced such a base.
            offset = int(offset) if is_copied else offset
            views += tensor.ndim, offset, *tensor.shape, *tensor.stride()
    is_plain = len(apart) == len(reads) and list(map(id, bases)) == list(map(id, writes))
    return apart, bases, [] if is_plain else views


def put_together(apart: list[Any], bases: list[Any], views: Sequence[int]) -> list[Any]:
    """Return the reads and then the writes that `take_apart` was given."""
    tensors = apart.copy()
    for base in bases:
        storage = base.untyped_storage()
        for tensor in apart:
            # Inductor drops a clone and writes to its source, though this launch reads that.
            if tensor.untyped_storage() is storage and _overlap(tensor, base):
                tensors = [copy_with_strides(x) if x is tensor else x for x in tensors]
    if not views:
        return tensors + bases
    at = 0
    while at < len(views):
        place, number, rank = views[at : at + 3]
        tensor, at = bases[number], at + 3
        if rank != _WHOLE:
            offset, middle, end = views[at], at + 1 + rank, at + 1 + 2 * rank
            shape, strides = tuple(views[at + 1 : middle]), tuple(views[middle:end])
            tensor, at = _reinterpret_tensor(tensor, shape, strides, offset), end
        tensors.insert(place, tensor)
    return tensors


def is_expanded(tensor: Any) -> bool:
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    return any(guard_or_false(step == 0) and guard_or_false(size > 1) for size, step in axes)


def _base_of(tensor: Any) -> Any:
    bases = getattr(tensor, "_inference_mode_base", None), tensor._base
    # The real part of a complex tensor cannot be made again by strides alone.
    return next((x for x in bases if x is not None and x.dtype == tensor.dtype), tensor)


def _extent(tensor: Any) -> tuple[int, int]:
    """Return where a tensor starts and ends in its storage, in bytes."""
    reach = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    start = tensor.storage_offset()
    return start * tensor.itemsize, (start + reach + 1) * tensor.itemsize


def _overlap(one: Any, other: Any) -> bool:
    if one is other or not torch._C._is_alias_of(one, other):
        return one is other
    (start, end), (other_start, other_end) = _extent(one), _extent(other)
    return bool(one.numel() and other.numel() and start < other_end and other_start < end)


def _widest(bases: list[Any]) -> Any:
    """Return the one that holds all the others. A tensor from `detach` is a base of its own."""
    for base in bases:
        if all(each is base or _holds(base, each) for each in bases):
            return base
    # Dynamo makes a graph break of this.
    raise NotImplementedError(
        "PyTorch cannot trace this launch: it writes to memory that two arguments share, and they "
        "are not views of one tensor with one dtype"
    )


def _holds(base: Any, other: Any) -> bool:
    (start, end), (other_start, other_end) = _extent(base), _extent(other)
    is_dense = end - start == base.numel() * base.itemsize
    return base.dtype == other.dtype and is_dense and start <= other_start and other_end <= end


def copy_with_strides(tensor: Any) -> Any:
    start, end = _extent(tensor)
    items = tensor.as_strided([(end - start) // tensor.itemsize if tensor.numel() else 0], [1])
    return items.clone().as_strided(tensor.shape, tensor.stride())
