"""What `Library.declare` returns: a function that kernels can call."""

import functools
import inspect
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from numba_ext._device import fixed_calls, intrinsics
from numba_ext._device.emitter import Emitter
from numba_ext._errors import LinkError
from numba_ext._numba.api import IN_SIMULATOR, Type, TypingError, Value, types
from numba_ext._numba.callables import NotWithTheseTypes, positional_parameters
from numba_ext.linking.abi import c_types
from numba_ext.linking.abi.calls import C_SYMBOL, Call
from numba_ext.linking.content import Linkable

_QUALIFIED_NAME = re.compile(r" *(:: *)?(?!\d)[\w$]+( *:: *(?!\d)[\w$]+)* *")
_NAME_LETTERS = re.compile(r"(?:[\w$ :<>,*&|+\-%()\[\].]|/(?![/*])|'\w')*")


def _check_name(name: object, is_source: bool) -> None:
    """Raise unless `name` is a C symbol or, for source, a C++ name.

    It is written into C++ and LLVM IR, and must be nothing more than a name.
    """
    if not isinstance(name, str):
        raise TypeError(f"a function's name must be a str, got {name!r}")
    if C_SYMBOL.fullmatch(name):
        return
    if not is_source:
        raise LinkError(
            f"{name!r} is not a C symbol. Compiled code is called by its symbols, mangled or "
            'extern "C"; `numba-ext inspect` lists them.'
        )
    from numba_ext._binary.demangling import without_template_arguments

    is_balanced = name.count("(") == name.count(")") and name.count("[") == name.count("]")
    is_name = _QUALIFIED_NAME.fullmatch(without_template_arguments(name.replace("<<", "*")))
    if not (is_name and is_balanced and _NAME_LETTERS.fullmatch(name)):
        raise LinkError(f"{name!r} is not a C symbol, or a C++ name such as 'ns::name<4>'")


def _as_parameter(given: Type) -> Type:
    """The parameter that an argument stands for, when there is no signature."""
    given = getattr(given, "record", None) or types.unliteral(given)
    if isinstance(given, types.Array):
        pointer = types.CPointer(given.dtype)
        return pointer if given.mutable else types.Array(given.dtype, 1, "C", readonly=True)
    if isinstance(given, types.BaseTuple):
        return types.Tuple([_as_parameter(item) for item in given])
    return given


class Declaration:
    """One function of a library. With no signature, each set of argument types has its `Call`."""

    def __init__(
        self, library: Linkable, name: str, signature: Any, simulate: Callable[..., Any] | None
    ) -> None:
        content = library._content
        _check_name(name, content.kind == "c++")
        if simulate is not None and not callable(simulate):
            raise TypeError(f"{name}: simulate must be callable, got {simulate!r}")
        self._library, self._name, self._simulate = library, name, simulate
        self._declared: Call | None = None
        self._inferred: dict[tuple[Call, str], Call | LinkError] = {}
        if signature is not None or content.kind != "c++":
            arguments, returns = fixed_calls.parse_prototype(name, signature)
            self._declared = self._call(arguments, returns)
            if self._declared not in content.declared:
                content.declared.append(self._declared)

    def _call(self, arguments: tuple[Type, ...], returns: Type) -> Call:
        try:
            if types.void in arguments:
                raise TypeError("None cannot cross to C, except for a pointer in a signature.")
            for each in (*arguments, returns):
                c_types.c_type(each)
        except TypeError as error:
            raise TypeError(f"{self._name}: {error}") from None
        return Call(self._library._content, self._name, arguments, returns)

    @functools.cached_property
    def _numba_type_(self) -> Type:
        declared = self._declared
        parameters: inspect.Signature | None = None
        if declared:
            parameters = positional_parameters(len(declared.arguments))
        return intrinsics.callable_type(self, self._name, parameters, self._type_call)

    def _type_call(self, *given: Type) -> tuple[Type, intrinsics.Generator]:
        # Importing this registers a type with numba-cuda, which the simulator cannot do.
        from numba_ext.linking.abi import marshal

        wanted = self._declared.arguments if self._declared else tuple(map(_as_parameter, given))
        fixed_calls.check_arguments(given, wanted)
        copies = tuple(
            index
            for index, (have, want) in enumerate(zip(given, wanted, strict=True))
            if isinstance(have, marshal.RecordValue) and isinstance(want, types.Record)
        )
        call = (
            replace(self._declared, copies=copies)
            if self._declared
            else self._infer(wanted, copies)
        )

        def generate(emit: Emitter, *values: Value) -> Value:
            return marshal.emit_call(emit, call, values, given)

        return marshal.value_type(call.returns), generate

    def _infer(self, arguments: tuple[Type, ...], copies: tuple[int, ...]) -> Call:
        from numba_ext.linking import inference
        from numba_ext.linking.cxx import units

        try:
            call = replace(self._call(arguments, types.void), is_inferred=True, copies=copies)
        except TypeError as error:
            raise TypingError(str(error).removeprefix(f"{self._name}: ")) from None
        target, refusals = inference.target_and_refusals()
        key = call, target.arch
        if key not in self._inferred:
            try:
                self._inferred[key] = replace(call, returns=units.infer(call, target))
            except units.CallError as error:
                self._inferred[key] = error.with_traceback(None)
        outcome = self._inferred[key]
        if isinstance(outcome, LinkError):
            refusals.append(outcome)
            raise NotWithTheseTypes(str(outcome))
        return outcome

    def __call__(self, *arguments: Any) -> Any:
        if not IN_SIMULATOR:
            raise TypeError(f"{self._name} is device code; call it from a kernel")
        if self._simulate is None:
            raise LinkError(f"the simulator cannot run {self._name}; declare it with simulate=")
        if self._declared is None:
            return self._simulate(*arguments)
        wanted, returns = self._declared.arguments, self._declared.returns
        return fixed_calls.simulate(self._name, self._simulate, arguments, wanted, returns)

    def __repr__(self) -> str:
        return f"<{self._declared or self._name} of {self._library!r}>"

    def _ingredients(self) -> tuple[object, ...]:
        """Return what stands for this declaration in the cache's key."""
        declared = self._declared
        return self._library, self._name, declared and (declared.arguments, declared.returns)

    def __reduce__(self) -> tuple[Any, ...]:
        signature = self._declared and self._declared.returns(*self._declared.arguments)
        return _load_v1, (self._library, self._name, signature, self._simulate)


def _load_v1(
    library: Linkable, name: str, signature: Any, simulate: Callable[..., Any] | None
) -> Declaration:
    """Rebuild a pickled declaration.

    Stored pickles name this function: keep its place and its parameters.
    """
    return Declaration(library, name, signature, simulate)
