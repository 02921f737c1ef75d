"""Letting kernels use a host object's constants and methods. It has no value at run time."""

from collections.abc import Hashable, Mapping
from typing import Any

from numba.cuda import types
from numba.cuda.core.imputils import lower_constant, lower_getattr_generic
from numba.cuda.datamodel.models import OpaqueModel
from numba.cuda.descriptor import cuda_target
from numba.cuda.extending import register_model
from numba.cuda.typing.templates import AttributeTemplate, infer_getattr

from numba_ext._numba.api import Type, TypingError, Value


class ObjectType(types.Callable, types.Dummy):
    """The Numba type of a host object, whose `members` are integer literals and functions.

    The member called __call__ serves calls.
    """

    def __init__(self, name: str, identity: Hashable, members: Mapping[str, Type]) -> None:
        self._identity, self.members = identity, members
        super().__init__(name)

    @property
    def key(self) -> Hashable:
        return self._identity

    def get_call_type(self, context: Any, args: Any, kws: Any) -> Any:
        if "__call__" not in self.members:
            raise TypingError(f"{self} cannot be called; it has {', '.join(self.members)}")
        return self.members["__call__"].get_call_type(context, args, kws)

    def get_call_signatures(self) -> tuple[list[Any], bool]:
        return [], True

    def get_impl_key(self, sig: Any) -> Any:
        return self.members["__call__"].get_impl_key(sig)


register_model(ObjectType)(OpaqueModel)


@infer_getattr
class _Members(AttributeTemplate):
    key = ObjectType

    def generic_resolve(self, owner: ObjectType, name: str) -> Type:
        return owner.members.get(name)


@lower_constant(ObjectType)
def _constant(context: Any, builder: Any, owner: ObjectType, value: object) -> Value:
    return context.get_dummy_value()


@lower_getattr_generic(ObjectType)
def _member(context: Any, builder: Any, owner: ObjectType, value: Value, name: str) -> Value:
    member = owner.members[name]
    if isinstance(member, types.IntegerLiteral):
        return context.get_constant(member.literal_type, member.literal_value)
    return context.get_dummy_value()


# This module is first imported while a kernel is being typed, after Numba has read its registries.
cuda_target.typing_context.refresh()
cuda_target.target_context.refresh()
