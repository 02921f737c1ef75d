"""Noting, on numba-cuda's LLVM IR, the statement that each instruction is from, and each index.

A callee's module serves plain kernels and ours, whichever compiled it. So every function gets
these notes, and they change no code: bounds checks and reports read them later.
"""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from types import CodeType
from typing import Any, NamedTuple

from llvmlite import ir
from numba.cuda import types

from numba_ext._numba.patches import Patch
from numba_ext._numba.statements import operation_of
from numba_ext._numba.typed_ir import numba_ir

_FUNCTION, _STATEMENT, _INDICES = "numba_ext_function", "numba_ext_statement", "numba_ext_indices"
_SUBSCRIPTS = ("getitem", "static_getitem")
_DEEPEST_NAME = 8


class Function(NamedTuple):
    """The source of an LLVM module. It must not keep the Python function itself alive."""

    code: CodeType
    module: str
    exceptions: dict[int, Any]
    """The class, the arguments and the place for each of its error codes."""


class Statement(NamedTuple):
    path: str
    line: int
    operation: str | None
    subject: str
    """The array that it indexes or makes, or else the function that it calls, if any."""


class Index(NamedTuple):
    value: Any
    """As it was given, in 64 bits."""
    size: Any
    axis: int | None
    """None, for an index into all the items."""
    is_signed: bool
    wraps: bool
    """Whether it counts from the end if it is negative."""


_indices: ContextVar[list[tuple[Any, Index]] | None] = ContextVar("indices", default=None)


def watch() -> None:
    """Note the source of every function that numba-cuda lowers from now on."""
    Patch.NOTE_STATEMENTS.wrap(_noting_statements)


def function_in(module: Any) -> Function | None:
    """Return the Python function that an LLVM module is from, if it was lowered under `watch`."""
    return getattr(module, _FUNCTION, None)


def statement_of(instruction: Any) -> Statement | None:
    return getattr(instruction, _STATEMENT, None)


def indices_after(instruction: Any) -> list[Index]:
    """Return the indices that are known once `instruction` has run, and have not been used yet."""
    return getattr(instruction, _INDICES, [])


def _noting_statements(lower_inst: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    @functools.wraps(lower_inst)
    def lower_and_note(lowering: Any, statement: Any) -> Any:
        if not hasattr(lowering.module, _FUNCTION):
            _note_function(lowering)
        block, blocks = lowering.builder.block, lowering.builder.function.blocks
        count, block_count = len(block.instructions), len(blocks)
        indices: list[tuple[Any, Index]] = []
        token = _indices.set(indices)
        try:
            result = lower_inst(lowering, statement)
        finally:
            _indices.reset(token)
        made = block.instructions[count:]
        for later in blocks[block_count:]:
            made += later.instructions
        if not (made or indices):
            return result
        operation, loc = operation_of(statement), statement.loc
        subject = _subject(lowering, statement, bool(indices))
        note = Statement(loc.filename, loc.line, operation, subject)
        for instruction in made:
            setattr(instruction, _STATEMENT, note)
        is_indexed_call = indices and operation == "call"
        unsigned = _unsigned_axes(lowering, statement.value) if is_indexed_call else ()
        for instruction, index in () if operation == "iternext" else indices:
            if index.axis in unsigned:
                index = index._replace(is_signed=False, wraps=False)
            vars(instruction).setdefault(_INDICES, []).append(index)
        return result

    return lower_and_note


def _unsigned_axes(lowering: Any, call: Any) -> list[int]:
    """An atomic's second argument is its index, which it makes signed to find the address."""
    given = [*call.args[1:2], *(x for name, x in call.kws if name in ("index", "idx"))]
    index = lowering.typeof(given[0].name) if given else None
    kinds = index if isinstance(index, types.BaseTuple) else [index]
    is_by_axis = all(isinstance(kind, types.Integer) for kind in kinds)
    return [axis for axis, kind in enumerate(kinds) if is_by_axis and kind == types.uint64]


def _note_function(lowering: Any) -> None:
    # Not before now, since importing what these patch would slow down a start from the cache.
    Patch.NOTE_INDICES.wrap(_noting_index)
    Patch.NOTE_FLAT_INDICES.wrap(_noting_flat_indices)
    Patch.NOTE_ATOMIC_INDICES.wrap(_noting_wrapped_indices)
    function = lowering.func_ir.func_id.func
    exceptions = getattr(lowering.call_helper, "exceptions", {})
    noted = Function(function.__code__, function.__module__ or "", exceptions)
    setattr(lowering.module, _FUNCTION, noted)


def _note(builder: Any, index: Index) -> None:
    if (indices := _indices.get()) is not None:
        indices.append((builder.block.instructions[-1], index))


def _noting_index(fix_index: Callable[..., Any]) -> Callable[..., Any]:
    def fix_and_note(context: Any, builder: Any, kind: Any, given: Any, size: Any) -> Any:
        index = fix_index(context, builder, kind, given, size)
        # A signed index is a choice of two, and numba-cuda's own sizes are taken out of a shape.
        value = index.operands[2] if kind.signed else index
        if isinstance(size, ir.ExtractValue):
            _note(builder, Index(value, size, size.indices[0], kind.signed, wraps=kind.signed))
        return index

    return fix_and_note


def _noting_wrapped_indices(item_pointer: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(item_pointer)
    def find_and_note(
        context: Any,
        builder: Any,
        data: Any,
        shape: Any,
        strides: Any,
        layout: str,
        inds: Any,
        wraparound: bool = False,
        boundscheck: bool = False,
    ) -> Any:
        where = data, shape, strides, layout, inds
        pointer = item_pointer(context, builder, *where, wraparound, boundscheck)
        for axis, (index, size) in enumerate(zip(inds, shape, strict=False) if wraparound else ()):
            _note(builder, Index(index, size, axis, is_signed=True, wraps=True))
        return pointer

    return find_and_note


def _noting_flat_indices(make_class: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def noting(access: Callable[..., Any]) -> Callable[..., Any]:
        def note_and_access(flat: Any, context: Any, builder: Any, *operands: Any) -> Any:
            _, array, index, *_ = operands
            _note(builder, Index(index, array.nitems, None, is_signed=True, wraps=False))
            return access(flat, context, builder, *operands)

        return note_and_access

    def make_noting_class(flat_type: Any) -> Any:
        made = make_class(flat_type)  # Each call makes a new class.
        made.getitem, made.setitem = noting(made.getitem), noting(made.setitem)
        return made

    return make_noting_class


def _subject(lowering: Any, statement: Any, has_indices: bool) -> str:
    operation = operation_of(statement)
    if operation == "call":
        call = statement.value
        operands = [*call.args, *(variable for _, variable in call.kws)]
        arrays = (x for x in operands if isinstance(lowering.typeof(x.name), types.Array))
        makes_array = isinstance(lowering.typeof(statement.target.name), types.Array)
        named = statement.target if makes_array else call.func
        return _spelled(lowering.func_ir, next(arrays, statement.target) if has_indices else named)
    if has_indices and operation in _SUBSCRIPTS:
        return _spelled(lowering.func_ir, statement.value.value)
    is_store = isinstance(statement, numba_ir.setitem_types + numba_ir.staticsetitem_types)
    return _spelled(lowering.func_ir, statement.target) if has_indices and is_store else ""


def _spelled(function_ir: Any, variable: Any, depth: int = 0) -> str:
    """Return what the source calls a variable or the expression in a temporary, or Numba's name."""
    name, code = variable.name.partition(".")[0], function_ir.func_id.code
    if name in code.co_varnames or name in code.co_cellvars or depth > _DEEPEST_NAME:
        return name
    sources = function_ir._definitions.get(variable.name, ())
    source: Any = sources[0] if len(sources) == 1 else None
    if isinstance(source, numba_ir.var_types):
        return _spelled(function_ir, source, depth + 1)
    if isinstance(source, numba_ir.global_types + numba_ir.freevar_types):
        return source.name
    operation = source.op if isinstance(source, numba_ir.expr_types) else None
    if operation == "getattr":
        return f"{_spelled(function_ir, source.value, depth + 1)}.{source.attr}"
    if operation in _SUBSCRIPTS:
        index = source.index if isinstance(source.index, int) else "..."
        return f"{_spelled(function_ir, source.value, depth + 1)}[{index}]"
    if operation == "call" and not name.isidentifier():
        return f"{_spelled(function_ir, source.func, depth + 1)}(...)"
    return name
