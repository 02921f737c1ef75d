"""Giving Python's `for` loops the shape of C's, which NVVM can count, unroll and step cheaply."""

from numba_ext.compiler.passes.optimiser.graph import HAS_EFFECT, Block, Graph, Value, integer

_MOST_COPIED = 16
_SMALL_TILE = 1024


def thread_branches(graph: Graph) -> bool:
    """Split each block that branches on something already decided on every way into it.

    An iterator steps if it is valid, and then its loop asks again whether it was. That hides the
    counter from NVVM. Return whether any block was split.
    """
    _fill_in_flags(graph)
    if sum(map(_take_in_joins, graph.blocks)):
        graph.arrange()
    candidates = {block: found for block in graph.blocks if (found := _failing_sources(block))}
    if not candidates:
        return False
    homes = {value: block for block in candidates for value in (*block.phis, *block.values)}
    # Uses after a failed test move to the copy. One that both outcomes reach would need a phi.
    moving: dict[Block, list[tuple[Value, int]]] = {block: [] for block in candidates}
    for block in graph.blocks:
        for user in (*block.phis, *block.values, block.end):
            for index, used in enumerate(user.args):
                if (home := homes.get(used)) and (user.op == "phi" or block is not home):
                    where = user.data[index] if user.op == "phi" else block
                    sides = [_is_beyond(home, x, where, block) for x in home.targets]
                    if sides[1]:
                        moving[home].append((user, index))
                    elif not sides[0]:
                        candidates.pop(home, None)

    touched: set[Block] = set()
    for block, failing in candidates.items():
        if touched.isdisjoint(neighbours := (block, *block.sources, *block.targets)):
            touched.update(neighbours)
            _split(block, failing, moving[block])
    graph.arrange()
    return bool(touched)


def _fill_in_flags(graph: Graph) -> None:
    """Replace a flag with its truth wherever a branch on it has decided that."""
    decided: dict[Value, tuple[Block, Value]] = {}
    for block in graph.blocks:
        if len(block.sources) == 1 and (condition := block.parent.condition_for(block)):
            decided[condition[0]] = block, integer(1, condition[1])
        for value in (each for each in block.values if each.op == "and"):
            for index, flag in enumerate(value.args):
                if flag in decided and decided[flag][0].dominates(block):
                    value.args[index] = decided[flag][1]
        for phi in (each for each in block.phis if each.bits == 1):
            for index, source in enumerate(phi.data):
                if (condition := source.condition_for(block)) and condition[0] is phi.args[index]:
                    phi.args[index] = integer(1, condition[1])


def _take_in_joins(block: Block) -> bool:
    """Bypass the sources that only join parts of the flag that it branches on, as `zip` leaves."""
    if len(block.sources) < 2 or block.end.op != "branch" or block.latches():
        return False
    flag, sources = block.end.args[0], list(block.sources)
    for join in sources if flag in block.phis else ():
        is_idle = join.end.op == "jump" and not join.values and not join.latches()
        are_plain = all(each.end.op == "jump" for each in join.sources)
        if is_idle and are_plain and flag.incoming(join) in join.phis:
            for phi in block.phis:
                taken = phi.incoming(join)
                parts = [taken.incoming(x) if taken in join.phis else taken for x in join.sources]
                phi.args, phi.data = phi.args + parts, phi.data + join.sources
            for each in join.sources:
                each.targets = [block]
            sources += join.sources
    return len(sources) > len(block.sources)


def _is_beyond(home: Block, target: Block, where: Block, block: Block) -> bool:
    """Whether a use can only be reached by the edge from `home` to `target`."""
    if where is home:
        return block is target
    return len(target.sources) == 1 and target.dominates(where)


def _failing_sources(block: Block) -> list[Block]:
    """Return the sources for which its test fails, if it is decided for all and passes for some."""
    if len(block.sources) < 2 or not block.condition_for(block) or block.latches():
        return []
    if len(block.values) > _MOST_COPIED or any(x.op in HAS_EFFECT for x in block.values):
        return []
    (condition,), failing = block.end.args, []
    for source in block.sources:
        tested = condition.incoming(source) if condition in block.phis else condition
        known = dict(source.conditions_on(block, block.parent))
        truth = tested.data if tested.op == "integer" else known.get(tested)
        if truth is None:
            return []
        failing += [] if truth else [source]
    return failing if len(failing) < len(block.sources) else []


def _split(block: Block, failing: list[Block], uses: list[tuple[Value, int]]) -> None:
    twin, copies = Block(), {}
    for old in block.phis:
        copies[old] = Value("phi", old.type, list(old.args), old.data)
        twin.phis.append(copies[old])
    for old in block.values:
        args = [copies.get(each, each) for each in old.args]
        copies[old] = Value(old.op, old.type, args, old.data, old.place)
        twin.values.append(copies[old])
    for user, index in uses:
        user.args[index] = copies[user.args[index]]
    for source in failing:
        source.targets = [twin if each is block else each for each in source.targets]
    passed, failed = block.targets
    failed.rename_source(block, twin)
    twin.jump(failed, block.end.place)
    block.jump(passed, block.end.place)


def find_ranges(graph: Graph) -> None:
    """Tie the test of each loop over a `range` to the loop's variable.

    numba-cuda counts the trips down. That takes a division, and says nothing of the variable.
    """
    for header in graph.blocks:
        latches = header.latches()
        if not (latches and header.has_one_entry()):
            continue
        for test in header.values:
            if test.op == "icmp" and test.data == "sgt" and test.args[1].equals(0):
                _find_range(header, latches, test)


def _find_range(header: Block, latches: list[Block], test: Value) -> None:
    count = test.args[0]
    if count not in header.phis or (trips := count.incoming(header.parent)).op != "trips":
        return
    start, _, step = trips.args

    def always(phi: Value, op: str, amount: Value) -> bool:
        later = (phi.incoming(latch) for latch in latches)
        return all(each.op == op and each.args == [phi, amount] for each in later)

    is_tested = all((test, True) in latch.conditions_on(header, header) for latch in latches)
    if not (is_tested and always(count, "sub", integer(count.bits, 1))):
        return
    starting = (phi for phi in header.phis if phi.incoming(header.parent) is start)
    variable = next((phi for phi in starting if always(phi, "add", step)), None)
    if variable is None:  # The program does not read it.
        variable = Value("phi", count.type, [], header.sources)
        header.phis.append(variable)
        stepped = {
            x: Value("add", count.type, [variable, step], place=x.end.place) for x in latches
        }
        for latch, value in stepped.items():
            latch.values.append(value)
        variable.args = [stepped.get(source, start) for source in header.sources]
    if step.op != "integer" and not _is_brief(trips):
        stride = Value("stride", step.type, [step], place=trips.place)
        header.parent.values.append(stride)
        for latch in latches:
            variable.incoming(latch).args = [variable, stride]
    test.op, test.args, test.data = "in_range", [count, variable, trips], None


def rolled_loops(graph: Graph) -> set[Block]:
    """Return the latches of the loops not to unroll: rare ones, and those over a small tile.

    Over a tile, each thread takes a trip or two, and unrolling would start with a division.
    """
    tests = ((x, x.end.args[0]) for x in graph.blocks if x.end.op == "branch")
    ranges = ((header, test.args[2]) for header, test in tests if test.op == "in_range")
    headers = [header for header, trips in ranges if _is_brief(trips)]
    headers += (block for block in graph.blocks if block.is_rare)
    return {latch for header in headers for latch in header.latches()}


def _is_brief(trips: Value) -> bool:
    _, stop, step = trips.args
    return stop.op == "integer" and stop.data <= _SMALL_TILE and _counts_threads(step)


def _counts_threads(value: Value) -> bool:
    is_product = value.op in ("mul", "sext", "zext") and all(map(_counts_threads, value.args))
    return is_product or value.op == "register"
