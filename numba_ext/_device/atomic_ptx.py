"""The PTX of each atomic operation. Its operands are the result, the address, and then the values.

Orders map to PTX as in libcu++. What the hardware lacks is a loop of compare-and-swap inside one
piece of PTX, so that the optimiser does not take it for a loop that waits for another thread.
"""

import re
from typing import NamedTuple

ORDERS = ("relaxed", "acquire", "release", "acq_rel", "seq_cst")
SCOPES = {"block": "cta", "cluster": "cluster", "device": "gpu", "system": "sys"}

_REDUCIBLE = re.compile(
    r"atom(?P<suffix>\.(relaxed|release)\.[\w.]*\.(add|min|max|and|or|xor)\.[\w.]+) \$0, "
    r"(?P<operands>\[\$1\], \$2;[^;]*)"
)
_HALF_LOOP = re.compile(r"\{.* add\.rn\.(?P<number>b?f16) .* atom(?P<suffix>\S+)\.cas\.b16 .*\}")
_OPCODES = {"and_": "and", "or_": "or", "exchange": "exch", "compare_exchange": "cas"}
# In float32, then rounded to nearest even. sm_75 has no instruction for either step.
_ADD_BFLOAT16 = """.reg .b32 a, b; mov.b32 a, {0, seen}; mov.b32 b, {0, $2}; add.rn.f32 a, a, b;
    setp.nan.f32 p, a, a; bfe.u32 b, a, 16, 1; add.u32 a, a, b; add.u32 a, a, 0x7FFF;
    selp.b32 a, 0x7FFF0000, a, p; shr.u32 a, a, 16; cvt.u16.u32 wanted, a;"""


class Form(NamedTuple):
    """All that an operation's PTX depends on."""

    operation: str
    number: str
    """A type as PTX spells it, such as "s32" or "bf16"."""
    order: str
    scope: str
    space: str
    """".global", ".shared", or nothing for a generic address."""
    is_from_sm_90: bool


def scope_in_ptx(scope: str, is_from_sm_90: bool) -> str:
    # A wider scope is always right, even if a later GPU runs this PTX in clusters.
    return SCOPES["device" if scope == "cluster" and not is_from_sm_90 else scope]


def fence(order: str, scope: str, is_from_sm_90: bool) -> str:
    return (
        f"fence.{'sc' if order == 'seq_cst' else 'acq_rel'}.{scope_in_ptx(scope, is_from_sm_90)};"
    )


def ptx_for(form: Form) -> str:
    if form.order == "seq_cst":
        rest = form._replace(order="relaxed" if form.operation == "store" else "acquire")
        return f"{fence(form.order, form.scope, form.is_from_sm_90)} {_access(rest, True)}"
    return _access(form, form.order != "relaxed")


def _access(form: Form, is_ordered: bool) -> str:
    operation, number, bits = form.operation, form.number, f"b{form.number[-2:]}"
    suffix = _suffix(form, form.order)
    if operation == "load":
        return f"ld{suffix}.{bits} $0, [$1];"
    if operation == "store":
        return f"st{suffix}.{bits} [$0], $1;"
    if operation in ("min", "max") and number.startswith("f"):
        return _loop(form, f"{operation}.{number} wanted, seen, $2;", is_ordered)
    if number == "bf16" and not form.is_from_sm_90:
        return _loop(form, _ADD_BFLOAT16, is_ordered)
    if bits == "b16":  # See `without_loop`.
        return _loop(form, f"add.rn.{number} wanted, seen, $2;", is_ordered)
    if operation == "add":
        number = number.replace("s", "u")
    elif operation not in ("min", "max"):
        number = bits
    operands = "$2, $3" if operation == "compare_exchange" else "$2"
    return f"atom{suffix}.{_OPCODES.get(operation, operation)}.{number} $0, [$1], {operands};"


def _suffix(form: Form, order: str) -> str:
    return f".{order}.{scope_in_ptx(form.scope, form.is_from_sm_90)}{form.space}"


def _loop(form: Form, compute: str, is_ordered: bool) -> str:
    """`compute` makes `wanted` from `seen`. If they are equal, only an ordered one need write."""
    bits = f"b{form.number[-2:]}"
    skip = "" if is_ordered else f"setp.eq.{bits} p, wanted, seen; @p bra __nx_done;"
    text = f"""{{ .reg .pred p; .reg .{bits} seen, wanted, found;
        ld{_suffix(form, "relaxed")}.{bits} seen, [$1];
        __nx_again: {{ {compute} }} {skip}
        atom{_suffix(form, form.order)}.cas.{bits} found, [$1], seen, wanted;
        setp.ne.{bits} p, found, seen; mov.{bits} seen, found; @p bra __nx_again;
        __nx_done: mov.{bits} $0, seen; }}"""
    return " ".join(text.split())


def without_loop(assembly: str) -> str:
    """Return a loop that adds 16-bit floats as one instruction, where PTX has one.

    In a debug build, ptxas can crash on that instruction. A device function cannot tell whether it
    will be part of one, so this is left to the optimiser, which never runs there.
    """
    return _HALF_LOOP.sub(r"atom\g<suffix>.add.noftz.\g<number> $0, [$1], $2;", assembly)


def as_reduction(assembly: str) -> str:
    """Return an update as the `red` that leaves its result unset, if it has such a form."""
    found = _REDUCIBLE.fullmatch(assembly)
    return f"red{found['suffix']} {found['operands']}" if found else assembly
