"""A symbol of device code, with as much of its prototype as the format records."""

from dataclasses import dataclass
from typing import Literal

Binding = Literal["global", "weak", "local", "undefined"]


@dataclass(frozen=True)
class Slot:
    """A parameter or result as the machine passes it. None means that it is not recorded."""

    size: int | None
    is_struct: bool = False
    is_float: bool | None = None
    alignment: int | None = None
    target: "Slot | None" = None
    """The number that a pointer points at. None for bytes, which may stand for any type."""

    def __str__(self) -> str:
        if self.target and self.target.size:
            return f"{'float' if self.target.is_float else 'int'}{8 * self.target.size}*"
        if self.is_struct:
            aligned = f" aligned to {self.alignment}" if self.alignment else ""
            return f"struct of {self.size} B{aligned}" if self.size else "struct"
        assert self.size
        if self.is_float is None:
            return f"{8 * self.size} bits"
        integer = "int64 or pointer" if self.size == 8 else "int32 or smaller"
        return f"float{8 * self.size}" if self.is_float else integer


@dataclass(frozen=True)
class Prototype:
    returns: Slot | None
    parameters: tuple[Slot, ...]

    def __str__(self) -> str:
        return f"({', '.join(map(str, self.parameters))}) -> {self.returns or 'void'}"


@dataclass(frozen=True)
class Symbol:
    name: str
    role: Literal["function", "kernel", "variable"]
    binding: Binding
    prototype: Prototype | None = None
    body: object = None
    """What a weak symbol's definition is compared by. Equal bodies mean that either will do."""

    @property
    def is_defined(self) -> bool:
        """False if its module only refers to it, and so needs another to define it."""
        return self.binding != "undefined"


Symbols = dict[str, Symbol]

INDIRECT_CALL = "<indirect call>"
"""The name listed among PTX's symbols if it makes an indirect call.

LTO makes one of a call with the wrong prototype.
"""
