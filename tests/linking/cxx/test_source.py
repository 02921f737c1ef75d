"""C++ source: its text, headers and options."""

import pickle
import shutil
from fractions import Fraction

import numpy as np
import pytest
from device_code import SIGNATURE, SOURCE, built, calling, has_call, row_sums_with
from numba import cuda
from numba.cuda.core import config

import numba_ext as nx

THREE, FIVE = "0f40400000", "0f40A00000"
WITH_HEADER = '#include "sub/factor.h"\n' + SOURCE.replace("3", "FACTOR")
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


def ptx_of(library, **options):
    return nx.compile(calling(library), SIGNATURE, **options).ptx


def project(folder, factor, encode=str.encode):
    (folder / "sub").mkdir(parents=True, exist_ok=True)
    (folder / "f.cu").write_bytes(encode(WITH_HEADER))
    (folder / "sub/factor.h").write_bytes(encode('#pragma once\n#include "../value.h"\n'))
    (folder / "value.h").write_bytes(encode(f"// déjà\n#define FACTOR {factor}\n"))
    return folder / "f.cu"


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_text_as_people_save_it(encoding, newline, tmp_path):
    def encode(text):
        return text.replace("\n", newline).encode(encoding)

    saved = nx.Library.from_file(project(tmp_path / "sa ved", 3, encode))
    assert saved == nx.Library.from_file(project(tmp_path / "clean", 3))
    assert THREE in ptx_of(saved)
    ptx = "// déjà\n" + built("ptx").read_text()
    assert nx.Library.from_bytes(encode(ptx)) == nx.Library.from_source(ptx)


SIZE_OF = 'extern "C" __device__ float triple(float x) {{ return x * sizeof("{}"); }}'


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("encoding", ENCODINGS[:-1])
def test_a_unicode_files_strings_are_utf_8(encoding):
    assert THREE in ptx_of(nx.Library.from_bytes(SIZE_OF.format("ж").encode(encoding)))


@pytest.mark.parametrize(("letter", "encoding"), [("ж", "cp1251"), ("é", "latin-1")])
@pytest.mark.parametrize("name", ["f.cu", "text.h"])
def test_a_string_in_a_code_page_is_read_as_latin_1_with_a_warning(
    letter, encoding, name, tmp_path
):
    (tmp_path / "f.cu").write_text('#include "text.h"')
    (tmp_path / name).write_bytes(SIZE_OF.format(letter).encode(encoding))
    with pytest.warns(UserWarning, match=f"{name} is not Unicode.* Save the file as UTF-8"):
        library = nx.Library.from_file(tmp_path / "f.cu")
    assert THREE in ptx_of(library)


def test_a_header_that_is_not_held_gets_the_warning_too(tmp_path):
    (tmp_path / "text.h").write_bytes(SIZE_OF.format("ж").encode("cp1251"))
    library = nx.Library.from_source("#include <text.h>", options=[f"-I{tmp_path}"])
    with pytest.warns(UserWarning, match="text.h is not Unicode"):
        ptx_of(library)


def test_a_string_that_is_misread_and_does_not_compile_says_how_to_save_it(tmp_path):
    (tmp_path / "f.cu").write_bytes(SIZE_OF.format("表").encode("shift_jis"))
    with pytest.warns(UserWarning, match="not Unicode"):
        library = nx.Library.from_file(tmp_path / "f.cu")
    with pytest.raises(nx.LinkError, match=r"f\.cu is not Unicode.* Save the file as UTF-8"):
        ptx_of(library)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_shift_jis_comment_does_not_swallow_the_next_line():
    text = 'extern "C" __device__ float triple(float x) { // 表\nx *= 3;\nreturn x; }'
    assert THREE in ptx_of(nx.Library.from_bytes(text.encode("shift_jis")))


def test_headers_defines_and_options(tmp_path, monkeypatch):
    folders = {"NEAR": tmp_path / "a b", "FAR": tmp_path / 'c "d', "EXTRA": tmp_path / "é"}
    for name, folder in folders.items():
        folder.mkdir()
        (folder / f"{name}.h").write_text(f"#define {name} {len(name)}")
    monkeypatch.setattr(config, "CUDA_NVRTC_EXTRA_SEARCH_PATHS", str(folders["EXTRA"]))
    source = folders["NEAR"] / "F.CU"
    source.write_text(
        '#include "NEAR.h"\n#include <FAR.h>\n#include <EXTRA.h>\n'
        "static_assert(NEAR + FAR + EXTRA == 12 && SUM == 3 && FLAG && __cplusplus > 201703);\n"
        + SOURCE
    )
    # A header of the same name in the working directory must not win.
    (tmp_path / "NEAR.h").write_text("#error")
    monkeypatch.chdir(tmp_path)
    settings = {"include_dirs": folders["FAR"], "defines": {"SUM": "(1 + 2)", "FLAG": None}}
    library = nx.Library.from_file(source, name="short", **settings, options=["-std=c++20"])
    assert not has_call(ptx_of(library))


@pytest.mark.parametrize(
    "includes", ["stdint.h limits.h stddef.h", "cuda/std/cstdint cstdint climits cstddef"]
)
def test_standard_integer_headers(includes):
    scope = "" if ".h" in includes else "std::"
    text = "".join(f"#include <{name}>\n" for name in includes.split())
    text += f"static_assert(sizeof({scope}uint_least16_t) + sizeof({scope}ptrdiff_t) == 10);"
    text += f"static_assert({scope}int8_t(-1) < 0 && INT32_MAX == INT_MAX && UINT64_C(1) << 63);"
    assert THREE in ptx_of(nx.Library.from_source(text + SOURCE))


def test_an_edited_file_or_header_gives_the_new_code(tmp_path):
    triple = cuda.declare_device("triple", "float32(float32)", abi="c")
    libraries = {}
    for factor, literal in ((3, THREE), (5, FIVE)):
        (plain := tmp_path / "plain.cu").write_text(SOURCE.replace("3", str(factor)))
        for path in (plain, project(tmp_path, factor)):
            assert literal in nx.compile(row_sums_with(triple), SIGNATURE, link=path).ptx
        libraries[literal] = nx.Library.from_file(tmp_path / "f.cu")
    assert libraries[THREE] != libraries[FIVE]
    stored = pickle.dumps(libraries)
    assert THREE in ptx_of(libraries[THREE])
    shutil.rmtree(tmp_path)
    for literal, library in pickle.loads(stored).items():
        assert literal in ptx_of(library)


def test_a_header_named_by_a_macro_makes_the_folder_count(tmp_path):
    libraries = []
    for factor, literal in ((3, THREE), (5, FIVE)):
        path = project(tmp_path / str(factor), factor)
        path.write_text(WITH_HEADER.replace('#include "sub/factor.h"', "#include WHICH"))
        libraries.append(nx.Library.from_file(path, defines={"WHICH": '"sub/factor.h"'}))
        assert literal in ptx_of(libraries[-1])
    assert libraries[0] != libraries[1]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_errors_keep_the_file_and_line(tmp_path, newline):
    path = project(tmp_path / 'a "b', "3\nint oops(;", lambda x: x.replace("\n", newline).encode())
    with pytest.raises(nx.LinkError, match=r'f\.cu does not compile:\s+\S+a "b/\S*value\.h\(3\)'):
        ptx_of(nx.Library.from_file(path))
    with pytest.raises(nx.LinkError, match=r"mine\.cu does not compile:\s+.*mine\.cu\(2\)") as info:
        ptx_of(nx.Library.from_source(SOURCE + "int oops(", name="mine.cu"))
    assert "nx_" not in str(info.value)


def test_nvrtc_warnings_become_python_warnings():
    library = nx.Library.from_source(SOURCE.replace("return", "int unused; return"), name="w.cu")
    with pytest.warns(UserWarning, match=r"w\.cu\(1\).*never referenced"):
        ptx_of(library)


def test_bad_settings():
    with pytest.raises(TypeError, match=r"are for C\+\+ source"):
        nx.Library.from_file(built("ltoir"), defines={"A": 1})
    with pytest.raises(ValueError, match="one-line value"):
        nx.Library.from_source(SOURCE, defines={"A": "1\n#error"})
    with pytest.raises(nx.LinkError, match=r"(?s)does not compile.*--no-such-flag"):
        ptx_of(nx.Library.from_source(SOURCE, options=["--no-such-flag"]))


def test_a_sources_macros_and_standard_do_not_disturb_the_call():
    macros = "#define size 1\n#define count 2\n#define call(x) x\n#define i j\n"
    defines = {"T": "float", "n": 4, "D": 1, "F": 1, "R": 1, "A": 1, "M": 1}
    assert THREE in ptx_of(nx.Library.from_source(macros + SOURCE + "// \\", defines=defines))
    assert THREE in ptx_of(nx.Library.from_source(SOURCE, options=["-std=c++14"]))


def test_a_kernels_options_reach_its_sources():
    source = SOURCE.replace("3 * x", "x * x + 3 / x + x * 7")
    library = nx.Library.from_source(source, name="mine.cu")
    assert "div.rn.f32" in ptx_of(library)
    assert "fma.rn.f32" in ptx_of(library)
    assert "div.approx.ftz.f32" in ptx_of(library, fastmath=True)
    assert "fma.rn" not in ptx_of(library, fma=False) + ptx_of(library, fma=False, fastmath=True)
    assert "mine.cu" in ptx_of(library, lineinfo=True)
    assert "mine.cu" not in ptx_of(library)
    named = nx.Library.from_source(SOURCE.replace("return", "float in_cxx = x; return in_cxx +"))
    assert b"in_cxx" in nx.compile(calling(named), SIGNATURE, debug=True).cubin


@pytest.mark.gpu
@pytest.mark.parametrize("lto", [True, False])
@pytest.mark.parametrize("fma", [True, False])
def test_fma_false_is_bit_exact_on_both_sides(lto, fma):
    source = "__device__ float muladd(float a, float b, float c) { return a * b + c; }"
    muladd = nx.Library.from_source(source).declare("muladd")

    @nx.jit(fma=fma, lto=lto)
    def kernel(x, y, out):
        i = cuda.grid(1)
        out[0, i] = x[0, i] * x[1, i] + x[2, i]
        out[1, i] = muladd(y[0, i], y[1, i], y[2, i])

    x = np.random.default_rng(0).standard_normal((3, 256), np.float32)
    out = np.zeros((2, 256), np.float32)
    kernel[1, 256](x, x.copy(), out)
    fused = np.float32([Fraction(a) * Fraction(b) + Fraction(c) for a, b, c in x.T.tolist()])
    separate = x[0] * x[1] + x[2]
    assert (fused != separate).any()
    assert (out == (fused if fma else separate)).all()


@pytest.mark.gpu
def test_a_plain_kernels_options_reach_its_sources():
    library = nx.Library.from_source(SOURCE.replace("3 * x", "3 / x"), name="mine.cu")
    kernel = cuda.jit(SIGNATURE, fastmath=True, lineinfo=True, lto=True)(calling(library))
    (ptx,) = kernel.inspect_lto_ptx().values()
    assert "div.approx.ftz.f32" in ptx
    assert "mine.cu" in ptx


def two_builds_of_one_template():
    source = """
        template <class T> __device__ T table[1] = {FACTOR};
        template <class T> __noinline__ __device__ T inner(T x) { return FACTOR * x; }
        template <class T> __device__ T outer(T x) { return inner(x) + 100 * table<T>[0]; }"""
    three, five = (
        nx.Library.from_source(source, defines={"FACTOR": factor}).declare("outer")
        for factor in (3, 5)
    )

    def kernel(x, out):
        out[0], out[1] = three(x[0]), five(x[0])

    return kernel


def test_one_template_with_two_meanings_is_kept_twice():
    cubin = nx.compile(two_builds_of_one_template(), SIGNATURE).cubin
    assert np.float32(3).tobytes() in cubin
    assert np.float32(5).tobytes() in cubin


@pytest.mark.gpu
@pytest.mark.parametrize("options", [{}, {"lto": False}, {"debug": True}])
def test_one_template_with_two_meanings_runs(options):
    out = np.zeros(2, np.float32)
    nx.jit(two_builds_of_one_template(), **options)[1, 1](np.ones(1, np.float32), out)
    assert out.tolist() == [303, 505]


def test_sources_that_share_a_template_are_both_inlined():
    shared = "template <class T> __device__ T twice(T x) { return x > 0 ? x + x : x; }\n"
    one, two = (
        nx.Library.from_source(
            f"{shared}__device__ float f{n}(float x) {{ return twice(x) + {n}; }}"
        ).declare(f"f{n}")
        for n in (1, 2)
    )
    assert not has_call(nx.compile(row_sums_with(nx.jit(lambda x: one(two(x)))), SIGNATURE).ptx)
