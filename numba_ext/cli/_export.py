"""`numba-ext export`."""

import difflib
import importlib
import os
import sys
import traceback
from types import ModuleType
from typing import Any

import numba_ext as nx
from numba_ext._numba.api import NumbaError


def run(
    kernels: list[str], signatures: list[str], arch: list[str] | None, name: str, output: str
) -> int:
    if len(signatures) not in (0, 1, len(kernels)):
        raise nx.Error(
            f"there are {len(kernels)} kernels and {len(signatures)} signatures. "
            "Give one --signature for all, or one for each."
        )
    nx.install()  # cuda.jit needs a GPU to define a kernel that has a signature.
    chosen: dict[str, Any] = {}
    for number, text in enumerate(kernels):
        entry, kernel = _find(text)
        if entry in chosen:
            raise nx.Error(f"two kernels are called {entry}. Name one, as in other={text}")
        chosen[entry] = (kernel, signatures[number % len(signatures)]) if signatures else kernel
    try:
        nx.export(chosen, output, name, arch)
    except (NumbaError, NotImplementedError, TypeError, ValueError) as error:
        raise nx.Error("\n".join([*getattr(error, "__notes__", ()), str(error)])) from None
    print(f"exported {', '.join(chosen)} to {os.path.join(output, name)}.h")
    return 0


def _find(text: str) -> tuple[str, Any]:
    """Return the name and the kernel that ``[NAME=]MODULE:KERNEL`` gives."""
    place, _, path = text.rpartition(":")
    name, is_named, rest = place.partition("=")
    if is_named and name.isidentifier():
        place = rest
    else:
        name = path.rpartition(".")[2]
    if not place or not path:
        raise nx.Error(f"expected MODULE:KERNEL, such as kernels.py:saxpy, got {text!r}")
    found: Any = _import(place)
    for step in path.split("."):
        if not hasattr(found, step):
            hints = (f" Did you mean {x}?" for x in difflib.get_close_matches(step, dir(found), 1))
            raise nx.Error(f"{place} has no {path}.{''.join(hints)}")
        found = getattr(found, step)
    return name, found


def _import(place: str) -> ModuleType:
    is_file = place.endswith(".py") or os.sep in place
    if is_file and not os.path.isfile(place):
        raise nx.Error(f"{place} not found")
    folder, module = os.path.split(place.removesuffix(".py")) if is_file else ("", place)
    if is_file and "." in module:
        raise nx.Error(f"Python cannot import {place}, since its name has a dot. Rename it.")
    sys.path.insert(0, os.path.abspath(folder))
    try:
        imported = importlib.import_module(module)
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [x for x in frames if x.name == "<module>"][-1:]
        where = "".join(f" at {frame.filename}:{frame.lineno}" for frame in own)
        raise nx.Error(f"cannot import {place}: {type(error).__name__}{where}: {error}") from None
    origin = getattr(imported, "__file__", None)
    if is_file and not (origin and os.path.samefile(origin, place)):
        raise nx.Error(f"{place} has the name of another module, {origin or module}. Rename it.")
    return imported
