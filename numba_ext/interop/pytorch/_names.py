"""Names for the objects that a graph refers to: kernels, classes of tuples, and enums' members."""

import enum
import functools
import re
import sys
import uuid
from typing import Any

import numba_ext
from numba_ext._errors import LaunchError
from numba_ext._numba.signatures import without_dispatcher

# A graph holds only text, so there is no telling when an object can go.
_objects: dict[str, Any] = {}
_names: dict[tuple[int, bool], str] = {}


def name_of(value: Any, may_be_saved: bool) -> str:
    """Return a name that no other object has in this process.

    Another process can look up only one with "@", whose object is at the path before that.
    """
    if (id(value), may_be_saved) not in _names:
        path = _path_of(value)
        if may_be_saved:
            name = f"{path}{'@' if _imported(path) is value else '#'}{uuid.uuid4().hex}"
        else:
            # A count lets Inductor's cache hit. Its keys do not cover our part in a graph.
            name = f"{path}#{len(_objects)}-{numba_ext.__version__}"
        _objects[name], _names[id(value), may_be_saved] = value, name
    return _names[id(value), may_be_saved]


def is_of_this_process(name: str) -> bool:
    return name in _objects


def named(name: str) -> Any:
    found = _objects[name] if name in _objects else _imported(name.partition("@")[0])
    if found is None:
        path = re.split("[#@]", name)[0]
        raise LaunchError(
            f"this graph needs {path}, which is not in this process. A saved program finds only "
            "what an imported module defines at its top level."
        )
    return found


def _path_of(value: Any) -> str:
    if isinstance(value, enum.Enum):
        return f"{_path_of(type(value))}.{value.name}"
    definition = without_dispatcher(value)
    return f"{definition.__module__}:{definition.__qualname__}"


def _imported(path: str) -> Any:
    """Return what is at a path, or None. A loaded file must not make us import a module."""
    module, _, attributes = path.partition(":")
    return functools.reduce(
        lambda owner, name: getattr(owner, name, None),
        attributes.split("."),
        sys.modules.get(module),
    )
