import itertools
import random

import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st

import symtile
from symtile import Constraint, IndexingMap, SymbolicTile, require
from symtile.tiling import judge
from tests.tiling.random_maps import random_chain
from tests.tiling.test_symbolic_tile import digits, spell, tile_of

EXTENTS = (12, 9)
RULES = {
    "t{} is a power of two": lambda t, n: t & (t - 1) == 0,
    "{1} divides t{0}": lambda t, n: t % n == 0,
    "t{} divides {}": lambda t, n: n % t == 0,
    "t{} == {}": lambda t, n: t == n,
    "t{} >= {}": lambda t, n: t >= n,
    "t{} <= {}": lambda t, n: t <= n,
}


def all_sizes(extents):
    return list(itertools.product(*[range(1, n + 1) for n in extents]))


@st.composite
def rules(draw):
    """A requirement, and the sizes that meet it."""
    text, axis, n = (
        draw(st.sampled_from(list(RULES))),
        draw(st.integers(0, 1)),
        draw(st.integers(1, 13)),
    )
    allowed = {sizes for sizes in all_sizes(EXTENTS) if RULES[text](sizes[axis], n)}
    return require.parse(text.format(axis, n)), allowed


def joined(children):
    pairs = st.tuples(children, children)
    both = pairs.map(lambda p: (p[0][0] & p[1][0], p[0][1] & p[1][1]))
    return both | pairs.map(lambda p: (p[0][0] | p[1][0], p[0][1] | p[1][1]))


@settings(max_examples=300)
@given(st.recursive(rules(), joined, max_leaves=6))
def test_and_and_or_are_intersection_and_union(case):
    constraint, allowed = Constraint(EXTENTS) & case[0], case[1]
    assert list(constraint) == sorted(allowed)
    assert {s for s in all_sizes(EXTENTS) if constraint.holds(s)} == allowed
    assert set(Constraint(EXTENTS, constraint.essential)) == allowed
    assert constraint.is_satisfiable == bool(allowed)
    conflict = constraint.conflict()
    assert bool(conflict) != bool(allowed)
    if conflict:
        assert not any(map(Constraint(EXTENTS, conflict).holds, all_sizes(EXTENTS)))
    for spared in conflict:
        rest = Constraint(EXTENTS, [clause for clause in conflict if clause is not spared])
        assert any(map(rest.holds, all_sizes(EXTENTS)))


@pytest.mark.parametrize("seed", range(6))
def test_sympy_form_agrees_under_subs(seed):
    rng = random.Random(seed)
    chains = (random_chain(rng, ("reshape", "reshape", "window"), (24, 36)) for _ in range(99))
    tiles = (SymbolicTile.from_indexing_map(*chain) for chain in chains)
    check_sympy_form(next(tile for tile in tiles if tile.constraints.clauses))


def test_sympy_form_of_a_map_that_is_decided_per_size():
    check_sympy_form(tile_of(spell("min(d0, 5)", d0=12)))


def check_sympy_form(tile):
    formula = sympy.sympify(tile.constraints.to_sympy())
    for sizes in all_sizes(tile.out_shape):
        values = {symbol: sizes[int(symbol.name[1:])] for symbol in formula.free_symbols}
        assert bool(formula.subs(values)) == tile.constraints.holds(sizes)


def test_tiles_of_other_extents_combine():
    short, long = (tile_of(spell(digits("d0", w), d0=n)).constraints for w, n in ((4, 8), (6, 24)))
    assert [t for (t,) in short & long] == [1, 2, 12, 18, 24]
    assert [t for (t,) in short | long] == [1, 2, 3, 4, 6, *range(8, 25)]


def test_a_clash_with_a_requirement_is_named():
    rows = tile_of(spell(digits("d0", 6), d0=960)).constraints
    wanted = rows & require.at_most(0, 900) & require.power_of_two(0) & require.multiple_of(0, 128)
    assert list(map(str, wanted.conflict())) == [
        "t0 divides 6 or 6 divides t0",
        "t0 is a power of two",
        "128 divides t0",
    ]
    verdict = judge(wanted, [128])
    assert verdict.nearest == []
    assert "cannot all hold" in verdict.fix


def test_enumeration_skips_over_huge_gaps():
    rows = tile_of(spell(digits("d0", 3 << 40), d0=3 << 58)).constraints
    large = itertools.islice(rows & require.at_least(0, 2 << 40), 3)
    assert list(large) == [(3 << 40,), (6 << 40,), (9 << 40,)]


@pytest.mark.parametrize("text", ["t0 < 4", "", "t0 divides t1", "0 divides t0", "t7 == 1"])
def test_bad_requirements(text):
    with pytest.raises(symtile.ArgumentError):
        require.parse(text, rank=2)


@pytest.mark.parametrize("n", [7, 10**9])
def test_sizes_are_searched_at_any_extent_without_a_closed_form(n):
    # The offset moves the place where a window wraps, and some tile holds that place.
    domain = f"d in [0, {3 * n - 3}], s in [0, 1], r in [0, 1]"
    wrapping = IndexingMap.parse(f"(d)[s]{{r}} -> ((d + s + r) mod {n}), domain: {domain}")
    # The second tile of any other size meets the clamp, unless it is a single element.
    clamp = IndexingMap.parse(f"(d) -> (min(d, {n})), domain: d in [0, {2 * n}]")
    for m, valid in ((wrapping, []), (clamp, [(1,), (2 * n,), (2 * n + 1,)])):
        tile = SymbolicTile.from_indexing_map(m)
        assert not tile.closed_form
        assert (list(tile.valid_sizes()), tile.is_satisfiable) == (valid, bool(valid))


def test_the_nearest_sizes_may_be_far_along_a_long_axis():
    n = 9 << 45
    text = f"(d0, d1) -> (d0 * {n} + d1), domain: d0 in [0, 2559], d1 in [0, {n - 1}]"
    tile = SymbolicTile.from_indexing_map(IndexingMap.parse(text))
    assert tile.check([16, 505]).nearest == [(1, 505), (16, n)]
