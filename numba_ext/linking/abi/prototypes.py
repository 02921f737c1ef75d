"""Checking calls into compiled code against the prototypes that it records."""

import math
import re
from dataclasses import replace

from llvmlite import ir

from numba_ext._binary.demangling import demangle, without_template_arguments
from numba_ext._binary.symbols import Prototype, Slot
from numba_ext._numba.api import Type, types
from numba_ext._numba.type_kinds import is_pointer
from numba_ext.linking.abi.c_types import c_type
from numba_ext.linking.abi.calls import Call

_ADDRESS = Slot(8, is_float=False)
_BUILT_IN = {
    "bool": "bool",
    "char": "u?int8",
    "float": "float32",
    "double": "float64",
    "__half": "float16",
    **{"signed char": "int8", "short": "int16", "int": "int32"},
    **{"unsigned char": "uint8", "unsigned short": "uint16", "unsigned int": "uint32"},
    **{"long": "int64", "long long": "int64"},
    **{"unsigned long": "uint64", "unsigned long long": "uint64"},
}
_TARGETS = {
    **{"short": Slot(2, is_float=False), "int": Slot(4, is_float=False)},
    **{"long": Slot(8, is_float=False), "long long": Slot(8, is_float=False)},
    **{"float": Slot(4, is_float=True), "double": Slot(8, is_float=True)},
}
_LLVM_TARGETS = {"i16": "short", "i32": "int", "i64": "long", "float": "float", "double": "double"}


def _address_of(spelled: str) -> Slot:
    """Return the slot of a pointer to a type that is spelled as in C++."""
    bare = re.sub(r"\b(const|volatile|signed|unsigned)\b", "", spelled).strip()
    return replace(_ADDRESS, target=_TARGETS.get(bare))


def _slot(numba_type: Type) -> Slot | None:
    held = c_type(numba_type)
    if is_pointer(numba_type):
        return _address_of(c_type(getattr(numba_type, "dtype", types.void)).scalar or "")
    if held.scalar is None:
        # C may align a struct to more than its members need, and a packed one to less.
        least = held.alignment if isinstance(numba_type, types.BaseTuple) else None
        return Slot(held.size, is_struct=True, alignment=least)
    is_float = isinstance(numba_type, types.Float)
    return Slot(max(4, held.size), is_float=is_float) if held.size else None


def _agree(declared: Slot | None, real: Slot | None) -> bool:
    if declared is None or real is None:
        return declared is real
    if (real.alignment or math.inf) < (declared.alignment or 0):
        return False
    pairs = (declared.size, real.size), (declared.is_float, real.is_float)
    return declared.is_struct == real.is_struct and all(None in x or x[0] == x[1] for x in pairs)


def difference(declared: Prototype, real: Prototype, ignores_none: bool = False) -> str | None:
    """Say how two prototypes differ, or return None if they agree.

    With `ignores_none`, void agrees with an address, which is how Python returns None.
    """
    if ignores_none and declared.returns is None and _agree(_ADDRESS, real.returns):
        real = replace(real, returns=None)
    if len(declared.parameters) != len(real.parameters):
        return "the number of arguments differs"
    for number, pair in enumerate(zip(declared.parameters, real.parameters, strict=True), 1):
        if not _agree(*pair):
            return f"argument {number} differs"
    return None if _agree(declared.returns, real.returns) else "the result differs"


def other_targets(declared: Prototype, real: Prototype) -> list[int]:
    """Return the numbers of the arguments that point at another kind of number. The result is 0."""
    slots = ((each.returns, *each.parameters) for each in (declared, real))
    targets = ([slot and slot.target for slot in each] for each in slots)
    pairs = enumerate(zip(*targets, strict=False))
    return [number for number, (one, other) in pairs if one and other and one != other]


def prototype_of(call: Call, real: Prototype | None) -> Prototype:
    """Return the prototype that a call's types stand for.

    A record goes by value, unless the real function takes its address.
    """
    slots = list(filter(None, map(_slot, call.arguments)))
    for index, found in enumerate(real.parameters[: len(slots)] if real else ()):
        is_stored = isinstance(call.arguments[index], types.Record) and index not in call.copies
        if is_stored and _agree(_ADDRESS, found):
            slots[index] = _ADDRESS
    return Prototype(_slot(call.returns), tuple(slots))


def mangled_difference(call: Call) -> str | None:
    """Say how a call contradicts the types in its mangled name, or return None.

    A C++ symbol spells out the types of its parameters, and a template's of its result.
    """
    returns, parameters = spelled_types(demangle(call.name))
    for number, pair in enumerate(zip(parameters, call.arguments, strict=False), 1):
        if _contradicts(*pair):
            return f"argument {number} differs"
    return "the result differs" if _contradicts(returns, call.returns) else None


def with_spelled_types(prototype: Prototype, spelled: str) -> Prototype:
    """Return `prototype` with what its C++ spelling, such as "int f(float*)", adds to it."""
    returns, parameters = spelled_types(spelled)
    if len(parameters) != len(prototype.parameters):
        return prototype
    slots = tuple(map(_with_spelled_type, prototype.parameters, parameters))
    return Prototype(prototype.returns and _with_spelled_type(prototype.returns, returns), slots)


def _with_spelled_type(slot: Slot, spelled: str) -> Slot:
    spelled = spelled.removesuffix(" restrict")
    if slot.is_struct or not spelled:
        return slot
    if spelled.endswith(("*", "&")):
        return _address_of(spelled[:-1])
    return replace(slot, is_float=slot.is_float or spelled in ("float", "double"))


def spelled_types(spelled: str) -> tuple[str, list[str]]:
    """Return the result and the parameters of a demangled function, as far as they can be read."""
    found = re.fullmatch(r"(?:([^()]*) )?[^() ]+\(([^()]*)\)", without_template_arguments(spelled))
    return (found[1] or "", found[2].split(", ") if found[2] else []) if found else ("", [])


def _contradicts(spelled: str, declared: Type) -> bool:
    spelled = re.sub(r" ?\b(const|volatile|restrict)\b", "", spelled)
    if spelled.endswith(("*", "&")):
        if isinstance(declared, types.Record):
            return _contradicts(spelled[:-1], declared)
        target = getattr(declared, "dtype", None)
        return not is_pointer(declared) or bool(target and _contradicts(spelled[:-1], target))
    return spelled in _BUILT_IN and not re.fullmatch(_BUILT_IN[spelled], str(declared))


def _llvm_slot(held: ir.Type, real: Slot | None) -> Slot | None:
    if isinstance(held, ir.VoidType):
        return None
    if isinstance(held, ir.PointerType):
        return _address_of(_LLVM_TARGETS.get(str(getattr(held, "pointee", "")), ""))
    if isinstance(held, ir.FloatType | ir.DoubleType):
        return Slot(4 if isinstance(held, ir.FloatType) else 8, is_float=True)
    if isinstance(held, ir.Aggregate):
        return Slot(None, is_struct=True)
    width = getattr(held, "width", 16)
    # numba-cuda passes the bits of a float16 in the register that C++ has for its struct.
    is_half = width == 16 and real is not None and real.is_struct and real.size == 2
    return real if is_half else Slot(max(4, width // 8), is_float=False)


def foreign_prototype(declared: ir.FunctionType, real: Prototype) -> Prototype:
    """Return the prototype that a function from `cuda.declare_device` is called with."""
    padded = [*real.parameters, *[None] * len(declared.args)]
    parameters = tuple(filter(None, map(_llvm_slot, declared.args, padded)))
    # Numba's None is an address, which it never reads.
    is_none = real.returns is None and declared.return_type == ir.IntType(8).as_pointer()
    return Prototype(
        None if is_none else _llvm_slot(declared.return_type, real.returns), parameters
    )
