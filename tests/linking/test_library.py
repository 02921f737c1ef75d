import pickle
from importlib.metadata import version

import numpy as np
import pytest
import tools
from cuda.bindings import nvjitlink
from cuda.core import ObjectCode
from device_code import (
    BUILDS,
    INLINED,
    SIGNATURE,
    SOURCE,
    build,
    built,
    calling,
    has_call,
    row_sums_with,
)
from gpu_arrays import native_launches, to_device, to_host
from numba import cuda

import numba_ext as nx


@pytest.mark.parametrize("name", [*BUILDS, "source"])
def test_every_format_links_and_lto_inlines(name):
    library = nx.Library.from_file(built(name))
    assert library.kind == BUILDS.get(name, ["c++"])[0]
    assert library == nx.Library.from_bytes(built(name).read_bytes())
    assert has_call(nx.compile(calling(library), SIGNATURE).ptx) == (name not in INLINED)
    for options in ({"lto": False}, {"debug": True}):
        assert b"triple" in nx.compile(calling(library), SIGNATURE, **options).cubin


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["ltoir", "lto_fatbin", "ptx_fatbin", "archive", "source"])
@pytest.mark.parametrize(
    "jit",
    [
        nx.jit,
        nx.jit(debug=True),
        cuda.jit,
        cuda.jit(debug=True, opt=False),
        cuda.jit(lineinfo=True),
    ],
)
def test_linked_code_runs(name, jit):
    x, out = np.arange(64, dtype=np.float32), np.zeros(2, np.float32)
    jit(calling(nx.Library.from_file(built(name))))[2, 32](x, out)
    assert out.tolist() == (3 * x).reshape(2, 32).sum(1).tolist()


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["numba", "torch", "cupy"])
def test_ltoir_and_a_warp_sum_on_the_native_path(library):
    kernel = nx.jit(calling(nx.Library.from_file(built("ltoir"))))
    for seed in range(3):
        x = np.random.default_rng(seed).integers(99, size=128).astype(np.float32)
        out = to_device(library, np.zeros(4, np.float32))
        kernel[4, 32](to_device(library, x), out)
        assert to_host(out).tolist() == (3 * x).reshape(4, 32).sum(1).tolist()
    assert native_launches(kernel) == 2
    assert not has_call(*kernel.inspect_lto_ptx().values())


@pytest.mark.gpu
def test_a_library_in_numba_cudas_link_option():
    triple = cuda.declare_device("triple", "float32(float32)", abi="c")
    kernel = cuda.jit(link=[nx.Library.from_file(built("ltoir"))])(row_sums_with(triple))
    out = np.zeros(1, np.float32)
    kernel[1, 32](np.ones(32, np.float32), out)
    assert out[0] == 96
    assert not has_call(*kernel.inspect_lto_ptx().values())


@pytest.mark.parametrize(
    "spell",
    [
        lambda path: str(path),
        lambda path: [path],
        lambda path: [path.read_bytes()],
        lambda path: ObjectCode.from_ltoir(path.read_bytes()),
        lambda path: (cuda.LTOIR(path.read_bytes()),),
        lambda path: [nx.Library.from_file(path), path, bytearray(path.read_bytes())],
    ],
)
def test_ways_to_write_the_link_option(spell):
    triple = cuda.declare_device("triple", "float32(float32)", abi="c")
    link = spell(built("ltoir"))
    assert not has_call(nx.compile(row_sums_with(triple), SIGNATURE, link=link).ptx)
    wrapper = nx.jit(device=True, link=link)(lambda x: triple(x))
    assert not has_call(nx.compile(row_sums_with(wrapper), SIGNATURE).ptx)


def marked(entries):
    """A fatbin whose code shows which architecture it was compiled for."""
    source = SOURCE.replace("3 *", "__CUDA_ARCH__ *")
    guarded = f"#ifdef __CUDA_ARCH__\n{source}#endif\n"
    flags = (f"-gencode=arch=compute_{each.split('_')[1]},code={each}" for each in entries.split())
    return nx.Library.from_file(build(guarded, *flags, "-fatbin"))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("entries", "lto", "chosen"),
    [
        ("lto_75 lto_80 sm_90 compute_86 lto_100", True, 800),
        ("lto_75 lto_80 sm_90 compute_86 lto_100", False, 900),
        ("lto_75 sm_80 compute_86 compute_100", False, 860),
        ("sm_90a compute_89", True, 900),
    ],
)
def test_a_fatbins_best_entry_runs(entries, lto, chosen):
    out = np.zeros(1, np.float32)
    nx.jit(calling(marked(entries)), lto=lto)[1, 32](np.ones(32, np.float32), out)
    assert out[0] == 32 * chosen


@pytest.mark.parametrize(
    "opening",
    [
        "/*\n.target sm_90\n*/\n.version 8.0\n.target sm_80",
        ".version 8.0 // .target sm_90\n/* Ampere */ .target sm_80",
        ".version 8.0\n.target sm_80, texmode_independent",
    ],
)
def test_the_architecture_of_ptx_is_read_past_comments(opening):
    library = nx.Library.from_source(f"{opening}\n.address_size 64\n")
    assert library.architectures == ("sm_80",)


def test_architectures_and_the_latest_lto_entry():
    library = marked("lto_75 lto_80 sm_90a compute_86 lto_100")
    assert library.architectures == ("sm_75", "sm_80", "sm_86", "sm_90a", "sm_100")
    for arch, factor in {"sm_75": 750, "sm_90": 800, "sm_120": 1000}.items():
        literal = f"0f{np.float32(factor).view(np.uint32):08X}"
        assert literal in nx.compile(calling(library), SIGNATURE, arch).ptx
    assert nx.Library.from_source(SOURCE).architectures == ()
    for form, arch in {"ltoir": "sm_75", "ptx": "sm_75", "archive": "sm_90"}.items():
        assert nx.Library.from_file(built(form)).architectures == (arch,)
    for flags in (["-cubin"], ["-ptx"], ["-dlto", "-ltoir"]):
        assert nx.Library.from_file(build(SOURCE, "-arch=sm_90a", *flags)).architectures == (
            "sm_90a",
        )


def test_concatenated_fatbin_entries():
    if "--concat" not in tools.run(tools.NVCC, "--help"):
        pytest.skip("this nvcc cannot concatenate entries")
    flags = [f"-gencode=arch=compute_{n},code=[sm_{n},compute_{n}]" for n in (80, 90)]
    library = nx.Library.from_file(build(SOURCE, *flags, "--concat", "-fatbin"))
    assert library.architectures == ("sm_80", "sm_90")
    for arch in ("sm_80", "sm_90", "sm_120"):
        assert b"triple" in nx.compile(calling(library), SIGNATURE, arch).cubin


def mixture():
    """Each function calls the next, which is in another format."""
    forms = ["source", "ltoir", "cubin", "lto_fatbin", "ptx", "archive", "lto_object"]
    link = 'extern "C" __device__ float f{1}(float), f{0}(float x);\n'
    link += "__device__ float f{0}(float x) {{ return 1 + f{1}(x); }}"
    sources = [link.format(n, n + 1) for n in range(len(forms))]
    sources[-1] = sources[-1].replace("f7(x)", "x")
    first, *rest = map(built, forms, sources)
    return calling(nx.Library.from_file(first), "f0"), rest


@pytest.mark.parametrize("options", [{}, {"lto": False}, {"debug": True}])
def test_formats_link_in_any_mix(options, capfd):
    kernel, link = mixture()
    assert b"f6" in nx.compile(kernel, SIGNATURE, link=link, **options).cubin
    assert capfd.readouterr() == ("", "")


@pytest.mark.gpu
@pytest.mark.parametrize("options", [{}, {"debug": True}])
def test_a_mix_of_formats_runs(options):
    kernel, link = mixture()
    out = np.zeros(1, np.float32)
    nx.jit(kernel, link=link, **options)[1, 32](np.ones(32, np.float32), out)
    assert out[0] == 32 * 8


@pytest.mark.parametrize("form", ["source", "ltoir", "lto_object", "mixed_fatbin", "ptx"])
def test_to_fatbin(form):
    packed = nx.Library.from_bytes(nx.Library.from_file(built(form)).to_fatbin(["sm_90", "sm_80"]))
    assert packed.kind == "fatbin"
    held = {(piece.form, str(piece.arch)) for piece in packed._content.compiled.pieces}
    assert held >= {("cubin", "sm_80"), ("cubin", "sm_90")}
    assert "ptx" in dict(held)
    for arch in ("sm_86", "sm_90", "sm_120"):
        assert b"triple" in nx.compile(calling(packed), SIGNATURE, arch, lto=False).cubin
        if form in ("source", "ltoir"):
            assert not has_call(nx.compile(calling(packed), SIGNATURE, arch).ptx)


@pytest.mark.gpu
@pytest.mark.parametrize("form", ["source", "ltoir", "ptx"])
@pytest.mark.parametrize("lto", [True, False])
def test_a_packed_fatbin_runs(form, lto):
    packed = nx.Library.from_bytes(nx.Library.from_file(built(form)).to_fatbin(["sm_80", "sm_90"]))
    out = np.zeros(1, np.float32)
    nx.jit(calling(packed), lto=lto)[1, 32](np.ones(32, np.float32), out)
    assert out[0] == 96


def test_to_ltoir():
    source = nx.Library.from_source(SOURCE)
    holders = [source, nx.Library.from_file(built("ltoir"))]
    holders.append(nx.Library.from_bytes(source.to_fatbin("sm_80")))
    if nvjitlink.version() >= (13, 3) and not version("cuda-core").startswith("1.2."):
        holders.append(nx.Library.from_file(built("lto_object")))
    for holder in holders:
        library = nx.Library.from_bytes(holder.to_ltoir("sm_80"))
        assert library.kind == "ltoir"
        assert not has_call(nx.compile(calling(library), SIGNATURE).ptx)


def test_forms_that_cannot_be_made():
    cubin = nx.Library.from_file(built("cubin"), name="mine")
    with pytest.raises(nx.LinkError, match="mine has no LTO-IR for sm_90"):
        cubin.to_ltoir("sm_90")
    with pytest.raises(nx.LinkError, match="mine has no code for sm_80"):
        cubin.to_fatbin(["sm_80", "sm_90"])
    assert nx.Library.from_bytes(cubin.to_fatbin("sm_90")).architectures == ("sm_90",)
    for archs in ([], ["90"]):
        with pytest.raises(ValueError, match="sm_90"):
            cubin.to_fatbin(archs)


@pytest.mark.parametrize("form", ["source", "ltoir", "archive"])
def test_a_library_is_its_content(form, tmp_path):
    (copy := tmp_path / "other name.txt").write_bytes(built(form).read_bytes())
    library = nx.Library.from_file(built(form))
    assert len({library, nx.Library.from_file(copy), pickle.loads(pickle.dumps(library))}) == 1
    assert nx.compile(calling(library), SIGNATURE, link=[copy, built(form)], lto=False).cubin


def test_own_ltoir_links_later_with_the_c_symbol():
    library = nx.Library.from_source(SOURCE)
    triple = library.declare("triple", "float32(float32)")

    def nine_times(x):
        return triple(triple(x))

    python = nx.Library.from_bytes(nx.compile(nine_times, "float32(float32)").ltoir)
    assert not has_call(nx.compile(calling(python, "nine_times"), SIGNATURE, link=library).ptx)


def test_dump_directory(tmp_path, monkeypatch):
    (tmp_path / "factor.h").write_text("#define FACTOR 3")
    (tmp_path / "a b.cu").write_text('#include "factor.h"\n' + SOURCE.replace("3", "FACTOR"))
    library = nx.Library.from_file(tmp_path / "a b.cu", defines={"UNUSED": 1})
    other = built("cubin", SOURCE.replace("triple", "other"))
    nx.compile(calling(library), SIGNATURE)
    monkeypatch.setenv("NUMBA_EXT_DUMP_DIR", str(tmp_path / "dumps"))
    compiled = nx.compile(calling(library), SIGNATURE, link=other, fma=False, cache=True)
    (folder,) = (tmp_path / "dumps").glob("row_sums-sm_90-*")

    def read(pattern):
        return [path.read_bytes() for path in folder.glob(pattern)]

    assert sorted(read("*-inputs/*")) == sorted(
        [(tmp_path / "a b.cu").read_bytes(), other.read_bytes()]
    )
    assert read("*-nvrtc/*factor.h") == [b"#define FACTOR 3"]
    assert b"-DUNUSED=1\n" in read("*-nvrtc/options.txt")[0]
    assert b"row_sums" in read("*-nvvm/input0.ll")[0]
    assert b"-fma=0\n" in read("*-nvjitlink/options.txt")[0]
    assert read("*-nvjitlink/output.cubin") == [compiled.cubin]

    with pytest.raises(nx.LinkError):
        nx.compile(calling(nx.Library.from_source("oops", name="../../bad")), SIGNATURE)
    assert any(b"error" in log.read_bytes() for log in tmp_path.glob("dumps/*/*-nvrtc/log.txt"))
    monkeypatch.setenv("NUMBA_EXT_DUMP_DIR", str(other))
    with pytest.warns(UserWarning, match="cannot write to NUMBA_EXT_DUMP_DIR"):
        assert nx.compile(calling(library), SIGNATURE).cubin
