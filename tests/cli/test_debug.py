import json
import shutil
import sys
from pathlib import Path

import debugger
import pytest
import tools

from numba_ext.cli import _debug
from numba_ext.cli._main import main


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ([], ["s.py", "-ex", "--help"]),
        (["-batch", "-ex", "break s.py:3", "--eval-command=run", "-x", "a.py"], ["s.py", "a.py"]),
        (["-iex", "-m", "--cd", "folder"], ["-m", "pytest", "-x"]),
        (["-eval", "run", "-tui", "-nx"], ["-mplatform"]),
    ],
)
def test_whose_arguments_are_whose(ours, theirs):
    assert _debug.split([*ours, *theirs]) == (ours, theirs)
    for separator in ("--", "--args"):
        assert _debug.split([*ours, separator, "-u", *theirs]) == (ours, ["-u", *theirs])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([], "name a script"), (["-ex"], "name a script"), (["absent.py"], "no script absent.py")],
)
def test_a_missing_script(arguments, message, capsys):
    assert main(["debug", *arguments]) == 1
    assert message in capsys.readouterr().err


def test_the_extensions_path():
    assert Path(tools.run(*debugger.DEBUG, "--extension").strip()).is_file()


def test_a_missing_debugger(monkeypatch, tmp_path, capsys):
    for name in ("PATH", "CUDA_HOME", "CUDA_PATH"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setattr(_debug, "_USUAL_HOME", str(tmp_path))
    assert main(["debug", __file__]) == 1
    assert "cuda-gdb was not found. It comes with the CUDA toolkit" in capsys.readouterr().err


@pytest.mark.gpu
def test_a_debugger_without_python(monkeypatch, tmp_path, capsys):
    minimal = Path(shutil.which("cuda-gdb")).resolve().with_name("cuda-gdb-minimal")
    (tmp_path / "cuda-gdb").symlink_to(minimal)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert main(["debug", __file__]) == 1
    message = capsys.readouterr().err
    assert "cannot run Python" in message
    assert "conda-forge" in message


@pytest.mark.gpu
def test_arguments_arrive_intact(tmp_path):
    script = tmp_path / "my 'script'.py"
    script.write_text("import json, sys\nprint('GOT', json.dumps([sys.prefix, *sys.argv[1:]]))")
    given = ["a b", "it's", '"q"', "", "$HOME", "`id`;*", "> x", "\\", "a\nb", "é", "-batch", "~"]
    output = tools.run(*debugger.DEBUG, "-batch", script, *given)
    assert f"GOT {json.dumps([sys.prefix, *given])}" in output
