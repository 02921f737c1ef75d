"""What every piece of one build is compiled for."""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

from cuda.bindings import nvrtc

from numba_ext._errors import Error

DEFAULT_ARCH = "sm_90"


class Arch(NamedTuple):
    capability: int
    suffix: str = ""
    """An "a" ties code to one model of GPU, and an "f" to one family."""

    @classmethod
    def parse(cls, name: str) -> "Arch":
        number = name.removeprefix("sm_").rstrip("af")
        return cls(int(number), name.partition(number)[2])

    def __str__(self) -> str:
        return f"sm_{self.capability}{self.suffix}"


class Target(NamedTuple):
    arch: str
    lto: bool = True
    debug: bool = False
    lineinfo: bool = False
    fastmath: bool = False
    fma: bool = True
    max_registers: int | None = None
    takes_cubins: bool = True

    @property
    def capability(self) -> int:
        return Arch.parse(self.arch).capability

    def shared_options(self) -> dict[str, object]:
        """The settings that cuda.core's program and linker options both have, less defaults."""
        options: dict[str, object] = {"arch": self.arch}
        if self.lineinfo and not self.debug:
            options["lineinfo"] = True
        if self.fastmath:
            options.update(ftz=True, prec_div=False, prec_sqrt=False)
        if not self.fma:
            options["fma"] = False
        return options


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
    """What NVRTC said in an earlier process. It stands until this one loads NVRTC."""
    _assumed[:] = capabilities


def supported_capabilities() -> tuple[int, ...]:
    """With 9.0 as 90."""
    if _assumed and not nvrtc_version.cache_info().currsize:
        return tuple(_assumed)
    nvrtc_version()
    return tuple(sorted(nvrtc.nvrtcGetSupportedArchs()[1]))


def arch_names(capabilities: Sequence[int]) -> str:
    return " ".join(f"sm_{capability}" for capability in capabilities)


def check_arch(arch: str) -> int:
    """The compute capability of an architecture that a user named."""
    if not (isinstance(arch, str) and re.fullmatch(r"sm_[1-9][0-9]*[af]?", arch)):
        raise ValueError(f"arch must look like 'sm_90' or 'sm_90a', got {arch!r}")
    (capability, suffix), supported = Arch.parse(arch), supported_capabilities()
    if capability not in supported or capability < {"": 0, "a": 90, "f": 100}[suffix]:
        raise Error(
            f"{toolkit_name()} cannot compile for {arch}; it supports {arch_names(supported)}"
        )
    return capability
