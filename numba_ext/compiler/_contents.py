"""What one object consists of, for `_fingerprint`: plain data, and further objects.

Users' code counts by its content, and the toolchain's by its name. Whatever is neither, such as a
C extension or an open file, raises Uncacheable.
"""

import copyreg
import functools
import importlib.util
import sys
import types
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from numba_ext._numba import authors, parts
from numba_ext._store import Uncacheable
from numba_ext.compiler._reads import Read, reads_of, with_nested

_CLASS_NOISE = f"""__abstractmethods__ __annotate_func__ __annotations__ __annotations_cache__
    __dict__ __doc__ __firstlineno__ __slotnames__ __static_attributes__ __weakref__ _abc_impl
    {parts.TEMPLATE_STATE}""".split()
_NATIVE_METHODS = (
    types.MethodDescriptorType | types.ClassMethodDescriptorType | types.WrapperDescriptorType
)
_DATA = (int, float, complex, str, bytes, tuple, np.ndarray, np.generic)
_HEAP_TYPE = 1 << 9
# The ways that trusted modules have to reach a file, a GPU or unseen names. The first
# are distinctive enough to be refused wherever they appear, as methods too.
_IMPURE_WORDS = """current_context from_file from_path from_path_or_obj fromfile fromregex
    genfromtxt get_current_device loadtxt"""
_IMPURE_NAMES = frozenset(_IMPURE_WORDS.split())
_IMPURE_OBJECTS = """builtins:__import__ builtins:eval builtins:exec builtins:globals builtins:id
    builtins:input inspect:currentframe inspect:stack numpy:load numpy:memmap"""
_IMPURE_MODULES = ("numpy.random", "numba.cuda.cudadrv.devices")


class Named(tuple[str, object]):
    """A value under the name that a message should give it."""


def content_of(value: Any, may_import: bool) -> object:
    if isinstance(value, types.ModuleType):
        return _module(value)
    if name := authors.trusted_name(value):
        _require_pure(name)
        return name
    if isinstance(value, types.FunctionType):
        return tuple(_function(value, may_import))
    if isinstance(value, type):
        return _class(value)
    return type(value).__name__, parts.parts_of(value) or _wrapped(value) or _instance(value)


def _function(function: types.FunctionType, may_import: bool) -> Iterator[object]:
    code, home = function.__code__, authors.home_of(function)
    closure = authors.closure_of(function)
    yield str(function.__module__), function.__qualname__
    yield Named(("its defaults", (function.__defaults__, function.__kwdefaults__)))
    if authors.is_trusted(home):
        _require_pure(f"{home}:{code.co_name}")
        yield home, code.co_qualname, code.co_firstlineno, closure
        return
    yield code, vars(function)
    names = {name for each in with_nested(code) for name in each.co_names}
    if impure := names & _IMPURE_NAMES:
        raise Uncacheable(f"uses {min(impure)}, whose result could be anything")
    for read in reads_of(code):
        if read.scope == "import":
            if authors.is_trusted(read.name) and not read.attributes:
                _require_pure_use(read.name, names)
            yield Named((str(read), _imported(function, read, may_import)))
            continue
        outer = (function.__globals__, function.__builtins__)  # type: ignore[attr-defined, unused-ignore]
        scopes = (closure,) if read.scope == "closure" else outer
        found = [scope[read.name] for scope in scopes if read.name in scope][:1]
        if found and isinstance(found[0], types.ModuleType) and not read.attributes:
            _require_pure_use(found[0].__name__, names)
        yield Named((str(read), [_attribute(each, read.attributes) for each in found]))


def _imported(function: types.FunctionType, read: Read, may_import: bool) -> object:
    name = importlib.util.resolve_name(read.name, function.__globals__.get("__package__"))
    if authors.is_trusted(name):
        return _trusted_attribute(types.ModuleType(name), read.attributes)
    if may_import:
        # Compiling would import it, and a hit must see the same.
        __import__(name, fromlist=read.attributes)
    module = sys.modules[name]
    if read.attributes:
        return getattr(module, read.attributes[0])
    return module, sys.modules[name.partition(".")[0]]


def _require_pure(name: str) -> None:
    is_named = name in _IMPURE_OBJECTS.split() or name.rpartition(":")[2] in _IMPURE_NAMES
    if is_named or name.startswith(_IMPURE_MODULES):
        raise Uncacheable(f"is {name.replace(':', '.')}, whose result could be anything")


def _require_pure_use(module: str, names: set[str]) -> None:
    """A module in a local variable could be asked for any name that the function has."""
    for name in sorted(names):
        _require_pure(f"{module}:{name}")
        _require_pure(f"{module}.{name}")


def _attribute(value: object, names: tuple[str, ...]) -> object:
    """Of a module, only the attribute that is read counts. Any other object counts whole."""
    for index, name in enumerate(names):
        if not isinstance(value, types.ModuleType):
            break
        if authors.is_trusted(value.__name__):
            return _trusted_attribute(value, names[index:])
        if not hasattr(value, name):
            return "no attribute", name
        value = getattr(value, name)
    return value


def _trusted_attribute(module: types.ModuleType, names: tuple[str, ...]) -> object:
    """By name, since some appear only once Numba has compiled. Users can plant their own."""
    _require_pure(":".join([module.__name__, *names[:1]]))
    _require_pure(".".join([module.__name__, *names]))
    value: object = module
    for name in names:
        value = getattr(value, name, None) if isinstance(value, types.ModuleType) else value
    may_be_planted = isinstance(value, _DATA) or authors.is_users(value)
    return module.__name__, names, value if may_be_planted else None


def _module(module: types.ModuleType) -> object:
    """One that is passed around, so that any attribute may be read."""
    if authors.is_trusted(module.__name__):
        _require_pure(module.__name__)
        return "module", module.__name__
    items = sorted(vars(module).items())
    return "module", [Named(item) for item in items if not item[0].startswith("__")]


def _class(value: type) -> object:
    name = f"{value.__module__}:{value.__qualname__}"
    is_native = not value.__flags__ & _HEAP_TYPE
    if is_native and authors.is_trusted(value.__module__):
        return name
    members = [item for item in vars(value).items() if item[0] not in _CLASS_NOISE]
    if is_native or any(
        isinstance(member, _NATIVE_METHODS) and member.__objclass__ is value
        for _, member in members
    ):
        raise Uncacheable("is native code, whose result could be anything")
    return "class", value.__qualname__, type(value), value.__bases__, [*map(Named, members)]


def _wrapped(value: Any) -> object:
    """What a method, a descriptor or the like stands for. None for anything else."""
    if isinstance(value, types.MethodType):
        return value.__func__, value.__self__
    if isinstance(value, types.BuiltinFunctionType | types.MethodWrapperType):
        if isinstance(value.__self__, types.ModuleType | None):
            raise Uncacheable("is native code, whose result could be anything")
        return value.__self__, value.__name__
    if isinstance(value, _NATIVE_METHODS | types.GetSetDescriptorType | types.MemberDescriptorType):
        return value.__objclass__, value.__name__
    if isinstance(value, property):
        return type(value), value.fget, value.fset, value.fdel
    if isinstance(value, staticmethod | classmethod | functools._lru_cache_wrapper):
        return (value.__wrapped__,)
    if isinstance(value, functools.cached_property):
        return (value.func,)
    if isinstance(value, weakref.ref):
        return (value(),)
    if isinstance(value, np.ufunc) and vars(np).get(value.__name__, 0) is value:
        return value.__name__
    return None


def _instance(value: Any) -> object:
    kind = type(value)
    if hasattr(kind, "__cuda_array_interface__") or hasattr(value, "__cuda_array_interface__"):
        raise Uncacheable("is an array on the GPU, whose address differs from run to run")
    if not authors.is_trusted(kind.__module__):
        # A class's own way of pickling may leave out what a kernel reads. It is needed
        # only for what a base such as tuple holds.
        is_plain = not any(authors.is_trusted(base.__module__) for base in kind.__mro__[:-1])
        return kind, object.__getstate__(value), None if is_plain else _pickled(value)
    _require_pure(f"{kind.__module__}:{kind.__qualname__}")
    if hasattr(kind, "_ingredients"):
        return value._ingredients()
    singletons = vars(sys.modules[kind.__module__]).items()
    return kind, next((name for name, each in singletons if each is value), None) or _pickled(value)


def _pickled(value: Any) -> object:
    reducer = copyreg.dispatch_table.get(type(value))
    recipe = reducer(value) if reducer else value.__reduce_ex__(4)
    if isinstance(recipe, str):
        raise Uncacheable("is known only by its name")
    return *recipe[:3], [list(items or ()) for items in recipe[3:5]]
