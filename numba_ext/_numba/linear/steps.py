"""Putting each of our steps in the place of numba-cuda's."""

import functools
from collections.abc import Callable
from typing import Any

from numba_ext._numba.linear import _graphs, _lifetimes, _phis, _ssa, _variables
from numba_ext._numba.patches import Patch

STEPS: dict[Patch, dict[str, Callable[..., Any]]] = {
    Patch.LONG_BYTECODE: {"run": _graphs.trace_bytecode},
    Patch.LONG_GRAPHS: {
        "backbone": _graphs.backbone,
        "_find_back_edges": _graphs.back_edges,
        "_find_topo_order": _graphs.topological_order,
    },
    Patch.LONG_LIFETIMES: {
        "compute_live_map": _lifetimes.live_map,
        "compute_dead_maps": _lifetimes.dead_maps,
        "compute_live_variables": _lifetimes.held_on_entry,
    },
    Patch.LONG_SSA: {"_run_ssa": _ssa.reconstruct},
    Patch.LONG_PHI_LIFETIMES: {"run": _lifetimes.post_process},
    Patch.LONG_PHIS: {"_strip_phi_nodes": _phis.strip},
    Patch.LONG_SCOPES: {"fixup_var_define_in_scope": _variables.define_in_scopes},
    Patch.LONG_LOWERING: {"_find_singly_assigned_variable": _variables.find_singly_assigned},
}
"""Each takes the original, to which it leaves odd cases, and then the original's arguments."""


def replace_steps(is_our_build: Callable[[], object]) -> None:
    def replace(steps: dict[str, Callable[..., Any]], original: Any) -> Callable[..., Any]:
        ours = functools.partial(steps[original.__name__], original)

        @functools.wraps(original)
        def step(*args: Any, **kwargs: Any) -> Any:
            return (ours if is_our_build() else original)(*args, **kwargs)

        return step

    for patch, steps in STEPS.items():
        patch.wrap(functools.partial(replace, steps))
