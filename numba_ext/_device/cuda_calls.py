"""numba-cuda's own warp functions and barriers, for the types that only `warp` takes.

A call that numba-cuda can compile is left to it. Masks are int32, as its own are.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from numba_ext._device import shuffles, values, votes
from numba_ext._device.emitter import Emitter
from numba_ext._device.intrinsics import Generator
from numba_ext._device.values import WORD
from numba_ext._numba.api import Type, Value, types
from numba_ext._numba.missing_features import Call
from numba_ext._numba.type_kinds import is_real

Typed = tuple[Type, Generator] | None

_SHUFFLED_BY_NUMBA = (types.int32, types.int64, types.float32, types.float64)


def type_call(name: str, arguments: Sequence[Type]) -> Call | None:
    """Type a call of ``cuda.<name>``, or return None if numba-cuda has the last word on it."""
    plain = tuple(map(values.plain, arguments))
    if not (typed := _TYPERS[name](*plain)):
        return None
    result, generate = typed

    def lower(context: Any, builder: Any, *given: Value) -> Value:
        return generate(Emitter(context, builder), *given)

    return plain, result, lower


def _fills_a_word(numba_type: Type) -> bool:
    is_wide = isinstance(numba_type, types.Integer) and numba_type.bitwidth >= 32
    return is_wide or isinstance(numba_type, types.EnumMember)


def _is_inexact(numba_type: Type) -> bool:
    return is_real(numba_type) or isinstance(numba_type, types.Complex)


def _shuffle(shuffle: shuffles.Shuffle, mask: Type, value: Type, operand: Type) -> Typed:
    if value in _SHUFFLED_BY_NUMBA and _fills_a_word(mask) and _fills_a_word(operand):
        return None
    result, exchange = shuffle.typer(value, operand, mask, types.int32)

    def generate(emit: Emitter, lanes: Value, sent: Value, amount: Value) -> Value:
        # As for the other types, and in CUDA C++, only five bits count.
        return exchange(emit, sent, emit.builder.and_(amount, amount.type(31)), lanes, WORD(32))

    return result, generate


def _with_int32_mask(vote: votes.Vote, mask: Type, operand: Type) -> Typed:
    result, ask = vote.typer(operand, mask)

    def generate(emit: Emitter, lanes: Value, value: Value) -> Value:
        answer = ask(emit, value, lanes)
        return answer if result == types.boolean else emit.builder.trunc(answer, WORD)

    return result if result == types.boolean else types.int32, generate


def _vote(vote: votes.Vote, mask: Type, predicate: Type) -> Typed:
    if isinstance(mask, types.Integer) and (mask.bitwidth < 32 or _is_inexact(predicate)):
        return _with_int32_mask(vote, mask, predicate)
    return None


def _match_any(mask: Type, value: Type) -> Typed:
    return (
        None if values.children(value) is None else _with_int32_mask(votes.MATCH_ANY, mask, value)
    )


def _match_all(mask: Type, value: Type) -> Typed:
    if values.children(value) is None:
        return None
    _, match = votes.MATCH_ALL.typer(value, mask)
    _, ballot = votes.BALLOT.typer(types.boolean, mask)
    result = types.Tuple((types.int32, types.boolean))

    def generate(emit: Emitter, lanes: Value, key: Value) -> Value:
        agree = match(emit, key, lanes)
        matching = emit.builder.trunc(ballot(emit, agree, lanes), WORD)
        return emit.context.make_tuple(emit.builder, result, [matching, agree])

    return result, generate


def _barrier(reduction: str, predicate: Type) -> Typed:
    if not (predicate == types.boolean or _is_inexact(predicate)):
        return None

    def generate(emit: Emitter, value: Value) -> Value:
        word = emit.builder.zext(values.truth(emit, predicate, value), WORD)
        return emit.call(f"llvm.nvvm.barrier0.{reduction}", WORD, word)

    return types.int32, generate


_TYPERS: dict[str, Callable[..., Typed]] = {
    "shfl_sync": functools.partial(_shuffle, shuffles.INDEXED),
    "shfl_up_sync": functools.partial(_shuffle, shuffles.UP),
    "shfl_down_sync": functools.partial(_shuffle, shuffles.DOWN),
    "shfl_xor_sync": functools.partial(_shuffle, shuffles.XOR),
    "all_sync": functools.partial(_vote, votes.ALL),
    "any_sync": functools.partial(_vote, votes.ANY),
    "eq_sync": functools.partial(_vote, votes.EQ),
    "ballot_sync": functools.partial(_vote, votes.BALLOT),
    "match_any_sync": _match_any,
    "match_all_sync": _match_all,
    "syncthreads_and": functools.partial(_barrier, "and"),
    "syncthreads_or": functools.partial(_barrier, "or"),
    "syncthreads_count": functools.partial(_barrier, "popc"),
}
