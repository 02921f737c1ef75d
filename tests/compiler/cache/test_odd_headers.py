"""However a source reaches a header, an edit to it is seen."""

import random
from pathlib import Path

import pytest

import numba_ext as nx

pytestmark = [pytest.mark.usefixtures("empty_cache"), pytest.mark.filterwarnings("ignore:NVRTC")]
SOURCE = '\nextern "C" __device__ float scale(float x) { return x * FACTOR; }'
BITS = {3: "0f40400000", 5: "0f40A00000"}
INCLUDE = "#include <factor.h>"
BY_MACRO = "#define NAME <factor.h>\n"

# A source's first lines, and its options.
IN_THE_KEY = {
    "a trailing space": (INCLUDE, ["-Ifar "]),
    "a trailing line feed": (INCLUDE, ["--include-path=far\n"]),
    "a space first": (INCLUDE, ["-I far", "-std=c++20", "--use_fast_math", "-Xptxas=-O2"]),
    "a pre-include": ("", ["-include=far/factor.h\t"]),
    "a form feed": ("\f#\finclude\v<factor.h>", ["-Ifar"]),
    "a digraph": ("%:include_next <factor.h>", ["-Ifar"]),
    "a trigraph": ("??=include <factor.h>", ["-Ifar", "-std=c++14"]),
    "comments": ("/*\n*/ # /*\n*/ inc\\\nlude /*\n*/ <factor.h>", ["-Ifar"]),
    "a raw string": (f'constexpr char a[] = R"x(" /* )" /*)x";\n{INCLUDE}\n/* */', ["-Ifar"]),
    "an apostrophe": (f"constexpr int a = 1'0; // '/*\n{INCLUDE}\n/* */", ["-Ifar"]),
    "prose": (f"// These include /* many\n{INCLUDE}\n/* # include all */ // embed", ["-Ifar"]),
    "a guard": (f"#if defined(__has_include)\n{INCLUDE}\n#endif // __has_include", ["-Ifar"]),
}
NEVER_CACHED = {
    "a macro": (f"{BY_MACRO}#include NAME", ["-Ifar"]),
    "a macro after comments": (f"{BY_MACRO}/**/\f#/*\n*/include/**/NAME /**/ // <x>", ["-Ifar"]),
    "a macro after a raw string": (f'{BY_MACRO}#if 0\nR"(/*)"\n#endif\n#include NAME', ["-Ifar"]),
    "the clock": (f"{INCLUDE}\nconstexpr char a[] = __TIME__;", ["-Ifar"]),
    "two spaces": (INCLUDE, ["-I  far"]),
    "an option for the front end": (INCLUDE, ["-Xcudafe=-Ifar"]),
}


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("far").mkdir()


def hits_after_edits(make_library, factors, cache=True):
    hits = []
    for factor in factors:
        Path("far/factor.h").write_text(f"#define FACTOR {factor}\n")
        scale = make_library().declare("scale", "float32(float32)")
        built = nx.compile(lambda x: scale(x), "float32(float32)", cache=cache)  # noqa: B023
        assert BITS[factor] in built.ptx
        hits.append(built._build.from_cache)
    return hits


@pytest.mark.parametrize("case", IN_THE_KEY)
def test_a_header_that_is_found(case):
    text, options = IN_THE_KEY[case]
    library = nx.Library.from_source(text + SOURCE, options=options)
    assert hits_after_edits(lambda: library, [3, 5, 3]) == [False, False, True]


@pytest.mark.parametrize("case", NEVER_CACHED)
def test_a_header_that_is_in_doubt(case, caplog):
    text, options = NEVER_CACHED[case]

    def library():
        return nx.Library.from_source(text + SOURCE, options=options)

    assert hits_after_edits(library, [3, 5]) == [False, False]
    assert "is compiled without the cache" in caplog.text


def test_a_folder_whose_name_nvrtc_trims(caplog):
    def library():
        return nx.Library.from_source(INCLUDE + SOURCE, include_dirs="far ")

    assert hits_after_edits(library, [3, 5]) == [False, False]
    assert "whose name NVRTC would trim" in caplog.text


def test_random_text_around_a_header_does_not_hide_it():
    generator = random.Random(18)
    lines = ['R"(/*)"', 'u8R"x()"/*)x"', "'\"'", "1'0 /*'*/", '"\\\\" "/*"', "// /* \\\n", "/*//*/"]
    gaps = ["", " ", "\f", "\v", "\\\n", "/* */", "/*\n*/", '/*"*/']
    for _ in range(6):
        noise = "\n".join(["#if 0", *generator.sample(lines, 3), "#endif", ""])
        parts = (generator.choice(gaps) + x for x in ("#", "include", "<factor.h>"))
        text = noise + "".join(parts) + "\n/* */" + SOURCE

        def library(text=text):
            return nx.Library.from_source(text, include_dirs="far")

        hits_after_edits(library, [3, 5], cache=False)
