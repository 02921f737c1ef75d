"""Reading C++ names, and the symbols that they are mangled into."""

import contextlib
import ctypes
import functools
import re
from typing import Any


@functools.cache
def _demangler() -> Any:
    function = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    function.restype, function.argtypes = ctypes.c_void_p, [ctypes.c_char_p, *[ctypes.c_void_p] * 3]
    return function


def demangle(name: str) -> str:
    """The C++ form of a symbol, or else the symbol."""
    with contextlib.suppress(OSError):
        if name.startswith("_Z") and (text := _demangler()(name.encode(), None, None, None)):
            name = ctypes.string_at(text).decode(errors="replace")
            ctypes.CDLL(None).free(ctypes.c_void_p(text))
    return name


def without_template_arguments(text: str) -> str:
    while (shorter := re.sub(r"<[^<>]*>", "", text)) != text:
        text = shorter
    return text


def base_name(name: str) -> str:
    """Return a symbol or C++ name without its namespace, template arguments or parameters."""
    words = re.findall(
        r"[\w$]+", without_template_arguments(demangle(name).replace("<<", "*")).partition("(")[0]
    )
    return words[-1] if words else name
