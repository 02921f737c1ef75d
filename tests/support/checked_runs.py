"""Running a kernel with boundscheck=True on the CPU, one thread after another."""

import ctypes
import re

import numpy as np
from host_runs import HostKernel, fields_of
from optimised import best_build

from numba_ext._numba.api import typeof
from numba_ext.compiler.sites import RECORD, RECORD_SYMBOL
from numba_ext.runtime._exceptions import error_in
from numba_ext.runtime.arguments.checks import Checks

_ASSEMBLY = r'call void asm sideeffect "[^"]*{}[^"]*", "[^"]*"\((.*)\).*'
_REPORT = re.compile(_ASSEMBLY.format("atom.cas") + r"\s+unreachable")
_LOOK = re.compile(_ASSEMBLY.format("goes_on"))
_STAND_IN = """
define internal void @report(ptr %record, i32 %site, i64 %number, i64 %size) {
  %earlier = load i32, ptr %record
  %is_first = icmp eq i32 %earlier, 0
  br i1 %is_first, label %first, label %done
first:
  store i32 %site, ptr %record
  %at_number = getelementptr i64, ptr %record, i64 1
  store i64 %number, ptr %at_number
  %at_size = getelementptr i64, ptr %record, i64 2
  store i64 %size, ptr %at_size
  br label %done
done:
  ret void
}"""


class CheckedOnTheCpu:
    """Launches like a kernel, in the variant that a launch would take. It names no thread."""

    def __init__(self, function):
        self._function, self._builds, self._kernels = function, {}, {}

    def __getitem__(self, configuration):
        grid, block = ((each, 1, 1) for each in configuration)

        def launch(*arguments):
            signature, fields = tuple(map(typeof, arguments)), fields_of(arguments)
            if signature not in self._builds:
                self._builds[signature] = best_build(self._function, signature, boundscheck=True)
            best = self._builds[signature]
            assert best.lowered.draft.program, "the optimiser gave up"
            checks = Checks(best.assumptions, best.lowered.draft.request.lay_out())
            lowered = best.for_variant(checks.judge(fields, grid[0], block)[0]).lowered
            if (key := (signature, lowered.variant)) not in self._kernels:
                (text,) = lowered.modules
                text = _REPORT.sub(r"call void @report(\1)\nret void", _LOOK.sub("", text))
                modules = [text + _STAND_IN]
                self._kernels[key] = HostKernel(lowered._replace(modules=modules), optimises=True)
            kernel = self._kernels[key]
            address = kernel._engine.get_global_value_address(RECORD_SYMBOL)
            ctypes.memset(address, 0, RECORD.itemsize)
            kernel.run_grid(grid, block, fields)
            record = np.frombuffer(ctypes.string_at(address, RECORD.itemsize), RECORD)[0]
            if error := error_in(record, lowered.sites):
                raise error

        return launch
