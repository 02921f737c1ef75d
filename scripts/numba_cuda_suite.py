"""Run numba-cuda's own tests with NUMBA_EXT_INSTALL=1, then without it those that did not pass.

Needs a GPU, pytest-xdist, filecheck and cffi. Fails if a test passes only without numba_ext and is
not in numba_cuda_suite_exceptions.toml, or if a listed test no longer needs to be. Arguments go to
pytest.
"""

import fnmatch
import json
import os
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import pytest

# Never add test_managed_alloc: its large managed allocations can hang a GPU.
SUITES = [
    "cudapy",
    "doc_examples",
    "cudadrv.test_linker",
    "cudadrv.test_nvjitlink",
    "cudadrv.test_module_callbacks",
    "cudadrv.test_streams",
]
HERE = Path(__file__).resolve().parent
EXCEPTIONS = HERE / "numba_cuda_suite_exceptions.toml"
SELECTION = "selection.json"


# This file is also the pytest plugin of the runs that it starts.


@pytest.fixture(scope="class")
def initialize_from_pytest_config(request):
    """The suite expects this from a conftest.py that is not in its wheel."""
    request.cls._dump_failed_filechecks = False


def pytest_collection_modifyitems(items):
    if selected := set(json.loads(Path(SELECTION).read_text())):
        items[:] = [item for item in items if name_of(item) in selected]
    for item in items:
        item.user_properties.append(("name", name_of(item)))


def name_of(item):
    return ".".join([item.path.stem, *item.nodeid.split("::")[1:]])


def outcomes(install, only=()):
    """Maps each test to None if it passed, and otherwise to the reason."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, SELECTION).write_text(json.dumps(list(only)))
        report = Path(folder, "report.xml")
        command = [sys.executable, "-m", "pytest", "-p", Path(__file__).stem, "-q", "-rN"]
        command += ["-n", "auto", "--dist=loadscope", "-o", "consider_namespace_packages=true"]
        command += ["--tb=short", f"--junitxml={report}", *sys.argv[1:], "--pyargs"]
        command += [f"numba.cuda.tests.{suite}" for suite in SUITES]
        path = os.pathsep.join(filter(None, [str(HERE), os.environ.get("PYTHONPATH")]))
        environment = {**os.environ, "NUMBA_EXT_INSTALL": str(install), "PYTHONPATH": path}
        run = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        if run.returncode not in (0, 1):
            sys.exit(run.stdout + run.stderr)
        print(f"NUMBA_EXT_INSTALL={install}: {run.stdout.splitlines()[-1]}", flush=True)
        results = {}
        for case in ElementTree.parse(report).iter("testcase"):
            label = case.find("properties/property")
            if label is None and case.find("skipped") is None:
                sys.exit(
                    f"{case.get('name')} did not run:\n{ElementTree.tostring(case, 'unicode')}"
                )
            name = case.get("name") if label is None else label.get("value")
            reasons = [x.text or x.tag for x in case if x.tag in ("failure", "error", "skipped")]
            results[name] = results.get(name) or next(iter(reasons), None)
        return results


def main():
    listed = tomllib.loads(EXCEPTIONS.read_text()).get("exception", [])
    patterns = [pattern for exception in listed for pattern in exception["tests"]]
    ours = outcomes(install=1)
    passed = [name for name, reason in ours.items() if reason is None]
    alone = outcomes(install=0, only=ours.keys() - passed)
    lost = [name for name, reason in alone.items() if reason is None and ours[name] is not None]
    excused = {name for pattern in patterns for name in fnmatch.filter(lost, pattern)}
    unexpected = [name for name in lost if name not in excused]
    needless = [pattern for pattern in patterns if fnmatch.filter(passed, pattern)]
    for name in unexpected:
        print(f"\nPASSES ONLY WITHOUT NUMBA_EXT: {name}\n{ours[name]}")
    for pattern in needless:
        print(f"LISTED, BUT PASSES: {pattern}")
    print(
        f"{len(passed)} pass with numba_ext. {len(lost)} pass only without: "
        f"{len(excused)} listed, {len(unexpected)} not."
    )
    return bool(unexpected or needless or not passed)


if __name__ == "__main__":
    sys.exit(main())
