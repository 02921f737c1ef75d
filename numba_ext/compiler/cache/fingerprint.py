"""`Fingerprint`: a digest of a value and of everything that compiling it can reach.

Nothing here needs Numba's registries loaded, or runs the code of a user's object.
"""

import enum
import functools
import gc
import operator
import os
import struct
import sys
import types
from typing import Any

import numpy as np
from cuda.core import ObjectCode

from numba_ext._errors import LinkError
from numba_ext._numba.callees import DISPATCHERS, is_inlined
from numba_ext._numba.linkables import LinkableCode
from numba_ext._toolchain import store
from numba_ext._toolchain.inert import fields_of, is_a, plain_class
from numba_ext._toolchain.store import Uncacheable
from numba_ext._toolchain.user_code import is_users, label_of
from numba_ext.compiler.cache import _numba_objects, records
from numba_ext.compiler.cache._ingredients import Named, ingredients_of, ingredients_of_function
from numba_ext.compiler.cache._registrations import Registration, registrations
from numba_ext.compiler.cache.records import DeviceCode, Linked, Snapshot

MAX_VALUES = 1_000_000
MAX_ARRAY_BYTES = 256 << 20
# Programs that never use the cache pay for fingerprints that are not keys.
_SHARE_OF_OTHERS = 1 / 32

_SPELLED = (type(None), bool, str, range, types.EllipsisType, types.NotImplementedType)
_SELF_DESCRIBING = (*_SPELLED, int, float, complex, bytes)
_CODE_FIELDS = """co_argcount co_cellvars co_code co_exceptiontable co_flags co_freevars
    co_kwonlyargcount co_name co_names co_posonlyargcount co_varnames"""
_plain_fields = operator.attrgetter(*_CODE_FIELDS.split())


class Purpose(enum.Enum):
    KEY = enum.auto()
    RECORD = enum.auto()
    """To tell later whether something has changed. It imports nothing, stops at callees that have
    records of their own, and only counts the registrations that apply to every kernel."""
    ASIDE = enum.auto()
    """For a registration that a kernel does not name. It is like a record, but follows callees."""
    TRIAL = enum.auto()
    """To tell whether one function's body can be read. It follows no overload."""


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
        self._subject, self._purpose = subject, purpose
        self._share = 1 if purpose is Purpose.KEY else _SHARE_OF_OTHERS
        self._numbers: dict[int, int] = {}
        self._trails: list[tuple[str, ...]] = []
        self._trail: tuple[str, ...] = ()
        self._tokens: list[bytes | str] = []
        self._array_bytes = 0
        self._has_positions = False
        try:
            self._registered = registrations()
            self._add(subject)
            self._follow()
        except Exception as error:  # Users' objects can raise anything when they are looked at.
            reason = str(error) if isinstance(error, Uncacheable) else f"cannot be read ({error!r})"
            raise Uncacheable(f"{' -> '.join(self._trail) or 'it'} {reason}") from None
        self._tokens.append(repr(_numba_objects.settings()))
        for code in self.codes if self._has_positions else ():
            place = f"{os.path.abspath(code.co_filename)}:{code.co_firstlineno}"
            self._tokens += place, code.co_linetable
        self.linked = self.read_links()
        self.digest = store.digest([repr(self._tokens), *self.linked])

    def read_links(self) -> list[bytes]:
        """Return a digest of each link, with its files as they are now."""
        return [link_digest(item, self._has_positions) for item in self.links]

    def _follow(self) -> None:
        """Add each queued object's content, and the registrations that apply, until none is new."""
        done, taken = 0, set[object]()
        while True:
            while done < len(self.objects):
                self._trail = self._trails[done]
                self._add(self._content_of(self.objects[done]))
                done += 1
            if self._purpose is Purpose.TRIAL:
                return
            if self._purpose is Purpose.KEY:
                self._registered = registrations()  # An import on the way may have added some.
            candidates = self._registered.candidates(self.objects)
            left = [each for each in candidates if _identity(each) not in taken]
            words = self._words() if any(each.word for each in left) else set()
            fresh = [each for each in left if self._applies(each, words)]
            if not fresh:
                break
            self._trail = ("a registered extension",)
            self._add(list(map(self._registered_content, fresh)))
            taken.update(map(_identity, fresh))
        # Numba's own code could use these. One that cannot be read does not spoil every kernel.
        unnamed = [each.content for each in left if not each.anchors]
        is_key = self._purpose is Purpose.KEY
        self._add([_digest_of(each, Purpose.ASIDE) for each in unnamed] if is_key else len(unnamed))

    def _registered_content(self, registration: Registration) -> object:
        may_stop = self._purpose is Purpose.RECORD and len(registration.anchors) == 1
        if may_stop and (template := self._registered.sole_overload(*registration.anchors)):
            return self._stop_at(template)
        return registration.content

    def _stand_in_for_callee(self, value: Any) -> object:
        """Return what device code depends on in a value: little, if Numba compiles it apart."""
        if is_a(value, DISPATCHERS) and is_users(value.py_func) and not is_inlined(value):
            return self._stop_at(value), *_numba_objects.settings_of(value)
        if template := self._registered.sole_overload(value):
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

    def _is_stand_in(self, function: types.FunctionType) -> bool:
        """Whether `function` is overloaded, and has a body that cannot be read.

        That body is for the host, and may use what it likes.
        """
        own = self._registered.anchored_on(function)
        if not own or any(each.mentions(function) for each in own):
            return False
        if self._purpose is Purpose.TRIAL:
            return function is not self._subject
        return _digest_of(function, Purpose.TRIAL) is None

    def _add(self, value: Any) -> None:
        """Add plain data to the tokens now, or give an object a number and queue it."""
        kind: Any = plain_class(value)
        tokens = self._tokens
        if len(tokens) > 2 * MAX_VALUES * self._share:
            raise Uncacheable(f"reaches more than {MAX_VALUES:,} values")
        if kind in _SPELLED:
            tokens += kind.__name__, repr(value)
        elif kind is int:
            tokens += "int", hex(value)
        elif kind in (float, complex):
            tokens += kind.__name__, struct.pack("dd", value.real, value.imag)
        elif kind in (bytes, bytearray):
            tokens += kind.__name__, store.digest([bytes(value)])
        elif kind in (tuple, list, set, frozenset):
            tokens += kind.__name__, str(len(value))
            for item in value if kind in (tuple, list) else sorted(value, key=_order):
                self._add(item)
        elif kind is types.MappingProxyType:
            # Reading through it would run the code of the mapping behind it.
            self._add((kind.__name__, *gc.get_referents(value)))
        elif kind is dict:
            # The options of the kernel, of a device function or of an overload.
            asks = map(value.get, ("debug", "lineinfo"))
            self._has_positions |= any(plain_class(x) in (bool, int) and x for x in asks)
            self._add((kind.__name__, *value.items()))
        elif kind is Named:
            outer, self._trail = self._trail, (*self._trail, value[0])
            self._add(tuple(value))
            self._trail = outer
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
            self._add(
                tuple(ingredients_of_function(value.function, False, self._stand_in_for_callee))
            )
        elif is_a(value, np.dtype):
            tokens += "dtype", repr(value)
        else:
            if id(value) not in self._numbers:
                self._numbers[id(value)] = len(self.objects)
                self.objects.append(value)
                self._trails.append(self._trail)
            tokens += "object", str(self._numbers[id(value)])

    def _content_of(self, value: Any) -> object:
        if is_a(value, _link_classes()):
            self.links.append(value)
            traits = ("nrt", "setup_callback", "teardown_callback")
            return "link", [bool(getattr(value, name, None)) for name in traits]
        if is_a(value, np.ndarray | np.generic):
            return type(value), fields_of(value), self._array(np.asarray(value))
        if type(value) is types.FunctionType and self._is_stand_in(value):
            return value.__qualname__, value.__code__
        return ingredients_of(value, may_import=self._purpose is Purpose.KEY)

    def _array(self, value: Any) -> object:
        if value.dtype.names:
            # The bytes between fields are whatever the allocator left.
            return value.dtype, value.strides, [value[x] for x in value.dtype.names]
        self._array_bytes += value.nbytes
        if self._array_bytes > MAX_ARRAY_BYTES * self._share:
            raise Uncacheable(f"is past the limit of {MAX_ARRAY_BYTES:,} B for constant arrays")
        items = value.tolist() if value.dtype.hasobject else store.digest([value.tobytes()])
        return value.dtype, value.shape, value.strides, items


def _taken(subject: object, purpose: Purpose) -> Fingerprint | None:
    try:
        fingerprint = Fingerprint(subject, purpose)
    except Uncacheable:
        return None
    for each in fingerprint.objects:
        if type(each) is functools._lru_cache_wrapper:
            records.note_memo(each, snapshot_of)
    return fingerprint


def _digest_of(subject: object, purpose: Purpose) -> bytes | None:
    fingerprint = _taken(subject, purpose)
    return fingerprint.digest if fingerprint else None


def snapshot_of(subject: object) -> Snapshot | None:
    """Return what a record keeps of `subject` as it is now, or None if it cannot be read."""
    fingerprint = _taken(subject, Purpose.RECORD)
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
