"""What `nx.jit` returns in the simulator: numba-cuda's kernel, launched as ours is on a GPU."""

import copy
from collections.abc import Callable
from types import FunctionType
from typing import Any, NoReturn, Self

import numpy as np

from numba_ext._device.fixed_calls import cast_number
from numba_ext._device.simulator.scheduler import is_in_kernel
from numba_ext._errors import Error
from numba_ext._numba import simulator
from numba_ext._numba.api import Type
from numba_ext._numba.constant_type import ConstantType
from numba_ext._numba.signatures import Parsed, as_written, signature_of
from numba_ext._numba.simulated_constants import simulated_value
from numba_ext._numba.type_kinds import tuple_like
from numba_ext._numba.weak_float import weak_float
from numba_ext.compiler.options import Options
from numba_ext.runtime import _limits
from numba_ext.runtime.arguments import matching, packing
from numba_ext.runtime.arguments.arrays import host_array
from numba_ext.runtime.arguments.binding import Parameters

_FORALL_BLOCK = 64


class SimulatedKernel(simulator.SimulatedKernelBase):
    def __init__(
        self, function: Callable[..., Any], options: Options, signatures: list[Any] | None
    ) -> None:
        function = as_written(function)
        super().__init__(function, options.device)
        # The base class copies the function's attributes, and a wrapper may have a kernel's.
        self.fn, self._device = function, options.device
        self.extensions = list(options.extensions or ())
        self._debug = bool(options.debug)
        self._parameters = Parameters(function)
        self._signatures = [
            signature_of(function, x, options.keep_float32) for x in signatures or ()
        ]
        self._options = options

    def __getitem__(self, key: tuple[Any, ...]) -> Self:
        _limits.check_subscript(key)
        _limits.check_shape(self.fn.__name__, *_limits.dimensions_of(*key[:2]))
        # The base class keeps the configuration on the kernel, where the next one replaces it.
        return simulator.SimulatedKernelBase.__getitem__(copy.copy(self), key)

    def forall(self, ntasks: int, tpb: int = 0, stream: Any = 0, sharedmem: int = 0) -> Any:
        # The base class has blocks of one thread, with no warps to speak of.
        tasks = _limits.checked_count(ntasks, "task count")
        threads = _limits.checked_count(tpb, "block size") or _FORALL_BLOCK
        return self[-(-tasks // threads), threads, stream, sharedmem] if tasks else _do_nothing

    def report(self) -> NoReturn:
        raise Error("nothing is compiled under NUMBA_ENABLE_CUDASIM=1, so there is no report")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        parameters, returns = self._parameters, None
        values = list(parameters.with_constants(parameters.values(args, kwargs)))
        is_launch = not self._device and not is_in_kernel()
        if self._signatures and not self.extensions:
            closest = sorted(self._signatures, key=lambda x: _exactness(values, x), reverse=True)
            wanted, returns = self._checked(values, closest) if is_launch else closest[0]
            values = list(map(_cast, values, wanted))
        elif self._signatures and is_launch and parameters.constants:
            self._those_that_fit(values, self._signatures)
        runner = self._by_position() if self.fn.__code__.co_kwonlyargcount else self
        if is_launch and self.extensions:
            runner = copy.copy(runner)
            runner.extensions = [_Handlers(self.extensions)]
        else:
            values = list(map(simulated_value, values))
        if parameters.star:
            values += values.pop(parameters.names.index(parameters.star))
        if is_launch and not self.extensions:
            values = list(map(simulator.without_copying, values))
        return cast_number(simulator.SimulatedKernelBase.__call__(runner, *values), returns)

    def _by_position(self) -> Self:
        """Return a copy with no keyword-only parameters, since the base class passes no keyword."""
        other, function, code = copy.copy(self), self.fn, self.fn.__code__
        code = code.replace(
            co_argcount=code.co_argcount + code.co_kwonlyargcount, co_kwonlyargcount=0
        )
        other.fn = FunctionType(code, function.__globals__, None, None, function.__closure__)
        return other

    def _checked(self, values: list[Any], signatures: list[Parsed]) -> Parsed:
        """Return the first signature that a launch on the GPU would take these values for."""
        chosen, *_ = self._those_that_fit(values, signatures)
        leaves = packing.leaves_of(self._parameters.names, chosen[0], map(_resolve, values))
        packing.pack(self.fn.__name__, leaves)
        return chosen

    def _those_that_fit(self, values: list[Any], signatures: list[Parsed]) -> list[Parsed]:
        """Raises TypeError if there is none. A handler may convert anything but a constant."""

        def require_fit(signature: Parsed) -> None:
            for name, value, wanted in zip(
                self._parameters.names, values, signature[0], strict=True
            ):
                try:
                    if not self.extensions or isinstance(value, ConstantType):
                        matching.require_fit(_resolve(value), wanted)
                except (TypeError, OverflowError) as error:
                    raise matching.blame(error, self.fn.__name__, name) from None

        return matching.those_that_fit(signatures, require_fit)


class _Handlers:
    """A kernel's argument handlers as one. As on the GPU, they do not see its constants."""

    def __init__(self, handlers: list[Any]) -> None:
        self._handlers = handlers

    def prepare_args(self, numba_type: Type, value: Any, **context: Any) -> tuple[Type, Any]:
        for handler in () if isinstance(value, ConstantType) else self._handlers:
            numba_type, value = handler.prepare_args(numba_type, value, **context)
        return numba_type, simulated_value(value)


def _exactness(values: list[Any], signature: Parsed) -> tuple[int, int]:
    """Return how many of the constants, and of the numbers, have the signature's type already."""
    pairs = list(zip(values, signature[0], strict=True))
    return (
        sum(isinstance(x, ConstantType) and x == to for x, to in pairs),
        sum(np.isscalar(x) and np.asarray(x).dtype.name == str(to) for x, to in pairs),
    )


def _cast(value: Any, wanted: Type) -> Any:
    return float(value) if wanted is weak_float else cast_number(value, wanted)


def _resolve(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple_like(value, map(_resolve, value))
    value = simulator.unwrapped(value)
    return host_array(value) if isinstance(value, np.ndarray | np.void) else value


def _do_nothing(*_: Any, **__: Any) -> None:
    pass
