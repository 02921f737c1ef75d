"""A site: one traced launch, as text that says which kernel it is and where each argument lies.

The text is JSON: the kernel's name, and a form for each parameter. Saved programs hold it.

| Form | Argument |
|---|---|
| `["read", n]`, `["write", n]` | Item `n` of the operator's `reads` or `writes` |
| `["integer", n, dtype]`, `["real", n, dtype]` | Likewise; with a dtype, as a NumPy scalar |
| `["complex", n, dtype]` | Items `n` and `n + 1` of its `reals` |
| `["tuple", class, forms]` | A tuple; with a class, a named one |
| `["object", name]` | A member of an enum; with no name, None |
| `["default", name]` | That parameter's default |
| `["constant", value]` | A constant that is an integer, a bool or a string |
| `["float", text, dtype]` | One that is a float, in hexadecimal; with a dtype, as a NumPy scalar |
| `["dtype", name]` | One that is a dtype |
"""

import enum
import itertools
import json
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numba_ext._abi import items_of
from numba_ext._errors import LaunchError
from numba_ext._numba.api import Type, types
from numba_ext._numba.constant_type import ConstantType, dtype_name, is_float
from numba_ext._numba.constant_values import dtype_named
from numba_ext._numba.type_kinds import is_address
from numba_ext.interop.pytorch._descriptions import (
    Description,
    describe,
    describe_constant,
    kernel_described,
)
from numba_ext.interop.pytorch._names import is_of_this_process, name_of, named

ROLES = "read", "write", "integer", "real"
"""The operator has a list of operands for each. It could not be saved with numbers of two types."""

Form = list[Any]
_Picker = Callable[[Sequence[Any]], Any]
_sites: dict[str, "Site"] = {}


def padded(role: str, operands: list[Any]) -> list[Any]:
    """Return one of the operator's lists. PyTorch cannot save an empty list of numbers."""
    return operands if operands or role in ("read", "write") else [0]


def _roles_of(kind: str) -> list[str]:
    return ["real", "real"] if kind == "complex" else [kind]


def text_of(
    dispatcher: Any, described: Sequence[Description], may_be_saved: bool
) -> tuple[str, list[str]]:
    """Compile the kernel, and return its site and the role of each operand.

    Raises what a launch would, or TypeError for one that a graph cannot hold.
    """
    kernel = kernel_described(dispatcher, described)
    _require_no_hidden_memory(kernel)
    numbers, roles = itertools.count(), list[str]()

    def form_of(description: Description) -> Form:
        kind, detail, *rest = description
        if kind == "tuple":
            name = name_of(detail, may_be_saved) if hasattr(detail, "_make") else None
            return [kind, name, list(map(form_of, *rest))]
        is_written = next(numbers) in kernel.first_build.writes.possible
        if kind == "object":
            return [kind, None if detail is None else name_of(detail, may_be_saved)]
        if kind == "default":
            return [kind, detail]
        if kind == "tensor":
            kind = "write" if is_written else "read"
        place = roles.count(_roles_of(kind)[0])
        roles.extend(_roles_of(kind))
        return [kind, place] if rest else [kind, place, detail]

    forms = []
    for description, numba_type in zip(described, kernel.argtypes, strict=True):
        if isinstance(numba_type, ConstantType):
            next(numbers)
            forms.append(_form_of_constant(numba_type.value, may_be_saved))
        else:
            forms.append(form_of(description))
    if "write" not in roles:
        raise TypeError(f"{kernel.name} writes to no tensor, so a graph would drop it")
    name = name_of(dispatcher, may_be_saved)
    return json.dumps({"version": 1, "kernel": name, "arguments": forms}), roles


def _form_of_constant(value: Any, may_be_saved: bool) -> Form:
    if isinstance(value, enum.Enum):
        return ["object", name_of(value, may_be_saved)]
    if isinstance(value, tuple):
        name = name_of(type(value), may_be_saved) if hasattr(value, "_make") else None
        return ["tuple", name, [_form_of_constant(item, may_be_saved) for item in value]]
    if is_float(value):
        return ["float", float(value).hex(), None if type(value) is float else value.dtype.name]
    return ["dtype", name] if (name := dtype_name(value)) else ["constant", value]


def _require_no_hidden_memory(kernel: Any) -> None:
    """Raise TypeError if the kernel reaches memory that the graph would not order it with."""
    if cause := kernel.first_build.lowered.why_not_portable:
        raise TypeError(f"{kernel.name}: {cause}")
    for item in items_of(kernel.argtypes):
        if is_address(item.type):
            name = kernel.parameters[item.parameter].name
            raise TypeError(f"{kernel.name}: '{name}' is a pointer, whose tensor is not known")


class Site:
    """A site's text, read once, and ready to launch on the operator's operands."""

    def __init__(self, text: str) -> None:
        stored = json.loads(text)
        self._name, self._dispatcher = stored["kernel"], named(stored["kernel"])
        self._is_from_a_file = not is_of_this_process(self._name)
        forms = stored["arguments"]
        roles = [role for kind, *_ in _leaves(forms) for role in _roles_of(kind)]
        # The kernel takes a constant as one item, even if it is a tuple.
        pairs = zip(forms, self._dispatcher._parameters.are_constant, strict=False)
        self._kinds = [kind for kind, *_ in _leaves([["constant"] if c else x for x, c in pairs])]
        counts = [len(padded(role, [0] * roles.count(role))) for role in ROLES]
        self._starts = dict(zip(ROLES, itertools.accumulate(counts, initial=0), strict=False))
        self._pick_all = self._picker_of_tuple(forms)
        self._checked_count: int | None = None
        """The dispatcher's count of builds when `_check_writes` last passed."""

    def is_outdated(self) -> bool:
        """Whether it is from a saved program, and the kernel's name now means another kernel."""
        return self._is_from_a_file and named(self._name) is not self._dispatcher

    def launch(self, sizes: Sequence[int], operands: Sequence[Any]) -> None:
        """`sizes` are those of `forall`, or a grid and a block of three each; then shared bytes."""
        dispatcher, values = self._dispatcher, self._pick_all(operands)
        if self._checked_count != dispatcher._build_count:
            self._check_writes(values)
        if len(sizes) == 3:
            configured = dispatcher.forall(sizes[0], sizes[1], 0, sizes[2])
        else:
            x, y, z, width, height, depth, shared = sizes
            configured = dispatcher[(x, y, z), (width, height, depth), 0, shared]
        if dispatcher._parameters.are_positional:
            configured(*values)
        else:
            bound = dispatcher._parameters.as_call(values)
            configured(*bound.args, **bound.kwargs)
        if self._checked_count != dispatcher._build_count:
            self._check_writes(values)

    def _check_writes(self, values: Sequence[Any]) -> None:
        """Raise LaunchError if the kernel may write to a tensor that the graph takes as only read.

        It may have been edited or recompiled since the trace, or built for another layout.
        """
        dispatcher = self._dispatcher
        pairs = zip(values, dispatcher._parameters.are_constant, strict=True)
        described = [describe_constant(x) if is_fixed else describe(x, []) for x, is_fixed in pairs]
        wanted = _without_layouts(kernel_described(dispatcher, described))
        alike = (x for x in dispatcher._kernels.values() if _without_layouts(x) == wanted)
        for kernel in alike:
            for number in kernel.first_build.writes.possible:
                if self._kinds[number] == "read":
                    name = kernel.parameters[items_of(kernel.argtypes)[number].parameter].name
                    raise LaunchError(
                        f"{kernel.name} writes to '{name}', which it only read when this graph "
                        "was traced. Compile or export the graph again."
                    )
        self._checked_count = dispatcher._build_count

    def _picker_of_tuple(self, forms: list[Form]) -> _Picker:
        if len(forms) > 1 and all(map(_is_operand, forms)):
            return operator.itemgetter(*(self._starts[role] + n for role, n, *_ in forms))
        pickers = list(map(self._picker, forms))
        return lambda operands: tuple([pick(operands) for pick in pickers])

    def _picker(self, form: Form) -> _Picker:
        match form:
            case ["object" | "constant" | "float" | "dtype", *_]:
                value = _value_in(form)
                return lambda _: value
            case ["default", name]:
                default = self._dispatcher._parameters.default_of[name]
                return lambda _: default
            case ["tuple", kind, forms]:
                make, pick = named(kind)._make if kind else None, self._picker_of_tuple(forms)
            case ["complex", place, dtype]:
                at, scalar = self._starts["real"] + place, getattr(np, dtype)
                return lambda operands: scalar(complex(*operands[at : at + 2]))
            case _:
                pick = operator.itemgetter(self._starts[form[0]] + form[1])
                make = None if _is_operand(form) else np.dtype(form[2]).type
        return (lambda operands: make(pick(operands))) if make else pick


def _value_in(form: Form) -> Any:
    """Return the argument that a form holds by itself."""
    match form:
        case ["object", name]:
            return named(name) if name else None
        case ["float", text, dtype]:
            return (np.dtype(dtype).type if dtype else float)(float.fromhex(text))
        case ["dtype", name]:
            return dtype_named(name)
    return form[1]


def _without_layouts(kernel: Any) -> list[Type]:
    """Return the types that a kernel takes, less their layouts."""
    given = (item.type for item in items_of(kernel.argtypes))
    return [each.copy(layout="A") if isinstance(each, types.Array) else each for each in given]


def _is_operand(form: Form) -> bool:
    """Whether the argument is one of the operator's operands as it stands."""
    return form[0] in ("read", "write") or (form[0] in ROLES and form[2] is None)


def _leaves(forms: list[Form]) -> list[Form]:
    return [leaf for x in forms for leaf in (_leaves(x[2]) if x[0] == "tuple" else [x])]


def site_of(text: str) -> Site:
    site = _sites.get(text)
    if site is None or site.is_outdated():
        site = _sites[text] = Site(text)
    return site
