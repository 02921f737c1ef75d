"""Which written tensors a graph must give the kernel a copy of, which is then copied back.

PyTorch mishandles an operator that writes to a tensor in these cases:

- The tensor lies at an offset, or Inductor replaces it with one that does, as for a clone of a
  slice. If Inductor then has to copy it, it copies other items.
- The tensor is an input of a graph with a backward pass. That pass may reuse its memory, or
  compute earlier values again from what the kernel left in it.
"""

import operator
import traceback
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import get_proxy_mode, get_proxy_slot
from torch.utils.checkpoint import CheckpointPolicy

# Inductor cannot find that one of these equals some part of another tensor.
_ALWAYS_NEW = {
    *("empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"),
    *("full", "full_like", "new_full", "zeros", "zeros_like", "new_zeros", "ones", "ones_like"),
    *("mm", "addmm", "bmm", "convolution"),
}

is_always_needed = False
"""Whether Inductor has changed so that `_inductor.order_earlier_reads` could not be applied."""


def needs_copy(base: Any) -> bool:
    """Whether it is not known to be safe to write to this tensor itself."""
    node = _node_of(base)
    if node is None:
        return False
    while _is_view(node):
        node = node.args[0]
    if node.op == "placeholder":
        is_safe = node.name.startswith("arg")  # With a backward pass, they are "primals".
        if not is_safe:
            _save_what_was_computed_from(node)
    elif node.target is operator.getitem:
        is_safe = _name_of(node.args[0]).startswith("auto_functionalized")  # An earlier launch
    else:
        is_safe = _name_of(node) in _ALWAYS_NEW
    return is_always_needed or not is_safe or bool(base.storage_offset())


def is_in_branch() -> bool:
    """Whether `torch.cond` or its like is tracing. They fail on an operator's `Tensor(a!)[]`."""
    modules = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
    return get_proxy_mode() is not None and "torch._higher_order_ops.utils" in modules


def _node_of(tensor: Any) -> Any:
    """Return what computes a tensor in the functional graph that is being made, if one is."""
    mode = get_proxy_mode()
    if mode is None or not hasattr(tensor, "from_functional"):
        return None
    slot = get_proxy_slot(tensor.from_functional(), mode.tracer, None)
    return slot and slot.proxy.node


def _name_of(node: Any) -> str:
    return getattr(node.target, "__name__", "").partition(".")[0]


def _is_view(node: Any) -> bool:
    is_operator = isinstance(node.target, torch._ops.OpOverload)
    return is_operator and (node.target.is_view or _name_of(node) == "_unsafe_view")


def _save_what_was_computed_from(node: Any) -> None:
    for user in node.users:
        if _is_view(user) or (user.target is operator.getitem):
            _save_what_was_computed_from(user)
        else:
            user.meta["recompute"] = CheckpointPolicy.MUST_SAVE
