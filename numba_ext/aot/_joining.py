"""`Program`: the PTX of several kernels as one module.

The driver loads one entry of a fatbin, so all kernels must share it. Each is optimised alone
first, with its own options and its own copy of what it links, as it is in Python.
"""

import functools
import itertools
import os
import re
from collections.abc import Iterable, Mapping, Sequence

from numba_ext._binary.ptx import Ptx, Statement
from numba_ext._binary.symbols import Symbols
from numba_ext._errors import LinkError
from numba_ext.debug.line_table import unescaped

# An array that Python code has captured. Nothing writes to it.
_TABLE = re.compile(r"\.const\b[^=]*\b__nx\d+_data\b")


def with_options(ptx: Ptx, entry: str, fma: bool, max_registers: int | None) -> Ptx:
    """Write into one kernel's text what the assembler would otherwise be told for all."""
    ptx = ptx if fma else ptx.unfused()
    return ptx.with_register_limit(entry, max_registers) if max_registers else ptx


class Program:
    """The PTX modules of several kernels, joined into one, with clashing names changed.

    `groups` has each entry's modules, and `cubins` the symbols of the cubins that it links.
    """

    def __init__(self, groups: Mapping[str, Sequence[Ptx]], cubins: Mapping[str, Symbols]) -> None:
        self._version = max(filter(None, (x.version for group in groups.values() for x in group)))
        self._files: dict[str, int] = {}
        self._statements: list[Statement] = []
        self._tables: dict[str, str] = {}
        self._taken = {*groups}
        for entry, group in groups.items():
            inside = {x for each in _all(group) if not each.is_external for x in each.names}
            self._taken |= {name for each in _all(group) for name in each.names} - inside
            self._taken |= {x for x, symbol in cubins[entry].items() if symbol.is_defined}
        # A cubin's reference must find the definition of the kernel that links it.
        needs = {
            entry: [x.name for x in cubins[entry].values() if not x.is_defined] for entry in groups
        }
        self._needed = {name for names in needs.values() for name in names}
        for entry, group in groups.items():
            self._add(entry, group, cubins[entry], needs[entry])

    @property
    def has_lines(self) -> bool:
        return bool(self._files)

    def whole(self, arch: str) -> Ptx:
        head = ".version {}.{}\n.target {}\n.address_size 64\n".format(*self._version, arch)
        return Ptx(head + self.body.text)

    @functools.cached_property
    def body(self) -> Ptx:
        """The module without its three opening lines, with everything declared before its use."""
        functions = [each for each in self._statements if each.kind == "function"]
        defined = {
            name
            for each in self._statements
            if each.kind != "prototype" and not each.is_external
            for name in each.names
        }
        prototypes = [x.text.partition("{")[0] + ";" for x in functions if not x.is_entry]
        declarations = {
            each.names: each.text
            for each in reversed(self._statements)
            if each.kind in ("prototype", "variable")
            and not (each.names[0] in defined and (each.kind == "prototype" or each.is_external))
        }
        order = dict.fromkeys(each.names for each in self._statements)
        files = [f'.file {number} "{path}"' for path, number in self._files.items()]
        rest = [each.text for each in self._statements if each.kind in ("other", "strings")]
        declared = (declarations[names] for names in order if names in declarations)
        lines = [*prototypes, *declared, *(x.text for x in functions), *rest, *files, ""]
        return Ptx("\n".join(lines))

    def _add(self, entry: str, group: Sequence[Ptx], cubins: Symbols, needs: list[str]) -> None:
        def is_shared(statement: Statement) -> bool:
            """Whether the kernel's modules share it. Each can keep its copy of a weak function."""
            is_weak_code = statement.linkage == "weak" and statement.kind != "variable"
            return statement.linkage not in (None, "extern") and not is_weak_code

        offered = [name for each in _all(group) if is_shared(each) for name in each.names]
        # The linker merges a weak variable with a cubin's.
        merged = {name for name, symbol in cubins.items() if symbol.binding == "weak"}
        shared = self._claim((x for x in offered if x != entry and x not in merged), needs)
        owns = []
        for module in group:
            private = [x for x in module.statements if not (is_shared(x) or x.is_external)]
            owns.append({name: new for x in private for name, new in self._own(x, needs).items()})
        weak = {
            each.names[0]: own[each.names[0]]
            for module, own in reversed([*zip(group, owns, strict=True)])
            for each in module.statements
            if each.kind == "function" and each.linkage == "weak"
        }
        if split := [
            name for name, new in {**weak, **shared}.items() if new != name and name in needs
        ]:
            raise LinkError(
                f"a linked cubin uses {split[0]}, which {entry} and another kernel both define. "
                "Export them apart."
            )
        for module, own in zip(group, owns, strict=True):
            numbers = {number: self._file_number(path) for number, path in module.files.items()}
            for statement in module.statements:
                renamed = statement.renamed({**weak, **shared, **own})
                self._statements.append(renamed.renumbered(numbers))

    def _own(self, statement: Statement, needs: list[str]) -> dict[str, str]:
        if statement.kind == "prototype":
            return {}
        if not _TABLE.match(statement.text):
            return self._claim(statement.names, needs)
        # All kernels together get only 64 KiB of constants, so equal tables become one.
        (name,) = statement.names
        content = statement.renamed({name: ""}).text
        if content not in self._tables:
            self._tables[content] = self._claim([name], needs)[name]
        return {name: self._tables[content]}

    def _claim(self, names: Iterable[str], needs: list[str]) -> dict[str, str]:
        """Return a free name for each of `names`: the name itself, where it can stay."""
        claimed = {}
        for name in dict.fromkeys(names):
            is_for_another = name in self._needed and name not in needs
            choices = (f"{name}${n}" if n else name for n in itertools.count(is_for_another))
            claimed[name] = next(each for each in choices if each not in self._taken)
            self._taken.add(claimed[name])
        return claimed

    def _file_number(self, path: str) -> int:
        # The compiler puts the working folder before the name of a source that has no file.
        path = path if os.path.exists(unescaped(os.fsencode(path))) else os.path.basename(path)
        return self._files.setdefault(path, len(self._files) + 1)


def _all(group: Sequence[Ptx]) -> Iterable[Statement]:
    return (statement for module in group for statement in module.statements)
