"""The architectures that the installed toolkit supports, and choosing one for a GPU."""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

from cuda.bindings import nvrtc

from numba_ext._errors import Error
from numba_ext._toolchain.targets import Arch

# Cubins for NVIDIA's embedded GPUs run on no other model, and they run no other model's.
_EMBEDDED = frozenset({53, 62, 72, 87, 88, 101, 110})


class Choice(NamedTuple):
    arch: str
    as_ptx: bool
    """Whether to load PTX: the cubin would not load, so the driver must finish the build."""


@functools.cache
def nvrtc_version() -> tuple[int, int]:
    try:
        _, major, minor = nvrtc.nvrtcVersion()
    except RuntimeError as error:
        raise Error(
            "NVRTC was not found. Install the CUDA toolkit, or this package's cu13 or cu12 extra."
        ) from error
    return major, minor


def toolkit_name() -> str:
    return "NVRTC {}.{}".format(*nvrtc_version())


_assumed: list[int] = []


def assume_capabilities(capabilities: Sequence[int]) -> None:
    """Make `supported_capabilities` give what NVRTC said in an earlier process.

    That stands until this process loads NVRTC.
    """
    _assumed[:] = capabilities


def supported_capabilities() -> tuple[int, ...]:
    """Return the compute capabilities that NVRTC compiles for, in order, with 9.0 as 90."""
    if _assumed and not nvrtc_version.cache_info().currsize:
        return tuple(_assumed)
    nvrtc_version()
    return tuple(sorted(nvrtc.nvrtcGetSupportedArchs()[1]))


def arch_names(capabilities: Sequence[int]) -> str:
    return " ".join(f"sm_{capability}" for capability in capabilities)


def check_arch(arch: str) -> int:
    """Check that NVRTC supports an architecture that a user named, and return its capability."""
    if not (isinstance(arch, str) and re.fullmatch(r"sm_[1-9][0-9]*[af]?", arch)):
        raise ValueError(f"arch must look like 'sm_90' or 'sm_90a', got {arch!r}")
    (capability, suffix), supported = Arch.parse(arch), supported_capabilities()
    if capability not in supported or capability < {"": 0, "a": 90, "f": 100}[suffix]:
        raise Error(
            f"{toolkit_name()} cannot compile for {arch}; it supports {arch_names(supported)}"
        )
    return capability


def for_gpu(capability: int, available: Sequence[int]) -> Choice:
    """Choose the closest of the `available` architectures at or below the GPU's."""
    closest = max((each for each in available if each <= capability), default=None)
    if closest is None:
        raise Error(
            f"this GPU (sm_{capability}) is too old for {toolkit_name()}, which supports "
            f"{arch_names(available)}. CUDA 12 (the cu12 extra) goes back to sm_50."
        )
    if closest == capability:
        return Choice(str(Arch.of_gpu(closest)), as_ptx=False)
    loads = closest // 10 == capability // 10 and _EMBEDDED.isdisjoint({closest, capability})
    return Choice(f"sm_{closest}", as_ptx=not loads)
