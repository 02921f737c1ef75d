"""The attributes that code may take from objects that do not count whole.

Nothing tells which object an attribute is taken from, so each name counts for every such object.
"""

from collections.abc import Iterator, Set
from types import ModuleType
from typing import Any

from numba_ext._numba.api import types
from numba_ext._toolchain import user_code
from numba_ext._toolchain.inert import has_attribute, is_a, namespace_of, own_attributes
from numba_ext._toolchain.store import Uncacheable
from numba_ext.compiler.cache import _covered
from numba_ext.compiler.cache._ingredients import (
    Named,
    OnHost,
    is_trusted_module,
    methods_for_users,
)
from numba_ext.compiler.cache._numba_objects import is_derived


def taken_from(
    value: Any, names: Set[str], on_host: Set[str], has_extensions: bool
) -> Iterator[Named]:
    """Yield each attribute that `value` stores under one of `names`, unless its content has it.

    Host code takes those in `on_host`. Raises Uncacheable for one that `value` computes, unless
    that is known to be covered. An extension may hand a class to anything, so all methods count.
    """
    if is_a(value, ModuleType):
        stored = namespace_of(value) if is_trusted_module(value) else {}
        for name in sorted(names & stored.keys()):
            yield Named((name, OnHost((stored[name],)) if name in on_host else stored[name]))
        return
    if is_a(value, type):
        methods = methods_for_users(value).items()
        yield from (Named((x, OnHost((y,)))) for x, y in methods if has_extensions or x in on_host)
    elif is_a(value, types.Type) and user_code.has_trusted_class(value):
        stored = own_attributes(value)
        # Its name only spells its key, and may do so with an address.
        for name in sorted(on_host & stored.keys() - {"name"}):
            if not is_derived(type(value), name):
                yield Named((name, stored[name]))
    kind = value if is_a(value, type) else type(value)
    is_trusted = user_code.is_trusted(user_code.label_of(kind, "__module__"))
    covered = _covered.computed_attributes(kind) if is_trusted else None
    if covered is None:
        return
    stored = own_attributes(value)
    for name in sorted(on_host):
        if name in stored:
            yield Named((name, OnHost((stored[name],))))
        elif name not in covered and not name.startswith("__") and has_attribute(value, name):
            raise Uncacheable(f"may be asked for .{name}, which the key does not cover")
