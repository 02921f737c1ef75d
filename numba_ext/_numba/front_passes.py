"""Our two passes on Numba's IR, before typing.

Every program pays for this module, so it only looks for a need, and then imports the work.
"""

import functools
from collections.abc import Callable
from typing import Any

from numba.cuda.core.compiler_machinery import FunctionPass, register_pass
from numba.cuda.core.untyped_passes import InlineInlinables, LiteralPropagationSubPipelinePass

from numba_ext._numba.folding import needs
from numba_ext._numba.patches import Patch

FLOAT32_MODE = "_numba_ext_float32"
"""The attribute that marks a copy of a function as one to compile with `keep_float32`."""


def add_passes() -> None:
    Patch.FRONT_PASSES.wrap(_with_our_passes)


def _with_our_passes(define_pipelines: Callable[[Any], Any]) -> Callable[[Any], Any]:
    @functools.wraps(define_pipelines)
    def define_with_ours(compiler: Any) -> Any:
        pipelines = define_pipelines(compiler)
        for pipeline in pipelines:
            _insert(pipeline, _FoldConstants, InlineInlinables)
            if hasattr(compiler.state.func_id.func, FLOAT32_MODE):
                _insert(pipeline, _KeepFloat32, LiteralPropagationSubPipelinePass)
        return pipelines

    return define_with_ours


def _insert(pipeline: Any, ours: type, after: type) -> None:
    """Unlike `add_pass_after`, this leaves the pipeline finalized, which is slow to do again."""
    place = [each for each, _ in pipeline.passes].index(after)
    pipeline.passes.insert(place + 1, (ours, str(ours)))


@register_pass(mutates_CFG=True, analysis_only=False)
class _FoldConstants(FunctionPass):
    _name = "numba_ext_fold_constants"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        # Arithmetic on Python's floats alone is done in float64 only if it is done now.
        mode = getattr(state.func_id.func, FLOAT32_MODE, None)
        need = needs.Need.ALL if mode else needs.need_of(state.func_ir)
        if need is needs.Need.NONE:
            return False
        from numba_ext._numba.folding.rewriting import fold

        fold(state.func_ir, state.args, only_sizes=need is needs.Need.SIZES)
        if mode:
            mode.hide_weak_types(state)
        return True


@register_pass(mutates_CFG=True, analysis_only=False)
class _KeepFloat32(FunctionPass):
    _name = "numba_ext_keep_float32"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        getattr(state.func_id.func, FLOAT32_MODE).insert_casts(state)
        return True
