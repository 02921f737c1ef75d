"""`Fingerprint`: a digest of a value and of everything that compiling it can reach.

Nothing here needs Numba's registries loaded.
"""

import enum
import functools
import os
import struct
import types
from typing import Any

import numpy as np
from cuda.core import ObjectCode

from numba_ext import _store
from numba_ext._errors import LinkError
from numba_ext._numba import parts, registrations, reuse
from numba_ext._numba.linkables import LinkableCode, StockLinkable
from numba_ext._numba.reuse import Linked
from numba_ext._store import Uncacheable
from numba_ext.compiler import _contents

MAX_VALUES = 1_000_000
MAX_ARRAY_BYTES = 256 << 20
# Programs that never use the cache pay for fingerprints that are not keys.
_SHARE_OF_OTHERS = 1 / 32

_SPELLED = (type(None), bool, str, range, types.EllipsisType, types.NotImplementedType)
_CODE_FIELDS = """co_argcount co_cellvars co_code co_consts co_exceptiontable co_flags co_freevars
    co_kwonlyargcount co_name co_names co_posonlyargcount co_varnames"""


class Purpose(enum.Enum):
    KEY = enum.auto()
    RECORD = enum.auto()
    """To tell later whether something has changed. It imports nothing, and of the registrations
    that apply to every kernel it has only the number."""
    TRIAL = enum.auto()
    """To tell whether one function's body can be read. It follows no overload."""


class Fingerprint:
    """Raises Uncacheable."""

    def __init__(self, subject: object, purpose: Purpose = Purpose.KEY) -> None:
        self.objects: list[Any] = []
        """The functions, classes, links and other objects reached, in the same order every time."""
        self.codes: list[types.CodeType] = []
        self.links: list[Any] = []
        self._subject, self._purpose = subject, purpose
        self._share = 1 if purpose is Purpose.KEY else _SHARE_OF_OTHERS
        self._numbers: dict[int, int] = {}
        self._trails: list[tuple[str, ...]] = []
        self._trail: tuple[str, ...] = ()
        self._tokens: list[bytes | str] = []
        self._array_bytes = 0
        self._has_positions = False
        try:
            self._registered = list(registrations.registrations())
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
            if self._purpose is Purpose.TRIAL:
                return
            # Asked each time, since an import on the way may have registered more.
            self._registered = list(registrations.registrations())
            left = [each for each in self._registered if _identity(each) not in taken]
            words = self._words() if any(each.word for each in left) else set()
            fresh = [each for each in left if self._applies(each, words)]
            if not fresh:
                break
            self._trail = ("a registered extension",)
            self._add([each.content for each in fresh])
            taken.update(map(_identity, fresh))
        # Numba's own code could use these. One that cannot be read does not spoil every kernel.
        unnamed = [each.content for each in left if not each.anchors]
        self._add([*map(digest_of, unnamed)] if self._purpose is Purpose.KEY else len(unnamed))

    def _applies(self, registration: registrations.Registration, words: set[object]) -> bool:
        if registration.anchors:
            return all(id(anchor) in self._numbers for anchor in registration.anchors)
        return registration.word in words if registration.word else self._purpose is Purpose.KEY

    def _words(self) -> set[object]:
        """The names that the code reached so far can use."""
        constants = (x for code in self.codes for x in (*code.co_names, *code.co_consts))
        names = (getattr(each, "__name__", None) for each in self.objects if callable(each))
        return {word for word in (*constants, *names) if isinstance(word, str)}

    def _is_stand_in(self, function: types.FunctionType) -> bool:
        """An overloaded function's own body is for the host, and may use what it likes."""
        own = [x for x in self._registered if function in x.anchors]
        if not own or any(each.mentions(function) for each in own):
            return False
        if self._purpose is Purpose.TRIAL:
            return function is not self._subject
        return digest_of(function, Purpose.TRIAL) is None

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
            asks = map(value.get, ("debug", "lineinfo"))
            self._has_positions |= any(isinstance(x, int) and x for x in asks)
            self._add((kind.__name__, *value.items()))
        elif kind is _contents.Named:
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
        if isinstance(value, StockLinkable | LinkableCode | ObjectCode):
            self.links.append(value)
            traits = ("nrt", "setup_callback", "teardown_callback")
            return "link", [bool(getattr(value, name, None)) for name in traits]
        if isinstance(value, np.ndarray | np.generic):
            return self._array(value)
        if isinstance(value, types.FunctionType) and self._is_stand_in(value):
            return value.__qualname__, value.__code__
        return _contents.content_of(value, may_import=self._purpose is Purpose.KEY)

    def _array(self, value: Any) -> object:
        if value.dtype.names:
            # The bytes between fields are whatever the allocator left.
            return type(value), value.dtype, value.strides, [value[x] for x in value.dtype.names]
        self._array_bytes += value.nbytes
        if self._array_bytes > MAX_ARRAY_BYTES * self._share:
            raise Uncacheable(f"is past the limit of {MAX_ARRAY_BYTES:,} B for constant arrays")
        items = value.tolist() if value.dtype.hasobject else _store.digest([value.tobytes()])
        return type(value), value.dtype, value.shape, value.strides, items


def digest_of(subject: object, purpose: Purpose = Purpose.RECORD) -> bytes | None:
    try:
        fingerprint = Fingerprint(subject, purpose)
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
