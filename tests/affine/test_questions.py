import copy
import functools
import math
from collections import Counter

import pytest

from symtile import indexing
from symtile.affine import IndexingMap
from symtile.affine.solver import counting, questions
from symtile.errors import UndecidedError
from tests.affine.oracle import RandomMap, random_constraints, random_source, seeded, table_of

parse = IndexingMap.parse


def check_inverse(rng):
    case = RandomMap(rng, longest=5)
    inverse = case.map.inverse()
    if math.prod(v.extent for v in inverse.variables) > 3000:
        return
    expected = {(value, r, d) for (d, _, r), value in case.table.items()}
    found = Counter((value, r, d) for (value, _, r), d in table_of(inverse).items())
    assert set(found) == expected, case.text
    if "s" not in case.kinds:
        assert set(found.values()) <= {1}, case.text


def check_equivalent(rng):
    first = RandomMap(rng, longest=4, results=1)
    second = copy.deepcopy(first)
    match rng.randrange(4):
        case 0:
            second.sources[0] += f" + {random_source(rng, first.box, 2)} % 5 // 4"
        case 1:
            second.constraints += random_constraints(rng, first.box, 1)
        case 2:
            second.box["x"] = (first.box["x"][0], first.box["x"][1] + rng.choice((-1, 1)))
    answer = first.map.equivalent(second.map.simplify())
    assert bool(answer) == (first.table == second.table), (first.text, second.text)
    if not answer:
        assert first.table.get(answer.witness) != second.table.get(answer.witness)


def check_questions(rng):
    case = RandomMap(rng, longest=8)
    m, table = case.map, case.table
    assert m.is_empty() == (not table), case.text
    assert m.count_elements() == len(set(table.values())), case.text
    runtime = tuple(v.upper for v in m.runtime)
    assert m.count_elements(runtime) == len({v for p, v in table.items() if p[2] == runtime})
    bounds = tuple((min(axis), max(axis)) for axis in zip(*table.values(), strict=True))
    assert m.result_bounds() == (bounds if table else None), case.text

    injective = m.is_injective()
    assert injective == (len({(p[2], v) for p, v in table.items()}) == len(table)), case.text
    if not injective:
        assert injective.witness != injective.twin
        assert injective.witness.runtime == injective.twin.runtime
        assert table[injective.witness] == table[injective.twin]

    shape = (
        [max(0, upper + rng.choice((0, 1, 1, 1))) for _, upper in bounds]
        if table
        else [1] * len(m.results)
    )
    outside = {
        p for p, v in table.items() if not all(0 <= x < n for x, n in zip(v, shape, strict=True))
    }
    inside = m.in_bounds(shape)
    assert inside == (not outside) and (inside or inside.witness in outside), case.text
    is_full = len(table) == math.prod(shape) * math.prod(v.extent for v in m.runtime)
    assert m.is_bijective(shape) == bool(inside and injective and is_full), case.text


@pytest.mark.parametrize("check", [check_inverse, check_equivalent, check_questions])
def test_against_brute_force(check):
    for rng in seeded(200):
        check(rng)


def test_counting_by_splits_and_collisions_by_listing(monkeypatch):
    def undecided(part, effort):
        raise UndecidedError("as if the search were too hard")

    monkeypatch.setattr(counting, "FEW_POINTS", 4)
    monkeypatch.setattr("symtile.affine.solver.reads.FEW_POINTS", 4)
    monkeypatch.setattr(questions, "_search_collision", undecided)
    for rng in seeded(80):
        check_questions(rng)


def random_movement(rng, factors):
    """A chain of reshapes, transposes, reversals and slices: a map that is one to one."""

    def shape_of(factors):
        shape = [1] * rng.randint(1, 4)
        for factor in factors:
            shape[rng.randrange(len(shape))] *= factor
        return shape

    shape, maps = shape_of(factors), []
    for _ in range(rng.randint(1, 3)):
        order = rng.sample(range(len(shape)), len(shape))
        maps += [
            indexing.reverse(shape, order[: rng.randrange(2)]),
            indexing.transpose(shape, order),
        ]
        maps.append(indexing.reshape([shape[axis] for axis in order], shape := shape_of(factors)))
    if rng.random() < 0.3:
        maps.append(indexing.slice(shape, [n // 3 for n in shape], shape, [2] * len(shape)))
    return functools.reduce(IndexingMap.then, reversed(maps))


def test_a_chain_of_movements_has_an_inverse_function():
    for rng in seeded(60):
        m = random_movement(rng, rng.choices((2, 2, 3, 4, 5, 7, 64), k=6))
        inverse = m.inverse()
        assert not inverse.ranges, m
        for _ in range(5):
            point = tuple(rng.randint(*d.bounds) for d in m.dims)
            assert inverse.contains(m.evaluate(point))
            assert inverse.evaluate(m.evaluate(point)) == point


@pytest.mark.parametrize(
    ("text", "shape", "expected"),
    [
        (
            "(i) -> (i floordiv 6, i mod 6)",
            (48,),
            "(d0, d1) -> (d0 * 6 + d1), domain: d0 in [0, 7], d1 in [0, 5]",
        ),
        (
            "(i, j) -> (i * 6 + j)",
            (8, 6),
            "(d0) -> (d0 floordiv 6, d0 mod 6), domain: d0 in [0, 47]",
        ),
        ("(i) -> (7 - i)", (8,), "(d0) -> (-d0 + 7), domain: d0 in [0, 7]"),
        (
            "(i, j, k) -> (j)",
            (9, 3, 2),
            "(d0)[s0, s1] -> (s0, d0, s1), domain: d0 in [0, 2], s0 in [0, 8], s1 in [0, 1]",
        ),
        (
            "(i) -> (i * 3 + 1)",
            (4,),
            "(d0) -> ((d0 - 1) floordiv 3), domain: d0 in [1, 10], d0 mod 3 in [1, 1]",
        ),
        (
            "(i) -> (i floordiv 4)",
            (12,),
            "(d0)[s0] -> (d0 * 4 + s0), domain: d0 in [0, 2], s0 in [0, 3]",
        ),
        (
            "(i) -> (i mod 4)",
            (12,),
            "(d0)[s0] -> (d0 + s0 * 4), domain: d0 in [0, 3], s0 in [0, 2]",
        ),
        (
            "(i) -> (i mod 3 * 4 + i floordiv 3)",
            (12,),
            "(d0) -> (d0 floordiv 4 + (d0 mod 4) * 3), domain: d0 in [0, 11]",
        ),
    ],
)
def test_inverses_read_well(text, shape, expected):
    assert str(parse(text, shape).inverse()) == expected


def test_questions_at_extents_that_cannot_be_listed():
    n = 2**40
    window = indexing.reduce_window((n, n), [indexing.WindowAxis(3, 2, 1, 1), (2, 5)])
    assert window.count_elements() == n * 2 * ((n - 2) // 5 + 1)
    assert not window.is_injective()
    assert window.in_bounds((n, n)) and not window.in_bounds((n - 1, n))
    assert indexing.reduce_window((n,), [(n, 1, n - 1)]).count_elements() == n
    assert indexing.pack((n + 3, n + 5), (8, 128)).is_bijective((n + 3, n + 5))
    tiled = indexing.to_physical((n + 3, n + 5), "T(8,128)(2,1)")
    assert tiled.is_injective() and not tiled.is_bijective()
    assert tiled.count_elements() == (n + 3) * (n + 5)
    assert parse(f"(i) -> (i * 3 mod {n})", (n,)).is_bijective()
    assert parse(f"(i) -> (i * 6 mod {n})", (n,)).count_elements() == n // 2
    assert parse("(i, j) -> (i * 3 + j * 5)", (n, n)).count_elements() == 8 * (n - 1) + 1 - 8


def test_one_differing_point_is_found():
    n = 10**15
    answer = parse(f"(i) -> (i + (i + 12345) mod {n} floordiv {n - 1})", (n,)).equivalent(
        IndexingMap.identity((n,))
    )
    assert answer.witness.dims == (n - 12346,)


def test_a_question_out_of_time_says_so():
    m = parse("(i, j) -> (i * j)", (2**30, 2**30))
    with pytest.raises(UndecidedError):
        m.count_elements(seconds=0.05)


def test_maps_of_other_ranks_are_equivalent_only_if_empty():
    assert not IndexingMap.identity((2,)).equivalent(IndexingMap.identity((2, 1)))
    hidden = parse("(i, j) -> (i), domain: i - j in [0, 0], (i + j) mod 2 in [1, 1]", (9, 9))
    assert hidden.equivalent(parse("KNOWN EMPTY"))
