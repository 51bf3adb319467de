"""The ranking, against trying every size."""

import itertools
import math
from types import SimpleNamespace

import pytest

import symtile
from symtile import require
from symtile.affine import Effort
from symtile.affine.solver import deadline
from symtile.tiling import Constraint, divides, within
from symtile.tuning import search
from tests.program.random_programs import RandomProgram
from tests.tuning.support import analyze, applied, centred, corpus, every_size, matmul, transposed

TARGETS = (None, "triton", "pallas-tpu", "tma")
EIGHTS = symtile.Target(
    "eights", lambda block: [(divides(8, size), "in eights") for size in block.sizes[-2:]]
)
PROGRAMS = {
    "transpose": lambda: transposed((12, 5, 8), (2, 0, 1)),
    "matmul": lambda: matmul([9], [12], 4, reductions=True),
    "centred": lambda: centred((3, 5, 20)),
    "flatten": lambda: applied("reshape(x)", (96,), (3, 4, 8)),
    "reshape": lambda: applied("reshape(x)", (6, 20), (10, 12)),
    "symmetric": lambda: analyze(
        "x = f32[12,12] parameter(0)",
        "t = f32[12,12] transpose(x), dimensions={1,0}",
        "y = f32[12,12] add(x, t)",
    ),
    "scalar": lambda: applied("negate(x)", ()),
    "empty": lambda: applied("negate(x)", (0, 3)),
    "repeat": lambda: applied("concatenate(x, x), dimensions={0}", (1, 12), (2, 12)),
    "pool": lambda: corpus("max_pool.hlo"),
    "gather": lambda: corpus("embedding_gather.hlo"),
}


def assert_exhaustive(analysis, target, memories=None):
    """For each limit, the search gives just the sizes that pass, in the order of their costs."""
    unlimited = analysis.tilings(target)
    passing = [unlimited.at(s) for s in every_size(analysis) if unlimited.limits.check(s)]
    costs = {tiling.sizes: tiling.cost for tiling in passing}
    peaks = {tiling.sizes: tiling.peak_bytes for tiling in passing}
    levels = sorted(set(peaks.values())) or [1]
    for memory in memories or (None, max(levels[0] - 1, 0), *levels[:: len(levels) // 3 + 1]):
        found = [tiling.sizes for tiling in analysis.tilings(target, memory)]
        assert sorted(found) == [s for s in costs if memory is None or peaks[s] <= memory]
        assert [costs[sizes] for sizes in found] == sorted(costs[sizes] for sizes in found)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", PROGRAMS)
def test_ranking_equals_exhaustive_search(name, target):
    assert_exhaustive(PROGRAMS[name](), target)


@pytest.mark.parametrize("target", [None, "triton"])
def test_ranking_equals_exhaustive_search_at_every_limit(target):
    assert_exhaustive(centred((5, 8)), target, range(0, 520, 16))


def test_ranking_equals_exhaustive_search_across_several_lanes():
    assert_exhaustive(centred((17, 260)), "pallas-tpu")


@pytest.mark.parametrize("seed", range(24))
def test_ranking_of_random_programs_with_coarse_bounds(seed, monkeypatch):
    # Tiny tables send small programs down the paths that long axes take.
    for name in ("_FIRST_BOXES", "_FEWEST_FIRST_BOXES", "_LATER_BOXES", "_FRONT_ROWS"):
        monkeypatch.setattr(search, name, 2)
    analysis = symtile.load_hlo(RandomProgram(seed, RandomProgram.ALL, 4).text).analyze()
    assert_exhaustive(analysis, TARGETS[seed % 8] if seed % 8 < 4 else None)


def test_cost_follows_the_stated_model():
    for tiling in transposed((40, 50), (1, 0)).tilings():
        (rows, columns), tiles = tiling.sizes, math.prod(tiling.grid)
        runs = [
            4 * (rows * columns if columns == 40 else columns),
            4 * (rows * columns if rows == 50 else rows),
        ]
        moved = sum(4 * rows * columns // run * max(run, 128) for run in runs)
        assert tiling.cost == tiles * (moved + 1024)


ODD = (7, 12, 5, 13, 9, 11, 6, 10, 17, 14)


@pytest.mark.parametrize(
    "build",
    [
        lambda: applied("negate(x)", (64,) * 10),
        lambda: transposed(ODD, (3, 7, 0, 9, 4, 1, 8, 2, 6, 5)),
        lambda: matmul(ODD[:5], ODD[5:], 24),
        lambda: centred(ODD),
        lambda: applied("negate(x)", (10**12 + 39,)),
    ],
)
def test_large_spaces_are_pruned(build, monkeypatch):
    monkeypatch.setattr(search, "MAX_STEPS_PER_TILING", 2000)
    analysis = build()
    best = analysis.tilings(memory="64KiB").best(10)
    assert len({tiling.sizes for tiling in best}) == 10
    assert all(analysis.check(tiling.sizes, memory=65536) for tiling in best)
    assert [tiling.cost for tiling in best] == sorted(tiling.cost for tiling in best)


def test_rank_10_agrees_with_exhaustive_search():
    assert_exhaustive(transposed((2,) * 10, (3, 7, 0, 9, 4, 1, 8, 2, 6, 5)), None, [256])


def test_a_search_that_gave_up_does_not_pass_for_finished(monkeypatch):
    tilings = transposed((12, 8), (1, 0)).tilings()
    first = next(tilings)
    with monkeypatch.context() as patch:
        patch.setattr(search, "MAX_STEPS_PER_TILING", 0)
        with pytest.raises(symtile.UndecidedError, match="which tiling comes next"):
            next(tilings)
    assert len({first.sizes, *(tiling.sizes for tiling in tilings)}) == 96


def test_best_leaves_the_iterator_alone():
    tilings = applied("negate(x)", (4,)).tilings()
    assert [tiling.sizes for tiling in tilings.best(2)] == [(4,), (3,)]
    assert next(tilings).sizes == (4,)
    assert len(tilings.best(99)) == 4


def test_requirements_and_rules_across_axes_are_kept():
    def square(block):
        yield within(block.sizes[0] - block.sizes[1], 0, 0), "tiles are square"

    tilings = applied("negate(x)", (9, 12)).tilings(
        symtile.Target("square", square), require=require.multiple_of(1, 3)
    )
    assert sorted(tiling.sizes for tiling in tilings) == [(3, 3), (6, 6), (9, 9)]


@pytest.mark.parametrize(
    ("build", "target", "memory", "origins"),
    [
        (lambda: applied("negate(x)", (64, 512), element="s4"), "pallas-tpu", 2047, 1),
        (lambda: applied("negate(x)", (64, 512)), EIGHTS, 511, 3),
        (lambda: applied("negate(x)", (8,) * 8 + (64, 512)), EIGHTS, 511, 3),
        (lambda: applied("reshape(x)", (8, 12), (96,)), "tma", 16, 2),
        (lambda: applied("negate(x)", (64,)), None, 7, 1),
        (lambda: matmul([64], [64], 512), "triton", None, 1),
        (lambda: corpus("conv_strided.opt.hlo"), None, None, 1),
    ],
)
def test_the_conflict_is_minimal(build, target, memory, origins):
    analysis = build()
    tilings = analysis.tilings(target, memory)
    conflict = tilings.conflict()
    assert list(tilings) == []
    assert len(conflict) == origins
    assert not Constraint(analysis.extents, conflict).is_satisfiable
    for others in itertools.combinations(conflict, len(conflict) - 1):
        assert Constraint(analysis.extents, others).is_satisfiable


def test_the_search_finds_a_conflict_that_bisection_gives_up_on():
    tilings = applied("negate(x)", (4, 64, 512)).tilings(EIGHTS, 511, require=require.at_most(0, 2))
    expected = tilings.conflict()
    assert (tilings.limits.constraint.conflict(Effort(0)), len(expected)) == (expected, 3)


def test_there_is_no_conflict_if_something_fits():
    assert applied("negate(x)", (64, 512)).tilings(EIGHTS, 512).conflict() == []


def test_the_time_limit_covers_the_work_before_the_first_step(monkeypatch):
    calls, front = [], search.front

    def slow_front(*arguments):
        calls.append(arguments)
        monkeypatch.setattr(deadline, "time", SimpleNamespace(monotonic=lambda: math.inf))
        return front(*arguments)

    tilings = transposed(ODD, range(9, -1, -1)).tilings(memory="64KiB")
    monkeypatch.setattr(search, "front", slow_front)
    with pytest.raises(symtile.UndecidedError, match="the limit is 30 s"):
        next(tilings)
    assert len(calls) == 1


def test_the_time_limit_covers_the_rules_and_the_footprint(monkeypatch):
    analysis = centred((8, 16))
    monkeypatch.setattr(deadline, "MAX_SECONDS", 0)
    for limits in ({}, {"target": "triton"}, {"memory": 64}):
        with pytest.raises(symtile.UndecidedError, match="the limit is 0 s"):
            analysis.tilings(**limits)
