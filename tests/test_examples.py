"""The examples check their own results, and so does the code in the docs."""

import ast
import re
import runpy
import sys

import pytest
import tools

import numba_ext as nx

EXAMPLES = tools.ROOT / "examples"
PAGES = [tools.ROOT / "README.md", *sorted((tools.ROOT / "docs").glob("*.md"))]
TUTORIAL = tools.ROOT / "docs" / "tutorial.md"
# A comment before a block says where it runs. An unmarked block runs with no GPU.
BLOCK = re.compile(r"(?:<!-- runs: ([\w, ]+) -->\n)?```python\n(.*?)```", re.DOTALL)
SIMULATOR = {"NUMBA_ENABLE_CUDASIM": "1"}


@pytest.mark.gpu
@pytest.mark.parametrize("example", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_example_on_the_gpu(example):
    assert "matches" in tools.run(sys.executable, example)


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("compaction", 203),
        ("colouring", 40),
        ("softmax", 1),
        ("top_k", 5),
        ("argsort", 1),
        ("scan", 9000),
        ("swiglu", 70),
        ("grouped_product", 3),
    ],
)
def test_example_in_the_simulator(name, size, one_core):
    assert "matches" in tools.run(sys.executable, EXAMPLES / f"{name}.py", size, **SIMULATOR)


def test_dask_workers_compile_with_no_gpu():
    output = tools.run(sys.executable, EXAMPLES / "dask_workers.py", CUDA_VISIBLE_DEVICES="")
    assert "The workers compiled the kernel" in output


def snippets():
    for page in (each for each in PAGES if each != TUTORIAL):
        for number, (places, code) in enumerate(BLOCK.findall(page.read_text())):
            for place in (places or "host").split(", "):
                marks = [pytest.mark.gpu] * (place == "gpu")
                yield pytest.param(code, place, marks=marks, id=f"{page.stem}-{number}-{place}")


@pytest.mark.parametrize(("code", "place"), list(snippets()))
def test_code_in_the_docs(code, place):
    assert "assert" in code
    tools.python(code, **(SIMULATOR if place == "simulator" else {}))


def tutorial():
    return "\n".join(code for _, code in BLOCK.findall(TUTORIAL.read_text()))


def test_the_tutorials_kernels_compile_with_no_gpu():
    scope, cubins = {}, []
    for node in ast.parse(tutorial()).body:
        code = ast.unparse(node)
        if (
            code.startswith(("import", "from", "@nx.jit", "library", "silu"))
            and "torch" not in code
        ):
            exec(code, scope)
        if code.startswith("@nx.jit"):
            parts = ", 2" if "parts" in code else ""
            signature = f"void(bfloat16[:, ::1], bfloat16[::1], bfloat16[:, ::1]{parts})"
            cubins.append(nx.compile(scope["rms_norm"], signature).cubin)
    assert len(set(cubins)) == 4


@pytest.mark.gpu
def test_the_tutorial():
    output = tools.python(tutorial())
    assert "is out of bounds for axis 0 of 'x' with size 8000" in output
    assert len(re.findall(r"^[\w ]+: \d+ µs$", output, re.MULTILINE)) == 5


def anchors(page):
    titles = re.findall(r"^#+ (.*)", re.sub(r"(?s)```.*?```", "", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`]*`", "", page.read_text())
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_cub_example_links_with_no_gpu():
    kernel = runpy.run_path(EXAMPLES / "block_sort.py")["sort_rows"]
    ptx = nx.compile(kernel, "void(float32[:, ::1])").ptx
    assert "bar.sync" in ptx
    assert not re.search(r"\bcall\b|\.local", ptx)
