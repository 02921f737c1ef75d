"""Running real programs from tests."""

import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

from cuda.pathfinder import find_nvidia_binary_utility

ROOT = Path(__file__).parents[2]
NVCC = find_nvidia_binary_utility("nvcc")
CMAKE_PYTHON = f"-DPython_EXECUTABLE={sys.executable}"


def run(*command, cwd=None, **environment):
    """Returns the output. The folder is not the checkout, so imports find the installed package."""
    with tempfile.TemporaryDirectory() as folder:
        result = subprocess.run(
            [str(part) for part in command],
            cwd=cwd or folder,
            env={**os.environ, **environment},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
    assert result.returncode == 0, result.stdout
    return result.stdout


def python(code, cwd=None, **environment):
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "script.py")
        script.write_text(textwrap.dedent(code), "utf-8")  # NVRTC 12.4 resets the locale to C.
        return run(sys.executable, script, cwd=cwd, **environment)


def nvcc(source, output, *flags):
    """Build device code, relocatable unless the flags say otherwise."""
    path = output.with_suffix(".source.cu")
    path.write_text(source)
    relocatable = [] if "-rdc=false" in flags else ["-rdc=true"]
    run(NVCC, *relocatable, *flags, path, "-o", output)
    return output
