"""Launching on CPU tensors, by running the kernel's IR there, so that graphs have values in CI."""

import functools

import torch
from host_runs import HostKernel

from numba_ext._numba.type_kinds import tuple_like
from numba_ext.compiler.assumptions import Variant
from numba_ext.runtime import _configuration
from numba_ext.runtime.arguments import packing, readers
from numba_ext.runtime.choosing import kernel_for


def run_on_the_cpu(assign=setattr):
    assign(_configuration, "launch_in_python", _launch)


def _resolve(value):
    if isinstance(value, tuple):
        return tuple_like(value, map(_resolve, value))
    is_tensor = isinstance(value, torch.Tensor)
    return readers.describe_tensor(value) if is_tensor else readers.resolve(value)


@functools.cache
def _on_host(kernel):
    return HostKernel(kernel.first_build.for_variant(Variant.GENERAL).lowered, optimises=False)


def _launch(dispatcher, configuration, args, kwargs):
    parameters = dispatcher._parameters
    resolved = list(map(_resolve, parameters.with_constants(parameters.values(args, kwargs))))
    kernel = kernel_for(dispatcher, resolved)
    leaves = packing.leaves_of(parameters.names, kernel.argtypes, resolved)
    grid, block = configuration.griddim, configuration.blockdim
    if configuration.tasks is not None:
        grid, block = (configuration.tasks, 1, 1), (1, 1, 1)
    _on_host(kernel).run_grid(grid, block, packing.pack(kernel.name, leaves))
