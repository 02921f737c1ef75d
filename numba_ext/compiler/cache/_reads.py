"""What a function reads from outside itself, found in its bytecode."""

import dis
import functools
from collections.abc import Iterator
from types import CodeType
from typing import Literal, NamedTuple

Scope = Literal["global", "closure", "import"]

_SCOPES: dict[str, Scope] = {
    "LOAD_GLOBAL": "global",
    "LOAD_NAME": "global",
    "LOAD_FROM_DICT_OR_GLOBALS": "global",
    "LOAD_DEREF": "closure",
    "LOAD_CLASSDEREF": "closure",
    "LOAD_FROM_DICT_OR_DEREF": "closure",
}
_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")


class Read(NamedTuple):
    """One name that a function reads, with the attributes that it goes on to take.

    `np.linalg.norm` has the name np and two attributes. A relative import keeps its dots.
    """

    scope: Scope
    name: str
    attributes: tuple[str, ...] = ()

    def __str__(self) -> str:
        return ".".join([self.name, *self.attributes])


def with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from with_nested(constant)


@functools.lru_cache(4096)
def reads_of(code: CodeType) -> tuple[Read, ...]:
    """Return what `code` and its inner functions read, each once and in order.

    It errs towards too many.
    """
    reads: list[Read] = []
    for each in with_nested(code):
        steps = [x for x in dis.get_instructions(each) if x.opname != "EXTENDED_ARG"]
        is_chain = False
        for index, step in enumerate(steps):
            if is_chain and step.opname in _ATTRIBUTE:
                reads[-1] = reads[-1]._replace(attributes=(*reads[-1].attributes, step.argval))
                continue
            scope = _SCOPES.get(step.opname)
            is_chain = scope == "global" or (scope is not None and step.argval in code.co_freevars)
            if scope and is_chain:
                reads.append(Read(scope, step.argval))
            elif step.opname == "IMPORT_NAME":
                level, names = (earlier.argval for earlier in steps[index - 2 : index])
                module = "." * level + step.argval
                reads += [Read("import", module, (x,)) for x in names or ()]
                reads += [] if names else [Read("import", module)]
    return tuple(dict.fromkeys(reads))
