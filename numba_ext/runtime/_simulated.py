"""What `nx.jit` returns in the simulator: numba-cuda's kernel, launched as ours is on a GPU."""

import copy
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from numba_ext._device.fixed_calls import cast_number
from numba_ext._device.simulator.scheduler import is_in_kernel
from numba_ext._numba import simulator
from numba_ext._numba.api import Type
from numba_ext._numba.signatures import as_written, parse_signature
from numba_ext._numba.type_kinds import tuple_like
from numba_ext.compiler.options import Options
from numba_ext.runtime import _limits
from numba_ext.runtime.arguments import matching, packing
from numba_ext.runtime.arguments.arrays import host_array
from numba_ext.runtime.arguments.binding import Parameters

_FORALL_BLOCK = 64

_Signature = tuple[tuple[Type, ...], Type | None]


class SimulatedKernel(simulator.SimulatedKernelBase):
    def __init__(
        self, function: Callable[..., Any], options: Options, signatures: list[Any] | None
    ) -> None:
        function = as_written(function)
        super().__init__(function, options.device)
        # The base class copies the function's attributes, and a wrapper may have a kernel's.
        self.fn, self._device = function, options.device
        self.extensions = list(options.extensions or ())
        self._is_device, self._debug = options.device, bool(options.debug)
        self._parameters = Parameters(function)
        self._signatures = [parse_signature(each) for each in signatures or ()]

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

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        values, returns = list(self._parameters.bind(args, kwargs).args), None
        is_launch = not self._is_device and not is_in_kernel()
        if self._signatures and not self.extensions:
            closest = sorted(self._signatures, key=lambda x: _exactness(values, x), reverse=True)
            wanted, returns = self._checked(values, closest) if is_launch else closest[0]
            values = list(map(cast_number, values, wanted))
        if is_launch and not self.extensions:
            values = list(map(simulator.without_copying, values))
        return cast_number(super().__call__(*values), returns)

    def _checked(self, values: list[Any], signatures: list[_Signature]) -> _Signature:
        """Return the first signature that a launch on the GPU would take these values for."""
        title, names = self.fn.__name__, self._parameters.names

        def require_fit(signature: _Signature) -> None:
            for name, value, wanted in zip(names, values, signature[0], strict=True):
                try:
                    matching.require_fit(_resolve(value), wanted)
                except (TypeError, OverflowError) as error:
                    raise matching.blame(error, title, name) from None

        chosen, *_ = matching.those_that_fit(signatures, require_fit)
        packing.pack(title, packing.leaves_of(names, chosen[0], map(_resolve, values)))
        return chosen


def _exactness(values: list[Any], signature: _Signature) -> int:
    """Return how many of the numbers have the signature's type already."""
    pairs = zip(values, signature[0], strict=True)
    return sum(np.isscalar(x) and np.asarray(x).dtype.name == str(to) for x, to in pairs)


def _resolve(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple_like(value, map(_resolve, value))
    value = simulator.unwrapped(value)
    return host_array(value) if isinstance(value, np.ndarray | np.void) else value


def _do_nothing(*_: Any, **__: Any) -> None:
    pass
