"""Timing every combination of one call, and then the close ones again."""

import contextlib
import statistics
import sys
import threading
import time
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any, NamedTuple

from numba_ext._errors import is_past_limit
from numba_ext._tuning._stored import Outcomes
from numba_ext._tuning._trials import Trials

_FIRST_ROUNDS, _MOST_ROUNDS = 3, 31
_CLOSE = 1.15
"""Combinations within this factor of the best are timed further."""
_SECONDS_FOR_CLOSE_ONES, _SECONDS_BETWEEN_NEWS = 1.0, 2.0

# Two searches at once would spoil each other's times.
_lock = threading.RLock()


class Timed(NamedTuple):
    outcomes: Outcomes
    launched: set[CodeType | None]
    """The code of the kernels that were launched."""


class Untimed(NamedTuple):
    """The result of a first run that was the real call: it was captured, traced or idle."""

    result: Any


def search(title: str, actions: Sequence[Callable[[], Any]]) -> Timed | Untimed:
    """Time each of `actions`, which call the function with one combination each."""
    with _lock, contextlib.closing(Trials()) as trials:
        tell = _progress(title)
        skipped: dict[int, str] = {}
        times: dict[int, list[float]] = {}
        for number, action in enumerate(actions):
            tell(f"combination {number + 1} of {len(actions)}")
            try:
                result = trials.try_out(action)
            except Exception as error:
                # What it has put in a graph so far cannot be taken out.
                if trials.is_captured or not is_past_limit(error):
                    raise
                skipped[number] = " ".join(str(error).split())
                continue
            if trials.is_captured or not (trials.launched or _has_run_in_jax(result)):
                return Untimed(result)
            del result  # It may be large.
            times[number] = [trials.seconds(action) for _ in range(_FIRST_ROUNDS)]

        end = time.monotonic() + _SECONDS_FOR_CLOSE_ONES
        best = min(map(min, times.values()), default=0)
        close = [number for number in times if min(times[number]) <= _CLOSE * best]
        for _ in range(_FIRST_ROUNDS, _MOST_ROUNDS):
            if len(close) < 2 or time.monotonic() > end:
                break
            tell(f"the best {len(close)} again")
            for number in close:
                times[number].append(trials.seconds(actions[number]))
        outcomes = [skipped.get(n) or statistics.median(times[n]) for n in range(len(actions))]
        return Timed(outcomes, trials.launched)


def _has_run_in_jax(result: Any) -> bool:
    if (jax := sys.modules.get("jax")) is None:
        return False
    arrays = [each for each in jax.tree.leaves(result) if isinstance(each, jax.Array)]
    return bool(arrays) and not any(isinstance(each, jax.core.Tracer) for each in arrays)


def _progress(title: str) -> Callable[[str], None]:
    latest = time.monotonic()

    def tell(news: str) -> None:
        nonlocal latest
        if time.monotonic() > latest + _SECONDS_BETWEEN_NEWS:
            print(f"numba_ext: tuning {title}, {news}", file=sys.stderr)
            latest = time.monotonic()

    return tell
