"""Python's names as the symbols of kernels."""

import re
from collections.abc import Iterable

RUN_TIME_FUNCTIONS = ("vprintf", "malloc", "free", "__assertfail")
"""The driver defines these, for any code that calls them."""

# PTX's own words, and the names that its generator and assembler use inside a function.
_PTX_WORD = re.compile(r"_|WARP_SZ|function_name|inlined_at|(A|param|retval|func_retval)\d+")


def ascii_name(name: str) -> str:
    return "".join(letter if letter.isascii() else f"u{ord(letter):04x}" for letter in name)


def unique(names: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """Add underscores to each name until it differs from those before it and from `taken`."""
    used, result = set(taken), []
    for name in names:
        while name in used:
            name += "_"
        used.add(name)
        result.append(name)
    return result


def entry_names(names: Iterable[str]) -> list[str]:
    """Return a distinct entry name for each kernel. One that PTX can hold stays as it is."""
    names = list(names)
    kept = [name for name in names if name.isascii() and not _PTX_WORD.fullmatch(name)]
    others = (ascii_name(x) + "_" * x.isascii() for x in names if x not in kept)
    changed = iter(unique(others, kept))
    return [name if name in kept else next(changed) for name in names]
