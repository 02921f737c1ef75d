"""The `pyprint` and `lanes` commands, and registering the whole extension with gdb."""

from __future__ import annotations

import gdb
import gdb.printing
import gdb.xmethod

from . import expressions, faults, frames, lanes, printers, wrappers


class _ExpressionCommand(gdb.Command):
    def __init__(self, name: str) -> None:
        super().__init__(name, gdb.COMMAND_DATA, gdb.COMPLETE_EXPRESSION)
        self._name = name

    def invoke(self, argument: str, from_tty: bool) -> None:
        if not argument.strip():
            raise gdb.GdbError(f"Usage: {self._name} EXPRESSION")
        try:
            gdb.write(self.answer(argument) + "\n")
        except Exception as error:  # Whatever the user's expression raises.
            raise gdb.GdbError(expressions.explain(error)) from None

    def answer(self, expression: str) -> str:
        raise NotImplementedError


class PyPrint(_ExpressionCommand):
    """Print a Python expression over the selected frame's variables.

    Usage: pyprint EXPRESSION
    For example: pyprint a[i, j], pyprint a[2:8, -1], pyprint sum(a[cuda.threadIdx.x])
    """

    def answer(self, expression: str) -> str:
        return printers.show(expressions.evaluate(expression)).lstrip("\n")


class Lanes(_ExpressionCommand):
    """Print an expression in each lane of the warp that has the focus.

    Usage: lanes EXPRESSION
    A diverged lane is waiting at another place. An inactive one has returned, or never ran.
    """

    def answer(self, expression: str) -> str:
        with frames.silence():
            return "\n".join(lanes.across_the_warp(expression))


def _add_hook(name: str, *calls: str) -> None:
    """Define a gdb hook that makes calls into this package, unless the user has that hook."""
    try:
        gdb.execute(f"show user {name}", to_string=True)
    except gdb.error:
        lines = (f"python __import__('sys').modules[{__package__!r}].{call}\n" for call in calls)
        gdb.execute(f"define {name}\n{''.join(lines)}end")


def register() -> None:
    gdb.printing.register_pretty_printer(None, printers.Printers(), replace=True)
    gdb.xmethod.register_xmethod_matcher(None, printers.Subscripts(), replace=True)
    gdb.frame_filters[wrappers.Hiding.name] = wrappers.Hiding()
    printers.At()
    PyPrint("pyprint")
    Lanes("lanes")
    faults.hide_driver_logs()
    faults.invite_checked_kernels()
    # Unlike a handler of the stop event, this hook may resume the program.
    _add_hook("hook-stop", "wrappers.after_stop()", "faults.explain_stop()")
    for command in ("up", "down"):
        _add_hook(f"hookpost-{command}", f"wrappers.after_moving({command!r})")
    for listing in ("locals", "args"):
        _add_hook(f"info hook-{listing}", "printers.set_listing(True)")
        _add_hook(f"info hookpost-{listing}", "printers.set_listing(False)")
    # A listing that fails or is interrupted does not run its second hook.
    _add_hook("hook-print", "printers.set_listing(False)")
    gdb.events.before_prompt.connect(lambda: printers.set_listing(False))
