"""Reading the symbols of PTX."""

import re
from dataclasses import replace

from numba_ext._binary.ptx import Ptx, Statement
from numba_ext._binary.symbols import INDIRECT_CALL, Binding, Prototype, Slot, Symbol, Symbols

_NUMBERED_BY_POSITION = re.compile(r"\$L__\w+?\d+|__local_depot\d+|prototype_\d+|\.loc\s.*")
_BINDINGS: dict[str | None, Binding] = {"visible": "global", "weak": "weak", "extern": "undefined"}


def ptx_symbols(ptx: Ptx, is_unoptimised: bool) -> Symbols:
    """Return a module's functions, and those of its variables that other modules can see."""
    # Optimised code may load an integer as a float, and newer code generators load only bits.
    shows_types = is_unoptimised and bool(re.search(r"(ld|st)\.param\.[uf](32|64)", ptx.text))
    private = {name: x.text for x in ptx.statements if _is_private(x) for name in x.names}
    symbols = {
        name: Symbol(name, "variable", _BINDINGS[each.linkage], body=each.text)
        for each in ptx.statements
        if each.kind == "variable" and each.linkage in _BINDINGS
        for name in each.names
    }
    for each in (x for x in ptx.statements if x.kind in ("function", "prototype")):
        (name,), binding = each.names, _BINDINGS.get(each.linkage, "local")
        if each.kind == "prototype":
            symbols.setdefault(name, Symbol(name, "function", "undefined", _prototype(each, "")))
        elif each.is_entry:
            symbols[name] = Symbol(name, "kernel", binding)
        else:
            body = each.body
            prototype = _prototype(each, body if shows_types else "")
            compared = _fingerprint(body, private) if binding == "weak" else None
            symbols[name] = Symbol(name, "function", binding, prototype, compared)
            if ".callprototype" in body:
                symbols[INDIRECT_CALL] = Symbol(INDIRECT_CALL, "function", "local")
    return symbols


def _is_private(statement: Statement) -> bool:
    return statement.kind in ("function", "variable") and statement.linkage is None


def _fingerprint(body: str, private: dict[str, str]) -> int:
    """Return a hash of a function's text, and of the static functions and data that it reaches."""
    texts, seen = [body], set[str]()
    for text in texts:
        reached = sorted(private.keys() & set(re.findall(r"[\w$]+", text)) - seen)
        seen.update(reached)
        texts += (private[name] for name in reached)
    return hash(_NUMBERED_BY_POSITION.sub("", "".join(texts)))


def _prototype(function: Statement, body: str) -> Prototype | None:
    returns = [_slot(each, body) for each in function.declarations("results")]
    parameters = [_slot(each, body) for each in function.declarations("parameters")]
    if None in returns + parameters or len(returns) > 1:
        return None
    return Prototype(returns[0] if returns else None, tuple(filter(None, parameters)))


def _slot(declaration: str, body: str) -> Slot | None:
    found = re.search(r"\.([busf])(\d+)\s+([\w$%]+)\s*(?:\[(\d+)\])?\s*$", declaration)
    if found is None:
        return None
    letter, bits, name, count = found.groups()
    if count:
        alignment = re.search(r"\.align\s+(\d+)", declaration)
        size = int(count) * int(bits) // 8
        return Slot(size, is_struct=True, alignment=int(alignment[1]) if alignment else None)
    slot = Slot(max(4, int(bits) // 8), is_float=True if letter == "f" else None)
    used = re.search(rf"(?:ld|st)\.param\.([busf])\d+\s[^;\[]*\[{re.escape(name)}\b", body)
    return replace(slot, is_float=used[1] == "f") if used else slot
