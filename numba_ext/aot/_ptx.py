"""Putting the PTX of several kernels into one module.

The driver loads one entry of a fatbin, so all kernels must share it. Each is optimised alone
first, with its own options and its own copy of what it links, as it is in Python.
"""

import re
from collections.abc import Iterable, Mapping, Sequence

from numba_ext._errors import LinkError
from numba_ext.linking._formats import COMMENT_OR_STRING

_NAME = r"[A-Za-z_$][\w$]*"
_DECLARATION = re.compile(
    r"(?:\.(?P<linkage>visible|weak|common|extern)\s+)?"
    rf"(?:\.func\b\s*(?:\.attribute\s*\((?:[^()]|\([^()]*\))*\)\s*)?(?:\([^()]*\)\s*)?"
    rf"(?P<function>{_NAME})[^{{;]*(?P<end>[{{;])"
    rf"|\.entry\s+(?P<entry>{_NAME})"
    r"|(?<![\w.])\.(?P<space>global|const|shared)\b"
    rf"(?:\s*(?:\.attribute\([^)]*\)|\.align\s+\d+|\.\w+))+\s+(?P<variable>{_NAME})\s*[\[;=])"
)
# Not a directive, a register, or an instruction with its modifiers.
_TOKEN = re.compile(rf'"[^"\n]*"|(?<![\w$.%:]){_NAME}(?![\w$.])')
_MAY_FUSE = re.compile(r"\b(mul|add|sub)((?:\.ftz)?(?:\.sat)?\.(?:b?f16|f32|f64)(?:x2)?\s)")


def without_comments(ptx: str) -> str:
    return COMMENT_OR_STRING.sub(lambda x: "" if x[0].startswith("/") else x[0], ptx)


def with_options(ptx: str, entry: str, fma: bool, max_registers: int | None) -> str:
    """Write into one kernel's text what the assembler would otherwise be told for all."""
    if not fma:
        ptx = _MAY_FUSE.sub(r"\1.rn\2", ptx)
    if max_registers:
        head = rf"(\.entry\s+{re.escape(entry)}\s*\([^()]*\))(?![^{{]*\.maxntid)"
        ptx = re.sub(head, rf"\1\n.maxnreg {max_registers}", ptx)
    return ptx


class _Module:
    def __init__(self, text: str) -> None:
        self.text = text
        self.own: list[str] = []
        """What only this module need see under its present name."""
        self.offered: list[str] = []
        self.wanted: list[str] = []
        for found in _DECLARATION.finditer(text):
            name, linkage = (
                found["function"] or found["entry"] or found["variable"],
                found["linkage"],
            )
            # Every external shared array is the start of dynamic shared memory.
            if linkage == "extern" and found["space"] != "shared":
                self.wanted.append(name)
            elif linkage in (None, "extern") or (linkage == "weak" and found["function"]):
                self.own.append(name)
            else:
                self.offered.append(name)

    def renamed(self, names: dict[str, str]) -> str:
        return _TOKEN.sub(lambda found: names.get(found[0], found[0]), self.text)


def kept_apart(
    kernels: Mapping[str, Sequence[str]], defined: Iterable[str], needed: Iterable[str]
) -> list[str]:
    """The modules of each entry, with new names for what would meet another kernel's.

    `defined` and `needed` are the symbols of the cubins that will be linked too.
    """
    groups = {entry: list(map(_Module, texts)) for entry, texts in kernels.items()}
    taken, needed = {*groups, *defined}, set(needed)
    for group in groups.values():
        inside = {name for module in group for name in (*module.offered, *module.own)}
        taken.update(name for module in group for name in module.wanted if name not in inside)

    def claim(names: Iterable[str]) -> dict[str, str]:
        claimed = {}
        for name in dict.fromkeys(names):
            claimed[name] = next(
                x for n in range(len(taken) + 1) if (x := f"{name}${n}" if n else name) not in taken
            )
            taken.add(claimed[name])
        return claimed

    texts = []
    for entry, group in groups.items():
        shared = claim(x for module in group for x in module.offered if x != entry)
        if split := [name for name in shared if shared[name] != name and name in needed]:
            raise LinkError(
                f"a linked cubin uses {split[0]}, which {entry} and another kernel both define. "
                "Export them apart."
            )
        owns = [claim(module.own) for module in group]
        # A weak function can serve a module that does not define it.
        weak = {name: new for own in reversed(owns) for name, new in own.items()}
        for module, own in zip(group, owns, strict=True):
            borrowed = {name: weak[name] for name in module.wanted if name in weak}
            texts.append(module.renamed({**borrowed, **shared, **own}))
    return texts


def joined(texts: Sequence[str], arch: str) -> str:
    """One whole program, without line information, whose tables cannot be joined."""
    versions = (re.search(r"\.version\s+(\d+)\.(\d+)", text) for text in texts)
    major, minor = max((int(found[1]), int(found[2])) for found in versions if found)
    directives = r"^\s*\.(?:version|target|address_size|file|loc)\s.*|\.section\s[^{]*\{[^}]*\}"
    body = "\n".join(re.sub(directives, "", text, flags=re.MULTILINE) for text in texts)
    functions = [found for found in _DECLARATION.finditer(body) if found["function"]]
    present = {found["function"] for found in functions if found["end"] == "{"}

    def as_private(found: re.Match[str]) -> str:
        is_inside = found["function"] in present and found["linkage"]
        return found[0].removeprefix(f".{found['linkage']}").lstrip() if is_inside else found[0]

    body = re.sub(r"\n\s*\n", "\n", _DECLARATION.sub(as_private, body))
    return f".version {major}.{minor}\n.target {arch}\n.address_size 64\n{body}\n"
