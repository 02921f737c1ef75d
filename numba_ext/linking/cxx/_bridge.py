"""C++ that wraps and checks calls into a source, and what the compiler answers about each."""

import functools
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from numba_ext._binary.demangling import demangle
from numba_ext._numba.api import Type, types
from numba_ext._numba.type_kinds import is_pointer
from numba_ext.linking.abi.c_types import c_type, members
from numba_ext.linking.abi.calls import Call
from numba_ext.linking.cxx.nvrtc import INCLUDE

# These are also in types.cuh.
AGREES, WRONG_RESULT, WRONG_COUNT, NOT_CALLABLE, DEDUCES_STRUCT = 0, *range(1000, 1004)
_MAX_DESCRIBED = 16

_KEYWORDS = """alignof auto bool char class const constexpr decltype delete double else enum
    explicit extern false float if int long namespace nullptr nv_diag_suppress operator pragma
    return short signed sizeof static static_cast struct template true typename union unsigned
    using void volatile"""
_LIBRARY_WORDS = "first second imag value_type memcpy size_t"
# Past inlined frames, cuda-gdb reads wrong values for the callers' variables.
_INLINE = """#ifdef __CUDACC_DEBUG__
#define __nx_inline __noinline__
#else
#define __nx_inline __forceinline__
#endif"""
_HALF_HEADERS = {"__half": "cuda_fp16.h", "__nv_bfloat16": "cuda_bf16.h"}
_NUMBERS = {"b": "boolean", "c": "int8", "h": "float16", "g": "bfloat16", "v": "void"}
_SIZED_NUMBERS = {"i": "int", "u": "uint", "f": "float", "x": "complex"}


class Answer(NamedTuple):
    verdict: int
    """One of the constants above, or the number of the argument that does not agree."""
    described: tuple[int, ...]
    """types.cuh's description of an inferred result, or of the type that does not agree."""
    symbol: str

    @classmethod
    def read(cls, symbol: str) -> "Answer":
        code = re.search(r"CodeIJ((?:Ll\d+E)*)", symbol)
        assert code, symbol
        verdict, *described = map(int, re.findall(r"\d+", code[1]))
        return cls(verdict, tuple(described), symbol)

    def prototype(self, name: str) -> str | None:
        """Return the function's real prototype as C++.

        None if the name has overloads, or template arguments to deduce.
        """
        found = re.search(r"Code<[^>]*>, (.*?) ?\((.*)\) ?>$", demangle(self.symbol))
        return f"{found[1]} {name}({found[2]})" if found else None

    def described_type(self) -> Type:
        """Return `described` as a Numba type. Raises TypeError if Python has no such type."""
        return _read_type(iter(self.described or map(ord, "?\0")))


def _read_type(code: Iterator[int]) -> Type:
    letter, size = chr(next(code)), next(code)
    if letter in _NUMBERS:
        return getattr(types, _NUMBERS[letter])
    if letter in _SIZED_NUMBERS:
        return getattr(types, f"{_SIZED_NUMBERS[letter]}{8 * size}")
    if letter == "p":
        target = _read_type(code)
        return types.voidptr if target == types.void else types.CPointer(target)
    if letter == "a":
        item = _read_type(code)
        return types.UniTuple(item, size // c_type(item).size)
    if letter == "s":
        placed = [(next(code), _read_type(code)) for _ in range(next(code))]
        found = types.Tuple([item for _, item in placed])
        if members(found) == placed and c_type(found).size == size:
            return found
        return _record(placed, size)
    raise TypeError("its result is not a number, a pointer or a simple struct of those")


def _record(placed: Sequence[tuple[int, Type]], size: int) -> Type:
    """Return a record type for a struct whose members are not where a tuple has them."""
    fields = []
    for number, (offset, item) in enumerate(placed):
        if is_pointer(item) or item == types.bfloat16:
            raise TypeError(f"its result has gaps between members, and a record cannot hold {item}")
        if isinstance(item, types.BaseTuple):
            item = _record(members(item) or (), c_type(item).size)
        fields.append((f"f{number}", {"type": item, "offset": offset}))
    return types.Record(fields, size, aligned=False)


def report_expression(call: Call) -> str:
    bridge = f"{call.symbol}_bridge"
    return f"&__nx::nx_report<decltype({bridge}::nx_answer()), {bridge}::nx_function>"


def trailer(calls: Sequence[Call], names: Mapping[str, str]) -> str:
    """Return the C++ to append to a source: support code, and a wrapper for each call.

    It follows the source so that the source's lines keep their numbers. `names` gives the qualified
    names of some functions.
    """
    used = [each for call in calls for each in (*call.arguments, call.returns)]
    described = "".join(c_type(each).description for each in used)
    includes = [f"#include <{file}>" for name, file in _HALF_HEADERS.items() if name in described]
    counts = {count for each in used for count in _member_counts(each)}
    if counts or any(call.is_inferred for call in calls):
        counts.update(range(1, _MAX_DESCRIBED + 1))
    counts |= {count + 1 for count in counts}
    support = [_support(), *(_shielded(_reflection(count)) for count in sorted(counts))]
    undefined = [f"#undef {word}" for word in _LIBRARY_WORDS.split()]
    lines = ["\n", '#line 1 "<numba_ext>"', *includes, *undefined, _INLINE, *support]
    return "\n".join([*lines, *(_wrapper(x, names.get(x.name, x.name)) for x in calls), ""])


@functools.cache
def _support() -> str:
    code = "".join((INCLUDE / name).read_text() for name in ("types.cuh", "bridge.cuh"))
    return _shielded(re.sub(r" *//.*", "", code))


def _shielded(code: str) -> str:
    """Give our own words reserved names, since the source may have made macros of them."""
    kept = {*_KEYWORDS.split(), *_LIBRARY_WORDS.split()}
    return re.sub(
        r"(?<![\w'])(?!nx_)[A-Za-z]\w*", lambda x: "__x" * (x[0] not in kept) + x[0], code
    )


def _member_counts(numba_type: Type) -> Iterator[int]:
    if isinstance(numba_type, types.Complex):
        yield 2
    elif is_pointer(numba_type) or isinstance(numba_type, types.NestedArray):
        yield from _member_counts(getattr(numba_type, "dtype", types.void))
    elif placed := members(numba_type):
        yield len(placed)
        for item in {item for _, item in placed}:
            yield from _member_counts(item)


def _reflection(count: int) -> str:
    """Return C++ that finds the types and offsets in a struct of `count` members."""

    def each(text: str) -> str:
        return ", ".join(text.replace("#", f"__m{n}") for n in range(count))

    names, kinds, braces = each("#"), each("decltype(#)"), each("{}")
    offsets = each("(const char *)&# - (const char *)&room<T>")
    return f"""
template <> struct __nx::Reflect<{count}> {{
    template <class T> __device__ static auto braces(T *) -> decltype(T{{{braces}}});
    template <class T> __device__ static constexpr auto members() {{
        const auto &[{names}] = room<T>.value;
        return Members<{kinds}>{{{{{offsets}}}}};
    }}
}};"""


def _wrapper(call: Call, name: str) -> str:
    """Return a call's wrapper, and the struct through which bridge.cuh uses the name."""
    symbol, count = call.symbol, len(call.arguments)
    forward = f"{name}(static_cast<__A &&>(__a)...)"
    replacing = []
    for index, depth in itertools.product(range(count), range(2)):
        arguments = [f"__L::template nx_get<{n}>()" for n in range(count)]
        arguments[index] = "{" * depth + "static_cast<__A &&>(__a)..." + "}" * depth
        replacing.append(
            "template <class __L, class... __A> __device__ static auto "
            f"nx_replacing(__nx::nx_place<{index}, {depth}>, __A &&...__a) "
            f"-> decltype({name}({', '.join(arguments)}));"
        )
    described = [
        f"__nx::nx_record<{'const ' * (index in call.copies)}{c_type(each).description}>"
        if isinstance(each, types.Record)
        else c_type(each).description
        for index, each in enumerate(call.arguments)
    ]
    head = ["true", "void"] if call.is_inferred else ["false", c_type(call.returns).description]
    wires = "".join(f", __nx_{n}" for n in range(count))
    run = f"{symbol}_bridge::nx_run"
    if call.has_result_address:
        body = f"{run}(__nx_result{wires});"
    elif call.returns == types.void:
        body = f"{run}(nullptr{wires});"
    else:
        body = f"{c_type(call.returns).scalar} __r{{}}; {run}(&__r{wires}); return __r;"
    return f"""#line 1 "<{symbol}>"
struct {symbol}_name {{
    template <class __X> __device__ static auto nx_address(__X)
        -> decltype(__X::nx_deduce(&{name}));
    template <class __X> __device__ static auto nx_cast(__X) -> decltype(static_cast<__X>(&{name}));
    template <class... __A> __device__ __nx_inline static auto nx_call(__A &&...__a)
        -> decltype({forward}) {{ return {forward}; }}
    {" ".join(replacing)}
}};
using {symbol}_bridge = __nx::nx_bridge<{", ".join([f"{symbol}_name", *head, *described])}>;
{call.wrapper_head()} {{ {body} }}"""
