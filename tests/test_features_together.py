"""Features that are tested apart elsewhere: compiled, from the cache, and under cuda-gdb."""

import sys
from pathlib import Path

import debugger
import features_together as programs
import pytest
import tools

import numba_ext as nx

SCRIPT = Path(programs.__file__)
COMPILED, CACHED = "hits: False, misses: True", "hits: True, misses: False"
BAD_INDEX = f"in tally: index {2**63} is out of bounds for axis 0 of 'counts' with size 4"


def at(mark):
    return debugger.marked_line(SCRIPT, mark)


def twice(program):
    first, second = (tools.run(sys.executable, SCRIPT, program) for _ in range(2))
    assert COMPILED in first
    assert CACHED in second
    return first, second


@pytest.mark.parametrize("debug", [False, True])
def test_the_kernels_compile_with_no_gpu_and_know_what_they_write(debug):
    for kernel, signature, written in [
        (programs.pool, "void(f4[::1], f4[::1], 2, 'max')", "out"),
        (programs.scaled_product, f"void({'float16[:, ::1], ' * 3}0.5)", "c"),
        (programs.tally, "void(u8[::1], i4[::1], 2)", "counts"),
    ]:
        report = nx.compile(kernel, signature, "sm_90a", debug=debug).report()
        assert written in (*report.writes, *report.may_write)


@pytest.mark.gpu
@pytest.mark.timeout(300)
@pytest.mark.usefixtures("empty_cache")
class TestOnTheGpu:
    @pytest.mark.parametrize("program", ["constants_in_an_export", "a_tile_under_torch_compile"])
    def test_compiled_and_then_cached(self, program):
        twice(program)

    def test_a_tuned_kernel_with_bounds_checks(self):
        first, second = twice("a_tuned_kernel_with_bounds_checks")
        for output, is_tuned in (first, False), (second, True):
            assert f"{at('tally')}, {BAD_INDEX}" in output
            assert f"counted before the error: {is_tuned}" in output

    def test_the_debugger_shows_constants_and_the_export_is_refused(self):
        dialogue = [
            (f"tbreak {at('pool')} if own == 1", "…"),
            ("run", f"…{at('pool')}\n…"),
            ("print held", "array([4., 5., 6., 7.], shape=(4,), dtype=float32, space=local)"),
            ("print window", "4"),
            ("continue", "…NUMBA_EXT_DEBUG…exited with code 01]"),
        ]
        debugger.check(dialogue, SCRIPT, "constants_in_an_export")

    def test_the_debugger_stops_in_a_tile_under_torch_compile(self):
        dialogue = [
            (f"tbreak {at('tile')} if blockIdx.x == 1 && threadIdx.x == 0", "…"),
            ("run", f"…{at('tile')}\n…"),
            ("print top", "64"),
            ("print held[0]", "12.0"),
            ("continue", f"…{COMPILED}…exited normally]"),
        ]
        debugger.check(dialogue, SCRIPT, "a_tile_under_torch_compile")

    def test_the_debugger_stops_at_a_bad_index_in_a_trial_and_in_a_cached_kernel(self):
        stop = [("run", f"…IndexError: {at('tally')}, {BAD_INDEX}…"), ("print i", "41")]
        dialogue = [
            *stop,
            ("continue", f"…{COMPILED}…exited normally]"),
            *stop,
            ("continue", f"…{CACHED}…exited normally]"),
        ]
        debugger.check(dialogue, SCRIPT, "a_tuned_kernel_with_bounds_checks")
