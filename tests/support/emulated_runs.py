"""Running kernels that use `memory` on the CPU, with stand-ins for what only a GPU has.

Threads run one after another, so a barrier holds only for what later threads read.
"""

import re

import numpy as np
from host_runs import HostKernel, fields_of
from optimised import best_build

from numba_ext._numba.api import typeof
from numba_ext.compiler.assumptions import BEST, Variant
from numba_ext.runtime.arguments.checks import Checks

_COPY = re.compile(
    r'call void asm sideeffect "cp\.async\.c\w\.[^"]*, (\d+), \$2;[^"]*", "[^"]*"\((.*)\)'
)
_WAIT = re.compile(r'call void asm sideeffect "cp\.async\.\w+_group.*')
_REPLACED = re.compile(r'@"(?:llvm\.nvvm\.(?=isspacep|barrier0)|(?=__nvvm_reflect))')
_DECLARED = re.compile(r'^declare .*@"stand_in\..*', re.MULTILINE)
# A copy that is not aligned, which would stop a GPU, is dropped.
_STAND_INS = """
define internal i32 @stand_in.__nvvm_reflect(i8* %name) {{ ret i32 {capability}0 }}
define internal i1 @stand_in.isspacep.global(i8* %address) {{ ret i1 true }}
define internal i1 @stand_in.isspacep.shared(i8* %address) {{ ret i1 true }}
define internal void @stand_in.barrier0() {{ ret void }}
declare void @llvm.memset.p3.i32(ptr addrspace(3), i8, i32, i1)
declare void @llvm.memcpy.p3.p1.i32(ptr addrspace(3), ptr addrspace(1), i32, i1)
define internal void @nx.cp(i32 %width, ptr addrspace(3) %to, ptr addrspace(1) %from, i32 %size) {{
  %one = ptrtoint ptr addrspace(3) %to to i32
  %other = ptrtoint ptr addrspace(1) %from to i32
  %both = or i32 %one, %other
  %rest = urem i32 %both, %width
  %is_aligned = icmp eq i32 %rest, 0
  br i1 %is_aligned, label %aligned, label %done
aligned:
  call void @llvm.memset.p3.i32(ptr addrspace(3) %to, i8 0, i32 %width, i1 false)
  call void @llvm.memcpy.p3.p1.i32(ptr addrspace(3) %to, ptr addrspace(1) %from, i32 %size, i1 0)
  br label %done
done:
  ret void
}}"""


def _for_the_cpu(text, capability):
    text = _WAIT.sub("", _COPY.sub(r"call void @nx.cp(i32 \1, \2)", text))
    text = _DECLARED.sub("", _REPLACED.sub('@"stand_in.', text))
    return text + _STAND_INS.format(capability=capability)


class EmulatedKernel:
    """Launches like a kernel. `build` is that of the latest launch.

    Arguments that do not suit the aligned variant take the next. No other assumption is checked.
    """

    def __init__(self, function, variant=BEST, capability=90):
        self._function, self._variant, self._capability = function, variant, capability
        self._builds, self._kernels = {}, {}

    def __getitem__(self, configuration):
        grid, block = ((*np.atleast_1d(each), 1, 1)[:3] for each in configuration)

        def launch(*arguments):
            signature, fields = tuple(map(typeof, arguments)), fields_of(arguments)
            if signature not in self._builds:
                self._builds[signature] = best_build(self._function, signature)
            best = self._builds[signature]
            assert best.lowered.draft.program, "the optimiser gave up"
            checks = Checks(best.assumptions, best.lowered.draft.request.lay_out())
            allowed = min(checks.judge(fields, grid[0], block)[0], Variant.DISJOINT)
            self.build = best.for_variant(max(self._variant, allowed))
            key, lowered = (signature, self.build.lowered.variant), self.build.lowered
            if key not in self._kernels:
                modules = [_for_the_cpu(text, self._capability) for text in lowered.modules]
                self._kernels[key] = HostKernel(lowered._replace(modules=modules), optimises=True)
            self._kernels[key].run_grid(grid, block, fields)

        return launch
