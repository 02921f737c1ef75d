"""Decides where each test can run. One marked both `gpu` and `simulator` runs in either."""

import compileall
import importlib.util
import os

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# Test processes share one GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
IN_SIMULATOR = os.environ.get("NUMBA_ENABLE_CUDASIM") == "1"


def pytest_addoption(parser):
    parser.addoption(
        "--require-gpu", action="store_true", help="fail the tests marked gpu instead of skipping"
    )


def pytest_configure(config):
    # Hundreds of tests start a Python, and with PYTHONDONTWRITEBYTECODE each compiles the package.
    if "PYTEST_XDIST_WORKER" not in os.environ and not IN_SIMULATOR:
        (package,) = importlib.util.find_spec("numba_ext").submodule_search_locations
        compileall.compile_dir(package, quiet=2)


def pytest_collection_modifyitems(config, items):
    def belongs(item):
        in_simulator, on_gpu = (item.get_closest_marker(name) for name in ("simulator", "gpu"))
        return in_simulator if IN_SIMULATOR else on_gpu or not in_simulator

    config.hook.pytest_deselected(items=[item for item in items if not belongs(item)])
    items[:] = filter(belongs, items)


def pytest_runtest_setup(item):
    from numba import cuda

    if item.get_closest_marker("gpu") and not cuda.is_available():
        pytest.skip("needs an NVIDIA GPU and its driver, and this machine has none")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.get_closest_marker("gpu") and item.config.getoption("require_gpu"):
        report.outcome, report.longrepr = "failed", f"--require-gpu: {report.longrepr[-1]}"
    return report


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    os.environ["NUMBA_EXT_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def one_core():
    """For a child that simulates blocks. Its threads hand the GIL on much faster within a core."""
    cores = sorted(os.sched_getaffinity(0))
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    os.sched_setaffinity(0, [cores[worker % len(cores)]])
    yield
    os.sched_setaffinity(0, cores)


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_EXT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"
