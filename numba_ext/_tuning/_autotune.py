"""`autotune`, the public name. Stored pickles may name this module."""

import contextlib
import functools
import inspect
import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol, TypeVar, cast

from numba_ext._errors import LaunchError, past_limit
from numba_ext._numba.api import IN_SIMULATOR
from numba_ext._tables import Several
from numba_ext._tuning._keys import Keys
from numba_ext._tuning._results import Tuning, spelled
from numba_ext.runtime import tracers

_Result = TypeVar("_Result", covariant=True)
_Key = tuple[tuple[str, Any], ...]
_MOST_COMBINATIONS, _MOST_RECENT = 10_000, 4096
_NO_QUICK_LOOK = TypeError, AttributeError
"""A symbolic size has no hash, and an object may lack the shape that others of its class have."""


class Tuned(Protocol[_Result]):
    def __call__(self, *args: Any, **kwargs: Any) -> _Result: ...

    def report(self) -> Several[Tuning]:
        """Return the results for each key that it has been called with. They print as tables."""


def autotune(
    key: Callable[..., Any] | None = None, **choices: Iterable[Any]
) -> Callable[[Callable[..., _Result]], Tuned[_Result]]:
    """Supply a host function's keyword parameters with the values that run fastest on the GPU.

    The first call for each key times every combination, and restores the arrays that their kernels
    write. The best is remembered, in memory and on disk. A parameter that is passed is not tuned.

    Parameters
    ----------
    key : function
        Takes the call's arguments, and returns what the choice depends on. By default that is the
        arrays' dtypes and shapes, rounded up to powers of two, and the constants.
    **choices : list
        The values to try for each parameter.
    """
    if not choices:
        raise TypeError("autotune needs values to try, as in @nx.autotune(threads=[128, 256])")
    if not (key is None or callable(key)):
        raise TypeError(f"autotune: key must be a function of the call's arguments, got {key!r}")
    listed = {name: _listed(name, values) for name, values in choices.items()}
    if math.prod(map(len, listed.values())) > _MOST_COMBINATIONS:
        raise ValueError(f"autotune tries at most {_MOST_COMBINATIONS:,} combinations")

    def decorate(function: Callable[..., _Result]) -> Tuned[_Result]:
        if hasattr(function, "forall") or not hasattr(inspect.unwrap(function), "__code__"):
            raise TypeError(
                f"autotune takes a host function that launches kernels, got {function!r}"
            )
        tuner = _Tuner(function, key, listed)
        exact, recent = tuner.keys.exact, tuner.recent

        @functools.wraps(function)
        def tuned(*args: Any, **kwargs: Any) -> Any:
            if tracers.TracedLaunch and tracers.TracedLaunch.is_tracing(None):
                return function(*args, **kwargs, **tuner.choice_for_dynamo(args, kwargs))
            try:
                choice = recent[exact(args, kwargs)]
            except (KeyError, *_NO_QUICK_LOOK):
                choice = None
            if choice is None:
                return tuner.call(args, kwargs)
            return function(*args, **kwargs, **choice)

        vars(tuned)["report"] = tuner.report
        return cast(Tuned[_Result], tuned)

    return decorate


def _listed(name: str, values: Iterable[Any]) -> list[Any]:
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise TypeError(f"autotune: {name} must be a list of values to try, got {values!r}")
    if not (listed := list(itertools.islice(values, _MOST_COMBINATIONS + 1))):
        raise ValueError(f"autotune: {name} has no values to try")
    return listed


class _Tuner:
    """The choices of one function. `left` always names the parameters that a call leaves to it."""

    def __init__(
        self, function: Callable[..., Any], key: Any, choices: dict[str, list[Any]]
    ) -> None:
        self._function, self._choices = function, choices
        self.keys = Keys(function, key, tuple(choices))
        self.recent: dict[object, dict[str, Any]] = {}
        """The choices by `Keys.exact`, which spares a call all the rest."""
        self._tunings: dict[tuple[str, _Key], Tuning] = {}
        self._entries: dict[tuple[str, _Key], Any] = {}

        def number_of_choice(key: _Key, left: tuple[str, ...]) -> str:
            tuning = self._known(key, left)
            return str(self._combinations(left).index(tuning.best) if tuning else 0)

        # Not a method: Dynamo takes only a plain function for a constant.
        self._number_of_choice = number_of_choice

    def report(self) -> Several[Tuning]:
        return Several(self._tunings.values(), f"{self._function.__name__} has not been tuned yet")

    def choice_for_dynamo(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        if not (left := self._left_to_choose(args, kwargs)):
            return {}
        key = self.keys.key(args, kwargs)
        number = tracers.TracedLaunch.untraced(self._number_of_choice, key, left)
        return self._combinations(left)[int(number)]

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        run = functools.partial(self._function, *args, **kwargs)
        left = self._left_to_choose(args, kwargs)
        choice = self._combinations(left)[0]
        if left and not IN_SIMULATOR:
            from numba_ext._tuning._search import Untimed, search

            key = self.keys.key(args, kwargs)
            if (tuning := self._known(key, left)) is None:
                actions = [functools.partial(run, **each) for each in self._combinations(left)]
                found = search(self._function.__name__, actions)
                if isinstance(found, Untimed):
                    return found.result
                tuning = self._remember(key, left, found.outcomes)
                self._entry(key, left).write(found.outcomes, found.launched)
            choice = tuning.best
        self._note_recent(args, kwargs, choice)
        return run(**choice)

    def _left_to_choose(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[str, ...]:
        by_hand = self.keys.by_hand(args, kwargs)
        return tuple([name for name in self._choices if name not in by_hand])

    def _combinations(self, names: tuple[str, ...]) -> list[dict[str, Any]]:
        values = itertools.product(*[self._choices[name] for name in names])
        return [dict(zip(names, each, strict=True)) for each in values]

    def _known(self, key: _Key, left: tuple[str, ...]) -> Tuning | None:
        try:
            tuning = self._tunings.get((_gpu_model(), key))
        except TypeError as error:
            name = self._function.__name__
            raise TypeError(f"autotune: the key of {name} must be hashable: {error}") from None
        if tuning is None and (outcomes := self._entry(key, left).read()):
            return self._remember(key, left, outcomes)
        return tuning

    def _entry(self, key: _Key, left: tuple[str, ...]) -> Any:
        from numba_ext._tuning._stored import Entry

        # Only once, since trials may fill a cache of kernels that the function refers to.
        if (gpu := _gpu_model(), key) not in self._entries:
            subject = key, [(name, self._choices[name]) for name in left]
            self._entries[gpu, key] = Entry(self._function, subject, gpu)
        return self._entries[gpu, key]

    def _remember(self, key: _Key, left: tuple[str, ...], outcomes: list[float | str]) -> Tuning:
        name = self._function.__name__
        tuning = Tuning(name, dict(key), list(zip(self._combinations(left), outcomes, strict=True)))
        if not tuning.times:
            reasons = "".join(f"\n  {spelled(choice)}: {why}" for choice, why in tuning.skipped)
            raise past_limit(LaunchError(f"every combination for {name} passes a limit:{reasons}"))
        self._tunings[_gpu_model(), key] = tuning
        return tuning

    def _note_recent(self, args: tuple[Any, ...], kwargs: dict[str, Any], choice: Any) -> None:
        if len(self.recent) >= _MOST_RECENT:
            self.recent.clear()
        if IN_SIMULATOR or len(_gpu_models()) <= 1:  # The quick look does not ask for the GPU.
            with contextlib.suppress(*_NO_QUICK_LOOK):
                self.recent[self.keys.exact(args, kwargs)] = choice


def _gpu_model() -> str:
    from numba_ext.runtime import contexts

    return contexts.current().device.name if len(_gpu_models()) > 1 else "".join(_gpu_models())


@functools.cache
def _gpu_models() -> set[str]:
    from cuda.core import Device

    from numba_ext.runtime import contexts

    return {each.name for each in Device.get_all_devices()} if contexts.has_gpu() else set()
