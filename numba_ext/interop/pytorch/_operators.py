"""The operator `numba_ext::launch`, and those that it becomes in a compiled graph.

Saved programs name them: keep their schemas.
"""

from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor

from numba_ext.interop.pytorch import _aliases
from numba_ext.interop.pytorch._copies import is_in_branch, needs_copy
from numba_ext.interop.pytorch._sites import site_of

TRACED_TENSORS = FakeTensor, FunctionalTensor
_OPS = torch.ops.numba_ext
_OPERANDS = (
    "str site, SymInt[] sizes, Tensor[] reads, Tensor(a!)[] writes, Scalar[] integers, "
    "Scalar[] reals"
)


def _launch(
    site: str,
    sizes: list[int],
    reads: list[Any],
    writes: list[Any],
    integers: list[int],
    reals: list[float],
) -> None:
    if not any(isinstance(each, TRACED_TENSORS) for each in (*reads, *writes)):
        site_of(site).launch(sizes, [*reads, *writes, *integers, *reals])
        return
    if any(each.is_conj() or each.is_neg() for each in (*reads, *writes)):
        # Dynamo makes a graph break of this, and the launch itself then refuses it.
        raise NotImplementedError("a kernel cannot take a lazily conjugated or negated view")
    if any(map(_aliases.is_expanded, writes)):
        raise NotImplementedError("PyTorch cannot trace this launch: it writes to an expanded view")
    apart, bases, views = _aliases.take_apart(reads, writes)
    with torch.no_grad():  # As in eager mode, autograd does not see the writes.
        if is_in_branch():
            given = _OPS.run_on_copies.default(site, sizes, apart, bases, integers, reals, views)
        else:
            given = [_OPS.copy.default(x) if needs_copy(x) else x for x in bases]
            _OPS.run.default(site, sizes, apart, given, integers, reals, views)
        for base, written in zip(bases, given, strict=True):
            if written is not base:
                base.copy_(written)


def _run(
    site: str,
    sizes: list[int],
    apart: list[Any],
    bases: list[Any],
    integers: list[int],
    reals: list[float],
    views: list[int],
) -> None:
    site_of(site).launch(sizes, _aliases.put_together(apart, bases, views) + integers + reals)


def _run_unaliased(
    site: str, sizes: Any, reads: Any, writes: Any, integers: Any, reals: Any, _views: Any
) -> None:
    """`_run`, for where `_inductor._is_unaliased` has shown that no tensors overlap."""
    site_of(site).launch(sizes, reads + writes + integers + reals)


def _run_on_copies(site: str, sizes: Any, apart: Any, bases: list[Any], *rest: Any) -> list[Any]:
    copies = list(map(_aliases.copy_with_strides, bases))
    _run(site, sizes, apart, copies, *rest)
    return copies


def _copies_like(_site: str, _sizes: Any, _apart: Any, bases: list[Any], *_: Any) -> list[Any]:
    return list(map(_like, bases))


def _refuse_batches(*_: Any) -> None:
    raise NotImplementedError("a kernel cannot take the batched tensors of torch.vmap")


def _like(tensor: Any) -> Any:
    return tensor.new_empty_strided(tensor.shape, tensor.stride())


_library = torch.library.Library("numba_ext", "DEF")
_library.define(f"launch({_OPERANDS}) -> ()", tags=[torch.Tag.pt2_compliant_tag])
_library.impl("launch", _launch, "CompositeImplicitAutograd")
_library.impl("launch", _refuse_batches, "FuncTorchBatched")
_library.define(f"run({_OPERANDS}, SymInt[] views) -> ()", tags=[torch.Tag.needs_exact_strides])
_library.impl("run", _run, "CompositeExplicitAutograd")
_library.impl("run", torch.library.fallthrough_kernel, "Autograd")
torch.library.register_fake("numba_ext::run", lambda *_: None, lib=_library)
_OPS.run.directly, _OPS.run.unaliased = _run, _run_unaliased
_library.define(
    f"run_on_copies({_OPERANDS.replace('(a!)', '')}, SymInt[] views) -> Tensor[]",
    tags=[torch.Tag.needs_exact_strides],
)
_library.impl("run_on_copies", _run_on_copies, "CompositeExplicitAutograd")
torch.library.register_fake("numba_ext::run_on_copies", _copies_like, lib=_library)
# Inductor would drop PyTorch's own `clone`.
_library.define("copy(Tensor tensor) -> Tensor", tags=[torch.Tag.needs_exact_strides])
_library.impl("copy", _aliases.copy_with_strides, "CompositeExplicitAutograd")
torch.library.register_fake("numba_ext::copy", _like, lib=_library)

launch = _OPS.launch.default
