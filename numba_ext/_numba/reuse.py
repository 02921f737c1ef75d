"""Recording what device functions and overloads had read when Numba compiled them.

Numba compiles each once, and reuses the result after a global has changed. A key made from present
values alone would then file old code under new values.
"""

import functools
import sys
import weakref
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any, NamedTuple

from numba.cuda import dispatcher, target
from numba.cuda.typing import templates

from numba_ext._numba.authors import is_users

_RECORDS = "_numba_ext_records"
_CPU_TWIN = "_CUDATypingContext__dispatcher"


class Record(NamedTuple):
    label: str
    """The argument types."""
    subject: object
    digest: bytes | None
    """Of the subject at that time. None if it had none, or was compiled before we watched."""


_subroutines: dict[CodeType, list[Record]] = {}
_memos: "weakref.WeakKeyDictionary[Any, bytes | None]" = weakref.WeakKeyDictionary()


def watch(fingerprint: Callable[[object], bytes | None]) -> None:
    """From now on. Nothing that Numba does is changed."""

    def after(owner: type, name: str, action: Callable[..., None]) -> None:
        method = getattr(owner, name)

        @functools.wraps(method)
        def method_then_action(self: Any, *args: Any, **kwargs: Any) -> Any:
            result = method(self, *args, **kwargs)
            action(self, *args, **kwargs)
            return result

        setattr(owner, name, method_then_action)

    def note(owner: Any, key: Any) -> None:
        if _RECORDS not in vars(owner):
            setattr(owner, _RECORDS, {})
        getattr(owner, _RECORDS)[key] = fingerprint(_subject(owner))

    def typed(template: Any, key: Any) -> None:
        owner = type(template)
        if is_users(_typer(owner)) and _is_compiled(owner, key) and key not in _records(owner):
            note(owner, key)

    def subroutine(context: Any, builder: Any, impl: Any, sig: Any, *_: Any, **__: Any) -> None:
        if is_users(impl):
            record = Record(str(sig), impl, fingerprint(impl))
            _subroutines.setdefault(impl.__code__, []).append(record)

    compile_device = dispatcher.CUDADispatcher.compile_device

    @functools.wraps(compile_device)
    def compile_and_note(self: Any, args: Any, return_type: Any = None) -> Any:
        is_new = args not in self.overloads
        result = compile_device(self, args, return_type)
        if is_new and is_users(self.py_func):
            note(self, args)
        return result

    dispatcher.CUDADispatcher.compile_device = compile_and_note
    after(target.CUDATargetContext, "_compile_subroutine_no_cache", subroutine)
    for module in filter(None, (templates, sys.modules.get("numba.core.typing.templates"))):
        after(module._OverloadFunctionTemplate, "_build_impl", lambda t, key, *_: typed(t, key))
        after(
            module._IntrinsicTemplate,
            "generic",
            lambda t, args, kws: typed(t, (t.context, args, tuple(kws.items()))),
        )


def note_memo(memo: Any, fingerprint: Callable[[object], bytes | None]) -> None:
    """What `functools.cache` holds may be as old as the first compile that reached it."""
    if memo not in _memos:
        _memos[memo] = None  # It may reach itself.
        _memos[memo] = fingerprint(memo.__wrapped__)


def records_of(value: Any) -> Iterator[Record]:
    """For a dispatcher, an overload's or intrinsic's template, a memo or a function's code."""
    if isinstance(value, CodeType):
        yield from _subroutines.get(value, ())
    elif isinstance(value, functools._lru_cache_wrapper) and value in _memos:
        yield Record("memo", value.__wrapped__, _memos[value])
    elif isinstance(value, dispatcher.CUDADispatcher) and is_users(value.py_func):
        for args, result in value.overloads.items():
            if not isinstance(result, dispatcher._Kernel):
                yield Record(str(args), _subject(value), _records(value).get(args))
    elif isinstance(value, type) and "_impl_cache" in vars(value) and is_users(_typer(value)):
        for key in filter(functools.partial(_is_compiled, value), vars(value)["_impl_cache"]):
            yield Record(str(key[1:3]), value, _records(value).get(key))
    elif hasattr(type(value), "typeof_pyval") and _CPU_TWIN in getattr(value, "__dict__", ()):
        yield from records_of(getattr(value, _CPU_TWIN))


def _records(owner: Any) -> dict[Any, bytes | None]:
    return vars(owner).get(_RECORDS, {})


def _subject(owner: Any) -> object:
    if isinstance(owner, type):
        return owner
    # Not the dispatcher, whose list of signatures is about to grow.
    return owner.py_func, tuple(map(Linked, owner.targetoptions.get("link") or ()))


def _typer(template: Any) -> Any:
    return getattr(template, "_overload_func", None) or getattr(template, "_definition_func", None)


def _is_compiled(template: Any, key: Any) -> bool:
    """For the GPU. An overload that declined has left no code."""
    outcome = template._impl_cache.get(key)
    is_declined = outcome is None or (isinstance(outcome, tuple) and outcome[0] is None)
    return not is_declined and isinstance(key[0], target.CUDATypingContext)


class Linked(NamedTuple):
    """Marks an item of ``link=``, where a str is a path."""

    item: object
