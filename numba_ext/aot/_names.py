"""Python's names and text, made safe for C and C++."""

import re
from collections.abc import Iterable

from numba_ext._binary.names import ascii_name, unique

_KEYWORDS = """alignas alignof and and_eq asm auto bitand bitor bool break case catch char class
    co_await co_return co_yield compl concept const const_cast consteval constexpr constinit
    continue contract_assert decltype default delete do double dynamic_cast else enum explicit
    export extern false float for friend goto if inline int long mutable namespace new noexcept not
    not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires
    restrict return short signed sizeof static static_assert static_cast struct switch template this
    thread_local throw true try typedef typeid typename typeof typeof_unqual union unsigned using
    virtual void volatile while xor xor_eq"""
_MACROS = "I complex errno i386 imaginary linux math_errhandling noreturn stderr stdin stdout unix"
_RESERVED = frozenset(f"{_KEYWORDS} {_MACROS}".split())
# By convention these are types and macros, of the C library, of CUDA or of the user's program.
_LOOKS_TAKEN = re.compile(r".*_t|CU.*|cu[A-Z].*|[A-Z][A-Z0-9_]*[A-Z0-9]|(M_|PRI|SCN).*")


def local_names(names: Iterable[str], prefix: str, taken: Iterable[str] = ()) -> list[str]:
    """Return safe, distinct C names for parameters or members.

    None starts with `prefix`, as all the export's own names do.
    """

    def safe(name: str) -> str:
        name = ascii_name(name)
        if re.match(r"_[_A-Z]", name) or name.startswith(f"{prefix}_"):
            name = f"p_{name}" if prefix != "p" else f"q_{name}"
        return name + "_" * bool(name in _RESERVED or _LOOKS_TAKEN.fullmatch(name))

    return unique(map(safe, names), taken)


def comment(text: str) -> str:
    """Return `text` as a C comment, which it cannot end, nest in or draw a warning with."""
    lines = []
    for line in text.expandtabs().split("\n"):
        line = "".join(x if x.isprintable() else ascii(x)[1:-1] for x in line.rstrip())
        lines.append(re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", line))
    if len(lines) == 1:
        return f"/* {lines[0]} */"
    return "\n".join(["/*", *(f" * {line}".rstrip() for line in lines), " */"])
