"""A warp's votes and matches, on the device and in the simulator."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from numba_ext._device import values
from numba_ext._device.emitter import Emitter
from numba_ext._device.intrinsics import Generator, Typer, on_device
from numba_ext._device.simulator import lane_values, scheduler
from numba_ext._device.values import BIT, LONG, WORD
from numba_ext._numba.api import Type, TypingError, Value, types
from numba_ext._numba.type_kinds import is_real

_MASK_AND_FLAG = ir.LiteralStructType([WORD, BIT])
_ALL, _ANY, _EQ, _BALLOT = range(4)


def _vote(nvvm_mode: int) -> Typer:
    def typer(predicate: Type, mask: Type) -> tuple[Type, Generator]:
        number = types.unliteral(predicate)
        if not (isinstance(number, types.Boolean | types.Number) or is_real(number)):
            raise TypingError(f"'predicate' must be a number, got {number}")
        values.check_integer("mask", mask)

        def generate(emit: Emitter, value: Value, lanes: Value) -> Value:
            truth = values.truth(emit, number, value)
            members = values.low_word(emit, mask, lanes)
            answer = emit.call(
                "llvm.nvvm.vote.sync", _MASK_AND_FLAG, members, WORD(nvvm_mode), truth
            )
            if nvvm_mode == _BALLOT:
                return emit.builder.zext(emit.builder.extract_value(answer, 0), LONG)
            return emit.builder.extract_value(answer, 1)

        return types.int64 if nvvm_mode == _BALLOT else types.boolean, generate

    return typer


def _match(wants_all: bool) -> Typer:
    def typer(value: Type, mask: Type) -> tuple[Type, Generator]:
        compared = values.check_value("value", value)
        values.check_integer("mask", mask)

        def generate(emit: Emitter, key: Value, lanes: Value) -> Value:
            members = values.low_word(emit, mask, lanes)

            def match(word: Value) -> Value:
                if not wants_all:
                    return emit.call("llvm.nvvm.match.any.sync.i32", WORD, members, word)
                answer = emit.call("llvm.nvvm.match.all.sync.i32", _MASK_AND_FLAG, members, word)
                return emit.builder.extract_value(answer, 1)

            answers = [match(word) for word in values.to_words(emit, compared, key)]
            result = functools.reduce(emit.builder.and_, answers)
            return result if wants_all else emit.builder.zext(result, LONG)

        return types.boolean if wants_all else types.int64, generate

    return typer


def _poll(name: str, predicate: Any, mask: Any) -> dict[int, bool]:
    truth = lane_values.truth(name, predicate)
    return scheduler.meet_warp(name, lane_values.integer(name, "mask", mask), truth)


def _agreeing(name: str, value: Any, mask: Any) -> dict[int, bool]:
    present = lane_values.gather(name, mask, value)
    own = lane_values.bits(lane_values.unify(value, present.values()))
    keys = scheduler.meet_warp(name, int(mask), own)
    return {lane: key == own for lane, key in keys.items()}


def _as_mask(truths: dict[int, bool]) -> Any:
    # NumPy would refuse a large Python int beside an int32.
    return np.int64(sum(truth << lane for lane, truth in truths.items()))


def _is_unanimous(truths: dict[int, bool]) -> bool:
    return len(set(truths.values())) == 1


def _all(truths: dict[int, bool]) -> bool:
    return all(truths.values())


class Vote(NamedTuple):
    name: str
    typer: Typer
    gather: Callable[[str, Any, Any], dict[int, bool]]
    """Gives each lane's answer in the simulator, from the name, the caller's value and the mask."""
    decide: Callable[[dict[int, bool]], Any]

    def simulate(self, value: Any, mask: Any) -> Any:
        return self.decide(self.gather(self.name, value, mask))


ALL = Vote("warp.all", _vote(_ALL), _poll, _all)
ANY = Vote("warp.any", _vote(_ANY), _poll, lambda truths: any(truths.values()))
EQ = Vote("warp.eq", _vote(_EQ), _poll, _is_unanimous)
BALLOT = Vote("warp.ballot", _vote(_BALLOT), _poll, _as_mask)
MATCH_ANY = Vote("warp.match_any", _match(wants_all=False), _agreeing, _as_mask)
MATCH_ALL = Vote("warp.match_all", _match(wants_all=True), _agreeing, _all)


@on_device(BALLOT.typer, BALLOT.name)
def ballot(predicate: Any, mask: int) -> int:
    """For our own algorithms, which lie below the public functions."""
    return BALLOT.simulate(predicate, mask)
