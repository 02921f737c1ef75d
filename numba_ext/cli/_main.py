"""Parsing the command line."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence
from typing import Any

import numba_ext

_COMMANDS = {
    "cache": "show the cache of compiled code, or clear it",
    "debug": "run a script under cuda-gdb, with every kernel built for debugging",
    "demo": "build a fused kernel, and run it if there is a GPU",
    "export": "write kernels as a fatbin and a C library, for programs without Python",
    "info": "show versions, libraries, GPUs and supported architectures",
    "inspect": "show a file of device code: its kind, architectures, toolkit and symbols",
}
_DEBUG_USAGE = """%(prog)s [cuda-gdb options] (script.py | -m module) [arguments]
       %(prog)s --extension    (print the file that cuda-gdb loads)"""


class _Architectures(argparse.Action):
    """--arch takes all the words that follow it. Any kernels among them keep their order."""

    def __call__(self, parser: Any, options: Any, words: Any, option_string: Any = None) -> None:
        names = (name for word in words if ":" not in word for name in word.split(","))
        options.arch = [*(options.arch or ()), *filter(None, names)]
        options.kernels = [*options.kernels, *(word for word in words if ":" in word)]


def _add_export_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "kernels",
        action="extend",
        nargs="*",
        default=[],
        metavar="[NAME=]MODULE:KERNEL",
        help="MODULE is a module's name or a file's path; NAME is the entry's, by default KERNEL",
    )
    parser.add_argument(
        "--signature",
        action="append",
        default=[],
        dest="signatures",
        metavar="SIGNATURE",
        help="once for all kernels, or once for each in order; by default each kernel's own",
    )
    parser.add_argument(
        "--arch",
        action=_Architectures,
        nargs="+",
        help="such as sm_80, or compute_80 for PTX alone; by default every major architecture",
    )
    parser.add_argument("--name", default="kernels", help="of the files, and C's prefix")
    parser.add_argument("-o", "--output", required=True, metavar="DIR")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="numba-ext")
    parser.add_argument("--version", action="version", version=numba_ext.__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary in _COMMANDS.items():
        commands.add_parser(name, help=summary, description=summary)
    commands.choices["inspect"].add_argument("file", metavar="FILE")
    commands.choices["cache"].add_argument(
        "action", nargs="?", choices=("show", "clear"), default="show"
    )
    _add_export_arguments(commands.choices["export"])
    commands.choices["debug"].usage = _DEBUG_USAGE
    given = list(sys.argv[1:] if arguments is None else arguments)
    if given[:1] == ["debug"] and given[1:] not in (["-h"], ["--help"]):
        # argparse would take cuda-gdb's options, and the script's, for its own.
        options = {"command": "debug", "arguments": given[1:]}
    else:
        options = vars(parser.parse_args(given))
    command = options.pop("command")
    try:
        return int(importlib.import_module(f"numba_ext.cli._{command}").run(**options))
    except numba_ext.Error as error:
        print(f"numba-ext: {error}", file=sys.stderr)
        return 1
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would flush once more at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
