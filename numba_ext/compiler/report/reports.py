"""`Report`: one variant of a compiled kernel."""

import re
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING

from numba_ext._abi import item_names
from numba_ext._binary.kernel_facts import resources_of
from numba_ext._errors import Error
from numba_ext._numba.type_kinds import spell
from numba_ext._tables import Printed, aligned
from numba_ext._toolchain.targets import Arch
from numba_ext.compiler import builder
from numba_ext.compiler.assumptions import WARP, Assumptions
from numba_ext.compiler.report._hints import hints_for
from numba_ext.compiler.report._occupancy import occupancy
from numba_ext.compiler.request import Request

if TYPE_CHECKING:
    from numba_ext.compiler.cache.stored_builds import Restored
    from numba_ext.compiler.pipeline import Build

_BLOCKS = (32, 64, 128, 256, 512, 1024)
_MOST_HINTS_SHOWN = 8


class Report(Printed):
    """What one variant of a kernel uses, writes and assumes, with hints. It prints as a table.

    `cause` says why launches had to take this variant, if it is not the kernel's best.
    """

    def __init__(self, request: Request, build: "Build | Restored", cause: str = "") -> None:
        if request.options.device:
            raise Error(f"{request.title} is a device function; ask a kernel that calls it")
        lowered, capability = build.lowered, Arch.parse(build.arch).capability
        self.name, self.arch, self.variant = request.title, build.arch, lowered.variant.name.lower()
        self.signature = request.arguments
        self.registers, self.local_bytes, self.shared_bytes = resources_of(
            build.cubin, build.entry, capability
        )
        self.required_block = lowered.needs.threads or None
        self.required_shared_bytes = lowered.needs.reserved_shared
        most = request.options.most_threads or _BLOCKS[-1]
        sizes = sorted({min(each, most) for each in _BLOCKS})
        shared = self.shared_bytes + self.required_shared_bytes
        self.occupancy = {
            threads: found
            for threads in ([self.required_block] if self.required_block else sizes)
            if (found := occupancy(capability, threads, self.registers, shared))
        }

        parameters = request.lay_out()
        names, writes = item_names(parameters), build.writes
        self.writes = tuple(names[number] for number in writes.certain)
        self.may_write = tuple(names[x] for x in writes.possible if x not in writes.certain)
        fields = [field.name for parameter in parameters for field in parameter.fields]
        kept = build.assumptions.for_variant(lowered.variant)
        self.assumptions = tuple(_in_words(kept, names, fields))
        self.lost = tuple(self._losses(build, cause))

        # The cache holds no IR, and nothing here should warn a second time.
        with warnings.catch_warnings(action="ignore"):
            again = request._replace(arch=build.arch, variant=lowered.variant)
            fresh = builder.build_afresh(again) if build.from_cache else build
            self.spill_bytes = _spilled_by(fresh) if self.local_bytes else 0
            self.hints = hints_for(fresh)

    def _losses(self, build: "Build | Restored", cause: str) -> Iterator[str]:
        best = build.assumptions.nearest_variant()
        if best is not build.lowered.variant and cause:
            yield f"the {best.name.lower()} variant: {cause}"
        if build.assumptions.is_small and self.may_write and not build.assumptions.apart:
            handed = _listed(self.may_write)
            yield f"the disjoint variant: other code gets the address of {handed}"

    def __repr__(self) -> str:
        rows = [
            ["registers", f"{self.registers} a thread, with {self.spill_bytes:,} B spilled"],
            [
                "memory",
                f"{self.local_bytes:,} B local a thread, {self.shared_bytes:,} B shared a block",
            ],
        ]
        needs = [f"a block of {self.required_block}"] * bool(self.required_block)
        if self.required_shared_bytes:
            needs.append(f"{self.required_shared_bytes:,} B of dynamic shared memory")
        written = [*self.writes, *(f"perhaps {name}" for name in self.may_write)]
        hints = list(map(str, self.hints[:_MOST_HINTS_SHOWN]))
        if more := len(self.hints) - len(hints):
            hints.append(f"and {more} more, in .hints")
        for label, lines in {
            "requires": [" and ".join(needs)] * bool(needs),
            "occupancy": list(self._occupancy_lines()),
            "writes": [", ".join(written) or "no argument"],
            "assumes": self.assumptions or ["nothing"],
            "lost": self.lost,
            "hints": hints,
        }.items():
            rows += ([label * (not number), line] for number, line in enumerate(lines))
        title = f"{self.name}({', '.join(map(spell, self.signature))})"
        return "\n".join([f"{title} for {self.arch}, {self.variant} variant", *aligned(rows)])

    def _occupancy_lines(self) -> Iterator[str]:
        found = self.occupancy.values()
        rows = [
            ["block", *map(str, self.occupancy)],
            ["filled", *(f"{each.fraction:.0%}" for each in found)],
            ["limit", *(each.limit for each in found)],
        ]
        return (line.strip() for line in aligned(rows) if found)


def _listed(names: "tuple[str, ...] | list[str]") -> str:
    return ", ".join(map(repr, names))


def _in_words(kept: Assumptions, names: list[str], fields: list[str]) -> Iterator[str]:
    def listed(numbers: tuple[int, ...]) -> str:
        return _listed([names[number] for number in numbers])

    if kept.is_small:
        yield "at most 2**30 items in each array, and threads along x"
    if kept.small_integers:
        yield f"from 0 to 2**30: {listed(kept.small_integers)}"
    if kept.compact:
        yield f"within 2 GiB: {listed(kept.compact)}"
    if kept.apart:
        yield f"overlapping nothing else that is written: {listed(kept.apart)}"
    for factor in sorted({factor for _, factor in kept.factors}):
        named = ", ".join(fields[number] for number, x in kept.factors if x == factor)
        yield f"multiples of {factor}: {named}"
    if kept.has_whole_warps:
        yield f"a block of one axis, with a multiple of {WARP} threads"


def _spilled_by(build: "Build") -> int:
    """Only the assembler's log tells spills from arrays, and a link from its cache has none."""
    _, log = build.plan.link(build.inputs, "cubin", "-Xptxas=-v", "-no-cache")
    return sum(map(int, re.findall(r"(\d+) bytes spill stores", log)))
