"""Looking at any object without running its code.

`isinstance`, `getattr` and `vars` all can: a class may hook them, and so may a class's class.
"""

import contextlib
import inspect
import types
from typing import Any

_FIELDS = (types.MemberDescriptorType, types.GetSetDescriptorType)
_ABSENT = object()


def is_a(value: object, kinds: Any) -> bool:
    return issubclass(type(value), kinds)


def of_class(kind: type, name: str) -> Any:
    """Return an attribute that every class has, such as ``__mro__``, bypassing its metaclass."""
    return vars(type)[name].__get__(kind)


def namespace_of(module: types.ModuleType) -> dict[str, Any]:
    return vars(types.ModuleType)["__dict__"].__get__(module)


def has_attribute(value: object, name: str) -> bool:
    return inspect.getattr_static(value, name, _ABSENT) is not _ABSENT


def stored_attribute(value: object, name: str) -> Any:
    """Return an attribute as it is stored, so a property is not called. None if there is none."""
    found = inspect.getattr_static(value, name, None)
    if type(found) not in _FIELDS or is_a(value, type):
        return found
    try:
        return found.__get__(value)
    except (AttributeError, TypeError):
        return None


def fields_of(value: object) -> list[tuple[str, Any]]:
    """Return the name and value of each slot that is filled, ``__dict__`` among them."""
    fields = []
    for base in of_class(type(value), "__mro__"):
        for name, field in of_class(base, "__dict__").items():
            is_slot = type(field) is types.MemberDescriptorType and name != "__weakref__"
            if is_slot or (name == "__dict__" and type(field) in _FIELDS):
                with contextlib.suppress(AttributeError):
                    fields.append((name, field.__get__(value)))
    return fields
