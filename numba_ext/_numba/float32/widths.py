"""Types that hold Python's floats, and their narrow and wide forms."""

from collections.abc import Callable, Iterator
from typing import Any

from numba.cuda.datamodel.models import ComplexModel
from numba.cuda.extending import register_model

from numba_ext._numba.api import Type, types
from numba_ext._numba.float8 import FLOAT8_TYPES
from numba_ext._numba.weak_float import weak_float


class WeakComplex(types.Complex):
    def __init__(self) -> None:
        super().__init__("complex128", weak_float)
        self.name = "complex"


register_model(WeakComplex)(ComplexModel)
weak_complex = WeakComplex()

_NARROW = {weak_float: types.float32, weak_complex: types.complex64}
_WIDE = {weak_float: types.float64, weak_complex: types.complex128}
_WEAK = {strong: weak for weak, strong in _WIDE.items()}
_NARROW_NUMBERS = {*_NARROW.values(), types.float16, types.bfloat16, *FLOAT8_TYPES.values()}


def is_whole(numba_type: Type) -> bool:
    return isinstance(numba_type, types.Integer | types.Boolean)


def parts_of(*numba_types: Type) -> Iterator[Type]:
    """Yield the types that are within tuples, iterators, arrays and records, at any depth."""
    for each in numba_types:
        if isinstance(each, types.BaseTuple):
            yield from parts_of(*each)
        elif isinstance(each, types.Optional):
            yield from parts_of(each.type)
        elif isinstance(each, types.Pair):
            yield from parts_of(each.first_type)
        elif isinstance(each, types.IteratorType):
            yield from parts_of(each.yield_type)
        elif isinstance(each, types.Array):
            yield from parts_of(each.dtype)
        elif isinstance(each, types.Record):
            yield from parts_of(*(kind for _, kind in each.members))
        else:
            yield each


def has_weak(*numba_types: Type) -> bool:
    return any(each in _WIDE for each in parts_of(*numba_types))


def has_wide(*numba_types: Type) -> bool:
    """Whether there is a float64 or a complex128 that the user put there."""
    return any(each in _WEAK for each in parts_of(*numba_types))


def has_narrow(*numba_types: Type) -> bool:
    return any(each in _NARROW_NUMBERS for each in parts_of(*numba_types))


def items_mapped(numba_type: Type, change: Callable[[Type], Type]) -> Type:
    """Return the type with `change` applied to each item of its tuples, at any depth."""
    if isinstance(numba_type, types.BaseTuple):
        return tuple_of(numba_type, [items_mapped(each, change) for each in numba_type])
    if isinstance(numba_type, types.Optional):
        return types.Optional(items_mapped(numba_type.type, change))
    return change(numba_type)


def tuple_of(original: Type, items: list[Type]) -> Type:
    if items == list(original):
        return original
    return types.BaseTuple.from_types(items, getattr(original, "instance_class", None))


def narrow(numba_type: Type) -> Type:
    return items_mapped(numba_type, lambda each: _NARROW.get(each, each))


def wide(numba_type: Type) -> Type:
    return items_mapped(numba_type, lambda each: _WIDE.get(each, each))


def weakened(numba_type: Type) -> Type:
    return items_mapped(numba_type, lambda each: _WEAK.get(each, each))


def between(if_narrow: Type, if_wide: Type) -> Type | None:
    """Return the type that has these two forms, or None if there is none."""
    if isinstance(if_narrow, types.BaseTuple) and isinstance(if_wide, types.BaseTuple):
        items = list(map(between, if_narrow, if_wide))
        is_found = len(if_narrow) == len(if_wide) and None not in items
        return tuple_of(if_wide, items) if is_found else None
    if if_narrow == if_wide:
        return if_wide
    return weakened(if_wide) if narrow(weakened(if_wide)) == if_narrow else None


def needs_all_bits(given: Type, wanted: Type) -> bool:
    """Whether a Python float in `given` becomes anything but a narrow float in `wanted`."""
    if isinstance(given, types.BaseTuple) and isinstance(wanted, types.BaseTuple):
        return any(map(needs_all_bits, given, wanted))
    return has_weak(given) and (has_wide(wanted) or not has_narrow(wanted))


def of_value(value: Any, numba_type: Type) -> Type:
    """Return a constant's type, weak wherever it holds a float or a complex of Python's."""
    if isinstance(value, tuple) and isinstance(numba_type, types.BaseTuple):
        return tuple_of(numba_type, list(map(of_value, value, numba_type)))
    return weakened(numba_type) if type(value) in (float, complex) else numba_type
