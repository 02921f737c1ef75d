"""Running one thread of a kernel, on the CPU or the GPU, with arguments as a launch takes them."""

import ctypes
import ctypes.util
import inspect

import numpy as np
import pytest
from host_runs import HostKernel, fields_of
from llvmlite import binding
from optimised import best_build

import numba_ext as nx
from numba_ext._numba.api import typeof
from numba_ext._numba.constant_type import ConstantType
from numba_ext._numba.weak_float import weak_float

_LIBM = ctypes.CDLL(ctypes.util.find_library("m"))
for _name in ["copysign", "exp", "fabs", "floor", "ceil", "fmax", "fmin", "log", "pow", "sqrt"]:
    for _symbol in _name, f"{_name}f":
        _address = ctypes.cast(getattr(_LIBM, _symbol), ctypes.c_void_p).value
        binding.add_symbol(f"__nv_{_symbol}", _address)


def types_of(function, arguments, keep_float32=False):
    def type_of(parameter, value):
        if parameter.annotation is nx.Constant:
            return ConstantType(value)
        return weak_float if keep_float32 and type(value) is float else typeof(value)

    return tuple(map(type_of, inspect.signature(function).parameters.values(), arguments))


def on_the_cpu(function, *arguments, **options):
    kinds = types_of(function, arguments, options.get("keep_float32"))
    passed = (x for x, kind in zip(arguments, kinds, strict=True) if type(kind) is not ConstantType)
    fields = [y for x in passed for y in (fields_of([x]) if isinstance(x, np.ndarray) else [x])]
    kernel = HostKernel(best_build(function, kinds, **options).lowered, optimises=False)
    kernel.run_grid((1, 1, 1), (1, 1, 1), fields)


def on_the_gpu(function, *arguments, **options):
    nx.jit(function, fma=False, **options)[1, 1](*arguments)


in_both_places = pytest.mark.parametrize(
    "run", [on_the_cpu, pytest.param(on_the_gpu, marks=pytest.mark.gpu)], ids=["cpu", "gpu"]
)
