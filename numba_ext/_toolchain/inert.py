"""Looking at any object without running its code.

`isinstance`, `getattr` and `vars` all can: a class may hook them, and so may a class's class. Even
`inspect.getattr_static` compares classes with `==`, from Python 3.12 on.
"""

import abc
import contextlib
import types
from typing import Any, get_args

_FIELDS = (types.MemberDescriptorType, types.GetSetDescriptorType)
_ABSENT = object()
_OF_CLASSES, _MODULE_DICT = vars(type), vars(types.ModuleType)["__dict__"]


def is_a(value: object, kinds: Any) -> bool:
    """Whether the class of `value` derives from `kinds`: a class, or a tuple or union of them."""
    kind = type(value)
    # An abstract base would ask all its subclasses, and call the hash of this one's metaclass.
    if isinstance(kinds, type):
        return type.__subclasscheck__(kinds, kind)
    if type(kind) is type or type(kind) is abc.ABCMeta:
        return issubclass(kind, kinds)
    bases = kinds if type(kinds) is tuple else get_args(kinds)
    return any(type.__subclasscheck__(base, kind) for base in bases)


def plain_class(value: object) -> type | None:
    """Return the class of `value`, or None if a metaclass could hook comparisons with it."""
    kind = type(value)
    return kind if type(kind) is type else None


def of_class(kind: type, name: str) -> Any:
    """Return an attribute that every class has, such as ``__mro__``, bypassing its metaclass."""
    return _OF_CLASSES[name].__get__(kind)


def namespace_of(module: types.ModuleType) -> dict[str, Any]:
    return _MODULE_DICT.__get__(module)


def has_attribute(value: object, name: str) -> bool:
    return name in own_attributes(value) or _inherited(value, name) is not _ABSENT


def stored_attribute(value: object, name: str) -> Any:
    """Return an attribute as it is stored, so a property is not called. None if there is none."""
    found = _inherited(value, name)
    if plain_class(found) not in _FIELDS or is_a(value, type):
        return own_attributes(value).get(name, None if found is _ABSENT else found)
    try:
        return found.__get__(value)
    except (AttributeError, TypeError):
        return None


def _inherited(value: Any, name: str) -> Any:
    """Return an attribute from the class of `value`, or first from its bases if it is a class."""
    for kind in (value, type(value)) if is_a(value, type) else (type(value),):
        for base in of_class(kind, "__mro__"):
            if name in (members := of_class(base, "__dict__")):
                return members[name]
    return _ABSENT


def own_attributes(value: object) -> dict[str, Any]:
    """Return the ``__dict__`` of an instance, or an empty one."""
    field = _inherited(value, "__dict__")
    if plain_class(field) not in _FIELDS or is_a(value, type):
        return {}
    attributes = field.__get__(value)
    return attributes if type(attributes) is dict else dict(dict.items(attributes))


def fields_of(value: object) -> list[tuple[str, Any]]:
    """Return the name and value of each slot that is filled, ``__dict__`` among them."""
    fields = []
    for base in of_class(type(value), "__mro__"):
        for name, field in of_class(base, "__dict__").items():
            is_slot = type(field) is types.MemberDescriptorType and name != "__weakref__"
            if is_slot or (name == "__dict__" and plain_class(field) in _FIELDS):
                with contextlib.suppress(AttributeError):
                    fields.append((name, field.__get__(value)))
    return fields
