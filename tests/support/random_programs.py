"""Seeded programs that reassign, retype, swap and leave unbound a few variables."""

import random

NAMES = ["a", "b", "c", "d"]
_CASTS = ["np.int8", "np.int32", "np.uint16", "np.int64", "np.float32", "np.float64"]


def _number(rng):
    name, other = rng.sample(NAMES, 2)
    return rng.choice(
        [
            str(rng.randrange(-3, 9)),
            "2.5",
            f"x[{rng.randrange(4)}]",
            "view[0]",
            f"{name} + {other}",
            f"{name} - 1",
            f"{rng.choice(_CASTS)}(abs({name}) % 100)",
            f"{name} if x[{rng.randrange(4)}] > 1 else {other}",
            f"len(view) + {name}",
            f"{name} + ({name} := {other})",
            f"int({name} > {other})",
        ]
    )


def _statements(rng, depth, in_loop):
    for _ in range(rng.randrange(2, 5)):
        name, other = rng.sample(NAMES, 2)
        kind = rng.randrange(12 if depth else 8)
        if kind < 3:
            yield f"{name} = {_number(rng)}"
        elif kind == 3:
            yield f"{name}, {other} = {other}, {name}"
        elif kind == 4:
            yield f"view = {rng.choice(['x', 'x[1:]', 'x[::2]', 'view[::-1]'])}"
        elif kind == 5:
            yield f"out[{rng.randrange(4)}] += {name}"
        elif kind == 6:
            yield from (f"z = {name}", "z = complex(z, 1)", "out[0] += z.real - z.imag")
        elif kind == 7:
            yield f"if {name} > {other}: {rng.choice(['break', 'continue']) if in_loop else 'pass'}"
        else:
            heads = [f"if {name} > {other}:", f"if x[{depth}] > 1:", f"for {name} in range(3):"]
            head = heads[kind - 8] if kind < 11 else f"while n{depth} < 3:"
            yield head
            if kind == 11:
                yield f"    n{depth} += 1"
            yield from _indented(rng, depth - 1, in_loop or kind >= 10)
            if kind < 10 and rng.random() < 0.5:
                yield "else:"
                yield from _indented(rng, depth - 1, in_loop)


def _indented(rng, depth, in_loop):
    return (f"    {line}" for line in _statements(rng, depth, in_loop))


def write(seed, folder):
    """A file that defines program(x, out), for four int64 and eight float64."""
    rng = random.Random(seed)
    body = [
        *("a = 0", "b = x[0]", "c = np.float32(x[1])", "view = x", "n1 = n2 = 0"),
        *("if x[2] > 1:", "    d = np.int32(7)"),
        *_statements(rng, 2, False),
        *_statements(rng, 2, False),
        "out[4], out[5], out[6], out[7] = a, b, c, d",
    ]
    path = folder / f"program{seed}.py"
    path.write_text("import numpy as np\ndef program(x, out):\n    " + "\n    ".join(body) + "\n")
    return path
