"""What every piece of one build is compiled for."""

from typing import NamedTuple

DEFAULT_ARCH = "sm_90"


class Arch(NamedTuple):
    capability: int
    suffix: str = ""
    """An "a" ties code to one model of GPU, and an "f" to one family."""

    @classmethod
    def parse(cls, name: str) -> "Arch":
        number = name.removeprefix("sm_").rstrip("af")
        return cls(int(number), name.partition(number)[2])

    @classmethod
    def of_gpu(cls, capability: int) -> "Arch":
        """Return the architecture with all a GPU's instructions, as numba-cuda does."""
        return cls(capability, "a" if capability >= 90 else "")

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
    preferred_registers: int | None = None
    """A limit that gives way to linked code that needs more."""

    @property
    def capability(self) -> int:
        return Arch.parse(self.arch).capability

    def shared_options(self) -> dict[str, object]:
        """Return the settings that cuda.core's program and linker options share, less defaults."""
        options: dict[str, object] = {"arch": self.arch}
        if self.lineinfo and not self.debug:
            options["lineinfo"] = True
        if self.fastmath:
            options.update(ftz=True, prec_div=False, prec_sqrt=False)
        if not self.fma:
            options["fma"] = False
        return options
