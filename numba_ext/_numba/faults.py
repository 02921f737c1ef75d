"""Finding the instructions of numba-cuda's that give wrong numbers.

A callee's module serves plain kernels and ours, whichever compiled it. So nothing is changed here:
a pass corrects copies. Where a user could ask for the same instruction, it is noted as it is made.
"""

import functools
from collections.abc import Callable
from typing import Any

from numba import cuda
from numba.cuda import types

from numba_ext._numba.patches import Patch

ROUNDED_TO_INTEGER = "float16 becomes the nearest integer"
LOW_HALF_OF_LITERAL = "an integer constant becomes bfloat16 by losing the wrong half of a float32"
CONVERTED_KEY = "a match compares uint64 as float64, or float16 as float32"
TRUNCATED_PREDICATE = "a barrier tests only the low 32 bits of its predicate"
INEXACT_REMAINDER = "NVVM takes frem for x - floor(x / y) * y, with each step rounded"
DIGITS_TO_INT64 = "round(x, n) keeps the digits in an int64, which they may not fit"
DIGITS_FROM_INT64 = "the same, where it reads them"

Fault = tuple[str, Any]
"""One of the above, and the constant that it concerns, if any."""

_NOTES = "numba_ext_faults"
_ROUND_TO_DIGITS = "_ZN5numba4cuda8cudaimpl13round_to_impl"
_MATCHES = (cuda.match_any_sync, cuda.match_all_sync)
_BARRIERS = (cuda.syncthreads_and, cuda.syncthreads_count, cuda.syncthreads_or)


def watch() -> None:
    """Note the faults in every function that numba-cuda lowers from now on."""
    Patch.NOTE_CASTS.wrap(_noting_casts)
    Patch.NOTE_ARGUMENTS.wrap(_noting_arguments)


def faults_in(module: Any, is_fastmath: bool) -> dict[Any, Fault]:
    """Return the faulty instructions of an LLVM module."""
    found = dict(getattr(module, _NOTES, {}))
    for function in module.functions:
        rounds = function.name.startswith(_ROUND_TO_DIGITS)
        for instruction in (each for block in function.blocks for each in block.instructions):
            if instruction.opname == "frem" and not is_fastmath:
                found[instruction] = INEXACT_REMAINDER, None
            elif (
                rounds and instruction.opname == "sitofp" and _is_rounding(instruction.operands[0])
            ):
                found[instruction] = DIGITS_FROM_INT64, None
                found[instruction.operands[0]] = DIGITS_TO_INT64, None
    return found


def _is_rounding(value: Any) -> bool:
    return getattr(getattr(value, "callee", None), "name", None) == "__nv_llrint"


def _note(instruction: Any, kind: str, constant: int | None = None) -> None:
    vars(instruction.module).setdefault(_NOTES, {})[instruction] = kind, constant


def _noting_casts(cast: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(cast)
    def cast_and_note(context: Any, builder: Any, val: Any, fromty: Any, toty: Any) -> Any:
        result = cast(context, builder, val, fromty, toty)
        if fromty is types.float16 and isinstance(toty, types.Integer):
            _note(result, ROUNDED_TO_INTEGER)
        elif toty is types.bfloat16 and isinstance(fromty, types.IntegerLiteral):
            _note(result, LOW_HALF_OF_LITERAL, fromty.literal_value)
        return result

    return cast_and_note


def _noting_arguments(fold: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(fold)
    def fold_and_note(lowering: Any, function: Any, *call: Any) -> Any:
        key = getattr(function, "typing_key", None)
        if key not in _MATCHES and key not in _BARRIERS:
            return fold(lowering, function, *call)
        earlier = set(lowering.builder.block.instructions)
        values = fold(lowering, function, *call)
        last = values[-1]
        # An earlier conversion is the user's own.
        if last not in earlier and last in lowering.builder.block.instructions:
            if key in _BARRIERS and last.opname == "trunc":
                _note(last, TRUNCATED_PREDICATE)
            elif key in _MATCHES and _changes_a_key(last):
                _note(last, CONVERTED_KEY)
        return values

    return fold_and_note


def _changes_a_key(conversion: Any) -> bool:
    assembly = getattr(getattr(conversion, "callee", None), "asm", "")
    return conversion.opname == "uitofp" or assembly.startswith("cvt.f32.f16")
