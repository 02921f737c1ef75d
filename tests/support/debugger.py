"""Driving the real cuda-gdb."""

import contextlib
import fcntl
import re
import sys
import tempfile
from pathlib import Path

import tools

DEBUG = [sys.executable, "-m", "numba_ext", "debug"]
QUIET = {"NUMBA_DISABLE_PERFORMANCE_WARNINGS": "1", "PYTHONUNBUFFERED": "1"}
_MARK = "--- next command ---"
_CHATTER = re.compile(
    r"^(\[(New Thread|Thread|Detaching|Switching focus).*|Using host .*|)\n", re.M
)


@contextlib.contextmanager
def alone():
    """Two debuggers on one GPU can hang, and tests run in several processes."""
    with open(Path(tempfile.gettempdir(), "numba-ext-debugger.lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def marked_line(script, mark):
    """The place, as gdb spells it, of the line that ends in this comment."""
    lines = enumerate(script.read_text().splitlines(), 1)
    return next(f"{script.name}:{n}" for n, text in lines if text.endswith(f"# {mark}"))


def answers(commands, *program, start=DEBUG, cwd=None):
    """What each command prints."""
    options = [x for each in (*commands, "echo") for x in ("-ex", rf"echo {_MARK}\n", "-ex", each)]
    with alone():
        output = tools.run(*start, "-nx", "-batch", *options, *program, cwd=cwd, **QUIET)
    return [_CHATTER.sub("", each).rstrip() for each in output.split(f"{_MARK}\n")[1:-1]]


def check(dialogue, *program, **options):
    """Each pair is a command and all that it prints, where "…" stands for any text."""
    wrong, printed = [], answers([command for command, _ in dialogue], *program, **options)
    for (command, expected), found in zip(dialogue, printed, strict=True):
        pattern = ".*".join(map(re.escape, expected.split("…")))
        if not re.fullmatch(rf"(\$\d+ = \n?)?{pattern}", found, re.DOTALL):
            wrong.append(f"(cuda-gdb) {command}\n{found}\n    expected:\n{expected}")
    assert not wrong, "\n\n".join(wrong)
    return printed
