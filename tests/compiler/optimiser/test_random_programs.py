"""Random programs give the same bits with the optimiser and without. SEEDS=first:last runs more."""

import os

import index_programs
import numpy as np
import pytest
from graph_runs import GraphRun
from host_runs import HostKernel, fields_of, registers_of
from numba import cuda

import numba_ext as nx
from numba_ext.compiler import builder
from numba_ext.compiler.assumptions import Variant
from numba_ext.compiler.options import Options
from numba_ext.compiler.request import Request
from numba_ext.runtime.arguments.checks import Checks


def seeds(count):
    return range(*map(int, os.environ.get("SEEDS", f"0:{count}").split(":")))


def outcome(run, launch):
    """Return the memory after a run, and leave it as it was."""
    before = launch.memory.copy()
    run(launch)
    after, launch.memory[:] = launch.memory.tolist(), before
    return after


@pytest.mark.parametrize("seed", seeds(16))
def test_values_lie_in_their_intervals_and_every_variant_agrees(seed, tmp_path):
    function = index_programs.program(seed, tmp_path)
    request = Request.create(function, index_programs.SIGNATURE, Options(), "sm_90")
    build = builder.build(request)
    assumptions, program = build.assumptions, build.lowered.draft.program
    checks, variants = Checks(assumptions, request.lay_out()), list(Variant)[1:-1]
    plain = HostKernel(build.for_variant(Variant.UNOPTIMISED).lowered, optimises=False)
    optimised = {x: HostKernel(build.for_variant(x).lowered, optimises=True) for x in variants}
    intervals = {x: program.intervals(assumptions.for_variant(x)) for x in variants}
    seen = set()

    def run_in_python(launch):
        run = GraphRun(program, intervals[best], fields, registers_of(launch))
        assert run.bounded
        start, allowed = launch.memory.ctypes.data, set()
        for array in (launch.arguments[number] for number in build.writes.certain):
            allowed.update(array.ctypes.data + array.strides[0] * np.arange(min(array.size, 99)))
        assert {x for x in run.written if 0 <= x - start < launch.memory.nbytes} <= allowed

    for launch in index_programs.launches(seed, 24):
        fields, expected = fields_of(launch.arguments), outcome(plain.run, launch)
        best = checks.judge(fields, launch.blocks, (launch.threads, 1, 1))[0]
        seen.add(best)
        assert outcome(run_in_python, launch) == expected
        for variant in (each for each in variants if each >= best):
            assert outcome(optimised[variant].run, launch) == expected, variant
    assert {assumptions.nearest_variant(), Variant.GENERAL} <= seen


def on_gpu(kernel, launch):
    memory = cuda.to_device(launch.memory)
    shift = memory.__cuda_array_interface__["data"][0] - launch.memory.ctypes.data

    def moved(array):
        interface = {**array.__array_interface__, "data": (array.ctypes.data + shift, False)}
        return cuda.from_cuda_array_interface({**interface, "version": 3}, memory)

    arguments = [moved(x) if isinstance(x, np.ndarray) else x for x in launch.arguments]
    kernel[launch.blocks, launch.threads](*arguments)
    return memory.copy_to_host().tolist()


@pytest.mark.gpu
@pytest.mark.parametrize("seed", seeds(48))
def test_the_gpu_gives_the_same_bits(seed, tmp_path):
    function = index_programs.program(1000 + seed, tmp_path)
    plain = nx.jit(index_programs.SIGNATURE, opt=False, max_registers=64)(function)
    optimised = nx.jit(index_programs.SIGNATURE, launch_bounds=512)(function)
    for launch in index_programs.launches(seed, 16):
        assert on_gpu(optimised, launch) == on_gpu(plain, launch)
