"""Our steps for long functions give what numba-cuda's give, for work that grows with the length."""

import inspect
import itertools
import pkgutil
import random
import runpy
import sys
import warnings
from types import SimpleNamespace

import pytest
import random_programs
import tools
from numba.cuda import config
from numba.cuda.core import analysis, controlflow, ir

from numba_ext._numba import build_hooks
from numba_ext._numba.linear.steps import STEPS
from numba_ext.compiler import pipeline
from numba_ext.compiler.options import Options
from numba_ext.compiler.request import Request

BENCHMARK = runpy.run_path(str(tools.ROOT / "benchmarks" / "long_kernels.py"))
SHAPES, SIGNATURE, write_kernel = (BENCHMARK[x] for x in ("SHAPES", "SIGNATURE", "write_kernel"))
# The first hands over graphs with no end, and the second only rearranges the original's input.
CALL_THE_ORIGINAL = {"backbone", "fixup_var_define_in_scope"}


def both(name):
    """numba-cuda's step, and ours, which for most names cannot fall back on it."""
    [(patch, ours)] = [(patch, steps[name]) for patch, steps in STEPS.items() if name in steps]
    theirs = inspect.unwrap(getattr(pkgutil.resolve_name(patch.owners[0]), name))
    return theirs, lambda *args: ours(theirs if name in CALL_THE_ORIGINAL else None, *args)


def random_graph(seed):
    """Any graph, so with endless loops, loops with two entries, and edges to the entry."""
    rng, graph = random.Random(seed), controlflow.CFGraph()
    labels = sorted(rng.sample(range(200), rng.randrange(1, 14)))
    for label in labels:
        graph.add_node(label)
    for place, label in enumerate(labels):
        for _ in range(rng.choice([0, 1, 1, 2, 2, 2, 2])):
            nearby = labels[place + 1 : place + 4]
            graph.add_edge(label, rng.choice(nearby if nearby and rng.random() < 0.75 else labels))
    graph.set_entry_point(labels[0])
    graph.process()
    return graph


def random_function(seed):
    """Random assignments in such a graph. Each statement has a line of its own."""
    rng, graph = random.Random(seed), random_graph(seed)
    places = (ir.Loc("random.py", line) for line in itertools.count(1))
    scope, blocks = ir.Scope(None, next(places)), {}
    variables = [scope.define(name, next(places)) for name in ["a", "a.2", "b", "c", "d", "$e"]]
    for label in sorted(graph.nodes(), key=lambda _: rng.random()):
        blocks[label] = block = ir.Block(scope, next(places))
        for place in itertools.islice(places, rng.randrange(5)):
            target, one, other = rng.choices(variables, k=3)
            values = [ir.Const(1, place), one, ir.Expr.build_tuple([one, other], place)]
            choices = [ir.Assign(value, target, place) for value in values]
            block.append(rng.choice([*choices, ir.SetItem(target, one, other, place)]))
        match sorted(each for each, _ in graph.successors(label)):
            case []:
                block.append(ir.Return(rng.choice(variables), next(places)))
            case [target]:
                block.append(ir.Jump(target, next(places)))
            case targets:
                block.append(ir.Branch(rng.choice(variables), *targets, next(places)))
    return SimpleNamespace(blocks=blocks, loc=next(places))


def listing(blocks):
    return [
        (label, str(each), each.loc.line, [(x.name, x.loc.line) for x in each.list_vars()])
        for label, block in blocks.items()
        for each in block.body
    ]


@pytest.mark.parametrize("name", ["backbone", "_find_back_edges", "_find_topo_order"])
def test_walks_of_a_graph(name):
    order = sorted if name == "backbone" else list
    for seed in range(2000):
        theirs, ours = (order(step(random_graph(seed))) for step in both(name))
        assert ours == theirs, seed


def test_lifetimes():
    def agreed(name, *args):
        theirs, ours = (step(*args) for step in both(name))
        assert ours == theirs, (name, seed)
        return theirs

    for seed in range(2000):
        blocks = random_function(seed).blocks
        graph = analysis.compute_cfg_from_blocks(blocks)
        used, defined = analysis.compute_use_defs(blocks)
        live = agreed("compute_live_map", graph, blocks, used, defined)
        try:
            dead = agreed("compute_dead_maps", graph, blocks, live, defined)
        except (RuntimeError, TypeError):
            # A variable never dies, which is left to numba-cuda.
            with pytest.raises(TypeError, match="not callable"):
                both("compute_dead_maps")[1](graph, blocks, live, defined)
        else:
            agreed("compute_live_variables", graph, blocks, defined, dead.combined)


def test_into_static_single_assignment_and_out(monkeypatch):
    def outcome(reconstruct, strip):
        function = random_function(seed)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            function.blocks = reconstruct(function.blocks)
        with_phis = listing(function.blocks)
        return with_phis, [str(x.message) for x in caught], listing(strip(None, function).blocks)

    monkeypatch.setattr(config, "ALWAYS_WARN_UNINIT_VAR", 1)
    for seed in range(1000):
        theirs, ours = map(outcome, both("_run_ssa"), both("_strip_phi_nodes"))
        assert ours == theirs, seed


def test_scopes_get_the_same_variables():
    def outcome(step):
        blocks = random_function(seed).blocks
        scopes = [ir.Scope(None, ir.unknown_loc) for _ in range(3)]
        for label, block in blocks.items():
            block.scope = scopes[label % 3]
        step(blocks)
        return [list(scope.localvars._con) for scope in scopes]

    for seed in range(100):
        theirs, ours = map(outcome, both("fixup_var_define_in_scope"))
        assert ours == theirs, seed


def test_the_same_variables_go_without_a_slot():
    for seed in range(500):
        function = random_function(seed)
        function.func_id = SimpleNamespace(is_generator=False)
        theirs, ours = (SimpleNamespace(func_ir=function, blocks=function.blocks) for _ in "ab")
        their_step, our_step = both("_find_singly_assigned_variable")
        their_step(theirs)
        our_step(ours)
        assert ours == theirs, seed


def lower(kernel, signature=SIGNATURE):
    return pipeline.lower(Request.create(kernel, signature, Options(), "sm_90"))


def assert_same_llvm(monkeypatch, kernel, signature):
    def body():
        return [str(block) for block in lower(kernel, signature).draft.entry.blocks]

    monkeypatch.setattr(build_hooks, "_LONG_BYTECODE", 0)
    ours = body()
    for patch, steps in STEPS.items():
        owner = pkgutil.resolve_name(patch.owners[0])
        for name in steps:
            monkeypatch.setattr(owner, name, inspect.unwrap(getattr(owner, name)))
    assert ours == body()


@pytest.mark.parametrize("seed", range(12))
def test_a_random_program_becomes_the_same_llvm(seed, monkeypatch, tmp_path):
    program = runpy.run_path(random_programs.write(seed, tmp_path))["program"]
    assert_same_llvm(monkeypatch, program, "void(int64[:], float64[:])")


@pytest.mark.parametrize("within", [None, "loop"])
@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_becomes_the_same_llvm(shape, within, monkeypatch):
    assert_same_llvm(monkeypatch, write_kernel(shape, 20, within), SIGNATURE)


def lines_run(action):
    """Counts lines, and not calls, since much of the work is loops that call nothing."""
    counter = itertools.count()

    def trace(frame, event, argument):
        next(counter)
        return trace

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        action()
    finally:
        sys.settrace(earlier)
    return next(counter)


@pytest.mark.parametrize("shape", SHAPES)
def test_work_grows_with_the_length(shape, monkeypatch):
    monkeypatch.setattr(build_hooks, "_LONG_BYTECODE", 0)
    lower(write_kernel(shape, 30, "loop"))
    few, many = (lines_run(lambda n=n: lower(write_kernel(shape, n, "loop"))) for n in (30, 180))
    assert many <= 6.1 * few


def test_hundreds_of_branches_do_not_exhaust_the_stack():
    scope = {}
    exec("def kernel(x, a):\n a += 1\n" + " if x[0]: x[1] = 0\n" * 600 + " x[2] = a", scope)
    lower(scope["kernel"], "void(int64[::1], int64)")


def test_a_long_callee_is_noticed_and_a_short_kernel_imports_nothing():
    tools.python("""
        import sys
        import numba_ext as nx

        nx.compile(lambda x: None, "void(int32)")
        assert "numba_ext._numba.linear" not in sys.modules
        exec("def callee(x):" + "x[0] += 1;" * 200)
        callee = nx.jit(callee, device=True)
        nx.compile(lambda x: callee(x), "void(int32[:])")
        assert "numba_ext._numba.linear" in sys.modules
    """)
