"""The Python launch path. Every check is here; the native packer only repeats what has passed."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from cuda import core
from cuda.bindings import driver

from numba_ext._errors import LaunchError
from numba_ext._numba import memory
from numba_ext._numba.api import Type, types
from numba_ext._numba.constant_type import ConstantType
from numba_ext._numba.dispatch import run_pre_launch_callbacks
from numba_ext.runtime import contexts, streams, watching
from numba_ext.runtime._kernel import Kernel
from numba_ext.runtime.arguments import matching, placement, readers, staging
from numba_ext.runtime.arguments.arrays import Array
from numba_ext.runtime.arguments.packing import Leaf, leaves_of, pack
from numba_ext.runtime.choosing import kernel_for
from numba_ext.runtime.contexts import Context, call
from numba_ext.runtime.fitting import Fitting
from numba_ext.runtime.native.availability import WHY_UNAVAILABLE

if WHY_UNAVAILABLE is None:
    from numba_ext.runtime.native import plans

if TYPE_CHECKING:
    from numba_ext.runtime._configuration import Configuration
    from numba_ext.runtime._dispatcher import Dispatcher


def launch_in_python(
    dispatcher: "Dispatcher",
    configuration: "Configuration",
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> None:
    """Read the arguments, choose a kernel, launch it, and let the packer repeat that if it can."""
    values = dispatcher._parameters.values(args, kwargs)
    settled = dispatcher._parameters.with_constants(values)
    resolved = _resolve(dispatcher, settled)
    kernel = kernel_for(dispatcher, resolved, configuration, values)
    if dispatcher._callbacks and dispatcher._callbacks.get(configuration.key):
        run_pre_launch_callbacks(kernel, configuration, values)

    launch = Launch(kernel, contexts.current(), configuration, settled, resolved)
    if not dispatcher._has_judged_grid:
        dispatcher._warn_if_small(launch.config.grid)
    launch.run()
    is_plain = not launch.uses_extensions and configuration.core_config is None
    if is_plain and _can_go_native(dispatcher, kernel):
        plans.introduce_stream(configuration.named_stream)
        with watching.lock:
            if not watching.watchers:
                _leave_plan(dispatcher, kernel, launch, values)


def _resolve(dispatcher: "Dispatcher", values: Sequence[Any]) -> list[Any]:
    keeps_own_types = bool(dispatcher._options.extensions) and not dispatcher._is_fixed
    resolved = []
    for name, value in zip(dispatcher._parameters.names, values, strict=True):
        try:
            resolved.append(readers.resolve(value, keeps_own_types))
        except (TypeError, OverflowError) as error:
            raise matching.blame(error, dispatcher._name, name) from None
    return resolved


def _can_go_native(dispatcher: "Dispatcher", kernel: Kernel) -> bool:
    needs_python = kernel.why_it_waits or kernel.cooperative or dispatcher._depends_on_configuration
    is_direct = dispatcher._parameters.take_keywords and not dispatcher._callbacks
    return WHY_UNAVAILABLE is None and is_direct and not needs_python


def _leave_plan(
    dispatcher: "Dispatcher", kernel: Kernel, launch: "Launch", values: tuple[Any, ...]
) -> None:
    loaded, context = launch.loaded, launch.loaded.context
    forall_shared, forall_block = loaded.latest_forall
    if dispatcher._table is None:
        dispatcher._table = plans.table_for(dispatcher._parameters)
    plans.connect_driver()
    context.dispatchers.add(dispatcher)
    plans.teach(
        dispatcher._table,
        values,
        launch.leaves,
        kernel.parameters,
        context=context.driver_id,
        device=context.device_id,
        function=loaded.function,
        event=context.ordering_event,
        max_threads=loaded.max_threads,
        max_shared=loaded.max_dynamic_shared - loaded.needs.reserved_shared,
        required_threads=loaded.needs.threads,
        reserved_shared=loaded.needs.reserved_shared,
        forall_shared=forall_shared,
        forall_block=forall_block,
        variant=launch.variant,
        min_threads=launch.min_threads,
        may_be_captured=loaded in context.never_unloaded,
        checks=loaded.checks.for_packer(),
        owner=loaded,
    )


class Launch(Fitting):
    """One launch, from resolved arguments to the driver."""

    def __init__(
        self,
        kernel: Kernel,
        context: Context,
        configuration: "Configuration",
        values: Sequence[Any],
        resolved: list[Any],
    ) -> None:
        super().__init__(kernel, context, configuration)
        self._afterwards: list[Callable[[], object]] = []
        self._named = streams.handle_of(configuration.named_stream)
        given = list(readers.flattened(resolved))
        self._current = _current_streams(given, context)
        self._handle = self._named or streams.choose(self._current)
        self._stream = context.stream(self._handle)
        has_hint = any(isinstance(value, memory.ArgHint) for value in given)
        self.uses_extensions = bool(kernel.extensions) or has_hint
        if self.uses_extensions:
            self.leaves = self._handle_extensions(values)
            self._current = _current_streams([value for _, _, value in self.leaves], context)
        else:
            self.leaves = leaves_of((x.name for x in kernel.parameters), kernel.argtypes, resolved)

    def run(self) -> None:
        kernel, stream = self._kernel, self._stream
        arrays = [value for _, _, value in self.leaves if isinstance(value, Array)]
        hosted = [array for array in arrays if array.host is not None]
        transfers = staging.plan_transfers(hosted) if hosted else []
        # With no stream to order it with, the launch comes after all work, and the host waits.
        runs_alone = self._named is None and any(array.has_unknown_stream for array in arrays)
        self._check(bool(transfers), runs_alone)
        foreign = streams.needing_events(kernel.name, self._handle, self._streams_of(arrays))
        for other in foreign:
            streams.make_wait(self._handle, other)  # This may join a capture.
        is_captured = streams.capture_id(self._handle) is not None
        if runs_alone:
            call(driver.cuCtxSynchronize)
        lenders = [array.hand_over for array in arrays if array.hand_over]
        # A captured launch runs later, and a wait on outside work would spoil the capture.
        borrows = (lenders or self._context.in_flight) and not is_captured
        lent = [hand_over(self._handle) for hand_over in lenders] if borrows else []
        if watcher := watching.watcher.get():
            code, named = kernel.py_func.__code__, self._configuration.named_stream
            watcher(watching.Launched(code, self._handle, named, self._may_write()))
        try:
            for transfer in transfers:
                transfer.copy_in(self._context, stream)
            self._enqueue(foreign, is_captured)
            for transfer in transfers:
                transfer.copy_back(stream)
            for transfer in transfers:
                if transfer.was_written_in_vain(stream):
                    name = next(name for name, _, x in self.leaves if x is transfer.views[0])
                    raise TypeError(f"{kernel.name}: '{name}' is read-only, but was written to")
        finally:
            for transfer in transfers:
                transfer.release(stream)
        if runs_alone:
            stream.sync()
        if borrows:
            self._keep_alive(lent)
        for action in self._afterwards:
            action()

    def _may_write(self) -> list[Array]:
        """Return the arrays that it may write, with all those on the GPU that it has captured."""
        kernel, leaves = self._kernel, self.leaves
        written = (
            leaves
            if self.uses_extensions
            else [leaves[n] for n in kernel.first_build.writes.possible]
        )
        if names := [name for name, kind, _ in written if isinstance(kind, types.CPointer)]:
            raise TypeError(
                f"{kernel.name}: autotune cannot restore what '{names[0]}' points at; pass an array"
            )
        captured = map(readers.resolve, kernel.captured_arrays)
        return readers.arrays_among([*(value for _, _, value in written), *captured])

    def _enqueue(self, foreign: list[int], is_captured: bool) -> None:
        fields = pack(self._kernel.name, self.leaves)
        if self.uses_extensions:
            _check_field_sizes(self._kernel, fields)
        self.settle_variant(fields, self._stream)  # Only now do host arrays have addresses.
        if is_captured:
            self._context.never_unloaded.add(self.loaded)

        def launch() -> None:
            try:
                core.launch(self._stream, self.config, self.loaded.kernel, *fields)
            except Exception as error:  # cuda.core's error classes are private.
                raise LaunchError(f"the driver refused {self._kernel.name}: {error}") from error

        if self.loaded.exceptions:
            self.loaded.exceptions.launch_and_raise(launch, self._stream)
        else:
            launch()
        for other in foreign:
            streams.make_wait(other, self._handle)

    def _check(self, has_transfers: bool, runs_alone: bool) -> None:
        """Raise for memory or a stream that the GPU cannot use, or a wait under a capture."""
        kernel, context = self._kernel, self._context
        for name, _, value in self.leaves:
            try:
                if isinstance(value, Array) and value.host is None:
                    placement.check(value, context)
                elif isinstance(value, Array):
                    placement.check_alignment(value)
            except TypeError as error:
                raise matching.blame(error, kernel.name, name) from None
        if self._named:
            streams.check_device(kernel.name, self._named, context)
        causes = {
            "a host array": has_transfers,
            kernel.why_it_waits: bool(kernel.why_it_waits),
            "a buffer of JAX's with no stream named": runs_alone,
        }
        cause = next(filter(causes.get, causes), None)
        if cause and streams.capture_id(self._handle) is not None:
            raise LaunchError(
                f"{kernel.name} cannot be captured: {cause} makes the host wait for it"
            )
        self.check_residency(self._stream)

    def _streams_of(self, arrays: list[Array]) -> Iterator[int]:
        yield from self._current
        for array in arrays:
            if array.stream is not None:
                yield array.stream
            elif self._named is None and isinstance(array.source, memory.DeviceNDArrayBase):
                # Its next copy will be on the default stream, and nobody asked for another.
                yield streams.DEFAULT

    def _keep_alive(self, lent: list[object]) -> None:
        """Hold `lent` until this launch has finished, and let go of what finished launches held.

        A DLPack producer cannot be made to wait for us, and would reuse a dropped array.
        """
        in_flight = self._context.in_flight
        waiting = list(in_flight)
        for entry in waiting[: streams.count_happened([event for event, _ in waiting])]:
            with contextlib.suppress(ValueError):  # Another thread was first.
                in_flight.remove(entry)
        if lent:
            in_flight.append((self._stream.record(), lent))

    def _handle_extensions(self, values: Sequence[Any]) -> list[Leaf]:
        leaves: list[Leaf] = []

        def visit(name: str, numba_type: Type, value: Any) -> None:
            for extension in reversed(self._kernel.extensions):
                numba_type, value = extension.prepare_args(
                    numba_type, value, stream=self._stream, retr=self._afterwards
                )
            if isinstance(value, memory.ArgHint) and memory.hint_directions(value) is None:
                value = value.to_device(self._afterwards, self._stream)
            if isinstance(numba_type, types.BaseTuple):
                for item_type, item in zip(numba_type, value, strict=True):
                    visit(name, item_type, item)
                return
            try:
                resolved = readers.resolve(value)
                if isinstance(resolved, Array) or isinstance(numba_type, types.Array):
                    matching.require_fit(resolved, numba_type)
            except TypeError as error:
                raise matching.blame(error, self._kernel.name, name) from None
            leaves.append((name, numba_type, resolved))

        for parameter, value in zip(self._kernel.parameters, values, strict=True):
            if not isinstance(parameter.type, ConstantType):
                visit(parameter.name, parameter.type, value)
        return leaves


def _current_streams(values: list[Any], context: Context) -> list[int]:
    by_library = {
        type(value.source): value
        for value in values
        if isinstance(value, Array) and value.follows_current_stream
    }
    return [readers.current_stream(array, context.device_id) for array in by_library.values()]


def _check_field_sizes(kernel: Kernel, fields: list[Any]) -> None:
    """Raise TypeError unless the fields have the sizes that the kernel declares.

    The driver reads that many bytes, whatever a handler gave.
    """
    given = [field.itemsize if isinstance(field, np.generic) else 8 for field in fields]
    wanted = [field.dtype.itemsize for each in kernel.parameters for field in each.fields]
    if given != wanted:
        raise TypeError(
            f"{kernel.name}: the argument handlers gave fields of {given} bytes, expected {wanted}"
        )
