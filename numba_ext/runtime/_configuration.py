"""A configured launch: what ``kernel[grid, block]`` and ``kernel.forall(n)`` stand for."""

import pickle
from typing import Any

from cuda.core import LaunchConfig, Stream

from numba_ext._numba.dispatch import ConfigurationBase
from numba_ext.runtime import _limits, streams, tracers
from numba_ext.runtime._launch import launch_in_python


class Configuration(ConfigurationBase):
    """A dispatcher with a grid, block, stream and shared size. Calling it launches the kernel.

    Its attribute names are numba-cuda's.
    """

    core_config: LaunchConfig | None = None
    """The config given to `nx.launch`, if it has settings that a subscript cannot express."""
    tasks: int | None = None
    """The count given to `forall`. The grid, and a block of 0, wait until the kernel is known."""

    def __init__(self, dispatcher: Any, grid: Any, block: Any, stream: Any, shared: Any) -> None:
        self.dispatcher = dispatcher
        self.griddim, self.blockdim = _limits.dimensions_of(grid, block)
        self.sharedmem = _limits.checked_count(shared, "size of shared memory")
        self.named_stream = None if streams.handle_of(stream) is None else stream

    @classmethod
    def for_subscript(cls, dispatcher: Any, key: Any) -> "Configuration":
        _limits.check_subscript(key)
        return dispatcher.configure(*key)

    @classmethod
    def for_tasks(
        cls, dispatcher: Any, tasks: Any, block: Any, stream: Any, shared: Any
    ) -> "Configuration":
        configuration = cls(
            dispatcher, 1, _limits.checked_count(block, "block size"), stream, shared
        )
        configuration.tasks = _limits.checked_count(tasks, "task count")
        return configuration

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        if tracers.TracedLaunch and tracers.TracedLaunch.is_tracing((*args, *kwargs.values())):
            tracers.TracedLaunch.like(self).trace(args, kwargs)
        elif self.tasks != 0:
            launch_in_python(self.dispatcher, self, args, kwargs)

    def _check_shape(self) -> None:
        """Raise LaunchError for a grid or block that no GPU allows. A launch checks this too."""
        block = self.blockdim if self.tasks is None else (self.blockdim[0] or 1, 1, 1)
        _limits.check_shape(self.dispatcher._name, self.griddim, block)

    @property
    def stream(self) -> Stream:
        return Stream.from_handle(streams.handle_of(self.named_stream) or 0)

    @property
    def key(self) -> tuple[Any, ...]:
        return self.griddim, self.blockdim, streams.handle_of(self.named_stream), self.sharedmem

    @property
    def pre_launch_callbacks(self) -> list[Any]:
        """The callbacks to run before a launch.

        Equal configurations share them, as in numba-cuda.
        """
        return self.dispatcher._callbacks_for(self.key)

    def __reduce__(self) -> tuple[Any, ...]:
        if self.dispatcher._callbacks.get(self.key):
            raise pickle.PicklingError(
                "Cannot pickle configured launches with pre-launch callbacks"
            )
        if streams.handle_of(self.named_stream) not in (None, streams.LEGACY):
            raise pickle.PicklingError("Cannot pickle a launch on a stream of this process")
        return _load_v1, (self.dispatcher, self.griddim, self.blockdim, self.sharedmem, self.tasks)


def _load_v1(
    dispatcher: Any, grid: tuple[int, ...], block: tuple[int, ...], shared: int, tasks: int | None
) -> Any:
    """Rebuild a pickled configuration, on the default stream.

    Stored pickles name this function: keep its place and its parameters.
    """
    if tasks is None:
        return dispatcher[grid, block, 0, shared]
    return dispatcher.forall(tasks, block[0], 0, shared)
