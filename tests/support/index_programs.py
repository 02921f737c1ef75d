"""Seeded kernels full of integer arithmetic, loops and indexing, and awkward launches for them.

Every index is in bounds whatever the arguments are, and only the grid's last thread does anything.
"""

import random
import runpy
from typing import NamedTuple

import numpy as np

SIGNATURE = "void(i8[::1], i4[:, ::1], i8[:], i8[::1], f4[::1], i8, i4, u8)"
_NAMES = ["p", "q", "r", "s"]
_EDGES = [2**15, 2**16, 2**30, 2**31, 2**32, 2**53, 2**62, 2**63 - 2]
_SMALL_SOURCES = [
    *("n", "k", "n", "k", "a.size", "m.shape[0]", "m.shape[1]", "m.size", "v.size", "len(out)"),
    *("cuda.grid(1)", "cuda.gridsize(1)", "cuda.threadIdx.x", "cuda.blockIdx.x", "cuda.blockDim.x"),
]
_HEAD = """\
import numpy as np
from numba import cuda

STEPS = np.array([[1, -2], [0, 7], [3, -(2**31)]])
BYTES = np.array([3, 200, 9], np.uint8)

@cuda.jit(device=True)
def pick(array, index):
    return array[index] if -array.size <= index < array.size else index

@cuda.jit(device=True)
def put(array, index, value):
    array[index % array.size] += value

@cuda.jit(device=True)
def split(number, base):
    if base == 0:
        return number, number
    return number // base, number % base

@cuda.jit(device=True)
def total(array, start, step):
    result = 0
    for index in range(max(start, 0), min(array.size, 9), 1 + (step & 3)):
        result += array[index] * index
    return result

def program(a, m, v, out, f, n, k, u):
    if cuda.grid(1) != cuda.gridsize(1) - 1:
        return
    p, q, r, s, fuel, view = n, np.int64(k), cuda.grid(1), 3, 0, a[::1]
    held = cuda.local.array(4, np.int64)
    for i in range(4):
        held[i] = i
"""


class _Writer:
    def __init__(self, seed):
        self.rng, self.counters = random.Random(seed), []

    def constant(self):
        rng = self.rng
        if rng.random() < 0.8:
            return f"({rng.choice([-7, -2, -1, 0, 1, 1, 2, 2, 3, 4, 5, 8, 16, 31, 100])})"
        return f"({rng.choice([1, -1]) * rng.choice(_EDGES) + rng.randrange(-1, 2)})"

    def atom(self):
        choices = [_NAMES, _SMALL_SOURCES, [self.constant()], self.counters or _SMALL_SOURCES]
        return f"np.int64({self.rng.choice(self.rng.choice(choices))})"

    def index(self, extent, depth=1):
        x = self.number(depth)
        return self.rng.choice(
            [
                f"{x} % {extent}",
                f"{x} % {extent} - {extent}",
                f"({x} + {extent}) % {extent}",
                f"min(max({x}, -{extent}), {extent} - 1)",
                f"{x} % -{extent}",
                f"np.uint32({x} % min({extent}, 99))",
                f"np.int32({x} % min({extent}, 99))",
            ]
        )

    def number(self, depth=2):
        rng = self.rng
        if not depth or rng.random() < 0.2:
            return self.atom()
        x, y, array = self.number(depth - 1), self.number(depth - 1), rng.choice(["a", "v", "view"])
        kind, unsigned = rng.choice(["int8", "uint8", "int32", "uint32"]), "np.uint64"
        forms = [
            *(lambda op=op: f"({x} {op} {y})" for op in ("+", "+", "-", "-", "*", "//", "%")),
            lambda: f"({x} {rng.choice('&|^')} {y})",
            lambda: f"({x} {rng.choice(['<<', '>>'])} ({y} & {rng.choice([3, 31, 63])}))",
            lambda: f"{rng.choice(['min', 'max'])}({x}, {y})",
            lambda: f"{rng.choice(['min', 'max'])}({', '.join(map(self.short_sum, (x, y, x)))})",
            lambda: f"{rng.choice(['abs', '-', '~'])}({x})",
            lambda: f"np.int64(np.{kind}({x}))",
            lambda: f"np.int64(np.{kind}({x}) {rng.choice(['*', '//', '%'])} np.{kind}({y}))",
            lambda: f"np.int64({unsigned}({x}) {rng.choice(['*', '//', '%'])} {unsigned}({y}))",
            lambda: f"np.int64((u ^ {unsigned}({x})) >> {unsigned}({rng.choice([1, 32, 40])}))",
            lambda: f"({x} if {self.condition(depth - 1)} else {y})",
            lambda: f"int({self.condition(depth - 1)})",
            lambda: f"{array}[{self.index(array + '.size', depth - 1)}]",
            lambda: f"np.int64(m[{self.index('m.shape[0]', 0)}, {self.index('m.shape[1]', 0)}])",
            lambda: f"held[{self.index('4', depth - 1)}]",
            lambda: f"STEPS[{self.index('3', 0)}]{rng.choice(['', '[::-1]'])}[{x} & 1]",
            lambda: f"np.int64(BYTES[{self.index('3', 0)}])",
            lambda: f"((1, {x}), (-1, 5))[{y} & 1][{rng.randrange(2)}]",
            lambda: f"(np.int32({x}) - np.int64(np.uint16({y}))) {rng.choice(['//', '%'])} a.size",
            lambda: f"pick({array}, {x})",
            lambda: f"split({x}, {y})[{rng.randrange(2)}]",
            lambda: f"total({array}, {x}, {y})",
        ]
        return rng.choice(forms)()

    def short_sum(self, x):
        rng = self.rng
        short = f"np.int64(np.{rng.choice(['int32', 'int32', 'int16'])}({x} + {self.atom()}))"
        term = rng.choice(["1", "1", "2", "(p & 1)", "np.uint8(q)", "np.int8(r)", "k"])
        return rng.choice([short, f"-{short}", f"{short} + {term}", f"{short} - {term}"])

    def condition(self, depth=1):
        rng = self.rng
        x, y, z = (self.number(depth) for _ in range(3))
        one, other = (rng.choice(["<", "<=", ">", ">=", "==", "!="]) for _ in range(2))
        return rng.choice(
            [
                *[f"{x} {one} {y}"] * 3,
                f"{x} {one} {y} {other} {z}",
                f"({x} {one} {y} {rng.choice(['and', 'or'])} not {x} {other} {z})",
                f"np.uint64({x}) {one} np.uint64({y})",
                f"np.uint32({x}) {one} np.uint32({y})",
            ]
        )

    def simple(self, in_loop):
        rng = self.rng
        name, other = rng.sample(_NAMES, 2)
        x = self.number()
        slices = ["a[::1]", "a[::-1]", "v", "v[::2]", "view[::-1]", "a[a.size // 2 :: 3]"]
        leave = rng.choice(["break", "continue"]) if in_loop else "pass"
        written = rng.choice(["out", "out", "out", "out[::-1]", "held", "v", "view"])
        return rng.choice(
            [
                *[f"{name} = {x}"] * 3,
                f"{name} {rng.choice('+-')}= {self.number(1)}",
                f"{name}, {other} = {other}, {name}",
                f"{name} = {rng.choice([0, 1])} - {name}",
                f"view = {rng.choice(slices)}",
                f"out[{self.index('out.size')}] += {x}",
                f"put({written}, {self.atom()}, {x})",
                f"cuda.atomic.add(out, {self.index('out.size')}, {x})",
                f"f[{rng.randrange(2)}] = {rng.choice(['np.int64', 'np.uint64'])}({x})",
                f"if {self.condition()}: {leave}",
                f"if 0 <= {name} < a.size - 1: out[0] += a[{name} + 1] - a[{name} - 1]",
                f"if -a.size < {name} <= 0: out[1] += a[{name} - 1] * a[-{name}]",
            ]
        )

    def loop(self, counter):
        """Return its first lines. Those that could run long burn fuel."""
        rng = self.rng
        x, y, z = (self.number(1) for _ in range(3))
        burn = ["    fuel += 1", "    if fuel > 60: break"]
        step = rng.choice(["1", "-1", "2", "-3", str(2**31), f"{z} | 1", "cuda.gridsize(1)"])
        name, factor = rng.choice(_NAMES), rng.choice([counter, counter, z, "(n + 1)"])
        tally = [f"    {counter} += 1", f"    {name} += {rng.choice([1, -1, 2**28, 2**30, z])}"]
        first, reading = f"held[1] = {x} % (2 * a.size) - a.size", f"    {name} ^= a[{counter}]"
        pair = f"held[0], held[1] = {x}, {y}", f"{name}, {counter} = held[0], held[1]"
        slip = rng.choice([0, 0, 1])  # With 1, the index that follows can just be negative.
        near = f"    out[7] += pick(a, {name} - {counter} - {slip})"
        return rng.choice(
            [
                [f"for {counter} in range(min({name} + 1, {x})):", near, *burn],
                [f"for {counter} in range(-n, n + 1):", *burn, f"    if {name} < n: break", near],
                [f"for {counter} in range({x}, {y}, {step}):", *burn],
                [f"for {counter} in range({x}):", *burn],
                [f"for {counter} in range(np.int32({x}), np.int32({y})):", *burn],
                [f"for {counter} in range({x} % 7, {y} % 5 - 2, -1):"],
                [f"for {counter} in range(-1, 2):"],
                [f"for {counter} in range(a.size):", f"    {name} += a[{counter} - 1]"],
                [f"for {counter} in range(a.size - 1, -1, -2):", f"    {name} ^= a[{counter}]"],
                [f"for {counter}, item in enumerate(a):", f"    {name} += item"],
                [f"for {counter}, item in zip(a, view):", *burn, f"    {name} -= item"],
                [
                    f"for {counter}, (b, c, d) in enumerate(zip(m[-1], a[{x}:{y}], a), {z}):",
                    f"    {name} += b * c - d",
                ],
                [f"for {counter} in a[{x} : {y} : {rng.choice([1, 1, 2, -1, -3])}]:"],
                [first, f"for {counter} in range(held[1], a.size):", f"    {name} += a[{counter}]"],
                [first, f"{counter} = held[1]", f"while {counter} < a.size - 1:", *tally, reading],
                [
                    *pair,
                    f"while {counter}:",
                    f"    {name}, {counter} = {counter}, {name} % {counter}",
                ],
                [f"{counter} = {x} & 3", f"while {counter} < a.size:", *tally],
                [f"{counter} = 1", f"while {counter} * {factor} <= {y}:", *burn, *tally],
                [f"{counter} = {x}", f"while {counter} < {y}:", *burn, f"    {counter} += {step}"],
                [f"{counter} = {x}", f"while {counter} > 0:", *burn, f"    {counter} //= 2"],
            ]
        )

    def statements(self, depth, in_loop):
        for _ in range(self.rng.randrange(2, 4)):
            kind = self.rng.randrange(4) if depth else 0
            if kind < 2:
                yield self.simple(in_loop)
            elif kind == 2:
                for head in (f"if {self.condition()}:", "else:")[: self.rng.randrange(1, 3)]:
                    yield head
                    yield from self.indented(depth - 1, in_loop)
            else:
                yield from self.loop(f"i{depth}")
                self.counters.append(f"i{depth}")
                yield from self.indented(depth - 1, True)
                self.counters.pop()

    def indented(self, depth, in_loop):
        return [f"    {line}" for line in self.statements(depth, in_loop)]


def program(seed, folder):
    writer = _Writer(seed)
    lines = [*writer.indented(2, False), *writer.indented(2, False)]
    lines += [f"    out[{2 + number}] += {name}" for number, name in enumerate(_NAMES)]
    path = folder / f"index_program{seed}.py"
    path.write_text(_HEAD + "\n".join(lines) + "\n    out[6] += held[0] + held[-1]\n")
    return runpy.run_path(path)["program"]


class Launch(NamedTuple):
    memory: np.ndarray
    """What all the arrays are views of."""
    arguments: tuple
    blocks: int
    threads: int


def launches(seed, count):
    """Yield launches. Every other one is friendly, starting with the first."""
    rng = random.Random(seed)

    def number(bits, is_friendly):
        edge = rng.choice([edge for edge in _EDGES if edge <= 2 ** (bits - 1)]) - rng.randrange(
            1, 3
        )
        if is_friendly:
            return rng.choice([0, 1, rng.randrange(12), rng.randrange(12), min(edge + 1, 2**30)])
        return rng.choice([0, -1, rng.randrange(-9, 9), edge, -edge, -(2 ** (bits - 1))])

    for index in range(count):
        oddities = set(rng.sample(["numbers", "overlap", "long", "grid"], 2) if index % 2 else ())
        memory = np.array([number(64, rng.random() < 0.6) for _ in range(128)])
        starts = [rng.randrange(6) + (0 if "overlap" in oddities else 24 * n) for n in range(4)]
        a, out = memory[starts[0] :][: rng.randrange(1, 7)], memory[starts[1] :][:8]
        shape = rng.randrange(1, 4), rng.randrange(1, 5)
        m = memory[starts[2] :].view(np.int32)[1 : 1 + shape[0] * shape[1]].reshape(shape)
        v = memory[starts[3] :][:12][:: rng.choice([2, 3, -1, -2])]
        if "long" in oddities:
            v = np.lib.stride_tricks.as_strided(v, (rng.choice([2**30 + 1, 2**31, 2**33]),), (0,))
        is_plain = "numbers" not in oddities
        numbers = np.int64(number(64, is_plain)), np.int32(number(32, is_plain))
        arrays = a, m, v, out, memory[-1:].view(np.float32)
        grids = [(2**22 + 1, 1), (2**21 + 1, 512)] if "grid" in oddities else [(1, 1), (3, 32)]
        yield Launch(
            memory, (*arrays, *numbers, np.uint64(rng.getrandbits(64))), *rng.choice(grids)
        )
