"""Saying how a call differs from the C++ that it names."""

import contextlib
import functools
import os
import re

from numba_ext._errors import LinkError
from numba_ext._numba.api import Type, types
from numba_ext._numba.type_kinds import is_pointer
from numba_ext._toolchain.dumps import NO_DUMP
from numba_ext._toolchain.targets import Target
from numba_ext.linking.abi.c_types import c_type, members, name_of
from numba_ext.linking.abi.calls import Call
from numba_ext.linking.abi.prototypes import spelled_types
from numba_ext.linking.content import Content
from numba_ext.linking.cxx import _bridge, source_search
from numba_ext.linking.cxx.nvrtc import CompilerFailure, compile_source

_PROBLEMS = {
    _bridge.WRONG_RESULT: "the result differs",
    _bridge.WRONG_COUNT: "the number of arguments differs",
    _bridge.NOT_CALLABLE: "no form of it takes these arguments, or several do equally well",
    _bridge.DEDUCES_STRUCT: "a template cannot deduce a struct's type, so name that type",
}
_PLACE = re.compile(r"\(\d+\): ")
_CANDIDATE = re.compile(r'^(?:(.*\(\d+\): )n|N)ote #.*?function (?:template )?"(.*?)"', re.M)
_TOO_MANY_ARGUMENTS = ", ".join(["0"] * 64)
_MAX_CANDIDATES = 16


def mismatch(call: Call, answer: _bridge.Answer, target: Target) -> LinkError:
    """Return the error for a call that the compiler's `answer` refuses."""
    content, prototype = call._content, answer.prototype(call.name)
    real = prototype or definitions(content, call.name, target)
    if answer.verdict in _PROBLEMS:
        return call.mismatch(content.name, _PROBLEMS[answer.verdict], real + _layout_note(answer))
    index = answer.verdict - 1
    real += _layout_note(answer, call.arguments[index])
    if prototype and _would_lose_a_write(call, index, prototype):
        problem = f"argument {answer.verdict} is a copy, so a write to its reference would be lost"
        remedy = "Pass an array or a record from one, or make the reference const."
        return call.mismatch(content.name, problem, real, remedy)
    return call.mismatch(content.name, f"argument {answer.verdict} differs", real)


def definitions(content: Content, name: str, target: Target) -> str:
    """Return where and how `name` is declared, one form to a line."""
    written = source_search.definitions(content, name)
    if _PLACE.search(written):
        return written
    found = _candidates(content, name, target)
    more = [f"and {len(found) - _MAX_CANDIDATES} more"] * (len(found) > _MAX_CANDIDATES)
    return source_search.NEXT_DEFINITION.join([*found[:_MAX_CANDIDATES], *more]) or written


@functools.lru_cache(16)
def _candidates(content: Content, name: str, target: Target) -> tuple[str, ...]:
    """Make a call that no form of `name` takes, and return those that the compiler says it tried.

    It knows of those that a macro declares, and of those in the toolkit's headers.
    """
    probe = f"\n\n__device__ void __nx_probe() {{ {name}({_TOO_MANY_ARGUMENTS}); }}\n"
    try:
        compile_source(
            content.name, content.data + probe.encode(), content.settings, target, NO_DUMP
        )
    except CompilerFailure as failure:
        notes = reversed(_CANDIDATE.findall(str(failure)))
        return tuple(os.path.basename(place) + form for place, form in notes)
    return ()


def _would_lose_a_write(call: Call, index: int, prototype: str) -> bool:
    given, (_, parameters) = call.arguments[index], spelled_types(prototype)
    is_stored = is_pointer(given) or (isinstance(given, types.Record) and index not in call.copies)
    is_writable = index < len(parameters) and re.search(r"(?<!const)(?<!&)&$", parameters[index])
    return bool(is_writable) and not is_stored


def _layout_note(answer: _bridge.Answer, given: Type = types.void) -> str:
    """Describe the struct that C++ has, unless that is what was `given`."""
    with contextlib.suppress(TypeError):
        found = answer.described_type()
        is_given = members(found) == members(given) and c_type(found).size == c_type(given).size
        if members(found) and not is_given:
            return f", where that type is {name_of(found)}"
    return ""
