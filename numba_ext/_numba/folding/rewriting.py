"""Writing a function again with what `flow` has found."""

import collections
from collections.abc import Sequence
from typing import Any

from numba.cuda.core import consts, postproc

from numba_ext._numba import build_hooks
from numba_ext._numba.api import Type, TypingError
from numba_ext._numba.folding import calls
from numba_ext._numba.folding.arithmetic import UNKNOWN, is_dtype, is_plain
from numba_ext._numba.folding.evaluation import Evaluator, Known, is_erased
from numba_ext._numba.folding.flow import ONLY_IN_FOR, Flow, Place
from numba_ext._numba.statements import NAMED_VALUES, Body, copied, operation_of, read_by, source_of
from numba_ext._numba.typed_ir import ir_utils, numba_ir

_LONG = 500
"""Statements of IR, which about 50 lines of Python make."""


def fold(function_ir: Any, argument_types: Sequence[Type], only_sizes: bool) -> None:
    """Fold a function in place: wholly, or only the arguments that must be literals."""
    function_ir._definitions = ir_utils.build_definitions(function_ir.blocks)
    evaluator = Evaluator(function_ir, argument_types)
    flow = Flow(function_ir, evaluator, prunes=not only_sizes)
    if only_sizes:
        for place, known in flow.known_at.items():
            _fold_sizes(function_ir.blocks[place.label], dict(known), evaluator)
    else:
        function_ir.blocks = _Writer(function_ir.blocks, flow, evaluator).write()
        if sum(len(block.body) for block in function_ir.blocks.values()) >= _LONG:
            build_hooks.expect_long_functions()
    function_ir._definitions = ir_utils.build_definitions(function_ir.blocks)
    function_ir._consts = consts.ConstantInference(function_ir)
    postproc.PostProcessor(function_ir).run()


def _fold_sizes(block: Any, known: Known, evaluator: Evaluator) -> None:
    body = Body(block.scope)
    for statement in block.body:
        twin = copied(statement, lambda variable: variable)
        if operation_of(twin) == "call":
            calls.pass_literals(twin.value, known, evaluator, body)
        value = evaluator.after(statement, known, rank=0)
        if operation_of(twin) == "getattr" and twin.value.attr == "itemsize" and is_plain(value):
            twin.value = source_of(value, twin.loc)  # Numba's dtypes lack it.
        body.statements.append(twin)
    block.body = body.statements


class _Writer:
    """Makes a block of each run of places that always follow each other."""

    def __init__(self, blocks: dict[int, Any], flow: Flow, evaluator: Evaluator) -> None:
        self._blocks, self._flow, self._evaluator = blocks, flow, evaluator
        self._labels = {place: label for label, place in enumerate(sorted(flow.known_at))}

    def write(self) -> dict[int, Any]:
        blocks = {label: self._copy_of(place) for place, label in self._labels.items()}
        targets = (x for block in blocks.values() for x in block.terminator.get_targets())
        ways_in = collections.Counter([0, *targets])
        for label in list(blocks):
            while label in blocks and isinstance(blocks[label].terminator, numba_ir.jump_types):
                body = blocks[label].body
                if ways_in[body[-1].target] > 1:
                    break
                body[-1:] = blocks.pop(body[-1].target).body
        return blocks

    def _copy_of(self, place: Place) -> Any:
        original, known = self._blocks[place.label], dict(self._flow.known_at[place])
        body = Body(original.scope)
        for statement in original.body[:-1]:
            if (folded := self._folded(statement, known, place, body)) is not None:
                body.statements.append(folded)
        body.statements.append(self._terminator(original.terminator, place, known))
        block = numba_ir.Block(original.scope, original.loc)
        block.body = self._with_own_temporaries(body.statements, original.scope)
        return block

    def _folded(self, statement: Any, known: Known, place: Place, body: Body) -> Any:
        """Return what takes a statement's place, or None. `known` moves on past it."""
        before = {x.name: known.get(x.name, UNKNOWN) for x in read_by(statement)}
        twin = copied(statement, lambda variable: variable)
        if operation_of(twin) == "call":
            calls.pass_literals(twin.value, known, self._evaluator, body)
            calls.pass_constants(twin.value, known, self._evaluator, body)
        value = self._evaluator.after(statement, known, place.rank)
        if is_erased(value):
            return None
        if is_plain(value):
            # An array's `dtype` has attributes that the constant would lack.
            is_moved = isinstance(twin.value, numba_ir.var_types) or operation_of(twin) == "getattr"
            if not (isinstance(twin.value, NAMED_VALUES) or (is_moved and is_dtype(value))):
                twin.value = source_of(value, twin.loc)
        elif any(map(is_erased, before.values())):
            raise TypingError(ONLY_IN_FOR, loc=statement.loc)
        elif operation_of(twin) == "getitem":
            item = twin.value
            # Only this form can take an item of a tuple of mixed types.
            if isinstance(index := before[item.index.name], int | slice):
                twin.value = numba_ir.Expr.static_getitem(item.value, index, item.index, item.loc)
        return twin

    def _terminator(self, last: Any, place: Place, known: Known) -> Any:
        exits = {x: self._labels[to] for x, (to, _) in self._flow.exits(place, known).items()}
        if len(exits) == 1:
            return numba_ir.Jump(*exits.values(), last.loc)
        twin = copied(last, lambda variable: variable)
        if exits:
            twin.truebr, twin.falsebr = exits[last.truebr], exits[last.falsebr]
        return twin

    def _with_own_temporaries(self, statements: list[Any], scope: Any) -> list[Any]:
        """Drop the constants that nothing reads, and keep each copy's temporaries apart."""
        renamed: dict[str, Any] = {}

        def is_local(variable: Any) -> bool:
            return variable.name[0] == "$" and variable.name not in self._flow.crossing

        def own(variable: Any) -> Any:
            if is_local(variable) and variable.name not in renamed:
                renamed[variable.name] = scope.make_temp(variable.loc)
            return renamed.get(variable.name, variable)

        kept = []
        for each in reversed(statements):
            is_unread = (
                isinstance(each, numba_ir.assign_types)
                and isinstance(each.value, NAMED_VALUES)
                and is_local(each.target)
                and each.target.name not in renamed
            )
            if not is_unread:
                kept.append(copied(each, own))
        return kept[::-1]
