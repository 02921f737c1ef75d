"""The time to compile a statement in a kernel of 5,000, beside that in a kernel of 625.

    python benchmarks/long_kernels.py [SHAPE[:guard|:loop] ...]

It times the way from Python to NVVM's input, and leaves out NVVM and ptxas. Needs no GPU. Exits
with 1 if the target is missed.
"""

import gc
import math
import sys
import time

from numba import cuda

import numba_ext as nx
from numba_ext.compiler import pipeline
from numba_ext.compiler.options import Options
from numba_ext.compiler.request import Request

# Work that grows with the square gives 8. The collector and the CPU's caches give more than 1.
TARGET, FEW, MANY = 1.75, 625, 5000
SIGNATURE = "void(float32[::1], float32[::1], float32, int64)"
# The lines to repeat. An `else` is not a statement.
SHAPES = {
    "stores": ["out[i + {k}] = x[i + {k}] * c + {k}"],
    "chain": ["v{next} = v{k} * c + x[{k}]"],
    "accumulator": ["a = a * c + x[i + {k}]"],
    "calls": ["a = scale(a, x[{k}])"],
    "math": ["a += math.sqrt(x[i + {k}])"],
    "branches": ["if x[i + {k}] > c:", "    a += x[{k}]", "else:", "    out[i + {k}] = a"],
    "loops": ["for j in range(m):", "    a += x[j + {k}]"],
    "exits": ["if a > {k}:", "    {leave}", "a *= c"],
}
OUTER = {"guard": "if i < m:", "loop": "for i in range(i, m, 1024):"}
CASES = ["stores", "chain:guard", "calls:loop", "branches:loop"]


@nx.jit(device=True)
def scale(a, b):
    return a * b + 1


def write_kernel(shape, statements, within=None):
    repeats = statements // sum(line != "else:" for line in SHAPES[shape])
    leave = "continue" if within == "loop" else "return"
    lines = [x.format(k=k, next=k + 1, leave=leave) for k in range(repeats) for x in SHAPES[shape]]
    lines.append(f"out[i] = v{repeats}" if shape == "chain" else "out[i] = a")
    if within:
        lines = [OUTER[within], *(f"    {line}" for line in lines)]
    start = ["def kernel(x, out, c, m):", "i = cuda.grid(1)", "a = v0 = c"]
    scope = {"__name__": "generated", "cuda": cuda, "math": math, "scale": scale}
    exec("\n    ".join([*start, *lines]), scope)
    return scope["kernel"]


def seconds(case, statements):
    shape, _, within = case.partition(":")
    request = Request.create(write_kernel(shape, statements, within), SIGNATURE, Options(), "sm_90")
    gc.collect()
    start = time.process_time()
    pipeline.lower(request)
    return time.process_time() - start


def main(cases):
    print(f"{'ms a statement':20}{FEW:8}{MANY:8}{'ratio':>8}  target")
    ratios = []
    for case in cases:
        seconds(case, 60)  # This pays for imports and callees.
        few, many = (1e3 * seconds(case, count) / count for count in (FEW, MANY))
        ratios.append(many / few)
        print(f"{case:20}{few:8.1f}{many:8.1f}{ratios[-1]:8.2f}  {TARGET}", flush=True)
    return max(ratios) > TARGET


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or CASES))
