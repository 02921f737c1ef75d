"""Checking a launch as JAX traces it, and writing the plan that handler.c follows."""

import contextlib
import functools
import hashlib
import math
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from numba_ext import _abi
from numba_ext._numba.dlpack import byte_strides
from numba_ext.interop.xla import _handler, _numbers
from numba_ext.interop.xla._operands import Operand, replacing
from numba_ext.runtime import contexts, streams
from numba_ext.runtime.arguments import matching, packing
from numba_ext.runtime.arguments.arrays import Array, element_of
from numba_ext.runtime.choosing import kernel_for, writes_to_read_only
from numba_ext.runtime.fitting import Fitting

# XLA gives each buffer memory of its own, so made-up addresses this far apart stand for them.
_SPACING, _XLA_ALIGNMENT = 2**48, 16
_NOT_LOADED = (0,) * 9
"""A plan's head where there is no GPU. The handler finds no kernel for it, and says so."""

_keys: dict[tuple[Any, ...], int] = {}
_lock = threading.Lock()


class Slot(NamedTuple):
    offset: int
    """Where the buffer's address goes among the parameters."""
    shape: tuple[int, ...]
    dtype: np.dtype
    is_input: bool
    is_output: bool


class Plan(NamedTuple):
    name: str
    head: tuple[int, ...]
    """The kernel's key, the grid, the block, the shared bytes, and whether it is cooperative."""
    parameters: bytes
    slots: tuple[Slot, ...]

    def words(self, sizes: Sequence[int], mapped: Sequence[Sequence[bool]]) -> np.ndarray:
        """Return it as the handler reads it, for a batch with axes of these sizes.

        `mapped` says which of those axes each input has. Outputs have them all.
        """
        inputs = [x._replace(offset=-1) if x.is_output else x for x in self.slots if x.is_input]
        outputs = [(slot, [True] * len(sizes)) for slot in self.slots if slot.is_output]
        words = [*self.head, len(self.parameters), len(sizes), *sizes]
        for slot, has_axes in [*zip(inputs, mapped, strict=True), *outputs]:
            extents = tuple(size if has else 1 for size, has in zip(sizes, has_axes, strict=True))
            strides = byte_strides(extents, None, math.prod(slot.shape) * slot.dtype.itemsize)
            words += slot.offset, *(x * has for x, has in zip(strides, has_axes, strict=True))
        padded = self.parameters.ljust(_abi.round_up(len(self.parameters), 8), b"\0")
        return np.concatenate([np.array(words, np.int64), np.frombuffer(padded, np.int64)])


def plan_for(configuration: Any, args: tuple[Any, ...], operands: list[Operand]) -> Plan:
    """Compile and load the kernel. Raises what the launch would."""
    _require_plain(configuration)
    gpus = _gpus()
    with contexts.on_gpu(gpus[0]) if gpus else contextlib.nullcontext():
        kernel, leaves = _choose(configuration, args, operands)
    fields = packing.pack(kernel.name, leaves)
    places = [field for parameter in kernel.parameters for field in parameter.fields]
    parameters = bytearray(kernel.buffer_size)
    for place, field in zip(places, fields, strict=True):
        number = field if isinstance(field, np.generic) else place.dtype.type(field)
        parameters[place.offset : place.offset + place.dtype.itemsize] = number.tobytes()
    data = [field.role for field in _abi.array_fields(0)].index("data")
    items = zip(_abi.items_of(kernel.argtypes), leaves, strict=True)
    offsets = (places[item.fields][data].offset for item, x in items if isinstance(x[2], Array))
    slots = (
        Slot(offset, x.shape, x.dtype, x.is_input, x.is_output)
        for offset, x in zip(offsets, operands, strict=True)
    )
    head = _load(kernel, configuration, fields, gpus) if gpus else _NOT_LOADED
    return Plan(kernel.name, head, bytes(parameters), tuple(slots))


def _require_plain(configuration: Any) -> None:
    """Raise unless the launch is within the limits, and needs nothing of Python when it runs."""
    dispatcher = configuration.dispatcher
    callbacks = dispatcher._callbacks.get(configuration.key)
    obstacles = {
        "a stream, since XLA chooses that": configuration.named_stream is not None,
        "extensions=, since no Python runs at the launch": dispatcher._options.extensions,
        "callbacks, since no Python runs at the launch": callbacks,
    }
    if obstacle := next(filter(obstacles.get, obstacles), None):
        raise TypeError(f"jax_call cannot launch {dispatcher._name} with {obstacle}")
    configuration._check_shape()


def _gpus() -> list[int]:
    """Return the driver's numbers for JAX's GPUs. Tracing does not tell which will be used."""
    try:
        devices = jax.local_devices(backend="cuda")
    except RuntimeError:
        return []
    return [device.local_hardware_id for device in devices] if contexts.has_gpu() else []


def _choose(
    configuration: Any, args: tuple[Any, ...], operands: list[Operand]
) -> tuple[Any, list[packing.Leaf]]:
    """Return the kernel to launch, and its leaves, with an `Array` for each operand."""
    dispatcher = configuration.dispatcher
    parameters, keeps_float32 = dispatcher._parameters, dispatcher._options.keep_float32
    names, values = parameters.names, parameters.with_constants(parameters.values(args, {}))
    arrays: dict[Operand, Array] = {}

    def stand_in(operand: Operand) -> Any:
        arrays[operand] = _array_for(operand, _SPACING * (1 + operands.index(operand)))
        if not operand.is_number:
            return arrays[operand]
        return 0.0 if keeps_float32 and operand.is_python_float else operand.dtype.type(0)

    described = []
    for name, value in zip(names, values, strict=True):
        with _blaming(dispatcher._name, name):
            described.append(replacing(value, stand_in))
    kernel = kernel_for(dispatcher, described, configuration, args)
    if cause := kernel.why_it_waits:
        raise TypeError(
            f"jax_call cannot launch {kernel.name} with {cause}, since it could not raise its "
            "exceptions"
        )

    # Only now, so that launches outside JAX share this kernel.
    for operand, array in arrays.items():
        array.readonly = not operand.is_output
    for index, value in enumerate(described):
        if writes_to_read_only(kernel, index, value):
            raise TypeError(
                f"{kernel.name}: '{names[index]}' is an input, but the kernel writes to it; "
                "pass cuda.InOut(array), or a jax.ShapeDtypeStruct for a new output"
            )

    leaves, stored = packing.leaves_of(names, kernel.argtypes, values), {}
    for number, (name, wanted, value) in enumerate(leaves):
        with _blaming(kernel.name, name):
            if isinstance(value, Operand):
                leaves[number] = name, wanted, arrays[value]
                if value.is_number:
                    _numbers.require_in_range(value.dtype, wanted)
                    stored[number] = arrays[value].element
    return _numbers.loading_kernel(dispatcher, kernel, stored) if stored else kernel, leaves


@contextlib.contextmanager
def _blaming(kernel: str, parameter: str) -> Iterator[None]:
    try:
        yield
    except TypeError as error:
        raise matching.blame(error, kernel, parameter) from None


def _array_for(operand: Operand, address: int) -> Array:
    if not isinstance(operand.dtype, np.dtype):  # A key for random numbers
        raise TypeError(f"has dtype {operand.dtype}, which kernels cannot use")
    strides = byte_strides(operand.shape, None, operand.dtype.itemsize)
    # Under vmap, each item of a batch starts where the one before it ends.
    address += math.prod(operand.shape) * operand.dtype.itemsize % _XLA_ALIGNMENT
    return Array(operand.shape, strides, *element_of(operand.dtype), source=None, address=address)


def _load(kernel: Any, configuration: Any, fields: list[Any], gpus: list[int]) -> tuple[int, ...]:
    """Load the variant that these fields allow on each GPU, and return a plan's head."""
    fittings = []
    for gpu in gpus:
        with contexts.on_gpu(gpu) as context:
            fitting = Fitting(kernel, context, configuration)
            stream = context.stream(streams.LEGACY)
            fitting.check_residency(stream)
            fitting.settle_variant(fields, stream)
            fittings.append(fitting)
    config = fittings[0].config
    key = _key_of(tuple(fitting.loaded for fitting in fittings))
    return key, *config.grid, *config.block, config.shmem_size, int(config.is_cooperative)


def _key_of(on_each_gpu: tuple[Any, ...]) -> int:
    """Give the handler a loaded kernel, for good, and return the key that finds it.

    The key comes from the code. So JAX's cache on disk hits, and a program that was saved in
    another process finds the same code or none.
    """
    with _lock:
        if on_each_gpu not in _keys:
            _connect_driver()
            key = int.from_bytes(hashlib.sha256(on_each_gpu[0].code.code).digest()[:7])
            while key in _keys.values():  # The same code, but with its own variables.
                key += 1
            for loaded in on_each_gpu:
                _handler.add_function(key, loaded.context.driver_id, loaded.function)
            _keys[on_each_gpu] = key
        return _keys[on_each_gpu]


@functools.cache
def _connect_driver() -> None:
    names = "cuCtxGetId", "cuLaunchKernelEx", "cuGetErrorName"
    _handler.set_driver(*map(contexts.address_of, names))
