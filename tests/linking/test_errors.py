"""Each failure names the input, the cause and the remedy, and nothing goes to stderr."""

import mmap
import os

import pytest
import tools
from cuda.bindings import nvjitlink
from device_code import BUILDS, SIGNATURE, SOURCE, build, built, calling, has_call, row_sums_with
from hypothesis import given, settings
from hypothesis import strategies as st
from numba import cuda

import numba_ext as nx
from numba_ext._binary.symbol_tables import symbols_of

MANGLED = SOURCE.replace('extern "C"', "")
plain_triple = cuda.declare_device("triple", "float32(float32)", abi="c")


@pytest.fixture(autouse=True)
def silence(capfd):
    yield
    assert capfd.readouterr() == ("", "")


def refusal(path_or_data, arch="sm_90", **options):
    data = path_or_data if isinstance(path_or_data, bytes) else path_or_data.read_bytes()
    with pytest.raises(nx.LinkError) as info:
        nx.compile(calling(nx.Library.from_bytes(data, name="mine")), SIGNATURE, arch, **options)
    return str(info.value)


@pytest.mark.parametrize(
    ("flags", "held"),
    [
        (["-arch=sm_80", "-cubin"], "a cubin for sm_80"),
        (["-arch=sm_90a", "-cubin"], "a cubin for sm_90a"),
        (["-arch=sm_100", "-ptx"], "PTX for sm_100"),
        (["-arch=sm_100", "-dlto", "-ltoir"], "LTO-IR for sm_100"),
        (["-gencode=arch=compute_80,code=[sm_80,sm_86]", "-fatbin"], "sm_80, a cubin for sm_86"),
        (["-gencode=arch=compute_120,code=lto_120", "-c"], "LTO-IR for sm_120"),
        (["-gencode=arch=compute_80,code=sm_80", "-lib"], "a cubin for sm_80"),
    ],
)
def test_a_wrong_architecture(flags, held):
    message = refusal(build(SOURCE, *flags))
    assert message.startswith("mine has no code for sm_90: it holds")
    assert f"{held}. Rebuild it with nvcc -rdc=true -arch=sm_90" in message


def test_a_newer_toolkit():
    """No later toolkit exists to build with, so real files get later version numbers."""
    ptx = built("ptx").read_bytes().replace(b"release 13", b"release 99")
    ltoir = bytearray(built("ltoir").read_bytes())
    ltoir[5] = ltoir[7] = 250
    installed = "nvJitLink ({}.{})".format(*nvjitlink.version())
    for data in (ptx.replace(b".version 9", b".version 95"), bytes(ltoir)):
        message = refusal(data)
        assert message.startswith("mine comes from a newer toolkit (CUDA")
        assert f"{installed}. Upgrade nvJitLink" in message


@pytest.mark.parametrize("flag", ["-cubin", "-fatbin", "-c", "-lib", "-ptx"])
@pytest.mark.parametrize("lto", [True, False])
def test_no_rdc(flag, lto):
    message = refusal(build(SOURCE, "-rdc=false", "-arch=sm_90", flag), lto=lto)
    assert "needs 'triple', which no input defines" in message
    assert ("-rdc=true" if flag == "-ptx" else "was built without -rdc=true") in message
    assert "mine" in message


@pytest.mark.parametrize("form", ["ltoir", "lto_fatbin", "ptx", "cubin", "archive"])
@pytest.mark.parametrize("options", [{}, {"debug": True}])
def test_a_missing_symbol_suggests_another(form, options):
    assert "has '_Z6triplef' (triple(float))" in refusal(built(form, MANGLED), **options)
    misspelt = SOURCE.replace("triple", "tripple")
    assert "Did you mean 'tripple', in mine" in refusal(built(form, misspelt), **options)


def test_a_missing_symbol_in_source():
    assert "Did you mean 'tripple'" in refusal(SOURCE.replace("triple", "tripple").encode())
    assert "has '_ZN2ns6tripleEf' (ns::triple(float))" in refusal(
        b"namespace ns {%b}" % MANGLED.encode()
    )
    needy = "__device__ float helper(int);\n" + SOURCE.replace("3 * x", "helper(x)")
    assert "mine needs '_Z6helperi' (helper(int))" in refusal(needy.encode())
    with pytest.raises(nx.LinkError, match=r'(?s)row_sums needs .*_Z6triplef.*extern "C"'):
        nx.compile(row_sums_with(plain_triple), SIGNATURE, link=MANGLED.encode())


def test_an_object_with_no_device_code(tmp_path):
    (tmp_path / "host.c").write_text("float triple(float x) { return 3 * x; }")
    tools.run("cc", "-c", "host.c", cwd=tmp_path)
    assert "mine holds no device code" in refusal(tmp_path / "host.o")


@pytest.mark.parametrize("first", ["source", "ltoir", "cubin"])
@pytest.mark.parametrize("second", ["source", "lto_object", "ptx", "cubin", "archive"])
@pytest.mark.parametrize("lto", [True, False])
def test_two_definitions(first, second, lto):
    other = nx.Library.from_file(built(second, SOURCE.replace("3", "5")), name="other")
    message = refusal(built(first), link=other, lto=lto)
    assert message.startswith("'triple' is defined twice")
    assert "in mine" in message
    assert "in other" in message


@pytest.mark.parametrize("form", ["ltoir", "ptx", "cubin"])
def test_two_definitions_of_a_variable(form):
    other = nx.Library.from_file(built("cubin", "__device__ int counter;"), name="other")
    message = refusal(built(form, SOURCE + "__device__ int counter = 1;"), link=other)
    assert message.startswith("'counter' is defined twice")


def test_large_zero_filled_sections_are_no_cut():
    source = """
        __device__ float table[1 << 20];
        __shared__ float staged[8192];
        __global__ void own(int i) { __shared__ float s[4096]; s[i] = i; table[i] = s[0]; }
        """ + SOURCE.replace("3 * x", "table[(int)x] + staged[(int)x]")
    for form in ("cubin", "debug_cubin"):
        assert nx.compile(calling(nx.Library.from_file(built(form, source))), SIGNATURE).cubin


@pytest.mark.parametrize("form", [*BUILDS, "source"])
def test_a_file_cut_anywhere_is_refused_or_whole(form):
    data = built(form).read_bytes()
    # Text may lose its last comment or newline and mean the same.
    needed = data.rindex(b"}") + 1 if form in ("ptx", "source") else len(data)
    near_ends = st.integers(0, min(130, needed - 1)) | st.integers(max(0, needed - 70), needed - 1)
    words = st.integers(0, (needed - 1) // 4).map(lambda count: 4 * count)

    @settings(max_examples=25 if form in ("ptx", "source", "ltoir") else 300)
    @given(near_ends | words | st.integers(0, needed - 1))
    def cut(length):
        message = refusal(data[:length])
        assert "mine" in message
        assert form in ("ptx", "source") or length in (0, 8) or "cut short" in message

    cut()


def test_an_archive_cut_between_members(tmp_path):
    objects = built("object"), built("object", SOURCE.replace("triple", "other"))
    for number, path in enumerate(objects):
        (tmp_path / f"a long name for member {number}.o").write_bytes(path.read_bytes())
    tools.run("ar", "rcs", tmp_path / "both.a", *sorted(tmp_path.glob("*.o")))
    data = (tmp_path / "both.a").read_bytes()
    assert nx.compile(calling(nx.Library.from_bytes(data), "other"), SIGNATURE).cubin
    assert "cut short" in refusal(data[: data.rindex(b"`\n\x7fELF") - 58])
    assert "mine(a long name for member 0.o)" in refusal(data, link=built("cubin"))


def test_a_damaged_entry_of_a_fatbin():
    for form in ("cubin_fatbin", "lz4_fatbin", "plain_fatbin"):
        data = bytearray(built(form).read_bytes())
        start = 16 + int.from_bytes(data[20:24], "little")
        data[start : start + 200] = b"\xff" * 200
        assert "mine is cut short or damaged" in refusal(bytes(data), "sm_80")


@pytest.mark.parametrize("form", ["cubin", "object", "archive", "plain_fatbin"])
def test_reading_changed_bytes_raises_only_link_errors(form):
    data = built(form).read_bytes()
    places = st.integers(0, 200) | st.integers(len(data) - 1500, len(data) - 1)

    @settings(max_examples=300)
    @given(st.dictionaries(places, st.integers(0, 255), min_size=1, max_size=4))
    def change(changes):
        changed = bytearray(data)
        for place, value in changes.items():
            changed[place] = value
        try:
            library = nx.Library.from_bytes(changed, name="mine")
            pieces = library._content.compiled.pieces
            outcome = [symbols_of(piece) for piece in pieces if piece.form == "cubin"]
        except nx.LinkError as error:
            outcome = str(error)
        assert isinstance(outcome, list) or "mine" in outcome

    change()


def test_files_that_cannot_be_read(tmp_path):
    (tmp_path / "empty.cu").touch()
    (tmp_path / "picture.png").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR")
    (tmp_path / "thin.a").write_bytes(b"!<thin>\n")
    (tmp_path / "huge.cu").touch()
    os.truncate(tmp_path / "huge.cu", 2**26 + 1)
    (tmp_path / "huge.o").write_bytes(built("object").read_bytes())
    os.truncate(tmp_path / "huge.o", 2**30 + 1)
    os.mkfifo(tmp_path / "pipe")
    for name, message in {
        "empty.cu": "is empty",
        "picture.png": "is not CUDA C",
        "thin.a": "is a thin archive",
        "huge.cu": "is 67,108,865 B; the limit for text",
        "huge.o": "is 1,073,741,825 B; the limit for binary",
        "pipe": "is not a regular file",
        "absent.cu": "not found",
    }.items():
        with pytest.raises(nx.LinkError, match=f"{name} {message}"):
            nx.Library.from_file(tmp_path / name)
    with pytest.raises(nx.LinkError, match="the limit for text"):
        nx.Library.from_bytes(memoryview(mmap.mmap(-1, 2**26 + 1)))


@pytest.mark.parametrize(
    ("made_for", "archs"), [("90a", ["sm_90", "sm_100a", "sm_120"]), ("100f", ["sm_120"])]
)
def test_packed_ltoir_for_one_model_links_for_later_ones(made_for, archs):
    path = build(SOURCE, "-c", f"-gencode=arch=compute_{made_for},code=lto_{made_for}")
    for arch in archs:
        assert not has_call(nx.compile(calling(nx.Library.from_file(path)), SIGNATURE, arch).ptx)


@pytest.mark.parametrize("arch", ["sm_90", "sm_100a"])
def test_ltoir_that_needs_its_model_names_both_architectures(arch):
    source = SOURCE.replace("return", 'asm volatile("wgmma.fence.sync.aligned;"); return')
    message = refusal(build(source, "-c", "-gencode=arch=compute_90a,code=lto_90a"), arch)
    assert f"mine is LTO-IR for sm_90a, and may use what {arch} lacks" in message
