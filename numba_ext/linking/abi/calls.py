"""`Call`: one function of a library with one set of types, as a kernel's code refers to it."""

import functools
import hashlib
import re
from dataclasses import dataclass

from numba_ext._errors import LinkError
from numba_ext._numba.api import Type, types
from numba_ext.linking.abi.c_types import c_type, has_c_offsets, name_of
from numba_ext.linking.content import Content, Linkable

C_SYMBOL = re.compile(r"[A-Za-z_$][A-Za-z0-9_$]*")


@dataclass(frozen=True)
class Call(Linkable):
    """A call of one function of a library with one set of types.

    Python passes numbers and pointers as C does, and all else by address. Unless that is the
    function's own convention, `symbol` is a wrapper, which C++ generates.
    """

    _content: Content
    name: str
    arguments: tuple[Type, ...]
    returns: Type
    is_inferred: bool = False
    copies: tuple[int, ...] = ()
    """Which records are values that C returned. A write to one would be lost."""

    @property
    def has_result_address(self) -> bool:
        # An inferred call's wrapper is compiled before its result's type is known.
        return self.is_inferred or c_type(self.returns).scalar is None

    @property
    def has_c_convention(self) -> bool:
        return not self.has_result_address and all(c_type(x).scalar for x in self.arguments)

    @functools.cached_property
    def symbol(self) -> str:
        is_source = self._content.kind == "c++"
        if self.has_c_convention and not is_source:
            return self.name
        returns = None if self.is_inferred else c_type(self.returns)
        arguments = [(c_type(x), isinstance(x, types.Record)) for x in self.arguments]
        key = ascii(
            (is_source and self._content.digest, self.name, arguments, returns, self.copies)
        )
        label = re.sub(r"\W+", "_", self.name, flags=re.ASCII).strip("_")[:40]
        return f"__nx_{label}_{hashlib.sha256(key.encode()).hexdigest()[:16]}"

    def wrapper_head(self) -> str:
        """Return the C++ declaration of the wrapper, without its body.

        The parameters are __nx_result, if any, and then __nx_0 and so on.
        """
        parameters = ["void *__nx_result"] * self.has_result_address
        for index, argument in enumerate(self.arguments):
            parameters.append(f"{c_type(argument).scalar or 'void *'} __nx_{index}")
        returns = "void" if self.has_result_address else c_type(self.returns).scalar
        return f'extern "C" __device__ {returns} {self.symbol}({", ".join(parameters)})'

    def __str__(self) -> str:
        text = f"{self.name}({', '.join(map(name_of, self.arguments))})"
        return text if self.is_inferred else f"{name_of(self.returns)} {text}"

    def mismatch(self, owner: str, problem: str, real: str, remedy: str = "") -> LinkError:
        if not remedy:
            remedy = "Convert the argument." if self.is_inferred else "Correct the signature."
        if not all(map(has_c_offsets, (*self.arguments, self.returns))):
            remedy += " A record has C's layout only if its dtype is made with align=True."
        if self.copies:
            remedy += " A returned record is read-only; store it in an array to change it."
        label = "called as" if self.is_inferred else "declared"
        return mismatch(self.name, owner, problem, f"{label}: {self}", real, remedy)


def mismatch(name: str, owner: str, problem: str, used: str, real: str, remedy: str) -> LinkError:
    return LinkError(
        f"{name} does not match its definition in {owner}: {problem}.\n"
        f"  {used}\n  defined: {real}\n{remedy}"
    )


def not_a_function(name: str, role: str, owner: str) -> LinkError:
    return LinkError(f"{name} is a {role} in {owner}; a kernel can call only a __device__ function")
