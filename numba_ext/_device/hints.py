"""Calls that the optimiser reads. Where it does not run, they are inlined and leave nothing."""

from collections.abc import Callable

from llvmlite import ir

from numba_ext._device.emitter import Emitter
from numba_ext._device.values import BIT, LONG, WORD
from numba_ext._numba.api import Value

KNOWN_MULTIPLE, PICKED = "numba_ext_is_known_multiple", "numba_ext_picked"


def is_known_multiple(emit: Emitter, word: Value, power_of_two: int) -> Value:
    """Return a constant: false, unless the optimiser proves from a launch's checks that it is."""
    return _call(emit, KNOWN_MULTIPLE, BIT, lambda *_: BIT(0), word, WORD(power_of_two))


def as_picked(emit: Emitter, picked: Value, offered: Value) -> Value:
    """Return `picked`, which is some lane's `offered`. An index may then stay in 32 bits."""
    if picked.type != LONG:
        return picked
    return _call(emit, PICKED, LONG, lambda first, _: first, picked, offered)


def _call(
    emit: Emitter, name: str, returns: ir.Type, answer: Callable[..., Value], *arguments: Value
) -> Value:
    function = emit.declare(name, returns, (each.type for each in arguments))
    if not function.blocks:
        function.linkage = "internal"
        function.attributes.add("alwaysinline")
        ir.IRBuilder(function.append_basic_block()).ret(answer(*function.args))
    return emit.builder.call(function, arguments)
