"""The cache on disk, under damage, races and disks that refuse."""

import os
import pickle
import signal
import stat
import subprocess
import sys
import textwrap

import pytest
import tools
from hypothesis import given, settings
from hypothesis import strategies as st

import numba_ext as nx
from numba_ext._toolchain import store

pytestmark = pytest.mark.usefixtures("empty_cache")
BUILD = """
        import hashlib
        import numba_ext as nx

        def kernel(x):
            x[0] *= 3

        def build():
            compiled = nx.compile(kernel, "void(int32[::1])", cache=True)
            assert compiled.name.encode() in compiled.cubin and "st.global" in compiled.ptx
            return "hit" if compiled._build.from_cache else "miss"
"""
ONCE = BUILD + "        print(build())"


def files():
    return sorted(path for path in store.folder().rglob("*") if path.is_file())


def is_hit():
    return nx.compile(lambda x: x + 1, "int32(int32)", cache=True)._build.from_cache


@settings(max_examples=50)
@given(st.lists(st.binary(max_size=40), max_size=4), st.data())
def test_an_entry_is_whole_or_absent(parts, data):
    store.clear()
    store.write(b"key", parts)
    assert store.read(b"key") == parts
    (path,) = files()
    whole = path.read_bytes()
    at = data.draw(st.integers(0, len(whole) - 1))
    for damaged in (
        whole[:at],
        whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :],
        whole + b"x",
    ):
        path.write_bytes(damaged)
        assert store.read(b"key") is None


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_damaged_and_foreign_entries_are_rebuilt(tmp_path):
    store.write(b"another key", [b"another kernel"])
    foreign = files()[0].read_bytes()
    assert [is_hit(), is_hit()] == [False, True]
    for spoil in (
        lambda entry: entry[: len(entry) // 2],
        lambda entry: b"",
        lambda entry: foreign,
        lambda entry: entry.replace(b"cache 2", b"cache 9"),
        lambda entry: pickle.dumps(Trap(str(tmp_path / "ran"))),
    ):
        for path in files():
            path.write_bytes(spoil(path.read_bytes()))
        assert [is_hit(), is_hit()] == [False, True]
    assert not (tmp_path / "ran").exists()


def test_it_is_private_and_leaves_its_neighbours_alone(empty_cache):
    neighbours = [empty_cache / "tmp/notes.txt", empty_cache / "entries/ab/notes.txt"]
    for path in neighbours:
        path.parent.mkdir(parents=True)
        path.write_text("mine")
        os.utime(path, (0, 0))
    is_hit()
    assert {stat.S_IMODE(x.stat().st_mode) for x in (store.folder(), *files())} == {0o700, 0o600}
    store.clear()
    assert [path.read_text() for path in neighbours] == ["mine"] * 2


def test_a_folder_that_others_can_write_to_is_not_trusted():
    assert [is_hit(), is_hit()] == [False, True]
    store.folder().chmod(0o777)
    with pytest.warns(UserWarning, match="another user owns it or can write to it"):
        assert not is_hit()


def test_the_default_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("NUMBA_EXT_CACHE_DIR")
    monkeypatch.setenv("HOME", str(tmp_path))
    for setting, expected in [("/shared", "/shared"), ("", tmp_path / ".cache")]:
        monkeypatch.setenv("XDG_CACHE_HOME", setting)
        assert str(store.folder().parent) == f"{expected}/numba-ext"


def test_the_least_recently_used_entries_go_first(monkeypatch):
    monkeypatch.setattr(store, "MAX_BYTES", 10_000)
    for number in range(30):
        store.write(b"%d" % number, [bytes(1000)])
        assert store.read(b"0")
    store.write(b"huge", [bytes(20_000)])
    assert 8000 < store.usage()[1] <= 10_000
    assert [bool(store.read(x)) for x in (b"1", b"29", b"huge")] == [False, True, False]


LIMIT = """
        import resource, signal, sys
        sys.dont_write_bytecode = True  # Python would keep the cut-off files, and fail on them.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
"""


@pytest.mark.parametrize("disk", ["full", "read-only", "a file"])
def test_a_disk_that_refuses_gives_one_warning(disk):
    script = f"""{BUILD}{LIMIT * (disk == "full")}
        import warnings
        warnings.simplefilter("always")
        nx.Library.from_source("__device__ void f() {{}}").to_ltoir("sm_90")
        print(build(), build())
    """
    # Permissions do not stop root, but /proc does.
    folder = {"full": store.folder().parent, "read-only": "/proc/cache", "a file": __file__}[disk]
    output = tools.python(script, NUMBA_EXT_CACHE_DIR=str(folder))
    assert output.count("UserWarning: cannot write the cache") == 1
    assert output.endswith("miss miss\n")
    assert all(path.stat().st_size < 2000 for path in files())


def test_a_writer_killed_midway(tmp_path):
    """The system kills it as its entry passes 2,000 B."""
    script = f"{BUILD}{LIMIT}        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)\n        build()"
    command = [sys.executable, "-c", textwrap.dedent(script)]
    assert subprocess.run(command, cwd=tmp_path).returncode == -signal.SIGXFSZ
    assert [path.parent.name for path in files() if path.stat().st_size == 2000] == ["tmp"]
    assert [tools.python(ONCE), tools.python(ONCE)] == ["miss\n", "hit\n"]


def test_sixteen_processes_race_on_one_key():
    script = f"""{BUILD}
        import multiprocessing
        from numba_ext.compiler import builder

        def start_together(request, start=builder.build_afresh):
            all_have_missed.wait(100)
            return start(request)

        def race(_):
            builder.build_afresh = start_together
            return build(), build()

        nx.compile(lambda x: None, "void(int32)")
        forking = multiprocessing.get_context("fork")
        all_have_missed = forking.Barrier(16)
        with forking.Pool(16) as pool:
            first, second = zip(*pool.map(race, range(16), chunksize=1))
        print(first.count("miss"), second.count("hit"))
    """
    assert tools.python(script, PYTHONWARNINGS="ignore::DeprecationWarning") == "16 16\n"
    # The kernel, the note of where the toolkit is, and the digest of the package's files.
    assert len(files()) == 3
    assert tools.python(ONCE) == "hit\n"


def test_the_command_shows_and_clears_it():
    def command(*arguments):
        return tools.run(sys.executable, "-m", "numba_ext", "cache", *arguments)

    assert "entries  0\n" in command()
    assert not store.folder().exists()
    store.write(b"key", [bytes(5000)])
    shown = command()
    assert str(store.folder()) in shown
    assert f"entries  1\nsize     {files()[0].stat().st_size:,} B" in shown
    assert command("clear").startswith("removed 1 entries")
    assert files() == []
