"""Building C and C++ against an export."""

import os
from pathlib import Path

import tools
from cuda.pathfinder import find_nvidia_header_directory

CUDA_INCLUDE = find_nvidia_header_directory("cudart")
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic", "-Wshadow", "-Wconversion"]
COMPILERS = [
    ["gcc", "-std=c99"],
    ["gcc", "-std=gnu11"],
    ["g++", "-xc++", "-std=c++11"],
    ["g++", "-xc++", "-std=gnu++20"],
]
# The driver need not be installed for a program that stops short of calling it.
NO_DRIVER = ["-no-pie", "-Wl,--unresolved-symbols=ignore-all"]


def compile_strictly(source, *flags):
    for compiler in COMPILERS:
        tools.run(
            *compiler,
            *STRICT,
            "-O2",
            "-isystem",
            CUDA_INCLUDE,
            *flags,
            "-c",
            source,
            "-o",
            os.devnull,
        )


def build_program(main, folder, *flags):
    """With `folder`'s kernels.c as C."""
    includes, program = ["-isystem", CUDA_INCLUDE, f"-I{folder}"], Path(folder, "program")
    tools.run("gcc", "-std=c99", *includes, "-c", folder / "kernels.c", "-o", folder / "kernels.o")
    tools.run(
        "g++", "-Wall", "-Werror", *includes, main, folder / "kernels.o", *flags, "-o", program
    )
    return program
