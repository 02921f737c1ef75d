"""A tile on every way to launch, and under the sanitizer."""

import pickle
import re
import sys
from pathlib import Path

import c_programs
import numpy as np
import pytest
import tools
from cuda.pathfinder import find_nvidia_binary_utility
from numba import cuda
from tile_kernels import exact_product, product_with, small_integers

import numba_ext as nx
from numba_ext import mma

pytestmark = pytest.mark.gpu

A, B = small_integers((100, 136)), small_integers((136, 200))
TILE = mma.Tile(128, 256, np.float16)


def check(launch):
    launch(A, B, c := np.zeros((100, 200), np.float32))
    np.testing.assert_array_equal(c, exact_product(A, B))


def test_fresh_cached_and_pickled(empty_cache):
    fresh, cached = (nx.jit(product_with(TILE), cache=True) for _ in range(2))
    for kernel in fresh, cached, pickle.loads(pickle.dumps(fresh)):
        check(kernel[1, TILE.block_dim])
    assert cached.stats.cache_hits


@pytest.mark.parametrize("options", [{"lto": False}, {"lineinfo": True}, {"opt": False}], ids=str)
def test_other_options(options):
    check(nx.jit(product_with(TILE), **options)[1, TILE.block_dim])


def test_plain_numba_cuda():
    tile = mma.Tile(64, 64, np.float16)
    check(cuda.jit(product_with(tile))[(4, 2), tile.block_dim])


def test_under_torch_compile():
    torch, kernel = pytest.importorskip("torch"), nx.jit(product_with(TILE))

    @torch.compile(fullgraph=True, mode="reduce-overhead")
    def doubled(a, w):
        c = a.new_empty(len(a), len(w), dtype=torch.float32)
        kernel[1, TILE.block_dim](a, w.T, c)
        return 2 * c

    a, w = torch.tensor(A, device="cuda"), torch.tensor(B.T.copy(), device="cuda")
    for _ in range(3):
        np.testing.assert_array_equal(doubled(a, w).cpu(), 2 * exact_product(A, B))


def test_a_first_launch_during_a_capture():
    torch, kernel = pytest.importorskip("torch"), nx.jit(product_with(TILE))
    a, b, c = (torch.tensor(x, device="cuda") for x in (A, B, np.zeros((100, 200), np.float32)))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        kernel[1, TILE.block_dim, torch.cuda.current_stream()](a, b, c)
    graph.replay()
    np.testing.assert_array_equal(c.cpu(), exact_product(A, B))


def test_under_jax():
    jax, launch = pytest.importorskip("jax"), nx.jit(product_with(TILE))[1, TILE.block_dim]
    result = jax.ShapeDtypeStruct((100, 200), "float32")
    c = jax.jit(lambda a, b: nx.jax_call(launch, a, b, result))(A, B)
    np.testing.assert_array_equal(c, exact_product(A, B))


def test_an_export(tmp_path):
    kernel = product_with(TILE), "void(float16[:, ::1], float16[:, ::1], float32[:, ::1])"
    nx.export({"product": kernel}, tmp_path, arch="sm_90a")
    host = Path(__file__).with_name("host.cpp")
    program = c_programs.build_program(host, tmp_path, "-l:libcuda.so.1")
    assert tools.run(program).split() == ["72", "nan"]


@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "synccheck"])
def test_compute_sanitizer_finds_nothing(tool, tmp_path):
    script = tmp_path / "products.py"
    script.write_text(
        """
import numpy as np
import numba_ext as nx
from numba_ext import mma
from numba_ext.runtime import contexts
from tile_kernels import product_with

for arch, stages in ("sm_90a", 4), ("sm_90a", 1), ("sm_90", 3):
    contexts.current().choice = contexts.current().choice._replace(arch=arch)
    tile = mma.Tile(128, 64, np.float16, stages=stages)
    kernel = nx.jit("void(float16[:, :], float16[:, :], float32[:, :])")(product_with(tile))
    for m, k, n, order in (136, 392, 72, "C"), (136, 72, 72, "F"), (131, 67, 69, "C"):
        a, b = np.ones((m, k), np.float16, order), np.ones((k, n), np.float16, order)
        kernel[(2, 2), tile.block_dim](a, b, c := np.zeros((m, n), np.float32, order))
        assert (c == k).all()
print("finished")
"""
    )
    sanitizer = find_nvidia_binary_utility("compute-sanitizer")
    options = "--tool", tool, "--error-exitcode=1", "--report-api-errors=no"
    command = "timeout", 100, sanitizer, *options, sys.executable, script
    output = tools.run(*command, PYTHONPATH=str(tools.ROOT / "tests" / "support"))
    assert "finished" in output
    assert re.search(r"SUMMARY: 0 (hazards|errors)", output)
