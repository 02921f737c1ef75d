"""`numba-ext debug`: a script under cuda-gdb."""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from numba_ext import debug
from numba_ext._errors import Error

EXTENSION = Path(debug.__file__).absolute().with_name("cuda_gdb.py")

_RUN_COMMANDS = {"x", "ex", "command", "eval-command"}
_TAKE_A_VALUE = """x ex command eval-command ix iex init-command init-eval-command eix eiex
    early-init-command early-init-eval-command d directory D data-directory cd t tty i interpreter
    ui b baud l annotate s symbols e exec se c core p pid"""
_USUAL_HOME = "/usr/local/cuda"
_HOW_TO_GET = (
    "It comes with the CUDA toolkit, and as `conda install -c conda-forge cuda-gdb`. "
    "Put its folder on PATH."
)


def _name(option: str) -> str:
    """Return an option's full name, since gdb takes the start of a long one."""
    name, known = option.lstrip("-").partition("=")[0], _TAKE_A_VALUE.split()
    longer = [each for each in known if each.startswith(name) and len(name) > 2]
    return longer[0] if longer and name not in known else name


def split(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Split a command line into cuda-gdb's arguments and Python's."""
    place = 0
    while place < len(arguments) and arguments[place].startswith("-"):
        option = arguments[place]
        if option.startswith("-m"):
            break
        if option == "--" or _name(option) == "args":
            return [*arguments[:place]], [*arguments[place + 1 :]]
        place += 2 if _name(option) in _TAKE_A_VALUE.split() and "=" not in option else 1
    return [*arguments[:place]], [*arguments[place:]]


def find_debugger() -> str:
    homes = [*filter(None, map(os.environ.get, ("CUDA_HOME", "CUDA_PATH"))), _USUAL_HOME]
    folders = [*os.get_exec_path(), *(os.path.join(home, "bin") for home in homes)]
    if not (found := shutil.which("cuda-gdb", path=os.pathsep.join(folders))):
        raise Error(f"cuda-gdb was not found. {_HOW_TO_GET}")
    asking = "python import sys; print('has Python', sys.version_info >= (3, 8))"
    try:
        answer = subprocess.run(
            [found, "-nx", "-batch", "-ex", asking],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise Error(f"{found} does not start: {error.strerror}. {_HOW_TO_GET}") from None
    if "has Python True" not in answer.stdout:
        reason = answer.stderr.strip() or "its own is older"
        raise Error(
            f"{found} cannot run Python 3.8 or later: {reason}\n"
            "The toolkit's cuda-gdb needs a `python3` on PATH, of a version that it was built for, "
            "with its libpython. `conda install -c conda-forge cuda-gdb` brings its own."
        )
    return found


def run(arguments: Sequence[str]) -> int:
    options, program = split(arguments)
    if options == ["--extension"]:
        print(EXTENSION)
        return 0
    names = set(map(_name, options))
    if not program and "version" not in names:
        raise Error("name a script: numba-ext debug [cuda-gdb options] script.py [arguments]")
    if program and not program[0].startswith("-") and not os.path.exists(program[0]):
        raise Error(f"there is no script {program[0]}")
    if names & {"batch", "batch-silent"} and not names & _RUN_COMMANDS:
        options += ["-ex", "run"]
    debugger = find_debugger()
    ours = ["-q", "-iex", "set breakpoint pending on", "-x", str(EXTENSION)]
    # gdb quotes for this shell, and starts the program with whichever SHELL names.
    settings = {"NUMBA_EXT_INSTALL": "1", "NUMBA_EXT_DEBUG": "1", "SHELL": "/bin/sh"}
    command = [debugger, *ours, *options, "--args", sys.executable, *program]
    os.execve(debugger, command, {**os.environ, **settings})
