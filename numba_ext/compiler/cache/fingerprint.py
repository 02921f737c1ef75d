"""`Fingerprint`: a digest of a value and of everything that compiling it can reach.

Device code only names things, but host code, such as an overload's typer, runs. So all that host
code reaches must be known to be covered. Nothing here needs Numba's registries loaded, or runs the
code of a user's object.
"""

import enum
import functools
import gc
import operator
import os
import struct
import sys
import types
from collections.abc import Iterable, Set
from typing import Any, Literal

import numpy as np
from cuda.core import ObjectCode

from numba_ext._errors import LinkError
from numba_ext._numba.callees import DISPATCHERS, CpuDispatcher, has_run_on_the_cpu, is_inlined
from numba_ext._numba.linkables import LinkableCode
from numba_ext._toolchain import store
from numba_ext._toolchain.inert import fields_of, is_a, plain_class
from numba_ext._toolchain.store import Uncacheable
from numba_ext._toolchain.user_code import home_of, is_trusted, is_users, label_of
from numba_ext.compiler.cache import _numba_objects
from numba_ext.compiler.cache._functions import formatted_attributes, ingredients_of_function
from numba_ext.compiler.cache._ingredients import Named, OnHost, Registered, Taken, ingredients_of
from numba_ext.compiler.cache._registrations import Registration, registrations
from numba_ext.compiler.cache.records import DeviceCode, Linked, Snapshot

MAX_VALUES = 1_000_000
MAX_ARRAY_BYTES = 256 << 20
# Records get this part of those limits, since programs that never use the cache pay for them too.
_SHARE_FOR_RECORDS = 1 / 32

_SPELLED = (type(None), bool, str, range, types.EllipsisType, types.NotImplementedType)
_SELF_DESCRIBING = (*_SPELLED, int, float, complex, bytes)
_CODE_FIELDS = """co_argcount co_cellvars co_code co_exceptiontable co_flags co_freevars
    co_kwonlyargcount co_name co_names co_posonlyargcount co_varnames"""
_plain_fields = operator.attrgetter(*_CODE_FIELDS.split())
_ARRAYS = (np.ndarray, np.recarray)
# A typer that is given a function's type gets the function itself by these attributes.
_FROM_TYPE_TO_FUNCTION = {"key", "templates", "typing_key"}

Holder = Literal["device", "host", "registry"]
"""What has reached a value: device code, host code, or a registration that Numba made."""
_HOLDERS: dict[object, Holder] = {OnHost: "host", Registered: "registry"}


class Purpose(enum.Enum):
    KEY = enum.auto()
    RECORD = enum.auto()
    """To tell later whether something has changed. It imports nothing, stops at callees that have
    records of their own, and only counts the registrations that apply to every kernel."""
    ASIDE = enum.auto()
    """For a registration that a kernel does not name. It is like a record, but follows callees."""


class Fingerprint:
    """The digest of a subject, with the objects, code and links that it reached.

    Making one raises Uncacheable, with the path to the cause, if something cannot be read.
    """

    def __init__(self, subject: object, purpose: Purpose = Purpose.KEY) -> None:
        self.objects: list[Any] = []
        """The functions, classes, links and other objects reached, in the same order every time."""
        self.codes: list[types.CodeType] = []
        self.links: list[Any] = []
        self.callees: list[object] = []
        """The dispatchers and templates that a record stops at."""
        self.unnamed: list[tuple[Registration, Fingerprint | None]] = []
        """For a key, what is registered for Numba's own names that the subject does not use."""
        self.registered = registrations()
        self._purpose = purpose
        self._share = 1 if purpose is Purpose.KEY else _SHARE_FOR_RECORDS
        self._numbers: dict[int, int] = {}
        self._queue: list[tuple[Any, Holder, tuple[str, ...]]] = []
        self._queued: set[tuple[int, Holder]] = set()
        self._holder: Holder = "device"
        self._trail: tuple[str, ...] = ()
        self._taken: set[str] = set()
        self._taken_on_host: set[str] = set()
        self._format_strings: list[str] = []
        self._tokens: list[bytes | str | bool | None] = []
        self._most_tokens = 2 * MAX_VALUES * self._share
        self._array_bytes = 0
        self._has_positions = False
        self._has_extensions = False
        """Whether it reaches a user's Python that runs while compiling, other than a method."""
        try:
            self._add(subject)
            self._follow()
        except Exception as error:  # Users' objects can raise anything when they are looked at.
            reason = str(error) if isinstance(error, Uncacheable) else f"cannot be read ({error!r})"
            raise Uncacheable(f"{' -> '.join(self._trail) or 'it'} {reason}") from None
        self._tokens.append(_numba_objects.settings_text())
        if self._has_extensions:  # One may write an array into C++ or PTX.
            self._tokens.append(repr(np.get_printoptions()))
        for code in self.codes if self._has_positions else ():
            place = f"{os.path.abspath(code.co_filename)}:{code.co_firstlineno}"
            self._tokens += place, code.co_linetable
        self.linked = [link_digest(item, self._has_positions) for item in self.links]
        """The digest of each of `links`."""
        self.digest = store.digest([repr(self._tokens), *self.linked])

    @property
    def memos(self) -> list[Any]:
        """The user's functions under `functools.cache` that it reached."""
        found = (x for x in self.objects if type(x) is functools._lru_cache_wrapper)
        return [x for x in found if is_users(x.__wrapped__)]

    def _follow(self) -> None:
        """Add each queued object's content, and all else that applies, until nothing is new."""
        done, added = 0, set[object]()
        while True:
            while done < len(self._queue):
                value, self._holder, self._trail = self._queue[done]
                self._add(self._content_of(value))
                done += 1
            self._add_attributes(added)
            candidates = self.registered.candidates(self.objects)
            left = [each for each in candidates if _identity(each) not in added]
            words = self._words() if any(each.word for each in left) else set()
            fresh = [each for each in left if self._applies(each, words)]
            if not fresh and done == len(self._queue):
                break
            self._trail = ("a registered extension",)
            self._has_extensions |= bool(fresh)
            self._add(Registered(map(self._registered_content, fresh)))
            added.update(map(_identity, fresh))
        # Numba's own code could use these. One that cannot be read spoils a kernel only then.
        unnamed = [each for each in left if not each.anchors]
        if self._purpose is Purpose.KEY:
            self.unnamed = [(x, _attempt(Registered((x.content,)), Purpose.ASIDE)) for x in unnamed]
        self._add((len(unnamed), [(x.word, aside and aside.digest) for x, aside in self.unnamed]))

    def _add_attributes(self, added: set[object]) -> None:
        """Add what code may take from the objects that do not count whole, unless it is `added`."""
        # A record stops at its callees, which may be extensions.
        has_extensions = self._has_extensions or bool(self.callees)
        open_to_it = types.ModuleType | type if has_extensions else types.ModuleType
        if not self._taken_on_host and not any(is_a(x, open_to_it) for x in self.objects):
            return
        from numba_ext.compiler.cache._attributes import taken_from

        if self._taken_on_host & {"format", "format_map"}:
            self._trail = ("a format string",)
            self._take(formatted_attributes(self._format_strings), is_on_host=True)
        for value, holder, trail in list(self._queue):
            self._holder, self._trail = holder, trail
            # Host code gets functions and modules as arguments too, but of arrays only their types.
            if holder != "host" and is_a(value, np.ndarray):
                continue
            if self._taken_on_host & _FROM_TYPE_TO_FUNCTION and self._is_named_only(value):
                self._add(OnHost((value,)))
            for attribute in taken_from(value, self._taken, self._taken_on_host, has_extensions):
                mark = id(value), holder, attribute[0], type(attribute[1]) is OnHost
                if mark not in added:
                    added.add(mark)
                    self._add(attribute)

    def _is_named_only(self, value: object) -> bool:
        """Whether it is an overloaded function that host code is not yet known to hold."""
        is_overloaded = _is_users_function(value) and bool(self.registered.anchored_on(value))
        return is_overloaded and (id(value), "host") not in self._queued

    def _take(self, names: Set[str], is_on_host: bool) -> None:
        self._taken |= names
        if is_on_host:
            self._taken_on_host |= names

    def _registered_content(self, registration: Registration) -> object:
        may_stop = self._purpose is Purpose.RECORD and len(registration.anchors) == 1
        if may_stop and (template := self.registered.sole_overload(*registration.anchors)):
            return self._stop_at(template)
        return registration.content

    def _stand_in_for_callee(self, value: Any) -> object:
        """Return what device code depends on in a value: little, if Numba compiles it apart."""
        if self._purpose is not Purpose.RECORD:
            return value
        if is_a(value, DISPATCHERS) and is_users(value.py_func) and not is_inlined(value):
            return self._stop_at(value), *_numba_objects.brief_settings_of(value)
        if template := self.registered.sole_overload(value):
            return self._stop_at(template)
        return value

    def _stop_at(self, callee: object) -> str:
        self.callees.append(callee)
        return "a callee"

    def _applies(self, registration: Registration, words: set[object]) -> bool:
        if registration.anchors:
            return all(id(anchor) in self._numbers for anchor in registration.anchors)
        return registration.word in words if registration.word else self._purpose is Purpose.KEY

    def _words(self) -> set[object]:
        """Return the names that the code reached so far can use."""
        constants = (x for code in self.codes for x in (*code.co_names, *code.co_consts))
        names = (label_of(each, "__name__") for each in self.objects if callable(each))
        return {word for word in (*constants, *names) if type(word) is str}

    def _add(self, value: Any) -> None:
        """Add plain data to the tokens now, or give an object a number and queue it."""
        kind: Any = plain_class(value)
        tokens = self._tokens
        if kind is tuple or kind is list:
            tokens += kind.__name__, str(len(value))
            self._add_each(value)
        elif kind in _SPELLED:
            tokens += kind.__name__, repr(value)
            if kind is str and "{" in value:
                self._format_strings.append(value)
        elif kind is int:
            tokens += "int", hex(value)
        elif kind in (float, complex):
            tokens += kind.__name__, struct.pack("dd", value.real, value.imag)
        elif kind in (bytes, bytearray):
            tokens += kind.__name__, store.digest([bytes(value)])
        elif kind in (set, frozenset):
            tokens += kind.__name__, str(len(value))
            self._add_each(sorted(value, key=_order))
        elif kind is types.MappingProxyType:
            # Reading through it would run the code of the mapping behind it.
            self._add((kind.__name__, *gc.get_referents(value)))
        elif kind is dict:
            self._has_positions |= _numba_objects.has_positions(value)
            self._add((kind.__name__, *value.items()))
        elif kind is Named:
            outer, self._trail = self._trail, (*self._trail, value[0])
            tokens.append("named")
            self._add_each(value)
            self._trail = outer
        elif kind in _HOLDERS:
            holder, self._holder = self._holder, _HOLDERS[kind]
            self._add(tuple(value))
            self._holder = holder
        elif kind is Taken:
            self._take(value, self._holder == "host")
        elif kind is types.CodeType:
            self.codes.append(value)
            tokens += "code", repr(_plain_fields(value))
            self._add(value.co_consts)
        elif kind is Linked and is_a(value.item, str | bytes | os.PathLike):
            tokens += "link", str(len(self.links))
            self.links.append(value.item)
        elif kind is Linked:
            self._add(value.item)
        elif kind is DeviceCode:
            holder, self._holder = self._holder, "device"
            self._add(self._device_code(value.function))
            self._holder = holder
        elif is_a(value, np.dtype):
            tokens += "dtype", repr(value)
            self._add(_metadata_of(value))
        else:
            if id(value) not in self._numbers:
                self._numbers[id(value)] = len(self.objects)
                self.objects.append(value)
            if (id(value), self._holder) not in self._queued:
                self._queued.add((id(value), self._holder))
                self._queue.append((value, self._holder, self._trail))
            tokens += "object", str(self._numbers[id(value)])

    def _add_each(self, values: Iterable[Any]) -> None:
        tokens = self._tokens
        for value in values:
            # Most values are these, which need no call.
            if value is None or value is False:
                tokens.append(value)
            elif type(value) is str and "{" not in value:
                tokens += "str", repr(value)
            else:
                self._add(value)
            if len(tokens) > self._most_tokens:
                raise Uncacheable(f"reaches more than {MAX_VALUES:,} values")

    def _content_of(self, value: Any) -> object:
        if _is_users_function(value):
            return self._function(value)
        if is_a(value, _link_classes()):
            self.links.append(value)
            traits = ("nrt", "setup_callback", "teardown_callback")
            return "link", [bool(getattr(value, name, None)) for name in traits]
        if is_a(value, np.ndarray | np.generic):
            return type(value), OnHost(fields_of(value)), self._array(value)
        if self._holder == "host" and is_a(value, CpuDispatcher):
            if has_run_on_the_cpu(value):
                raise Uncacheable("has code for the CPU, made from values that are not known")
            return value.py_func, *_numba_objects.settings_of(value)
        return ingredients_of(value, self._holder == "host")

    def _function(self, function: types.FunctionType) -> object:
        use = "host" if self._holder == "host" else self.registered.use_of_body(function)
        if use == "host":
            self._has_extensions |= self._holder != "host"
            return OnHost(ingredients_of_function(function, self._purpose is Purpose.KEY))
        # An overloaded function's own body may use what it likes.
        return DeviceCode(function) if use else (function.__qualname__, function.__name__)

    def _device_code(self, function: Any) -> object:
        if not _is_users_function(function):
            return function
        return tuple(ingredients_of_function(function, False, self._stand_in_for_callee))

    def _array(self, value: Any) -> object:
        if is_a(value, np.ndarray) and plain_class(value) not in _ARRAYS:
            raise Uncacheable("is an instance of a subclass of NumPy's array")
        value = np.asarray(value)
        if value.dtype.names:
            # The bytes between fields are whatever the allocator left.
            return value.dtype, value.strides, [value[x] for x in value.dtype.names]
        self._array_bytes += value.nbytes
        if self._array_bytes > MAX_ARRAY_BYTES * self._share:
            raise Uncacheable(f"is past the limit of {MAX_ARRAY_BYTES:,} B for constant arrays")
        items = value.tolist() if value.dtype.hasobject else store.digest([value.tobytes()])
        flags = value.flags.aligned, value.flags.writeable
        return value.dtype, value.shape, value.strides, flags, items


def _is_users_function(value: object) -> bool:
    return type(value) is types.FunctionType and not is_trusted(home_of(value))


def _metadata_of(dtype: Any) -> object:
    """Return what the repr of a dtype leaves out."""
    inner = [dtype[name] for name in dtype.names or ()] + [dtype.base] * bool(dtype.subdtype)
    return dtype.metadata, *map(_metadata_of, inner)


def _attempt(subject: object, purpose: Purpose) -> Fingerprint | None:
    try:
        fingerprint = Fingerprint(subject, purpose)
    except Uncacheable:
        return None
    for memo in fingerprint.memos:
        from numba_ext.compiler.cache import _memos

        _memos.note(memo, snapshot_of)
    return fingerprint


def snapshot_of(subject: object) -> Snapshot | None:
    """Return what a record keeps of `subject` as it is now, or None if it cannot be read."""
    fingerprint = _attempt(subject, Purpose.RECORD)
    return Snapshot(fingerprint.digest, tuple(fingerprint.callees)) if fingerprint else None


def _link_classes() -> tuple[type, ...]:
    # Where that module is not imported, there is no Library.
    ours = getattr(sys.modules.get("numba_ext.linking.content"), "Linkable", LinkableCode)
    return ours, LinkableCode, ObjectCode


def _identity(registration: Registration) -> object:
    content = registration.content
    return tuple(map(id, content)) if isinstance(content, tuple) else id(content)


def link_digest(item: object, has_positions: bool) -> bytes:
    from numba_ext.linking.content import content_of

    try:
        return content_of(item).fingerprint(has_positions)
    except LinkError as error:
        raise Uncacheable(str(error)) from None


def _order(item: Any) -> bytes:
    """Return a key to sort a set by, since its own order differs from run to run."""
    if type(item) is Linked:
        return link_digest(item.item, False)
    if plain_class(item) in _SELF_DESCRIBING:
        return ascii(item).encode()
    if is_a(item, tuple):
        return b",".join(map(_order, tuple.__iter__(item)))
    if is_a(item, np.generic):
        return np.asarray(item).tobytes()
    attributes = {} if is_a(item, type) else dict(fields_of(item))
    attributes.update(attributes.pop("__dict__", {}), _code=None)  # Numba counts its types there.
    plain = [each for each in attributes.values() if plain_class(each) in _SELF_DESCRIBING]
    return ascii(
        [label_of(item, "__qualname__") or label_of(type(item), "__name__"), plain]
    ).encode()
