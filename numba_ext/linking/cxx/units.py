"""Compiling a source together with the calls that are made into it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from numba_ext._binary.pieces import Piece
from numba_ext._binary.symbol_tables import symbols_of
from numba_ext._binary.symbols import Symbols
from numba_ext._errors import LinkError
from numba_ext._numba.api import Type
from numba_ext._toolchain.dumps import Dump
from numba_ext._toolchain.targets import Target
from numba_ext.linking.abi.calls import C_SYMBOL, Call, not_a_function
from numba_ext.linking.content import Content
from numba_ext.linking.cxx import _bridge, _mismatches, source_search
from numba_ext.linking.cxx.nvrtc import CompilerFailure, compile_source, outside_headers_of
from numba_ext.linking.nvidia_headers import missing_libraries

_UNITS_KEPT = 16
_MAX_SHARED_CALLS = 32


class CallError(LinkError):
    """An error in one call into a source that is itself sound."""


@dataclass(eq=False)
class Unit:
    """A source, compiled for one target with the wrappers of some calls."""

    content: Content
    target: Target
    text: bytes
    piece: Piece
    answers: dict[str, _bridge.Answer | None]
    """The compiler's answer about each call, by its wrapper's symbol.

    None if C++ does not know the name, which may still be a symbol.
    """
    outside: object
    """The headers that it read and that its library does not hold."""

    def unchecked(self, calls: Iterable[Call]) -> list[Call]:
        """Check the calls that the compiler answered about, and return the others.

        Raises LinkError for a call that does not agree.
        """
        for call in calls:
            answer = self.answers[call.symbol]
            if answer and source_search.is_kernel(self.content, call.name):
                raise not_a_function(call.name, "kernel", self.content.name)
            if answer and answer.verdict != _bridge.AGREES:
                raise _mismatches.mismatch(call, answer, self.target)
            if answer and call.is_inferred and _result(call, answer) != call.returns:
                raise LinkError(
                    f"{call}, in {self.content.name}, does not return {call.returns} for "
                    f"{self.target.arch}, as it did when the kernel was typed. Give a signature."
                )
        return [call for call in calls if self.answers[call.symbol] is None]

    def as_ptx(self, dump: Dump) -> Piece:
        name, settings = self.content.name, self.content.settings
        try:
            return compile_source(name, self.text, settings, self.target, dump, as_ptx=True).piece
        except CompilerFailure as failure:
            raise _does_not_compile(self.content, str(failure)) from None


def unit_for(content: Content, calls: Iterable[Call], target: Target, dump: Dump) -> Unit:
    wanted = {call.symbol: call for call in calls}
    for unit in [] if dump else content.units:
        # The wrapper of another kernel's call could need symbols that this link lacks, but the
        # linker drops it first.
        serves = unit.target == target and wanted.keys() <= unit.answers.keys()
        if serves and unit.outside == outside_headers_of(content.name, unit.text, content.settings):
            return unit
    unit = _compile(content, [wanted[symbol] for symbol in sorted(wanted)], target, dump, {})
    content.units[:] = [unit, *content.units[: _UNITS_KEPT - 1]]
    return unit


def shared_unit_for(content: Content, calls: Sequence[Call], target: Target, dump: Dump) -> Unit:
    """Return a unit for `calls` that, if it can, serves the source's other declared calls too.

    Headers such as CUB's take seconds to compile.
    """
    others = [call for call in content.declared if call not in calls]
    is_slow = b"include" in content.data
    if calls and is_slow and 0 < len(others) <= _MAX_SHARED_CALLS and not dump:
        try:
            return unit_for(content, [*calls, *others], target, dump)
        except LinkError:
            # A wrong declaration is an error only in a kernel that calls it.
            content.declared[:] = [call for call in content.declared if call not in others]
    return unit_for(content, calls, target, dump)


def infer(call: Call, target: Target) -> Type:
    """Compile a call, and return its result's type. The unit is kept, and often serves the link."""
    unit = unit_for(call._content, [call], target, Dump(call.name, target.arch))
    answer = unit.answers[call.symbol]
    assert answer
    if answer.verdict != _bridge.AGREES:
        try:
            unit.unchecked([call])
        except LinkError as error:
            raise CallError(*error.args) from None
    return _result(call, answer)


def _result(call: Call, answer: _bridge.Answer) -> Type:
    try:
        return answer.described_type()
    except TypeError as error:
        real = answer.prototype(call.name) or call
        raise CallError(f"{real}, in {call._content.name}: {error}. Give a signature.") from None


def _compile(
    content: Content, calls: Sequence[Call], target: Target, dump: Dump, names: Mapping[str, str]
) -> Unit:
    if calls and any(re.fullmatch(r"--?std=c\+\+(03|11|14)", x) for x in content.settings.flags):
        if not all(map(_may_be_symbol, calls)):
            raise LinkError(
                f'{content.name}: before C++17, only extern "C" functions can be called'
            )
        return _without(calls, content, calls, target, dump)
    text = content.data + (_bridge.trailer(calls, names).encode() if calls else b"")
    reports = {call.symbol: _bridge.report_expression(call) for call in calls}
    try:
        piece, symbols, outside = compile_source(
            content.name, text, content.settings, target, dump, expressions=[*reports.values()]
        )
    except CompilerFailure as failure:
        log = str(failure)
    else:
        answers = {name: _bridge.Answer.read(symbols[each]) for name, each in reports.items()}
        return Unit(content, target, text, piece, dict(answers), outside)
    if not calls:
        raise _does_not_compile(content, log)
    plain = unit_for(content, [], target, dump)
    unknown = [x for x in calls if _may_be_symbol(x) and f'"{x.name}" is undefined' in log]
    # An extern "C" symbol can be in a namespace.
    exported = (call.name for call in unknown if call.name in symbols_of(plain.piece))
    if not names and (whole := {name: source_search.qualified(content, name) for name in exported}):
        return _compile(content, calls, target, dump, whole)
    if unknown:
        return _without(unknown, content, calls, target, dump)
    raise _bad_call(next((call for call in calls if call.symbol in log), calls[0]), target, log)


def _does_not_compile(content: Content, log: str) -> LinkError:
    causes = *missing_libraries(log), *content.doubts
    return LinkError("\n".join([f"{content.name} does not compile:", log, *causes]))


def _may_be_symbol(call: Call) -> bool:
    """Whether a call can go by symbol if C++ does not know its name.

    The symbol may be mangled, or defined by another input.
    """
    return not call.is_inferred and bool(C_SYMBOL.fullmatch(call.name))


def _without(
    skipped: Sequence[Call], content: Content, calls: Sequence[Call], target: Target, dump: Dump
) -> Unit:
    unit = unit_for(content, [call for call in calls if call not in skipped], target, dump)
    return replace(unit, answers={**unit.answers, **{call.symbol: None for call in skipped}})


def _bad_call(call: Call, target: Target, log: str) -> LinkError:
    """Return the error for a call whose wrapper does not compile.

    It keeps the compiler's first error, without its quotations of our own code.
    """
    content = call._content
    first = re.search(r"^(.*?)\(\d+\): (?:catastrophic )?error(.*)", log, re.MULTILINE)
    reason = log if not first else f"error{first[2]}" if _is_ours(first[1]) else first[0]
    lines = [f"{call} cannot be called in {content.name}:", reason]
    if re.search("is undefined|has no member|must be a class or namespace", reason):
        lines += source_search.hints(content, call.name)
    else:
        lines.append(f"  defined: {_mismatches.definitions(content, call.name, target)}")
    return (CallError if call.is_inferred else LinkError)("\n".join(lines))


def _is_ours(file: str) -> bool:
    return bool(re.search("<__nx_|<numba_ext>|__nv_name_map", file))


def kept_apart(units: Sequence[Unit], dump: Dump) -> list[Piece]:
    """The code of each unit, with no template or inline function that two define differently.

    The linker would silently use one definition for both, as happens to a source that is compiled
    twice with different macros. The later unit gets private copies instead, at the cost of LTO.
    """
    if len(units) < 2:
        return [unit.piece for unit in units]
    pieces = []
    shared: Symbols = {}
    for unit in units:
        weak = {name: x for name, x in symbols_of(unit.piece).items() if x.binding == "weak"}
        differing = {x for x in weak.keys() & shared.keys() if weak[x].body != shared[x].body}
        if not differing:
            shared.update(weak)
            pieces.append(unit.piece)
            continue
        private = unit.as_ptx(dump).ptx.with_private(differing)
        pieces.append(Piece.of(unit.content.name, "ptx", unit.target.arch, bytes(private)))
    return pieces
