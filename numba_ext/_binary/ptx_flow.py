"""The instructions of PTX as NVVM writes it, one to a line, with their places and their loops."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from numba_ext._binary.ptx import Ptx

_LOCATION = re.compile(r"\s*\.loc\s+(\d+)\s+(\d+)")
_LABEL = re.compile(r"([$\w]+):")
_END = re.compile(r"\s*(@\S+\s+)?(?:bra(?:\.uni)?\s+([$\w]+)|ret|exit|trap);")


class Block:
    def __init__(self) -> None:
        self._targets: list[Block] = []

    def go_to(self, target: "Block") -> "Block":
        self._targets.append(target)
        return target

    def is_in_loop(self) -> bool:
        seen, waiting = set(), list(self._targets)
        while waiting:
            if (block := waiting.pop()) not in seen:
                seen.add(block)
                waiting += block._targets
        return self in seen


class Instruction(NamedTuple):
    text: str
    file: str
    """Its key in `Ptx.files`."""
    line: int
    """0 if it has none."""
    block: Block


def instructions_of(ptx: Ptx) -> list[Instruction]:
    functions = (each for each in ptx.statements if each.kind == "function")
    return [instruction for each in functions for instruction in _instructions_in(each.body)]


def _instructions_in(body: str) -> Iterator[Instruction]:
    labelled: dict[str, Block] = {}
    file, line, block = "", 0, Block()
    for text in filter(str.strip, body.splitlines()):
        if location := _LOCATION.match(text):
            file, line = location[1], int(location[2])
        elif label := _LABEL.match(text):
            block = block.go_to(labelled.setdefault(label[1], Block()))
        elif end := _END.match(text):
            if end[2]:
                block.go_to(labelled.setdefault(end[2], Block()))
            block = block.go_to(Block()) if end[1] else Block()
        else:
            yield Instruction(text, file, line, block)
