"""Random kernels with vector loads give the same with their loads gathered as without."""

import os
import random
import textwrap

import numpy as np
import pytest
from emulated_runs import EmulatedKernel
from numba import cuda

from numba_ext import memory
from numba_ext.compiler.assumptions import Variant

SEEDS = range(*map(int, os.environ.get("SEEDS", "0:8").split(":")))


def statements(rng, counters):
    def term():
        return rng.choice([*counters, *counters, "n", "1", "4", "-3", "(total & 7)"])

    def nested(more=()):
        return textwrap.indent(statements(rng, [*counters, *more]), "    ")

    def test():
        return f"if {rng.choice([term(), 'held[1]'])} {rng.choice(['==', '>'])} {term()}:\n"

    def load():
        return f"v = memory.load(x, 4 * {term()} + {term()}, 4, 9)\ntotal = 3 * total + v[1]\n"

    def loop():
        name, bounds = f"i{len(counters)}", rng.choice(["1", "3", "4", "5, 0, -2", "0", "n"])
        return f"for {name} in range({bounds}):\n{nested([name])}"

    kinds = [load] * 5 + [loop] * 4 * (len(counters) < 2)
    kinds += [
        lambda: "for j in range(4):\n    held[j] += v[j]\n",
        lambda: f"{test()}    {load().splitlines()[0]}\n",
        lambda: f"{test()}    {rng.choice(['continue', 'break'] if counters else ['return'])}\n",
        lambda: f"memory.store({rng.choice(['x', 'held'])}, {term()}, (total, v[2]))\n",
    ]
    return "".join(rng.choice(kinds)() for _ in range(rng.randint(2, 4)))


@pytest.mark.parametrize("seed", SEEDS)
def test_gathering_changes_no_result(seed):
    body = "held, total, v = cuda.local.array(4, np.int32), 0, memory.load(x, 0, 4)\n"
    body += "memory.store(held, 0, v)\n" + statements(random.Random(seed), [])
    body += "memory.store(out, 0, held)\nmemory.store(out, 4, (total, v[3]))\n"
    names = {"cuda": cuda, "memory": memory, "np": np, "__name__": __name__}
    exec(f"def kernel(x, out, n):\n{textwrap.indent(body, '    ')}", names)
    results = []
    for variant in Variant.ALIGNED, Variant.UNOPTIMISED:
        x, out = np.random.default_rng(seed).integers(0, 6, 22, np.int32), np.zeros(6, np.int32)
        EmulatedKernel(names["kernel"], variant)[1, 1](x, out, np.int64(2))
        results.append([*x, *out])
    assert results[0] == results[1], body
