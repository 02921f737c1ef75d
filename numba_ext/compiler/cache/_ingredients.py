"""What one object consists of, for `fingerprint`: plain data, and further objects.

Users' code counts by its content, and the toolchain's by its name. Whatever is neither, such as a
C extension or an open file, raises Uncacheable. No code of the user's objects is run.
"""

import abc
import copyreg
import enum
import functools
import sys
import types
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable
from typing import Any

import numpy as np

from numba_ext._numba.callees import TEMPLATE_STATE
from numba_ext._toolchain import user_code
from numba_ext._toolchain.inert import fields_of, has_attribute, is_a, namespace_of, of_class
from numba_ext._toolchain.store import Uncacheable
from numba_ext.compiler.cache import _numba_objects
from numba_ext.compiler.cache.records import RECORDS

# These members of a class are left out of the key. Code that asks for one is not cached.
_CLASS_NOISE = f"""__abstractmethods__ __annotate_func__ __annotations__ __annotations_cache__
    __dict__ __doc__ __firstlineno__ __slotnames__ __static_attributes__ __weakref__ _abc_impl
    {RECORDS} {TEMPLATE_STATE}""".split()
_NATIVE_METHODS = (
    types.MethodDescriptorType | types.ClassMethodDescriptorType | types.WrapperDescriptorType
)
_MODULE_NOISE = """__annotations__ __builtins__ __cached__ __doc__ __file__ __loader__ __path__
    __spec__ __warningregistry__"""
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


class Named(tuple[str, object]):
    """A value under the name that a message should give it."""


class OnHost(tuple[object, ...]):
    """Values that Python may run, or that a user's Python may use, while a kernel compiles."""


class Registered(tuple[object, ...]):
    """Values that one of Numba's registrations holds."""


class Taken(frozenset[str]):
    """The names of attributes that a function takes from objects other than modules."""


def is_trusted_module(module: types.ModuleType) -> bool:
    return user_code.is_trusted(namespace_of(module).get("__name__"))


def ingredients_of(value: Any, is_on_host: bool) -> object:
    """Return plain data and further objects that together stand for `value`.

    It is not a user's function. Host code may hold only those of the toolchain's objects that are
    known to be covered, while device code runs none of them.
    """
    require = _require_covered if is_on_host else lambda name, value: None
    if is_a(value, types.ModuleType):
        return _module(value)
    if name := user_code.trusted_name(value):
        require(name, value)
        return name
    if type(value) is types.FunctionType:
        code, home = value.__code__, user_code.home_of(value)
        require(f"{home}:{code.co_qualname}", value)
        state = value.__defaults__, value.__kwdefaults__, user_code.closure_of(value)
        return home, code.co_qualname, code.co_firstlineno, state, vars(value)
    if is_a(value, type):
        return _class(value, require)
    if has_attribute(value, "__cuda_array_interface__"):
        raise Uncacheable("is an array on the GPU, whose address differs from run to run")
    if parts := _numba_objects.parts_of(value):
        is_users = not user_code.has_trusted_class(value)
        return of_class(type(value), "__name__"), OnHost((parts,)) if is_users else parts
    if type(value) is types.GenericAlias:
        return "alias", value.__origin__, value.__args__
    if not user_code.has_trusted_class(value):
        return OnHost(_users_instance(value))
    if wrapped := _wrapped(value):
        return type(value).__name__, wrapped
    require(f"{type(value).__module__}:{type(value).__qualname__}", value)
    return type(value).__name__, _trusted_instance(value)


def _require_covered(name: str, value: object) -> None:
    from numba_ext.compiler.cache import _covered

    _covered.require(name, value)


def _module(module: types.ModuleType) -> object:
    """Return what stands for a module that is passed around.

    That is all of a user's. Of a trusted one, `_attributes` adds what code may take.
    """
    stored = namespace_of(module)
    if is_trusted_module(module):
        return "module", stored["__name__"]
    if type(module) is not types.ModuleType or "__getattr__" in stored:
        raise Uncacheable("is a module that computes its attributes, and is passed around")
    names = sorted(stored.keys() - _MODULE_NOISE.split())
    return "module", [Named((name, stored[name])) for name in names]


def _class(value: type, require: Callable[[str, object], None]) -> object:
    module, name = of_class(value, "__module__"), of_class(value, "__qualname__")
    is_native = not of_class(value, "__flags__") & _HEAP_TYPE
    if is_native and user_code.is_trusted(module):
        require(f"{module}:{name}", value)
        return f"{module}:{name}"
    left_out = {*_CLASS_NOISE, *methods_for_users(value)}
    members = [x for x in of_class(value, "__dict__").items() if x[0] not in left_out]
    if is_native or any(is_a(x, _NATIVE_METHODS) and x.__objclass__ is value for _, x in members):
        raise Uncacheable("is native code, whose result could be anything")
    if _is_template(value):  # It only names the function that it types.
        members = [(x, Registered((y,)) if x == "key" else y) for x, y in members]
    family = type(value), of_class(value, "__bases__"), _virtual_subclasses(value)
    content = "class", name, of_class(value, "__name__"), family, [*map(Named, members)]
    if not user_code.is_trusted(module):
        return OnHost(content)
    # Numba makes classes as it runs. Its templates say that they are from abc, as anyone's may.
    return Registered(content) if module.startswith("numba.") else content


def methods_for_users(kind: type) -> dict[str, object]:
    """Return the public methods of a user's enum or named tuple, which Numba never calls."""
    is_data = issubclass(kind, tuple | enum.Enum)
    if not is_data or user_code.is_trusted(of_class(kind, "__module__")):
        return {}
    kinds = types.FunctionType, classmethod, staticmethod
    members = of_class(kind, "__dict__").items()
    return {name: x for name, x in members if type(x) in kinds and not str(name).startswith("_")}


def _is_template(kind: type) -> bool:
    return any(of_class(x, "__name__") == "FunctionTemplate" for x in of_class(kind, "__mro__"))


def _virtual_subclasses(kind: type) -> object:
    """Return the classes that have been given to an abstract class's `register`."""
    if not is_a(kind, abc.ABCMeta):
        return None
    # This asks for one attribute, so it gets a holder whose class has no hooks.
    holder = types.SimpleNamespace(_abc_impl=of_class(kind, "__dict__")["_abc_impl"])
    return frozenset(each() for each in abc._get_dump(holder)[0])  # type: ignore[attr-defined]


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


def _users_instance(value: Any) -> tuple[object, ...]:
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
    if kind.__module__ == "logging" and hasattr(value, "getEffectiveLevel"):
        return "a logger"  # Messages change no code, and `_attributes` sees to other uses.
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
