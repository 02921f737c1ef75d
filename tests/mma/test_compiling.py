"""Making a tile, and what it compiles to. None of this needs a GPU."""

import math
import pickle
import re
import warnings
from pathlib import Path

import c_programs
import exports
import ml_dtypes
import numpy as np
import pytest
from numba import cuda
from numba.cuda import types
from tile_kernels import product_with

import numba_ext as nx
from numba_ext import mma
from numba_ext._binary.kernel_facts import mailboxes_in
from numba_ext._numba.api import NumbaPerformanceWarning, TypingError
from numba_ext.compiler import builder
from numba_ext.compiler.assumptions import BEST, Variant
from numba_ext.compiler.options import Options
from numba_ext.compiler.request import Request

HALVES = "void(float16[:, ::1], float16[:, ::1], float32[:, ::1])"
SMALL = mma.Tile(64, 64, np.float16)
FORMAT_1 = (
    b"cnumba_ext.mma._tile\n_load_v1\n(I128\nI64\nVbfloat16\n(dVblock_dim\nI128\nsVstages\nI2\nstR."
)


@pytest.mark.parametrize("dtype", ["bfloat16", types.bfloat16, ml_dtypes.bfloat16], ids=str)
def test_a_dtype_in_any_spelling(dtype):
    tile = mma.Tile(128, 256, dtype)
    assert repr(tile) == "Tile(128, 256, bfloat16, block_dim=256, stages=4)"
    assert (tile.block_dim, tile.elements_per_thread) == (256, 128)


@pytest.mark.parametrize(
    ("arguments", "options", "error", "words"),
    [
        ((96, 64, "float16"), {}, ValueError, "64 by 64, 128, 192 or 256; .* 256 by 64 or 128"),
        ((256, 256, "float16"), {}, ValueError, "no Tile of 256 by 256"),
        ((64.0, 64, "float16"), {}, TypeError, "m must be an integer"),
        ((64, 64, np.float32), {}, TypeError, "float16 or bfloat16, got float32"),
        ((64, 64, None), {}, TypeError, "float16 or bfloat16, got None"),
        ((128, 256, "float16"), {"block_dim": 128}, ValueError, "block_dim must be 256, got 128"),
        ((128, 256, "float16"), {"stages": 5}, ValueError, "246,784 B.*stages from 1 to 4"),
        ((128, 256, "float16"), {"stages": 0}, ValueError, "stages must be at least 1"),
    ],
)
def test_refusals(arguments, options, error, words):
    with pytest.raises(error, match=words):
        mma.Tile(*arguments, **options)


def test_the_host_cannot_call_it():
    with pytest.raises(TypeError, match=r"\.position is device code"):
        SMALL.position(0)


def test_pickles():
    tile = mma.Tile(128, 64, "bfloat16", block_dim=128, stages=2)
    assert pickle.loads(FORMAT_1) == pickle.loads(pickle.dumps(tile)) == tile != SMALL


@pytest.mark.parametrize(
    ("signature", "words"),
    [
        ("void(f4[:, :], f2[:, :], f4[:, :])", r"accumulate: 'a' is .* a 2-D float16 array"),
        ("void(f2[:, :], f2[:, :, :], f4[:, :])", "'b' is"),
        ("void(f2[:, :], f2[:, :], i4[:, :])", "'c' is .* float16, bfloat16, float32 or float64"),
    ],
)
def test_wrong_types(signature, words):
    with pytest.raises(TypingError, match=words):
        nx.compile(product_with(SMALL), signature.replace("f2", "float16"))


@pytest.mark.parametrize(
    ("arch", "instruction"),
    [
        ("sm_75", "mma.sync.aligned.m16n8k8"),
        ("sm_80", "mma.sync.aligned.m16n8k16"),
        ("sm_90", "mma.sync.aligned.m16n8k16"),
        ("sm_90a", "wgmma.mma_async.sync.aligned.m64n64k16"),
        ("sm_100a", "mma.sync.aligned.m16n8k16"),
        ("sm_120", "mma.sync.aligned.m16n8k16"),
    ],
)
def test_each_architecture_has_its_instruction(arch, instruction):
    compiled = nx.compile(product_with(SMALL), HALVES, arch)
    assert set(re.findall(r"\w*mma\.\S*aligned\.m\w+", compiled.ptx)) == {instruction}
    assert ("vprintf" in compiled.ptx) != bool(mailboxes_in(compiled.cubin)) == (arch == "sm_90a")


def test_a_long_epilogue_stays_in_registers_and_only_the_result_is_written():
    tile = mma.Tile(128, 256, np.float16)

    def kernel(a, b, c):
        held = cuda.local.array(tile.elements_per_thread, np.float32)
        tile.clear(held)
        tile.accumulate(a, b, held)
        for i in range(len(held)):
            held[i] = math.tanh(held[i] + b[tile.position(i)]) / math.erf(held[i] + (1, 2)[i & 1])
        tile.store(held, c)

    request = Request.create(kernel, HALVES, Options.create({"keep_float32": True}), "sm_90a")
    build = builder.build(request._replace(variant=BEST))
    with warnings.catch_warnings(action="error"):
        assert ".local" not in build.ptx
    assert "serialized" not in build.log
    assert (build.lowered.variant, build.writes) == (Variant.SMALL, ((2,), (2,)))


def test_its_sizes_are_constants_and_an_outer_loop_stays_one():
    def kernel(a, b, c):
        held = cuda.local.array(2 * (SMALL.elements_per_thread // 2), np.float32)
        SMALL.accumulate(a, b, held)
        for step in range(100):
            for i in range(len(held)):
                held[i] = math.cos(held[i] + c[0, step])
        for i in nx.unroll(range(SMALL.block_dim // 64)):
            c[1, i] = held[i]

    request = Request.create(kernel, HALVES, Options(), "sm_90a")
    (text,) = builder.build(request).lowered.modules
    assert text.count("llvm.loop.unroll.full") == 1


def test_a_note_from_ptxas_is_a_warning():
    product = cuda.jit(product_with(SMALL), device=True)

    def kernel(a, b, c):
        print(len(a))
        product(a, b, c)

    with pytest.warns(NumbaPerformanceWarning, match=r"wgmma.* serialized .* print\(\)"):
        assert nx.compile(kernel, HALVES, "sm_90a").cubin


def test_a_debug_kernel_prints_for_itself():
    cubin = nx.compile(product_with(SMALL), HALVES, "sm_90a", debug=True).cubin
    assert b"vprintf" in cubin
    assert not mailboxes_in(cubin)


def test_an_export(tmp_path):
    kernel = product_with(mma.Tile(128, 256, np.float16)), HALVES
    with warnings.catch_warnings(action="error", category=NumbaPerformanceWarning):
        nx.export({"product": kernel, "again": kernel}, tmp_path, arch=["sm_80", "sm_90a"])
    described = exports.manifest(tmp_path)["kernels"][0]
    assert (described["block_dim"], described["reserved_shared_bytes"]) == (256, 197_648)
    host = Path(__file__).with_name("host.cpp")
    assert c_programs.build_program(host, tmp_path, *c_programs.NO_DRIVER).exists()
