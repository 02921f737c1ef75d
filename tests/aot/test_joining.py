"""Several kernels and their linked code in one module: each stays what it is in Python."""

import io
import math
import re

import numpy as np
import pytest
import tools
from elftools.elf.elffile import ELFFile
from exports import SIGNATURE, TABLE, TRIPLE, calling, manifest, pieces, reading, scale
from numba import cuda

import numba_ext as nx
from numba_ext import block

F = 'extern "C" __device__ float '


def function(source, name, form=None, folder=None):
    if form is None:
        return nx.Library.from_source(source).declare(name, "float32(float32)")
    built = tools.nvcc(source, folder / name, "-arch=sm_80", form)
    return nx.Library.from_file(built).declare(name, "float32(float32)")


def twice(kernel, folder, arch="sm_80"):
    """The cubin and the PTX of one kernel under two names."""
    nx.export({"one": kernel, "other": kernel}, folder / "out", arch=arch)
    held = pieces(folder / "out")
    return ELFFile(io.BytesIO(held["cubin", arch])), held.get(("ptx", arch), b"").decode()


def both(first, second):
    def kernel(a, x):
        first(a)
        x[0] = second(x[1])

    return kernel, SIGNATURE


@pytest.mark.parametrize("options", [{}, {"lineinfo": True}, {"max_registers": 24, "fma": False}])
def test_the_machine_code_is_that_of_python(options, tmp_path):
    """Assembled as one part of a program, this kernel takes three times the registers."""

    @nx.jit(SIGNATURE, **options)
    def kernel(a, x):
        for i in range(cuda.grid(1), x.size, cuda.gridsize(1)):
            cuda.atomic.add(x, i, block.sum(x[i]) / math.sqrt(a))

    compiled = nx.compile(kernel, SIGNATURE, "sm_80")
    wanted = ELFFile(io.BytesIO(compiled.cubin)).get_section_by_name(f".text.{compiled.name}")
    cubin, _ = twice(kernel, tmp_path)
    for entry in ("one", "other"):
        code = cubin.get_section_by_name(f".text.{entry}")
        # The top byte is the number of registers.
        assert (code["sh_info"] >> 24, code["sh_size"]) == (
            wanted["sh_info"] >> 24,
            wanted["sh_size"],
        )
    assert bool(cubin.get_section_by_name(".debug_line")) == ("lineinfo" in options)


@pytest.mark.filterwarnings("error:kernels holds no PTX")
@pytest.mark.parametrize("form", ["-ptx", "-c"])
def test_inputs_of_one_kernel_share_an_inline_functions_variable(form, tmp_path):
    header = "inline __device__ float &gain() { static float v = 2; return v; }"
    sets = function(f"{header} {F} sets(float x) {{ return gain() = x; }}", "sets", form, tmp_path)
    gets = function(f"{header} {F} gets(float x) {{ return x * gain(); }}", "gets")
    nx.export({"k": both(sets, gets)}, tmp_path / "out", arch="sm_80")
    held = pieces(tmp_path / "out")
    table = ELFFile(io.BytesIO(held["cubin", "sm_80"])).get_section_by_name(".symtab")
    assert [x.name for x in table.iter_symbols() if x.name.startswith("_ZZ4gain")] == [
        "_ZZ4gainvE1v"
    ]
    assert set(re.findall(rb"_ZZ4gain[\w$]+", held["ptx", "sm_80"])) == {b"_ZZ4gainvE1v"}


@pytest.mark.parametrize("callee", [None, "-ptx", "-c"])
@pytest.mark.parametrize("caller", ["-ptx", "-c"])
def test_one_input_calls_another(caller, callee, tmp_path):
    outer = f"{F} triple(float); {F} outer(float x) {{ return triple(x) + 2; }}"
    kernel = both(
        function(TRIPLE, "triple", callee, tmp_path), function(outer, "outer", caller, tmp_path)
    )
    nx.export({"k": kernel}, tmp_path / "out", arch="sm_80")
    assert b".extern" not in pieces(tmp_path / "out")["ptx", "sm_80"]
    if caller == "-c" and callee != "-c":
        with pytest.raises(nx.LinkError, match="a linked cubin uses triple"):
            twice(kernel, tmp_path)


def test_an_equal_table_is_held_once(tmp_path):
    cubin, _ = twice(reading(TABLE), tmp_path)
    assert cubin.get_section_by_name(".nv.constant3").data() == TABLE.tobytes()


def test_tables_that_do_not_fit_together_go_to_global_memory(tmp_path):
    kernels = {"a": reading(TABLE), "b": reading(-TABLE)}
    nx.export(kernels, tmp_path, arch=["sm_80", "sm_90", "compute_75"])
    held = pieces(tmp_path)
    for arch in ("sm_80", "sm_90"):
        data = (
            ELFFile(io.BytesIO(held["cubin", arch])).get_section_by_name(".nv.global.init").data()
        )
        assert TABLE.tobytes() in data
        assert (-TABLE).tobytes() in data
    assert re.findall(rb"^\.(\w+) .*\[40000\]", held["ptx", "sm_75"], re.M) == [b"global"] * 2


def test_linked_constants_that_do_not_fit_together_are_refused(tmp_path):
    source = f"__constant__ float w[10000] = {{1, 2}}; {F} f(float x) {{ return w[int(x)]; }}"
    with pytest.raises(nx.LinkError, match=r"constant data(?s:.*)export them apart"):
        twice(calling(function(source, "f")), tmp_path)


def test_variables_with_the_names_of_instructions(tmp_path):
    source = f"""__device__ float ret = 1, bra = 2, generic = 3, add = 4, *call = &generic;
        {F} f(float x) {{ while (x > ret) x -= bra++ + *call + add++; return ret++; }}"""
    _, ptx = twice(calling(function(source, "f")), tmp_path)
    assert all(f" {name}$1" in ptx for name in ("ret", "bra", "generic", "add", "call"))
    assert "generic(generic$1)" in ptx


def test_ptx_as_people_write_it(tmp_path):
    source = """.version 7.0 .target sm_75 .address_size 64 .global .f32 u = 1.0, v[2] = {2.0, 3.0};
        .global .f32 %g; /* ; } */
        .visible .func (.param .b32 out) f(.param .b32 x) {
            .reg .f32 a, b; ld.global.f32 a, [u]; ld.global.f32 b, [v]; st.global.f32 [%g], a;
            add.f32 a, a, b; st.param.f32 [out], a; ret; }"""
    _, ptx = twice(calling(function(source, "f")), tmp_path)
    assert all(f"[{name}]" in ptx for name in ("u", "v", "%g", "u$1", "v$1", "%g$1"))


@pytest.mark.parametrize("form", ["ltoir", "ptx", "fatbin"])
def test_kernels_share_a_compiled_library(form, tmp_path):
    flags = {"ltoir": ["-dlto", "-ltoir"], "ptx": ["-ptx"], "fatbin": ["-fatbin"]}[form]
    library = nx.Library.from_file(tools.nvcc(TRIPLE, tmp_path / "triple", "-arch=sm_80", *flags))
    kernel = calling(library.declare("triple", "float32(float32)"))
    nx.export({"one": kernel, "other": kernel}, tmp_path / "out", arch=["sm_80", "sm_86"])
    ptx = pieces(tmp_path / "out")["ptx", "sm_86"].decode()
    assert ptx.count("0f40400000") == 2
    assert ".extern" not in ptx


def test_a_library_that_is_only_machine_code(tmp_path):
    def kernel(source):
        cubin = tools.nvcc(source, tmp_path / "triple", "-arch=sm_80", "-cubin")
        return calling(nx.Library.from_file(cubin).declare("triple", "float32(float32)"))

    one, folder = kernel(TRIPLE), tmp_path / "out"
    with pytest.warns(UserWarning, match="holds no PTX for sm_80, so it runs on no later GPU"):
        nx.export({"one": one, "again": one}, folder, arch="sm_80")
    assert (list(pieces(folder)), manifest(folder)["ptx"]) == ([("cubin", "sm_80")], [])
    for kernels, arch, message in [
        ({"one": one}, ["sm_80", "compute_80"], "no code for sm_80"),
        ({"one": one}, ["sm_80", "sm_90"], "no code for sm_90"),
        ({"one": one, "other": kernel(TRIPLE.replace("3", "4"))}, "sm_80", "defined twice"),
        ({"one": one, "triple": (scale, SIGNATURE)}, "sm_80", "triple is also a symbol"),
    ]:
        with pytest.raises(nx.LinkError, match=message):
            nx.export(kernels, folder, arch=arch)


def test_each_kernel_keeps_its_options(tmp_path):
    def kernel(a, x):
        half = np.float16(a)
        x[0] = x[1] / a + np.float32(half * half + half)

    options = {"fast": {"fastmath": True}, "exact": {"fma": False, "max_registers": 24}}
    kernels = {name: nx.jit(SIGNATURE, **each)(kernel) for name, each in options.items()}
    nx.export(kernels, tmp_path, arch="sm_80")
    _, fast, exact = pieces(tmp_path)["ptx", "sm_80"].decode().split(".entry")
    assert [x in fast for x in ("div.approx", "mul.f16", ".maxnreg")] == [True, True, False]
    assert [x in exact for x in ("div.rn", "mul.rn.f16", ".maxnreg 24")] == [True] * 3
