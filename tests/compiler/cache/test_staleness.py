"""Change one ingredient at a time: the cache gives what a build without it gives."""

import json
import random
import sys

import cached_project
import pytest
import tools

NAMES = sorted(cached_project.INGREDIENTS)
SHARES = 4


def build_in_turn(states, folder):
    arguments = [json.dumps(sorted(state)) for state in states]
    output = tools.run(
        sys.executable,
        cached_project.__file__,
        *arguments,
        cwd=folder,
        NUMBA_EXT_CACHE_DIR=str(folder / "cache"),
    )
    assert "without the cache" not in output
    results = [json.loads(x[7:]) for x in output.splitlines() if x.startswith("RESULT")]
    assert len(results) == len(states)
    for number, (is_hit, cached, uncached) in enumerate(results):
        assert cached == uncached, f"stale with {states[number]}"
        assert is_hit == (states[number] in states[:number]), states[number]
    return [cached for _, cached, _ in results]


@pytest.mark.parametrize("share", range(SHARES))
def test_each_ingredient(share, tmp_path):
    names = NAMES[share::SHARES]
    original, *changed, again = build_in_turn([set(), *({x} for x in names), set()], tmp_path)
    assert again == original
    # Otherwise stale code would pass.
    assert [name for name, code in zip(names, changed, strict=True) if code == original] == []


def test_a_random_series_of_edits(tmp_path):
    generator = random.Random(6)
    few, states = generator.sample(NAMES, 3), [set()]
    for _ in range(12):
        states.append(states[-1] ^ {generator.choice(few)})
    assert len(set(build_in_turn(states, tmp_path))) == len(set(map(frozenset, states)))
