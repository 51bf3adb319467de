import pickle
import random

import numpy as np
import pytest

import symtile
from symtile import IndexingMap, SymbolicTile, Tile
from symtile.tiling.per_size import decide as pattern
from tests.tiling.compare import compare_with_brute_force


def tile_of(text, out_shape=None):
    return SymbolicTile.from_indexing_map(IndexingMap.parse(text), out_shape)


def spell(results, **extents):
    """A map's text. Names that start with `s` are ranges, and with `r` runtime variables."""
    dims, ranges, runtime = (", ".join(n for n in extents if n[0] == kind) for kind in "dsr")
    head = f"({dims})" + f"[{ranges}]" * bool(ranges) + f"{{{runtime}}}" * bool(runtime)
    domain = ", ".join(f"{name} in [0, {n - 1}]" for name, n in extents.items())
    return f"{head} -> ({results}), domain: {domain}"


def digits(index, width):
    return f"({index}) floordiv {width}, ({index}) mod {width}"


ROWS = "t0 divides 6 or 6 divides t0"
CLOSED_FORMS = [
    (spell("d1, d0", d0=4, d1=5), "always"),
    (spell("d1", d0=4, d1=5), "always"),
    (spell("d0 * 3 + 1", d0=7), "always"),
    (spell("6 - d0, s0", d0=7, s0=3), "always"),
    (spell("d0 + r0", d0=7, r0=4), "always"),
    (spell("d0 - d1", d0=7, d1=4), "always"),
    (spell("d0 * 2 + s0", d0=8, s0=3), "always"),
    (spell("d0 + s0 * 4", d0=12, s0=3), "t0 == 1 or t0 >= 4"),
    (spell("d0 * 2 + s0 * 3", d0=8, s0=3), "t0 == 1"),
    (spell("d0 + d1 * 2 + s0 * 6", d0=5, d1=4, s0=2), None),
    (spell("d0, d0", d0=5), "t0 == 1"),
    (spell("d0 * 6 + d1", d0=8, d1=6), "t0 == 1 or t1 == 1 or t1 == 6"),
    (spell("d0 * 6 + d1", d0=8, d1=4), "t0 == 1 or t1 == 1"),
    (spell("d0 * 4 - d1 + 3", d0=5, d1=4), "t0 == 1 or t1 == 1 or t1 == 4"),
    (spell("d0 * 6 + d1 * 2 + d2", d0=3, d1=3, d2=2), None),
    (spell(digits("d0", 6), d0=48), ROWS),
    (spell(digits("d0", 6), d0=45), ROWS),
    (spell("7 - d0 floordiv 6, 5 - d0 mod 6", d0=48), ROWS),
    (spell(digits("47 - d0", 6), d0=48), ROWS),
    (spell("d0 floordiv 24, d0 floordiv 4 mod 6, d0 mod 4", d0=72), None),
    (spell(digits("d0 + 2", 6), d0=30), "t0 divides 2"),
    (spell(digits("d0 + 2", 6), d0=9), "t0 divides 4"),
    (spell(digits("d0 * 5 + 18", 6), d0=5), "t0 == 1"),
    (spell(digits("d0 * 2", 15), d0=14), "t0 divides 8"),
    (spell(digits("d0 * 2 + 1", 12), d0=24), ROWS),
    (spell(digits("30 - d0 * 2", 7), d0=14), None),
    (spell(digits("d0 * 8 + d1", 12), d0=6, d1=4), "t0 == 1"),
    (spell(digits("d0 + r0", 6), d0=12, r0=5), "t0 == 1"),
    (spell(digits("d0 + s0", 6), d0=22, s0=3), "t0 == 22"),
    (spell(digits("d0 + s0", 6), d0=21, s0=3), "never"),
    (spell(digits("d0 + s0", 3), d0=12, s0=4), "3 divides t0"),
    (spell("(d0 * 12 + d1) floordiv 4, d1 mod 4", d0=4, d1=12), None),
    (spell(digits("d0 * 6 + d1", 8), d0=4, d1=6), None),
    (spell(digits("d0 * 6 + 5 - d1", 8), d0=4, d1=6), None),
    (spell(digits("d0 * 15 + d1 * 3 + d2", 10), d0=2, d1=5, d2=3), None),
    (spell("d0 floordiv 3", d0=12), "t0 divides 3 or 3 divides t0 or t0 >= 9"),
    (spell("d0 ceildiv 3", d0=12), "t0 == 1 or 3 divides t0 or t0 >= 11"),
    (spell("d0 mod 3", d0=12), "t0 divides 3 or 3 divides t0 or t0 >= 9"),
    (spell("(d0 + s0) floordiv 2", d0=9, s0=3), "2 divides t0 or t0 == 9"),
    (spell("d0 floordiv 6, d0 mod 3", d0=12), None),
    (spell("d0 floordiv 2 mod 3", d0=20), None),
    (spell("d0 mod 3 * 4 + d0 floordiv 3", d0=12), None),
    (spell("20 - d0 mod 3 * 4 - d0 floordiv 3 + d1 * 12", d0=12, d1=2), None),
    (spell("d0 mod 3 * 4 - d0 floordiv 3", d0=12), None),
    ("(d0)[s0] -> (d0 + s0 - 4), domain: d0 in [2, 9], s0 in [2, 4]", "always"),
]
# Each goes wrong if one side condition of the derivation is dropped.
NEAR_MISSES = [
    spell("(d0 * 3) mod 2", d0=8),
    spell("(d0 mod 5 + s0) floordiv 2, (d0 mod 5 + s0) mod 2", d0=10, s0=2),
    spell("d0 mod 2, d0 floordiv 4", d0=13),
    spell("(d0 floordiv 2) mod 4, d0 mod 2", d0=21),
    spell("d0 mod 2, d0 floordiv 8, (d0 floordiv 2) mod 2", d0=32),
    spell(
        "(d0 * 2 + d1 + r0 * 6 + 5) floordiv 9, ((d0 * 2 + d1 + r0 * 6 + 5) mod 9) * 2",
        d0=3,
        d1=2,
        r0=2,
    ),
    spell("d0 + (d0 floordiv 6) * 24 + s0 * 6", d0=12, s0=5),
    spell("(d0 + s0 * 3) mod 2", d0=3, s0=2),
    spell("-((d0 * 2) floordiv 5)", d0=5),
    spell("-((d1 floordiv 4 + d2 * 5) mod 2), (d1 + d2 * 20) floordiv 8", d1=20, d2=2),
    spell("(-d0 + 41) floordiv 9, -(d0 mod 3)", d0=42),
    spell("-((d0 + 1) mod 2), (d0 + 1) floordiv 8", d0=13),
    spell("d0 floordiv 4 + (d0 mod 4) * 5", d0=19),
    spell("d0 * 2 + d0 floordiv 2 + s0", d0=4, s0=3),
    spell("(d2 floordiv 2) mod 2, d2 floordiv 4", d2=12),
    spell("d0 mod 2 - (d0 floordiv 2) mod 5, d0 floordiv 10", d0=29),
    spell("(-((d0 * 2) floordiv 3) * 2 + 3) floordiv 5, -((d0 * 2) mod 3) * 5", d0=5),
    spell("0", d0=2),
    spell("d0 floordiv 12, (d0 floordiv 2) mod 6, d0 mod 2", d0=24),
    spell("((d0 * 2 + d1) mod 3) floordiv 2, (((d0 * 2 + d1) mod 3) mod 2) * 3", d0=3, d1=2),
    spell("(d0 + s0 * 2) floordiv 5, (d0 + s0 * 2) mod 5", d0=6, s0=3),
    spell("d0 * 15 + d1 * 3 + d2 + s0 * 2", d0=2, d1=5, d2=3, s0=3),
]
DECIDED_PER_SIZE = [
    spell("min(d0, 5)", d0=12),
    spell("d0 * d1", d0=4, d1=4),
    spell("max(d0, d0 floordiv 4)", d0=8),
    spell(digits("d0 + s0 * 2", 4), d0=12, s0=3),
    spell(digits("d0 * 3 + d1", 4), d0=3, d1=3),
    spell(digits("d0 * 3 + d1", 2), d0=3, d1=3),
    spell("(d0 * 2) floordiv 5 + s0, (d0 * 2) mod 5 + s1", d0=8, s0=2, s1=2),
    spell("(d0 + 1) mod 4", d0=11),
    spell(digits("d0 mod 3 * 4 + d0 floordiv 3", 6), d0=12),
]


@pytest.mark.parametrize(("text", "constraints"), CLOSED_FORMS)
def test_closed_forms(text, constraints):
    tile, _ = compare_with_brute_force(IndexingMap.parse(text), None, random.Random(0), text)
    assert tile.closed_form
    assert constraints in (None, str(tile.constraints))


@pytest.mark.parametrize("text", NEAR_MISSES + DECIDED_PER_SIZE)
def test_maps_at_and_beyond_the_edge_of_the_formulas(text):
    compare_with_brute_force(IndexingMap.parse(text), None, random.Random(0), text)


@pytest.mark.parametrize("text", DECIDED_PER_SIZE)
def test_the_route_for_large_maps_gives_the_same_answers(text, monkeypatch):
    monkeypatch.setattr(pattern, "FEW_POINTS", 0)
    monkeypatch.setattr(pattern, "_sample", lambda *_: [0])
    monkeypatch.setattr("symtile.affine.solver.reads.FEW_POINTS", 0)
    symtile.clear_caches()
    compare_with_brute_force(IndexingMap.parse(text), None, random.Random(0), text)


def test_a_halo_has_a_plain_formula():
    tile = tile_of(spell("d0 * 2 + s0", d0=8, s0=3))
    assert str(tile.size_map) == "(t0) -> (t0 * 2 + 1), domain: t0 in [1, 8]"
    assert tile.at([3], [1]) == Tile((6,), (7,), (1,))


def test_a_reversed_axis_starts_at_its_high_end():
    tile = tile_of(spell("9 - d0", d0=10))
    assert tile.at([4], [1]) == Tile((5,), (4,), (-1,))
    assert tile.at([1], [1]) == Tile((8,), (1,), (1,))


def test_runtime_offsets():
    tile = tile_of(spell("d0 + r0", d0=8, r0=5))
    assert tile.offset_map.evaluate([4], runtime=[3]) == (3,)
    assert tile.size_map.evaluate([4]) == tile.size_map.evaluate([4], runtime=[3]) == (4,)
    assert tile.grid_map([4]).evaluate([1], runtime=[3]) == tile.at([4], [1], [3]).offsets == (7,)


def test_a_size_above_the_extent_is_the_whole_axis():
    tile = tile_of(spell(digits("d0", 6), d0=48))
    assert tile.check(np.array([50]))
    assert tile.size_map.evaluate([50]) == tile.at([50], [0]).sizes == (8, 6)
    assert not tile_of(spell(digits("d0", 6), d0=45)).check([48])


def test_padding_is_a_mask():
    tile = tile_of("(d0) -> (d0 - 2), domain: d0 in [2, 8]", out_shape=[16])
    assert tile.at([4], [0]) == Tile((-2,), (4,), (1,))
    masks = [tile.mask([4], [k]) for k in range(4)]
    assert [[m.contains([i]) for i in range(4)].count(True) for m in masks] == [2, 4, 1, 0]
    assert [tile.cover([4], [k]) for k in (0, 3)] == [Tile((0,), (2,), (1,)), None]


@pytest.mark.parametrize(
    "text", ["KNOWN EMPTY", "() -> (3)", "(d0) -> (d0), domain: d0 in [10, 0]"]
)
def test_empty_and_scalar_maps_have_tiles(text):
    tile = tile_of(text)
    assert tile.is_satisfiable
    assert tile.check([1] * len(tile.out_shape))


def test_huge_extents():
    tile = tile_of(spell(digits("d0", 6), d0=6 << 58))
    assert tile.closed_form
    assert tile.at([6 << 40], [5]) == Tile((5 << 40, 0), (1 << 40, 6), (1, 1))
    verdict = tile.check([1 << 50])
    assert verdict.nearest == [((1 << 50) + 2,), ((1 << 50) - 4,)]
    assert verdict.witness.element != verdict.witness.expected

    verdict = tile_of(spell(f"d0 * {1 << 30} + d1", d0=1 << 30, d1=1 << 30)).check([9, 1 << 29])
    assert verdict.witness.element[0] % (1 << 30) >= 1 << 29
    assert verdict.cover.elements_read == 9 << 29


def test_huge_extents_without_a_closed_form():
    tile = tile_of(spell(digits("d0 + s0 * 2", 4), d0=(1 << 60) - 4, s0=3))
    assert not tile.closed_form
    assert tile.at([1 << 40], [1]) == Tile((1 << 38, 0), ((1 << 38) + 1, 4), (1, 1))
    assert tile.check([(1 << 40) + 2]).status == "invalid"


def test_constraints_grow_with_the_number_of_groups():
    results = ", ".join(digits(f"d{i}", 6) for i in range(12))
    tile = tile_of(spell(results, **{f"d{i}": 48 for i in range(12)}))
    assert len(tile.constraints.clauses) == 12
    assert tile.check([4] * 12).nearest == [(3,) * 12, (6,) * 12]
    assert next(tile.valid_sizes()) == (1,) * 12


def test_an_invalid_verdict_names_cause_witness_and_fix():
    verdict = tile_of("(i) -> (i floordiv 6, i mod 6), domain: i in [0, 47]").check([4])
    assert not verdict
    assert ROWS in verdict.reason
    assert "(i floordiv 6, i mod 6)" in verdict.reason
    assert (verdict.witness.index, verdict.witness.element) == ((1,), (1, 0))
    assert (verdict.cover.box, verdict.cover.over_read) == (Tile((0, 0), (2, 6), (1, 1)), 3)
    assert verdict.fix == "use (3) or (6)"


def test_a_spent_effort_is_unknown(monkeypatch):
    def give_up(*_):
        raise symtile.UndecidedError("unknown", cause="too much work")

    monkeypatch.setattr("symtile.tiling.per_size.stand_ins.decide", give_up)
    tile = tile_of(spell("min(d0, 5), d1, d1", d0=12, d1=3))
    verdict = tile.check([4, 1])
    assert (verdict.status, bool(verdict)) == ("unknown", False)
    assert "too much work" in verdict.reason
    assert tile.check([4, 2]).status == "invalid"
    with pytest.raises(symtile.UndecidedError):
        tile.constraints.holds([4, 1])


def test_tiles_pickle():
    tile = tile_of(spell("min(d0, 5), d1 floordiv 2", d0=12, d1=8))
    copy = pickle.loads(pickle.dumps(tile))
    assert list(copy.valid_sizes()) == list(tile.valid_sizes())
    assert pickle.loads(pickle.dumps(tile.size_map)).evaluate([11, 4]) == (6, 2)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda t: t.at([4], [0]), symtile.TilingError, r"use \(3\) or \(6\)"),
        (lambda t: t.at([6], [8]), ValueError, "outside the grid"),
        (lambda t: t.at([6], [-1]), ValueError, "outside the grid"),
        (lambda t: t.at([6], [0], [1]), ValueError, "runtime must have 0"),
        (lambda t: t.check([0]), ValueError, "at least 1"),
        (lambda t: t.check([6, 6]), ValueError, "must have 1 entry"),
        (lambda t: t.check([1.5]), TypeError, "integers"),
        (lambda t: t.check(6), TypeError, "sequence"),
        (lambda t: t.constraints & 3, TypeError, "Constraint"),
        (lambda t: SymbolicTile.from_indexing_map(str(t.map)), TypeError, "IndexingMap.parse"),
        (lambda t: SymbolicTile.from_indexing_map(t.map, [4, 4]), ValueError, "out_shape"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message) as caught:
        call(tile_of(spell(digits("d0", 6), d0=48)))
    assert isinstance(caught.value, symtile.SymtileError)
