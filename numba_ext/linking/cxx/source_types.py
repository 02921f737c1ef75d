"""Asking C++ for the types of functions that are linked by symbol, with no wrapper to check them.

Compiled code records too little: a cubin does not tell an integer from a float, and no form says
what a pointer points at.
"""

import re
from collections.abc import Mapping
from dataclasses import replace

from numba_ext._binary.demangling import demangle, without_template_arguments
from numba_ext._binary.pieces import Piece
from numba_ext._binary.symbol_tables import symbols_of
from numba_ext._binary.symbols import Symbol, Symbols
from numba_ext._toolchain.dumps import Dump
from numba_ext.linking.abi.prototypes import with_spelled_types
from numba_ext.linking.cxx import source_search
from numba_ext.linking.cxx.nvrtc import CompiledSource, CompilerFailure, compile_source
from numba_ext.linking.cxx.units import Unit

_REPORTER = b"""

#line 1 "<numba_ext>"
#if __cplusplus >= 201103L
template <class __T> __global__ void __nx_type() {}
template <class... __A> struct __nx_overload {
    template <class __R> __device__ static __R __nx_result(__R (*)(__A...));
};
#endif
"""
# The system calls, and what the compilers and numba-cuda's bindings to C++ generate.
_NOT_THE_USERS = re.compile(r"vprintf|malloc|free|__.*|.*_nbst")
_WARNINGS_AS_ERRORS = ("-Werror", "--warning-as-error")


def typed_symbols(unit: Unit, wanted: set[str], dump: Dump) -> Symbols:
    """Return those of the `wanted` functions that `unit` defines or calls, with C++'s types."""
    names = [] if unit.content.is_generated else _exported_functions(unit.piece, wanted)
    if not names:
        return {}
    asked = {name: _type_expression(name) for name in names}
    questions = {name: f"&__nx_type<{each}>" for name, each in asked.items() if each}
    if not (compiled := _compile(unit, questions, dump)):
        # An overloaded C name has no one type, and C++03 cannot say. That leaves the LTO-IR.
        questions = {}
        if not (compiled := _compile(unit, questions, dump)):
            return {}  # It builds only without LTO, or only for the debugger.
    found = symbols_of(unit.piece)
    if not unit.piece.is_lto:
        found = found | symbols_of(compiled.piece)
    spelled = {name: _reported(compiled.symbols[each]) for name, each in questions.items()}
    return {name: _with_types(found[name], spelled.get(name)) for name in names}


def _exported_functions(piece: Piece, names: set[str]) -> list[str]:
    users = sorted(name for name in names if not _NOT_THE_USERS.fullmatch(name))
    held = filter(None, (symbols_of(piece).get(name) for name in users))
    return [each.name for each in held if each.role == "function" and each.binding != "local"]


def _type_expression(symbol: str) -> str | None:
    """Return C++ for a function's type, or None for a template, whose symbol spells it all."""
    if (readable := demangle(symbol)) == symbol:
        return f"decltype(::{symbol})"
    if found := re.fullmatch(r"([\w:]+)\((.*)\)", readable):
        name, parameters = found.groups()
        return f"decltype(__nx_overload<{parameters}>::__nx_result(&::{name}))({parameters})"
    return None


def _compile(unit: Unit, questions: Mapping[str, str], dump: Dump) -> CompiledSource | None:
    content, target = unit.content, unit.target._replace(lto=True, debug=False, lineinfo=False)
    # The unit has given the source's warnings already.
    flags = (x for x in content.settings.flags if not x.startswith(_WARNINGS_AS_ERRORS))
    settings = replace(content.settings, flags=(*flags, "--disable-warnings"))
    # A C name can be in a namespace. `::name` looks there only if the top level has no such name.
    scopes = (source_search.qualified(content, name).rpartition("::")[0] for name in questions)
    usings = "".join(f"using namespace ::{scope};\n" for scope in scopes if scope)
    text, expressions = content.data + _REPORTER + usings.encode(), list(questions.values())
    try:
        return compile_source(content.name, text, settings, target, dump, expressions=expressions)
    except CompilerFailure:
        return None


def _reported(symbol: str) -> str:
    """Return the type in an instance of `_REPORTER`, such as "int f(float*, int)"."""
    argument = demangle(symbol).partition("<")[2].rpartition(">(")[0]
    return re.sub(r" ?\(", " f(", without_template_arguments(argument).strip(), count=1)


def _with_types(symbol: Symbol, spelled: str | None) -> Symbol:
    if symbol.prototype is None:
        return symbol
    prototype = with_spelled_types(symbol.prototype, spelled or demangle(symbol.name))
    return replace(symbol, prototype=prototype)
