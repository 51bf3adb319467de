"""Answers depend on neither the clock nor what the caches hold."""

import itertools
import random
import time
from types import SimpleNamespace

import pytest

import symtile
from symtile import IndexingMap, SymbolicTile, UndecidedError, require
from symtile.affine import Attempt, Effort, check_time, time_limit
from symtile.affine.solver import deadline
from tests.program.random_programs import RandomProgram
from tests.tiling.random_maps import MASKED, random_chain

WITHOUT_CLOSED_FORM = IndexingMap.parse(
    "(d0)[s0] -> ((d0 + s0 * 2) floordiv 4, (d0 + s0 * 2) mod 4)", [2**30], [3]
)


def map_answers(seed):
    rng = random.Random(seed)
    m, shape = random_chain(rng, (*MASKED, "reshape"), elements=(720720, 45 << 54))
    if m.is_known_empty:
        return []
    tile = SymbolicTile(m, shape)
    sizes = [rng.randint(1, min(n, 300)) for n in shape]
    wanted = require.power_of_two(0) & require.at_least(0, 4)
    return [
        m.inverse,
        m.remove_unused,
        m.is_injective,
        lambda: (tile.closed_form, tile.constraints),
        lambda: tile.check(sizes),
        lambda: tile.cover(sizes, [0] * len(shape), [r.lower for r in m.runtime]),
        (tile.constraints & wanted).conflict,
    ]


def program_answers(seed):
    analysis = symtile.load_hlo(RandomProgram(seed, RandomProgram.ALL, 4).text).analyze()
    tilings = analysis.tilings(memory=8)
    return [
        lambda: tilings.minimum_bytes,
        tilings.conflict,
        lambda: tilings.limits.check(tilings.limits.constraint.extents).nearest,
    ]


def outcomes(questions):
    """Each answer as text, or None where a time limit ended the question."""
    found = []
    for question in questions:
        try:
            found.append(str(question()))
        except UndecidedError as error:
            found.append(None if isinstance(error.__cause__, TimeoutError) else str(error))
    return found


@pytest.mark.parametrize("speed", [100, 10**6])
@pytest.mark.parametrize(("answers", "count"), [(map_answers, 18), (program_answers, 8)])
def test_a_faster_clock_changes_no_answer(answers, count, speed, monkeypatch):
    expected = [text for seed in range(count) for text in outcomes(answers(seed))]
    symtile.clear_caches()
    questions = [question for seed in range(count) for question in answers(seed)]
    for name in ("monotonic", "perf_counter", "process_time"):
        clock = getattr(time, name)
        monkeypatch.setattr(time, name, lambda clock=clock: clock() * speed)
    with time_limit():
        found = outcomes(questions)
    answered = [pair for pair in zip(found, expected, strict=True) if pair[0] is not None]
    assert all(a == b for a, b in answered)
    assert len(answered) > len(expected) // 4


def test_an_attempt_gives_up_on_spent_effort_but_not_on_a_time_limit():
    with Attempt() as attempt:
        Effort(0).check()
    assert "within 0 steps" in attempt.error.cause
    with pytest.raises(UndecidedError, match="the limit is 0 s"), time_limit(0), Attempt():
        check_time()


def test_a_time_limit_leaves_nothing_in_the_caches(monkeypatch):
    constraint = SymbolicTile(WITHOUT_CLOSED_FORM).constraints & require.at_least(0, 5)
    expected = constraint.nearest([1001])
    for readings in range(1, 4):
        symtile.clear_caches()
        clock = itertools.chain([0] * readings, itertools.repeat(60))
        monkeypatch.setattr(deadline, "time", SimpleNamespace(monotonic=clock.__next__))
        with pytest.raises(UndecidedError), time_limit():
            constraint.nearest([1001])
            constraint.conflict()
        assert constraint.nearest([1001]) == expected


def test_a_search_takes_the_same_steps_whatever_the_caches_hold():
    def steps():
        effort = Effort()
        wanted = require.at_least(0, 5) & require.at_most(0, 2**20)
        (SymbolicTile(WITHOUT_CLOSED_FORM).constraints & wanted).conflict(effort)
        return effort.spent

    symtile.clear_caches()
    cold = steps()
    SymbolicTile(WITHOUT_CLOSED_FORM).constraints.nearest([1001])
    assert steps() == cold > 1000
