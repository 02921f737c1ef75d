"""Recovering what `cuda.declare_device` was given: its result has only a name and a signature."""

from typing import Any, NamedTuple

from numba.cuda.compiler import ExternFunction
from numba.cuda.core.callconv import CUDACABICallConv
from numba.cuda.descriptor import cuda_target

__all__ = ["Extern", "ExternFunction", "describe"]


class Extern(NamedTuple):
    """The arguments of `cuda.declare_device`, in order."""

    name: str
    signature: Any
    link: list[Any]
    use_cooperative: bool
    abi: str


def describe(function: Any) -> Extern | None:
    """Return the arguments that a function was declared with.

    It is None for one that came out of numba-cuda's pickle, which keeps only name and signature.
    """
    lowerings = cuda_target.target_context._defns.get(function)
    if lowerings is None or not lowerings.versions:
        return None
    _, lowering = lowerings.versions[0]
    (library,) = lowering.libs
    (descriptor,) = lowering.__defaults__
    is_c = isinstance(descriptor.call_conv, CUDACABICallConv)
    link, abi = list(library._linking_files), "c" if is_c else "numba"
    return Extern(function.name, function.sig, link, library.use_cooperative, abi)
