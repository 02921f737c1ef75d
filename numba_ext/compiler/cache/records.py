"""Recording what device functions and overloads had read when Numba compiled them.

Numba compiles each once, and reuses the result after a global has changed. A key made from present
values alone would then file old code under new values.

Every program that imports the package pays for this. So a record covers one callee, and only lists
those that it calls in turn, which have records of their own.
"""

from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any, NamedTuple

from numba_ext._numba import callees
from numba_ext._toolchain.inert import is_a, of_class
from numba_ext._toolchain.user_code import home_of, is_trusted, is_users, unwrapped

RECORDS = "_numba_ext_records"
"""The attribute in which a dispatcher or a template keeps its snapshots."""
_FIRST = "first asked"
"""The key of a template's snapshot from before its typer first ran."""


class Linked(NamedTuple):
    """Marks an item of ``link=``, where a str is a path."""

    item: object


class DeviceCode(NamedTuple):
    """Marks a function that only the GPU runs, so that it cannot run its callees on the host."""

    function: Any


class Snapshot(NamedTuple):
    digest: bytes
    callees: tuple[object, ...]
    """The dispatchers and templates that the digest stops at."""

    def is_same(self, other: "Snapshot | None") -> bool:
        same_digest = other is not None and self.digest == other.digest
        return same_digest and [*map(id, self.callees)] == [*map(id, other.callees)]  # type: ignore[union-attr]


class Record(NamedTuple):
    label: str
    """The argument types."""
    subject: object
    snapshot: Snapshot | None
    """The subject as it was then. None if it had none, or was compiled before we watched."""
    is_dropped: bool = False
    """Whether `recompile` has dropped this code. Callers compiled before then still hold it."""


TakeSnapshot = Callable[[object], Snapshot | None]

_subroutines: dict[CodeType, list[Record]] = {}


def watch(take_snapshot: TakeSnapshot) -> None:
    """Make a record of each of the user's callees that Numba compiles from now on."""

    def note(owner: Any, key: Any, is_needed: bool = True) -> None:
        if RECORDS not in vars(owner):
            setattr(owner, RECORDS, {})
        getattr(owner, RECORDS)[key] = take_snapshot(_subject(owner)) if is_needed else None

    def device_function(dispatcher: Any, args: Any) -> None:
        if is_users(dispatcher.py_func):
            earlier = _snapshots(dispatcher)
            if args in earlier:
                # It was recompiled. Callers still hold the old code, so that keeps its snapshot.
                earlier[len(earlier)] = earlier[args]
            note(dispatcher, args)

    def asking(owner: type) -> None:
        # A typer may change what it reads, which a record made afterwards would not show.
        if _FIRST not in _snapshots(owner) and is_users(callees.typer_of(owner)):
            # What runs only on the GPU changes nothing.
            note(owner, _FIRST, is_needed=_subject(owner) is owner)

    def template(owner: type, key: Any) -> None:
        if key not in _snapshots(owner) and is_users(callees.typer_of(owner)):
            note(owner, key)

    def subroutine(function: Any, signature: Any) -> None:
        if is_users(function):
            subject = DeviceCode(function)
            record = Record(str(signature), subject, take_snapshot(subject))
            _subroutines.setdefault(function.__code__, []).append(record)

    callees.after_compiling(device_function, asking, template, subroutine)


def records_of(value: Any) -> Iterator[Record]:
    """Yield the records of a dispatcher, an overload or intrinsic's template, or code."""
    if type(value) is CodeType:
        yield from _subroutines.get(value, ())
    elif is_a(value, callees.GpuDispatcher):
        current = callees.device_signatures(value) if is_users(value.py_func) else []
        for args in dict.fromkeys([*current, *_snapshots(value)]):
            snapshot = _snapshots(value).get(args)
            yield Record(str(args), _subject(value), snapshot, is_dropped=args not in current)
    elif is_a(value, callees.DISPATCHERS):
        yield from records_of(callees.gpu_twin(value))
    elif is_a(value, type) and callees.COMPILED_CALLS in of_class(value, "__dict__"):
        for key in callees.compiled_keys(value) if is_users(callees.typer_of(value)) else ():
            yield Record(str(key[1:3]), _subject(value), _snapshots(value).get(key))
        if first := _snapshots(value).get(_FIRST):
            yield Record(_FIRST, value, first)


def _snapshots(owner: Any) -> dict[Any, Snapshot | None]:
    return vars(owner).get(RECORDS, {})


def _subject(owner: Any) -> object:
    if not isinstance(owner, type):
        # Not the dispatcher, whose list of signatures is about to grow.
        links = owner.targetoptions.get("link") or ()
        return DeviceCode(owner.py_func), tuple(map(Linked, links))
    match unwrapped(callees.typer_of(owner)):
        case [typer, function] if is_jitable(typer):
            return DeviceCode(function)
    return owner


def is_jitable(typer: Any) -> bool:
    """Whether `register_jitable` made this typer, which only hands its function to Numba."""
    return typer.__qualname__.startswith("register_jitable.") and is_trusted(home_of(typer))
