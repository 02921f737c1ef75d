"""What messages call a noted statement's place and its array. Inlining has hidden both."""

import functools
import linecache
import os
import re
from types import CodeType

from numba_ext._numba.source_notes import Function, Statement
from numba_ext.debug.inlining import inlined_name

_DEFINITION = re.compile(r"\s*def\s+(\w+)")


def place_of(function: Function, statement: Statement) -> str:
    """Return the like of "blur.py:14, in weigh"."""
    path, line, code = statement.path, statement.line, function.code
    is_own = path == code.co_filename and line in _lines_of(code)
    name = code.co_name if is_own else _function_around(path, line) or code.co_name
    return f"{os.path.basename(path)}:{line}, in {name}"


def subject_of(statement: Statement) -> str:
    variable, *rest = re.split(r"(?=[.\[(])", statement.subject, maxsplit=1)
    variable = inlined_name(variable) or variable
    return "".join([variable, *rest]) if variable.isidentifier() else "<array>"


@functools.lru_cache(16)
def _lines_of(code: CodeType) -> set[int | None]:
    return {line for _, _, line in code.co_lines()}


def _function_around(path: str, line: int) -> str | None:
    """Return the name in the nearest `def` above that is indented less than all between."""
    depth = None
    for text in filter(str.strip, reversed(linecache.getlines(path)[:line])):
        indent = len(text) - len(text.lstrip())
        if not text.lstrip().startswith(("#", ")")) and (depth is None or indent < depth):
            if found := _DEFINITION.match(text):
                return found[1]
            depth = indent
    return None
