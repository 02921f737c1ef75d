"""What a function reads from outside itself, found in its bytecode."""

import dis
import functools
import itertools
import re
from collections.abc import Iterator
from types import CodeType
from typing import Literal, NamedTuple

from numba_ext._numba.callees import with_nested

Scope = Literal["global", "closure", "import"]
Steps = list[dis.Instruction]

# What it sets counts as read, so that the key shows the change.
_SCOPES: dict[str, Scope] = {
    "LOAD_GLOBAL": "global",
    "LOAD_NAME": "global",
    "LOAD_FROM_DICT_OR_GLOBALS": "global",
    "STORE_GLOBAL": "global",
    "DELETE_GLOBAL": "global",
    "LOAD_DEREF": "closure",
    "LOAD_CLASSDEREF": "closure",
    "LOAD_FROM_DICT_OR_DEREF": "closure",
    "STORE_DEREF": "closure",
    "DELETE_DEREF": "closure",
}
_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")
_LOCALS = ("LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_FAST_BORROW", "LOAD_DEREF", "LOAD_SMALL_INT")
_FILLERS = ("EXTENDED_ARG", "PRECALL", "PUSH_NULL")


class Read(NamedTuple):
    """One name that a function reads, with the attributes that it goes on to take.

    `np.linalg.norm` has the name np and two attributes. A relative import keeps its dots.
    """

    scope: Scope
    name: str
    attributes: tuple[str, ...] = ()
    operands: tuple[object, ...] = ()
    """For `getattr` and `hasattr`, their first two arguments: a Read, a constant, or None."""

    def __str__(self) -> str:
        return ".".join([self.name, *self.attributes])


@functools.lru_cache(4096)
def reads_of(code: CodeType) -> tuple[tuple[Read, ...], frozenset[str]]:
    """Return what `code` and its inner functions read, and the other attributes that they take.

    The reads come once each, and in order. Both err towards too many.
    """
    reads: list[Read] = []
    attributes: set[str] = set()
    bodies = list(map(_steps_of, with_nested(code)))
    for steps in bodies:
        chain_end = 0
        for index, step in enumerate(steps):
            if read := _read_at(steps, index, code):
                chain_end = index + len(read.attributes)
                if read.name in ("getattr", "hasattr"):
                    read = read._replace(operands=_operands(steps, chain_end + 1, code))
                reads.append(read)
            elif step.opname in (*_ATTRIBUTE, "LOAD_SUPER_ATTR") and index > chain_end:
                attributes.add(step.argval)
            elif step.opname == "MATCH_CLASS":
                attributes.update(steps[index - 1].argval)
            elif step.opname == "IMPORT_NAME":
                reads += _imports(steps, index, bodies)
    return tuple(dict.fromkeys(reads)), frozenset(attributes)


def fields_in(template: str) -> list[str]:
    """Return the attributes that `template.format` would take."""
    return re.findall(r"\.(\w+)", " ".join(re.findall(r"\{[^{}:!]*", template)))


def _steps_of(code: CodeType) -> Steps:
    # From Python 3.13, a cell is put into a closure by the step that reads a variable.
    cells = {*code.co_cellvars, *code.co_freevars}
    return [
        step
        for step in dis.get_instructions(code)
        if step.opname not in _FILLERS and not (step.opname == "LOAD_FAST" and step.argval in cells)
    ]


def _imports(steps: Steps, index: int, bodies: list[Steps]) -> Iterator[Read]:
    """Yield what is read through the import statement at `index`."""
    level, names = (earlier.argval for earlier in steps[index - 2 : index])
    module = "." * level + steps[index].argval
    if names:
        for number, name in enumerate(names):
            uses = _uses(steps[index + 2 + 2 * number], bodies)
            yield from (Read("import", module, (name, *use)) for use in uses)
    else:
        uses = [()] if "." in module else _uses(steps[index + 1], bodies)
        yield from (Read("import", module, use) for use in uses)


def _uses(store: dis.Instruction, bodies: list[Steps]) -> list[tuple[str, ...]]:
    """Return the attributes after each read of the variable that `store` sets: none, if unknown."""
    if store.opname not in ("STORE_FAST", "STORE_DEREF"):
        return [()]
    uses: list[tuple[str, ...]] = []
    for steps in bodies:
        for index, step in enumerate(steps):
            if "LOAD" in step.opname and ("FAST" in step.opname or "DEREF" in step.opname):
                *first, last = step.argval if type(step.argval) is tuple else [step.argval]
                uses += [()] * first.count(store.argval)
                uses += [_attributes_after(steps, index)] * (last == store.argval)
    return uses or [()]


def _read_at(steps: Steps, index: int, outermost: CodeType) -> Read | None:
    step = steps[index]
    scope = _SCOPES.get(step.opname)
    if scope is None or (scope == "closure" and step.argval not in outermost.co_freevars):
        return None
    return Read(scope, step.argval, _attributes_after(steps, index))


def _attributes_after(steps: Steps, index: int) -> tuple[str, ...]:
    """Return the attributes that are taken from one value, and from no other.

    In `(a if c else b).x`, the step that takes x is the target of a jump.
    """
    later = (steps[n] for n in range(index + 1, len(steps)))
    chain = itertools.takewhile(lambda x: x.opname in _ATTRIBUTE and not x.is_jump_target, later)
    return tuple(step.argval for step in chain)


def _operands(steps: Steps, index: int, code: CodeType) -> tuple[object, ...]:
    """Return the first two arguments of a call, as far as they are plain names or constants."""
    found: list[object] = []
    while True:
        step, read = steps[index], _read_at(steps, index, code)
        if step.opname == "CALL" and step.arg == len(found) > 1:
            return found[0], found[1]
        if not (read or step.opname == "LOAD_CONST" or step.opname in _LOCALS):
            return (found[0] if found else None), None
        attributes = _attributes_after(steps, index)
        is_constant = step.opname == "LOAD_CONST" and not attributes
        found.append(read or (step.argval if is_constant else None))
        index += 1 + len(attributes)
