"""No minimum or maximum takes a negation in a form that ptxas before CUDA 13.4 can lose."""

import itertools
import math

import numpy as np
import pytest
from dwarf import registers
from numba import cuda
from tools import nvcc

import numba_ext as nx
from numba_ext._binary import negations

SIGNATURE = "void(i4[::1], f8[::1])"


@pytest.fixture
def faulty_toolkit(monkeypatch):
    monkeypatch.setattr(negations, "_MENDED_IN", (99, 0))


@pytest.mark.parametrize(
    "negation", ["neg.s32 n, b;", "sub.s32 n,0,b;", "sub.u32 n, 0, b;", "mul.lo.s32 n, b, -1;"]
)
@pytest.mark.parametrize(
    ("use", "is_exposed"),
    [
        ("max.s32 t, a, n;", True),
        ("min.u32 t, n, a;", True),
        ("mov.b32 m, n; selp.b32 k, m, 1, p; max.s32 t, a, k;", True),
        ("setp.gt.s32 p, a, n; selp.b32 t, a, n, p;", True),
        ("setp.gt.s32 p, a, n;", False),
        ("add.s32 m, n, c; max.s32 t, a, m;", False),
    ],
)
def test_only_a_negation_that_a_minimum_or_maximum_may_take_is_respelled(negation, use, is_exposed):
    ptx = negations.respelled(f"{negation}\n{use}".encode())
    wanted = "not.b32 n, b; add.s32 n, n, 1;" if is_exposed else negation
    assert ptx.decode() == f"{wanted}\n{use}"
    assert negations.is_respelled(ptx) == is_exposed


def test_a_predicate_guards_both_halves():
    ptx = negations.respelled(b"@!p neg.s32 n, b; min.s32 t, a, n;")
    assert ptx.startswith(b"@!p not.b32 n, b; @!p add.s32 n, n, 1;")


def negated(x, out):
    out[0] = max(x[0], -(x[1] >> 1), x[2])


def negated_pair(x, out):
    out[0] = max(x[0], -(x[1] >> 1))


def divided(x, out):
    out[0] = max(x[0], x[1], x[2]) + x[3] // x[4] - x[5]


@pytest.mark.parametrize("lto", [True, False])
def test_a_kernels_ptx_is_respelled(lto):
    assert negations.is_respelled(nx.compile(negated, SIGNATURE, lto=lto).ptx.encode())


@pytest.mark.usefixtures("faulty_toolkit")
@pytest.mark.parametrize(
    ("function", "arch", "links"),
    [
        (negated, "sm_90", 2),
        (negated, "sm_100", 2),
        (negated, "sm_80", 1),
        (negated_pair, "sm_90", 1),
        (divided, "sm_90", 1),
    ],
)
def test_a_link_that_may_have_lost_one_is_done_again(function, arch, links, monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_EXT_DUMP_DIR", str(tmp_path))
    assert nx.compile(function, SIGNATURE, arch=arch).cubin
    assert len(list(tmp_path.rglob("*output.cubin"))) == links


@pytest.mark.usefixtures("faulty_toolkit")
def test_data_is_not_taken_for_an_instruction():
    cubin = nx.compile(negated_pair, SIGNATURE, arch="sm_90").cubin
    assert not negations.may_have_lost_one(cubin + b"\x0f\x02\x0f" * 32)


def test_the_second_link_takes_no_more_registers(monkeypatch):
    def kernel(x, out):
        out[0] = max(x[0], -(x[1] >> 1), x[2]) + math.sin(out[0]) + out[1] ** out[2]

    counts = []
    for mended_in in (0, 0), (99, 0):
        monkeypatch.setattr(negations, "_MENDED_IN", mended_in)
        counts += registers(nx.compile(kernel, SIGNATURE).cubin)
    first, second = counts
    assert second <= first + 2


@pytest.mark.gpu
@pytest.mark.parametrize("kind", [np.int16, np.int32, np.uint32, np.int64])
@pytest.mark.parametrize("extreme", [min, max])
@pytest.mark.parametrize("lto", [True, False])
def test_the_gpu_keeps_the_sign(kind, extreme, lto):
    @nx.jit(lto=lto)
    def kernel(rows, out):
        i = cuda.grid(1)
        out[i] = extreme(rows[i, 0], kind(-rows[i, 1]), rows[i, 2])

    rows = np.array(list(itertools.product([-9, -2, 0, 1, 5, 7], repeat=3))).astype(kind)
    out = cuda.device_array(len(rows), kind)
    kernel[1, len(rows)](cuda.to_device(rows), out)
    assert out.copy_to_host().tolist() == list(map(extreme, rows[:, 0], -rows[:, 1], rows[:, 2]))


def beside_linked_code(form, folder):
    source = 'extern "C" __device__ int twice(int x) { return 2 * x; }'
    flags = ["-arch=sm_90", "-cubin"] if form == "cubin" else ["-arch=sm_90", "-dlto", "-ltoir"]
    library = nx.Library.from_file(nvcc(source, folder / f"twice.{form}", *flags))
    twice = library.declare("twice", "i4(i4)")

    def kernel(x):
        x[0] = twice(max(x[0], -x[1], x[2]))

    return kernel


@pytest.mark.usefixtures("faulty_toolkit")
@pytest.mark.parametrize("form", ["ltoir", "cubin"])
def test_linked_code_joins_the_second_link(form, monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_EXT_DUMP_DIR", str(tmp_path / "dumps"))
    assert nx.compile(beside_linked_code(form, tmp_path), "void(i4[::1])", arch="sm_90").cubin
    assert len(list((tmp_path / "dumps").rglob("*output.cubin"))) == 2


@pytest.mark.gpu
@pytest.mark.parametrize("form", ["ltoir", "cubin"])
@pytest.mark.parametrize("lineinfo", [False, True])
def test_the_gpu_keeps_the_sign_beside_linked_code(form, lineinfo, tmp_path):
    x = cuda.to_device(np.array([1, -7, 3], np.int32))
    nx.jit(beside_linked_code(form, tmp_path), lineinfo=lineinfo)[1, 1](x)
    assert x[0] == 14


@pytest.mark.gpu
def test_the_gpu_keeps_the_sign_in_a_cooperative_kernel():
    @nx.jit
    def kernel(x):
        cuda.cg.this_grid().sync()
        x[0] = max(x[0], -x[1], x[2])

    x = cuda.to_device(np.array([1, -7, 3], np.int32))
    kernel[1, 1](x)
    assert x[0] == 7
