"""Checks that are made before a loop fail just where NumPy's do. SEEDS=0:500 runs more."""

import os
import random
import re

import numpy as np
import pytest
from checked_runs import CheckedOnTheCpu
from numba import cuda
from optimised import best_build

SEEDS = range(*map(int, os.environ.get("SEEDS", "0:16").split(":")))
HUGE = [0, 1, -1, 2, 2**31, 2**32, 2**40, 2**62, -(2**63)]


def random_program(rng):
    def term(names):
        return rng.choice([*names, *names, "n", "m", str(rng.randint(0, 3))])

    def index(names, depth=2):
        if not depth or rng.random() < 0.3:
            return term(names)
        forms = "{} + {}", "{} - {}", "{} * {}", "min({}, {})", "max({}, {})", "{} % (m + 1)"
        forms += "{} // 2", "{} * -1", "{} * huge", "x.shape[1] - 1 - {}"
        return f"({rng.choice(forms).format(index(names, depth - 1), index(names, depth - 1))})"

    def loop(names):
        name, (one, other) = "ijk"[len(names)], (term(names), term(names))
        head = rng.choice(
            [
                f"{name} in range({one})",
                f"{name} in range({one}, {other} + 3, {rng.choice(['1', '2', 'm', '-1', '-2'])})",
                f"{name} in range(ends[0], ends[1])",
                f"{name} in range(1, 6, 2)",
                f"{name}, _ in enumerate(x[0, {one}:], {rng.randint(0, 1)})",
            ]
        )
        return [f"for {head}:", *(f"    {line}" for line in body([*names, name]))]

    def body(names):
        lines = []
        for _ in range(rng.randint(1, 2)):
            access = f"out[{index(names)}] += x[{index(names, 1)}, {index(names)}]"
            guarded = [f"if {term(names)} < {index(names, 1)}:", f"    {access}"]
            is_nested = len(names) < 3 and rng.random() < 0.45
            lines += loop(names) if is_nested else rng.choice([[access], [access], guarded])
        return lines

    return "\n    ".join(["def program(x, out, ends, n, m, huge):", *loop([])])


def outcome(run, shape, size, ends, *numbers):
    x, out = np.arange(1, np.prod(shape) + 1).reshape(shape), np.zeros(size, np.int64)
    try:
        with np.errstate(all="ignore"):
            run(x, out, np.array(ends, np.int32), *map(np.int64, numbers))
    except (IndexError, ValueError) as error:
        return type(error), re.findall(r"(?:index|axis|size) -?\d+", str(error)), out.tolist()
    return None, [], out.tolist()


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_nest_of_loops(seed):
    rng, namespace = random.Random(seed), {}
    source = random_program(rng)
    exec(source, namespace)
    program = namespace["program"]
    kernel = CheckedOnTheCpu(program)[1, 1]
    for _ in range(300):
        shape, size = (rng.randint(2, 12), rng.randint(2, 30)), rng.randint(1, 30)
        ends, n, m = (rng.randint(-2, 3), rng.randint(-2, 6)), rng.randint(-1, 6), rng.randint(0, 4)
        case = shape, size, ends, n, m, rng.choice(HUGE)
        assert outcome(kernel, *case) == outcome(program, *case), (source, case)


def product(a, b, c, n):
    row, column = cuda.grid(2)
    total = np.float32(0)
    for k in range(n):
        total += a[row * n + k] * b[k * n + column]
    c[row * n + column] = total


def over_a_window(a, b, c, n):
    for k, value in enumerate(a[cuda.grid(1) : n]):
        c[0] += value * b[k]


def in_registers(a, b, c, n):
    held = cuda.local.array(24, np.float32)
    for k in range(24):
        held[k] = a[k * n] + b[int(a[k])]
    for k in range(24):
        c[k] = held[23 - k]


SIGNATURE = "void(f4[::1], f4[::1], f4[::1], i8)"


@pytest.mark.parametrize("function", [product, over_a_window])
def test_the_usual_copy_of_a_loop_is_unrolled_as_if_unchecked(function):
    def most_loads_in_a_row(**options):
        stretches = re.split(r"\bbra\b", best_build(function, SIGNATURE, **options).ptx)
        return max(each.count("ld.global") for each in stretches)

    assert most_loads_in_a_row(boundscheck=True) == most_loads_in_a_row() >= 8


def test_checks_do_not_put_a_local_array_in_memory():
    assert ".local" not in best_build(in_registers, SIGNATURE, boundscheck=True).ptx
