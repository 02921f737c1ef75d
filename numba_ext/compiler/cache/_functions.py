"""What a user's function consists of, for `fingerprint`: its code, and all that it reads."""

import importlib.util
import sys
from collections.abc import Callable, Iterator
from types import FunctionType, ModuleType
from typing import Any

from numba_ext._numba.constant_type import constant_parameters
from numba_ext._toolchain import user_code
from numba_ext._toolchain.inert import is_a, namespace_of
from numba_ext._toolchain.store import Uncacheable
from numba_ext.compiler.cache._ingredients import Named, Taken, is_trusted_module
from numba_ext.compiler.cache._reads import Read, fields_in, reads_of

# Python's other special attributes lead to what the key lacks, such as annotations and subclasses.
_SPECIAL_WORDS = """add bases bool call class contains delattr enter eq exit float func getitem
    index init init_subclass int iter len members module mro mul name new post_init qualname repr
    self setattr setitem str sub version wrapped"""
_COVERED_SPECIALS = frozenset(f"__{word}__" for word in _SPECIAL_WORDS.split())
# Generators and coroutines lead to their frames.
_SPECIAL_PREFIXES = ("__", "gi_", "cr_frame", "ag_frame")
# Any name may be looked up in these.
_PLAIN_MODULES = ("cmath", "math", "numba.core.types", "numba.cuda.types", "operator")
# Compiling imports these, in an order that decides how calls are typed. They count by name.
_LOADED_LATE = """_internal bf16 cpython cudadecl cudaimpl fp8 fp16 np.arrayobj printimpl
    vector_types"""
_LATE_PREFIXES = tuple(f"numba.cuda.{name}." for name in _LOADED_LATE.split())
_ABSENT = "no such name"


def ingredients_of_function(
    function: FunctionType, may_import: bool, stand_in: Callable[[Any], Any] = lambda x: x
) -> Iterator[object]:
    """Yield its code and all that it reads. `stand_in` may replace a global or a free variable."""
    code, closure = function.__code__, user_code.closure_of(function)
    yield str(function.__module__), function.__qualname__, function.__name__, code, vars(function)
    yield Named(("its defaults", (function.__defaults__, function.__kwdefaults__)))
    if constants := constant_parameters(function):
        yield Named(("its constants", sorted(constants)))

    def look_up(read: Read) -> tuple[Any, tuple[str, ...]]:
        if read.scope == "import":
            return _imported(function, read, may_import), ()
        outer = (function.__globals__, function.__builtins__)  # type: ignore[attr-defined, unused-ignore]
        for scope in (closure,) if read.scope == "closure" else outer:
            if read.name in scope:
                return _through_modules(scope[read.name], read)
        return (_ABSENT,), ()

    reads, loose = reads_of(code)
    taken = set(loose)
    for read in reads:
        value, rest = look_up(read)
        taken.update(rest)
        if value is getattr or value is hasattr:
            owner, name = (
                _whole(*look_up(x)) if type(x) is Read else x for x in read.operands or (None, None)
            )
            taken.update(_attributes_named(owner, name, read))
            value = value.__name__, read.name
        elif value is hash and code.co_name == "__hash__":
            value = "hash", read.name  # Only sets and dictionaries see the result.
        yield Named((str(read), stand_in(value)))
    for name in sorted(taken):
        _require_covered(name)
    yield Taken(taken)


def formatted_attributes(texts: list[str]) -> set[str]:
    """Return the attributes that `str.format` would take, with any of these as its template."""
    names = {name for text in texts for name in fields_in(text)}
    for name in sorted(names):
        _require_covered(name)
    return names


def _require_covered(attribute: str) -> None:
    if attribute.startswith(_SPECIAL_PREFIXES) and attribute not in _COVERED_SPECIALS:
        raise Uncacheable(f"uses .{attribute}, which the key does not cover")


def _whole(value: object, rest: tuple[str, ...]) -> object:
    """Return a read's value, or None if attributes are still to be taken from it."""
    return None if rest else value


def _attributes_named(owner: Any, name: object, read: Read) -> list[str]:
    """Return the attributes that a call of `getattr` or `hasattr` may take and that must count."""
    if type(name) is str:
        return [name]
    if is_a(owner, ModuleType) and namespace_of(owner).get("__name__") in _PLAIN_MODULES:
        return []
    raise Uncacheable(f"calls {read} with a name that is not a constant")


def _imported(function: FunctionType, read: Read, may_import: bool) -> object:
    name = importlib.util.resolve_name(read.name, function.__globals__.get("__package__"))
    if (path := ".".join([name, *read.attributes, ""])).startswith(_LATE_PREFIXES):
        return (path,)
    if may_import:
        # Compiling would import it, and a hit must see the same.
        __import__(name, fromlist=read.attributes[:1])
    module = sys.modules[name]
    if read.attributes:
        return _through_modules(module, read)[0]
    return module, sys.modules[name.partition(".")[0]]


def _through_modules(value: Any, read: Read) -> tuple[Any, tuple[str, ...]]:
    """Follow a read's attributes through modules, of which only what is read counts.

    Return where that ends, and the attributes that are left.
    """
    for index, name in enumerate(read.attributes):
        if not is_a(value, ModuleType):
            return value, read.attributes[index:]
        stored = namespace_of(value)
        if is_trusted_module(value):
            path = ".".join([stored["__name__"], *read.attributes[index:], ""])
            if path.startswith(_LATE_PREFIXES):
                return (path,), read.attributes[index + 1 :]
            value = getattr(value, name, (_ABSENT,))
        elif type(value) is not ModuleType or (name not in stored and "__getattr__" in stored):
            raise Uncacheable(f"reads {read}, which its module computes")
        elif name in stored or not name.startswith("__"):
            value = stored.get(name, (_ABSENT,))
        else:
            return value, read.attributes[index:]
    return value, ()
