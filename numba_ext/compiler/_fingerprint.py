"""`Fingerprint`: a digest of a value and of everything that compiling it can reach.

Users' code counts by its content, and the toolchain's by its name. Whatever is neither, such as a
C extension or an open file, raises Uncacheable. Nothing here needs Numba's registries loaded.
"""

import copyreg
import functools
import importlib.util
import os
import struct
import sys
import types
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
from cuda.core import ObjectCode

from numba_ext import _store
from numba_ext._numba import authors, parts, registrations, reuse
from numba_ext._numba.linkables import LinkableCode, StockLinkable
from numba_ext._numba.reuse import Linked
from numba_ext._store import Uncacheable
from numba_ext.compiler._reads import Read, reads_of, with_nested

MAX_VALUES = 1_000_000
MAX_ARRAY_BYTES = 256 << 20
# Programs that never use the cache pay for fingerprints that are not keys.
_SHARE_OF_OTHERS = 1 / 32

_SPELLED = (type(None), bool, str, range, types.EllipsisType, types.NotImplementedType)
_CODE_FIELDS = """co_argcount co_cellvars co_code co_consts co_exceptiontable co_flags co_freevars
    co_kwonlyargcount co_name co_names co_posonlyargcount co_varnames"""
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


class _Named(tuple[str, object]):
    """A value under the name that a message should give it."""


class Fingerprint:
    """With `is_key` false this imports nothing, and leaves out registrations that apply to all."""

    def __init__(self, subject: object, is_key: bool = True) -> None:
        self.objects: list[Any] = []
        """The functions, classes, links and other objects reached, in the same order every time."""
        self.codes: list[types.CodeType] = []
        self.links: list[Any] = []
        self._subject, self._is_key = subject, is_key
        self._share = 1 if is_key else _SHARE_OF_OTHERS
        self._numbers: dict[int, int] = {}
        self._trails: list[tuple[str, ...]] = []
        self._trail: tuple[str, ...] = ()
        self._tokens: list[bytes | str] = []
        self._array_bytes = 0
        self._has_positions = False
        try:
            self._add(subject)
            self._follow()
        except Exception as error:  # Users' objects can raise anything when they are looked at.
            reason = str(error) if isinstance(error, Uncacheable) else f"cannot be read ({error!r})"
            raise Uncacheable(f"{' -> '.join(self._trail) or 'it'} {reason}") from None
        self._tokens.append(repr(parts.settings()))
        for code in self.codes if self._has_positions else ():
            place = f"{os.path.abspath(code.co_filename)}:{code.co_firstlineno}"
            self._tokens += place, code.co_linetable
        self.linked = self.read_links()
        self.digest = _store.digest([*self._tokens, *self.linked])

    def read_links(self) -> list[bytes]:
        """A digest of each link, with its files as they are now."""
        return [link_digest(item, self._has_positions) for item in self.links]

    def _follow(self) -> None:
        done, taken = 0, set[object]()
        while True:
            while done < len(self.objects):
                self._trail = self._trails[done]
                self._add(self._content_of(self.objects[done]))
                done += 1
            # Asked each time, since an import on the way may have registered more.
            left = [x for x in registrations.registrations() if _identity(x) not in taken]
            words = self._words() if any(each.word for each in left) else set()
            fresh = [each for each in left if self._applies(each, words)]
            if not fresh:
                break
            self._trail = ("a registered extension",)
            self._add([each.content for each in fresh])
            taken.update(map(_identity, fresh))
        # Numba's own code could use these. One that cannot be read does not spoil every kernel.
        unnamed = [each.content for each in left if not each.anchors]
        self._add([digest_of(each) for each in unnamed] if self._is_key else len(unnamed))

    def _applies(self, registration: registrations.Registration, words: set[object]) -> bool:
        if registration.anchors:
            return all(id(anchor) in self._numbers for anchor in registration.anchors)
        return registration.word in words if registration.word else self._is_key

    def _words(self) -> set[object]:
        """The names that the code reached so far can use."""
        constants = (x for code in self.codes for x in (*code.co_names, *code.co_consts))
        names = (getattr(each, "__name__", None) for each in self.objects if callable(each))
        return {word for word in (*constants, *names) if isinstance(word, str)}

    def _is_stand_in(self, function: types.FunctionType) -> bool:
        """An overloaded function's own body is for the host, and may use what it likes."""
        own = [x for x in registrations.registrations() if any(y is function for y in x.anchors)]
        if not own or function is self._subject or any(x.mentions(function) for x in own):
            return False
        return digest_of(function) is None

    def _add(self, value: Any) -> None:
        """Data goes in at once. An object gets a number, and its turn later."""
        kind, tokens = type(value), self._tokens
        if len(tokens) > 2 * MAX_VALUES * self._share:
            raise Uncacheable(f"reaches more than {MAX_VALUES:,} values")
        if kind in _SPELLED:
            tokens += kind.__name__, repr(value)
        elif kind is int:
            tokens += "int", hex(value)
        elif kind in (float, complex):
            tokens += kind.__name__, struct.pack("dd", value.real, value.imag)
        elif kind in (bytes, bytearray):
            tokens += kind.__name__, bytes(value)
        elif kind in (tuple, list, set, frozenset):
            tokens += kind.__name__, str(len(value))
            for item in value if kind in (tuple, list) else sorted(value, key=_order):
                self._add(item)
        elif kind in (dict, types.MappingProxyType):
            # The options of the kernel, of a device function or of an overload.
            self._has_positions |= any(value.get(x) in (True,) for x in ("debug", "lineinfo"))
            self._add((kind.__name__, *value.items()))
        elif kind is _Named:
            outer, self._trail = self._trail, (*self._trail, value[0])
            self._add(tuple(value))
            self._trail = outer
        elif kind is types.CodeType:
            self.codes.append(value)
            self._add(tuple(getattr(value, name) for name in _CODE_FIELDS.split()))
        elif kind is Linked and isinstance(value.item, str | bytes | os.PathLike):
            tokens += "link", str(len(self.links))
            self.links.append(value.item)
        elif kind is Linked:
            self._add(value.item)
        elif isinstance(value, np.dtype):
            tokens += "dtype", repr(value)
        else:
            if id(value) not in self._numbers:
                self._numbers[id(value)] = len(self.objects)
                self.objects.append(value)
                self._trails.append(self._trail)
            tokens += "object", str(self._numbers[id(value)])

    def _content_of(self, value: Any) -> object:
        if isinstance(value, types.ModuleType):
            return _module(value)
        if isinstance(value, StockLinkable | LinkableCode | ObjectCode):
            self.links.append(value)
            traits = ("nrt", "setup_callback", "teardown_callback")
            return "link", [bool(getattr(value, name, None)) for name in traits]
        if isinstance(value, np.ndarray | np.generic):
            return self._array(value)
        if name := authors.trusted_name(value):
            _require_pure(name)
            return name
        if isinstance(value, types.FunctionType):
            return tuple(self._function(value))
        if isinstance(value, type):
            return _class(value)
        return type(value).__name__, parts.parts_of(value) or _wrapped(value) or _instance(value)

    def _array(self, value: Any) -> object:
        if value.dtype.names:
            # The bytes between fields are whatever the allocator left.
            return type(value), value.dtype, value.strides, [value[x] for x in value.dtype.names]
        self._array_bytes += value.nbytes
        if self._array_bytes > MAX_ARRAY_BYTES * self._share:
            raise Uncacheable(f"is past the limit of {MAX_ARRAY_BYTES:,} B for constant arrays")
        items = value.tolist() if value.dtype.hasobject else _store.digest([value.tobytes()])
        return type(value), value.dtype, value.shape, value.strides, items

    def _function(self, function: types.FunctionType) -> Iterator[object]:
        code, home = function.__code__, authors.home_of(function)
        closure = authors.closure_of(function)
        yield str(function.__module__), function.__qualname__
        yield _Named(("its defaults", (function.__defaults__, function.__kwdefaults__)))
        if authors.is_trusted(home):
            _require_pure(f"{home}:{code.co_name}")
            yield home, code.co_qualname, code.co_firstlineno, closure
            return
        if self._is_stand_in(function):
            yield code.co_code
            return
        yield code, vars(function)
        names = {name for each in with_nested(code) for name in each.co_names}
        if impure := names & _IMPURE_NAMES:
            raise Uncacheable(f"uses {min(impure)}, whose result could be anything")
        for read in reads_of(code):
            if read.scope == "import":
                if authors.is_trusted(read.name) and not read.attributes:
                    _require_pure_use(read.name, names)
                yield _Named((str(read), self._imported(function, read)))
                continue
            outer = (function.__globals__, function.__builtins__)  # type: ignore[attr-defined]
            scopes = (closure,) if read.scope == "closure" else outer
            found = [scope[read.name] for scope in scopes if read.name in scope][:1]
            if found and isinstance(found[0], types.ModuleType) and not read.attributes:
                _require_pure_use(found[0].__name__, names)
            yield _Named((str(read), [_attribute(each, read.attributes) for each in found]))

    def _imported(self, function: types.FunctionType, read: Read) -> object:
        name = importlib.util.resolve_name(read.name, function.__globals__.get("__package__"))
        if authors.is_trusted(name):
            return _trusted_attribute(types.ModuleType(name), read.attributes)
        if self._is_key:
            # Compiling would import it, and a hit must see the same.
            __import__(name, fromlist=read.attributes)
        module = sys.modules[name]
        if read.attributes:
            return getattr(module, read.attributes[0])
        return module, sys.modules[name.partition(".")[0]]


def digest_of(subject: object) -> bytes | None:
    """Not a key, but one that tells whether something has changed."""
    try:
        fingerprint = Fingerprint(subject, is_key=False)
    except Uncacheable:
        return None
    for each in fingerprint.objects:
        if isinstance(each, functools._lru_cache_wrapper):
            reuse.note_memo(each, digest_of)
    return fingerprint.digest


def _identity(registration: registrations.Registration) -> object:
    content = registration.content
    return tuple(map(id, content)) if isinstance(content, tuple) else id(content)


def link_digest(item: object, has_positions: bool) -> bytes:
    from numba_ext._errors import LinkError
    from numba_ext.linking._content import content_of

    try:
        return content_of(item).fingerprint(has_positions)
    except LinkError as error:
        raise Uncacheable(str(error)) from None


def _order(item: Any) -> bytes:
    """A set's own order differs from run to run."""
    if isinstance(item, Linked):
        return link_digest(item.item, False)
    return ascii(getattr(item, "__qualname__", item)).encode()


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
    return "module", [_Named(item) for item in items if not item[0].startswith("__")]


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
    return "class", value.__qualname__, type(value), value.__bases__, [*map(_Named, members)]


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
