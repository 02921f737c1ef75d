"""What gdb's own `print`, `backtrace`, `set var` and `a[i]` do with Python's values."""

from __future__ import annotations

from typing import Any

import gdb
import gdb.printing
import gdb.xmethod

from . import frames, values
from .array_text import column
from .arrays import Array

_FIRST_ITEMS = 4
_is_listing = False


def show(found: Any) -> str:
    if not isinstance(found, Array):
        return repr(found)
    try:
        elements = found.elements()
    except gdb.error as error:
        elements = f"<{error}>"
    # Rows line up only if the first starts a line.
    return "\n" * ("\n" in elements) + found.framing(elements)


def _as_tuple(items: list[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def summarise(found: Any) -> str:
    if type(found) is tuple:
        return _as_tuple([summarise(each) for each in found])
    return found.summary() if isinstance(found, Array) else repr(found)


def on_one_line(found: Any) -> str:
    """Return a value in full if that fits a line, and else each array's type and first items."""
    if type(found) is tuple:
        return _as_tuple([on_one_line(each) for each in found])
    if "\n" not in (text := show(found)) or not isinstance(found, Array):
        return text
    corner = (0,) * (found.ndim - 1)
    first = [found[(*corner, index)] for index in range(found.shape[-1])[:_FIRST_ITEMS]]
    return f"{found.summary()}: {', '.join(map(str.strip, column(first, found.dtype)))}, ..."


def set_listing(is_listing: bool) -> None:
    """Note whether `info locals` or `info args` is running, which gdb does not tell a printer."""
    global _is_listing
    _is_listing = is_listing


def _is_in_backtrace() -> bool:
    return hasattr(gdb, "print_options") and bool(gdb.print_options().get("summary"))


class _Printer:
    def __init__(self, value: gdb.Value) -> None:
        self._value = value

    def to_string(self) -> str:
        try:
            if self._value.address is not None:
                frames.require_reliable()
            form = summarise if _is_in_backtrace() else on_one_line if _is_listing else show
            return form(values.to_python(self._value))
        except gdb.error as error:
            return f"<{error}>"


class Printers(gdb.printing.PrettyPrinter):
    def __init__(self) -> None:
        super().__init__("numba_ext")

    def __call__(self, value: gdb.Value) -> _Printer | None:
        return _Printer(value) if values.is_ours(value.type) else None


def element(array: gdb.Value, indices: list[gdb.Value]) -> gdb.Value:
    """Return the element at `indices`, as a gdb value that `set var` can assign to."""
    frames.require_reliable()
    held = values.unwrapped(array)
    found = values.to_python(array)
    if not isinstance(found, Array):
        raise gdb.GdbError(f"expected an array, got {found!r}")
    if len(indices) < found.ndim:
        raise gdb.GdbError(
            f"This array has shape {found.shape}, and gdb reads [i, j] as [j]. "
            "Use `pyprint a[i, j]`, or `$at(a, i, j)` in gdb's own expressions."
        )
    try:
        view = found.view(tuple(map(values.to_python, indices)))
    except IndexError as error:
        raise gdb.GdbError(f"IndexError: {error}") from None
    return values.element_at(held["data"].type, view.address)


class At(gdb.Function):
    """$at(ARRAY, INDEX...): an element of a kernel's array, as in `set var $at(a, i, j) = 0`."""

    def __init__(self) -> None:
        super().__init__("at")

    def invoke(self, array: gdb.Value, *indices: gdb.Value) -> gdb.Value:
        return element(array, list(indices))


class _Subscript(gdb.xmethod.XMethodWorker):
    def get_arg_types(self) -> gdb.Type:
        return gdb.lookup_type("long")

    def get_result_type(self, array: gdb.Value, index: gdb.Value) -> gdb.Type:
        return self(array, index).type

    def __call__(self, array: gdb.Value, index: gdb.Value) -> gdb.Value:
        return element(array.dereference(), [index])


class Subscripts(gdb.xmethod.XMethodMatcher):
    def __init__(self) -> None:
        super().__init__("numba_ext")

    def match(self, kind: gdb.Type, method: str) -> _Subscript | None:
        return _Subscript() if method == "operator[]" and values.holds_array(kind) else None
