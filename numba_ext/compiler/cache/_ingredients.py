"""What one object consists of, for `fingerprint`: plain data, and further objects.

Users' code counts by its content, and the toolchain's by its name. Whatever is neither, such as a
C extension or an open file, raises Uncacheable. No code of the user's objects is run.
"""

import copyreg
import functools
import importlib.util
import sys
import types
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from numba_ext._numba.callees import TEMPLATE_STATE
from numba_ext._toolchain import user_code
from numba_ext._toolchain.inert import fields_of, has_attribute, is_a, namespace_of, of_class
from numba_ext._toolchain.store import Uncacheable
from numba_ext.compiler.cache import _numba_objects
from numba_ext.compiler.cache._reads import Read, reads_of, with_nested
from numba_ext.compiler.cache.records import RECORDS

_CLASS_NOISE = f"""__abstractmethods__ __annotate_func__ __annotations__ __annotations_cache__
    __dict__ __doc__ __firstlineno__ __slotnames__ __static_attributes__ __weakref__ _abc_impl
    {RECORDS} {TEMPLATE_STATE}""".split()
_NATIVE_METHODS = (
    types.MethodDescriptorType | types.ClassMethodDescriptorType | types.WrapperDescriptorType
)
_DATA = (int, float, complex, str, bytes, tuple, np.ndarray, np.generic)
_HEAP_TYPE = 1 << 9
# How to read what a native base class holds, beyond its slots, in an instance of a user's class.
_NATIVE_CONTENTS: dict[type, Callable[[Any], object]] = {
    **{kind: vars(kind)["__getnewargs__"] for kind in (bytes, complex, float, int, str, tuple)},
    **dict.fromkeys((set, frozenset), frozenset),
    **dict.fromkeys(
        (object, classmethod, functools.partial, property, staticmethod, types.SimpleNamespace),
        lambda value: None,
    ),
    dict: lambda value: list((OrderedDict if is_a(value, OrderedDict) else dict).items(value)),
    deque: lambda value: (list(deque.__iter__(value)), vars(deque)["maxlen"].__get__(value)),
    list: list.copy,
}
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


def ingredients_of(value: Any, may_import: bool) -> object:
    """Return plain data and further objects that together stand for `value`."""
    if is_a(value, types.ModuleType):
        return _module(value)
    if name := user_code.trusted_name(value):
        _require_pure(name)
        return name
    if type(value) is types.FunctionType:
        return tuple(ingredients_of_function(value, may_import))
    if is_a(value, type):
        return _class(value)
    if has_attribute(value, "__cuda_array_interface__"):
        raise Uncacheable("is an array on the GPU, whose address differs from run to run")
    if parts := _numba_objects.parts_of(value):
        return of_class(type(value), "__name__"), parts
    if user_code.has_trusted_class(value):
        return type(value).__name__, _wrapped(value) or _trusted_instance(value)
    return _users_instance(value)


def ingredients_of_function(
    function: types.FunctionType, may_import: bool, stand_in: Callable[[Any], Any] = lambda x: x
) -> Iterator[object]:
    """Yield its code and all that it reads. `stand_in` may replace a global or a free variable."""
    code, home = function.__code__, user_code.home_of(function)
    closure = user_code.closure_of(function)
    yield str(function.__module__), function.__qualname__
    yield Named(("its defaults", (function.__defaults__, function.__kwdefaults__)))
    if user_code.is_trusted(home):
        _require_pure(f"{home}:{code.co_name}")
        yield home, code.co_qualname, code.co_firstlineno, closure
        return
    yield code, vars(function)
    names = {name for each in with_nested(code) for name in each.co_names}
    if impure := names & _IMPURE_NAMES:
        raise Uncacheable(f"uses {min(impure)}, whose result could be anything")
    for read in reads_of(code):
        if read.scope == "import":
            if user_code.is_trusted(read.name) and not read.attributes:
                _require_pure_use(read.name, names)
            yield Named((str(read), _imported(function, read, may_import)))
            continue
        outer = (function.__globals__, function.__builtins__)  # type: ignore[attr-defined, unused-ignore]
        scopes = (closure,) if read.scope == "closure" else outer
        found = [scope[read.name] for scope in scopes if read.name in scope][:1]
        if found and is_a(found[0], types.ModuleType) and not read.attributes:
            _require_pure_use(_name_of(found[0]), names)
        yield Named((str(read), [stand_in(_attribute(each, read.attributes)) for each in found]))


def _imported(function: types.FunctionType, read: Read, may_import: bool) -> object:
    name = importlib.util.resolve_name(read.name, function.__globals__.get("__package__"))
    if user_code.is_trusted(name):
        return _trusted_attribute(types.ModuleType(name), read.attributes)
    if may_import:
        # Compiling would import it, and a hit must see the same.
        __import__(name, fromlist=read.attributes)
    module = sys.modules[name]
    if read.attributes:
        return _attribute(module, read.attributes)
    return module, sys.modules[name.partition(".")[0]]


def _require_pure(name: str) -> None:
    is_named = name in _IMPURE_OBJECTS.split() or name.rpartition(":")[2] in _IMPURE_NAMES
    if is_named or name.startswith(_IMPURE_MODULES):
        raise Uncacheable(f"is {name.replace(':', '.')}, whose result could be anything")


def _require_pure_use(module: str, names: set[str]) -> None:
    """Raise Uncacheable if any of `names`, looked up in `module`, would be impure.

    A module in a local variable could be asked for any name that the function has.
    """
    for name in sorted(names):
        _require_pure(f"{module}:{name}")
        _require_pure(f"{module}.{name}")


def _name_of(module: types.ModuleType) -> str:
    return str(namespace_of(module).get("__name__"))


def _attribute(value: Any, names: tuple[str, ...]) -> object:
    """Follow `names` through modules, of which only what is read counts. All else counts whole."""
    for index, name in enumerate(names):
        if not is_a(value, types.ModuleType):
            break
        if user_code.is_trusted(_name_of(value)):
            return _trusted_attribute(value, names[index:])
        if type(value) is not types.ModuleType:
            # Its class can compute any attribute from any other.
            return value, namespace_of(value).get(name)
        if name not in vars(value):
            return "no attribute", name, vars(value).get("__getattr__")
        value = vars(value)[name]
    return value


def _trusted_attribute(module: types.ModuleType, names: tuple[str, ...]) -> object:
    """Return what stands for an attribute of a trusted module: its name, and perhaps its value.

    It counts by name, since some appear only once Numba has compiled. Data and users' objects count
    by value too, since users can plant their own.
    """
    _require_pure(":".join([module.__name__, *names[:1]]))
    _require_pure(".".join([module.__name__, *names]))
    value: Any = module
    for index, name in enumerate(names):
        if not is_a(value, types.ModuleType):
            break
        if not user_code.is_trusted(_name_of(value)):
            return module.__name__, names, _attribute(value, names[index:])
        value = getattr(value, name, None)
    may_be_planted = is_a(value, _DATA) or user_code.is_users(value)
    return module.__name__, names, value if may_be_planted else None


def _module(module: types.ModuleType) -> object:
    """Return all of a module that is passed around, since any attribute may be read."""
    if user_code.is_trusted(name := _name_of(module)):
        _require_pure(name)
        return "module", name
    items = sorted(namespace_of(module).items())
    kept = (item for item in items if item[0] == "__getattr__" or not item[0].startswith("__"))
    return "module", type(module), [*map(Named, kept)]


def _class(value: type) -> object:
    module, name = of_class(value, "__module__"), of_class(value, "__qualname__")
    is_native = not of_class(value, "__flags__") & _HEAP_TYPE
    if is_native and user_code.is_trusted(module):
        return f"{module}:{name}"
    members = [x for x in of_class(value, "__dict__").items() if x[0] not in _CLASS_NOISE]
    if is_native or any(is_a(x, _NATIVE_METHODS) and x.__objclass__ is value for _, x in members):
        raise Uncacheable("is native code, whose result could be anything")
    return "class", name, type(value), of_class(value, "__bases__"), [*map(Named, members)]


def _wrapped(value: Any) -> object:
    """Return what a method, a descriptor or the like stands for, or None for anything else."""
    if isinstance(value, types.MethodType):
        return value.__func__, value.__self__
    if isinstance(value, types.BuiltinFunctionType | types.MethodWrapperType):
        if is_a(value.__self__, types.ModuleType | None):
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


def _users_instance(value: Any) -> object:
    """Return its class and its storage. Its own way of pickling may leave out what is read."""
    kind, fields = type(value), fields_of(value)
    native = next(base for base in of_class(kind, "__mro__") if _makes_instances(base))
    if type(native) is not type or native not in _NATIVE_CONTENTS:
        name = of_class(native, "__qualname__")
        raise Uncacheable(f"is native code, whose result could be anything: it is a {name}")
    if of_class(kind, "__dictoffset__") and "__dict__" not in dict(fields):
        raise Uncacheable("hides its attributes")
    return kind, fields, _NATIVE_CONTENTS[native](value)


def _makes_instances(kind: type) -> bool:
    return type(of_class(kind, "__dict__").get("__new__")) is types.BuiltinFunctionType


def _trusted_instance(value: Any) -> object:
    kind = type(value)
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
