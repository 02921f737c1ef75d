"""The simulator is chosen when Numba is imported, so its tests need a process of their own."""

import re
import sys

import pytest
import tools

# Other runs deselect what is marked for the simulator alone, so a file missed here runs nowhere.
MARKED_FILES = [
    path
    for path in sorted((tools.ROOT / "tests").rglob("test_*.py"))
    if re.search(r"mark\.simulator", path.read_text("utf-8"))
]


@pytest.mark.parametrize("path", MARKED_FILES, ids=lambda path: path.stem)
def test_suite_in_the_simulator(path, one_core):
    # pytest rewrites all of each plugin that it finds by itself, which can take seconds.
    plugins = ["-p", "no:cacheprovider", "-p", "pytest_timeout"]
    command = [sys.executable, "-m", "pytest", "-q", *plugins, path]
    output = tools.run(*command, NUMBA_ENABLE_CUDASIM="1", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    assert re.search(r"^\d+ passed(, \d+ (deselected|warnings?))* in", output, re.MULTILINE), output


@pytest.mark.parametrize(
    ("imports", "expected"),
    [
        ("import numba_ext; from numba import cuda", "True"),
        ("from numba import cuda; import numba_ext", "True"),
        ("from numba_ext.warp import shfl; from numba import cuda", "True"),
        ("from numba_ext import Library, block, jit; from numba import cuda", "True"),
        ("from numba import cuda", "False"),
    ],
)
def test_importing_us_extends_the_simulator(imports, expected):
    code = f"{imports}; print(hasattr(cuda, 'shfl_sync'))"
    assert tools.python(code, NUMBA_ENABLE_CUDASIM="1").strip() == expected
