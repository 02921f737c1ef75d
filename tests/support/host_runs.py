"""Running a kernel's NVVM IR on the CPU, as the last thread of a grid."""

import ctypes
import re
from types import SimpleNamespace

import numpy as np
from llvmlite import binding

from numba_ext._abi import array_fields

_REGISTER = re.compile(r'call i32 @"llvm\.nvvm\.read\.ptx\.sreg\.([\w.]+)"\(\)')
_FOR_THE_GPU = re.compile(r'^(target |!nvvm|@"llvm\.used").*', re.MULTILINE)
_DIVISION = re.compile(r"= (sdiv|srem) i64 (\S+), (\S+)$", re.MULTILINE)
# numba-cuda divides the lowest int64 by -1 to count a range. A GPU wraps around, and a CPU traps.
_WRAPPING_DIVISION = """
define private i64 @{op}(i64 %a, i64 %b) {{
  %negates = icmp eq i64 %b, -1
  %minus = sub i64 0, %a
  %dividend = select i1 %negates, i64 %minus, i64 %a
  %divisor = select i1 %negates, i64 1, i64 %b
  %result = {op} i64 %dividend, %divisor
  ret i64 %result
}}"""


def registers_of(launch):
    x = {"tid": launch.threads - 1, "ntid": launch.threads}
    x |= {"ctaid": launch.blocks - 1, "nctaid": launch.blocks}
    return {f"{name}.x": value for name, value in x.items()}


def fields_of(arguments):
    """Return the kernel's parameters as Python numbers."""
    fields = []
    for value in arguments:
        if not isinstance(value, np.ndarray):
            fields.append(value.item())
            continue
        whole = {"size": value.size, "itemsize": value.itemsize, "data": value.ctypes.data}
        for role, axis in array_fields(value.ndim):
            fields.append(whole.get(role, 0) if axis is None else getattr(value, role)[axis])
    return fields


def _with_wrapping_division(text):
    text = _DIVISION.sub(r"= call i64 @\1(i64 \2, i64 \3)", text)
    return text + "".join(_WRAPPING_DIVISION.format(op=op) for op in ("sdiv", "srem"))


class HostKernel:
    """With `optimises`, LLVM acts on every promise in the IR, as NVVM does."""

    def __init__(self, lowered, optimises):
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        machine = binding.Target.from_default_triple().create_target_machine(opt=2 * optimises)
        names = [f"{name}.{x}" for name in ("tid", "ntid", "ctaid", "nctaid") for x in "xyz"]
        whole = binding.parse_assembly("\n".join(f"@{x} = global i32 0" for x in names))
        for text in lowered.modules:
            text = _REGISTER.sub(r"load i32, i32* @\1", _FOR_THE_GPU.sub("", text))
            text = text if optimises else _with_wrapping_division(text)
            declared = "".join(f"\n@{name} = external global i32" for name in names)
            whole.link_in(binding.parse_assembly(text + declared))
        whole.verify()
        if optimises:
            builder = binding.create_pass_builder(machine, binding.PipelineTuningOptions(2))
            builder.getModulePassManager().run(whole, builder)
        self._engine = binding.create_mcjit_compiler(whole, machine)
        self._engine.finalize_object()
        self._entry = ctypes.CFUNCTYPE(None)(self._engine.get_function_address(lowered.name))

    def run_alone(self, *arguments):
        self.run(SimpleNamespace(blocks=1, threads=1, arguments=arguments))

    def run(self, launch):
        self._run_thread(registers_of(launch), map(ctypes.c_int64, fields_of(launch.arguments)))

    def run_grid(self, grid, block, fields):
        """Run each thread in turn, with fields as `cuda.core.launch` takes them."""
        values = [np.ctypeslib.as_ctypes(np.array(field)) for field in fields]
        names = [f"{name}.{x}" for name in ("nctaid", "ntid", "ctaid", "tid") for x in "xyz"]
        for place in np.ndindex(*grid, *block):
            self._run_thread(dict(zip(names, (*grid, *block, *place), strict=True)), values)

    def _run_thread(self, registers, values):
        for name, value in registers.items():
            ctypes.c_int32.from_address(self._engine.get_global_value_address(name)).value = value
        self._entry(*values)
