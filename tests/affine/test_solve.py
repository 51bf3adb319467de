import numpy as np
import pytest

from symtile.affine import (
    Bound,
    Effort,
    IndexingMap,
    Interval,
    Kind,
    Var,
    dims_of,
    evaluate_box,
    find_nonzero,
    find_point,
    tight_bounds,
)
from symtile.affine.solver import cases
from symtile.affine.solver import points as solve
from symtile.errors import ArgumentError, LimitError, UndecidedError
from tests.affine import oracle


@pytest.fixture(params=["listing", "splitting", "isl"])
def rung(request, monkeypatch):
    """Takes the cheaper rungs away, so that small boxes reach the later ones."""
    if request.param != "listing":
        monkeypatch.setattr(solve, "QUICK_ENUMERATION", 1)
        monkeypatch.setattr(solve, "MAX_ENUMERATION", 1)
        monkeypatch.setattr(cases.Case, "probe", lambda case, effort: None)
        monkeypatch.setattr(solve, "_FIRST_SPLITS", 10**6 if request.param == "splitting" else 1)


def check_search(rng):
    box = oracle.random_box(rng, 14)
    source = oracle.random_source(rng, box, 4)
    constraints = oracle.random_constraints(rng, box)
    f, holds = oracle.function(source, box), oracle.predicate(constraints, box)
    values = [f(*p) for p in oracle.points(box) if holds(*p)]
    e, bounds = oracle.build(source, box), oracle.build_constraints(constraints, box)
    expected = (min(values), max(values)) if values else None
    assert tight_bounds(e, bounds, Effort(60_000_000)) == expected, (source, box, constraints)
    usual = max(set(values), key=values.count, default=0)
    point = find_nonzero([e - usual], bounds, Effort(60_000_000))
    assert (point is not None) == (len(set(values)) > 1), (source, box, constraints)
    if point is not None:
        at = [point.get(v, v.lower) for v in oracle.variables(box).values()]
        assert all(v.lower <= x <= v.upper for v, x in point.items())
        assert holds(*at) and f(*at) != usual


def test_searches_agree_with_brute_force(rung):
    for rng in oracle.seeded(150):
        check_search(rng)


@pytest.mark.parametrize("n", [7, 10**9 + 7, 2**61 - 1, 2**90 + 1])
def test_the_one_place_where_a_large_divisor_wraps_is_found(n):
    k, i = dims_of((n // 2, 4))
    point = find_nonzero([(k * 4 + i) // n - k * 4 // n])
    assert (point[k] * 4 + point[i]) // n != point[k] * 4 // n


def test_an_identity_beyond_the_normal_form_is_proved_at_any_extent():
    x, y = dims_of((2**60, 2**60))
    assert find_nonzero([x // 3 + (x + 1) // 3 + (x + 2) // 3 - x]) is None
    assert find_nonzero([(x + y) // 2 + (x - y + 1) // 2 - x]) is None


def test_thin_domains():
    x, y = dims_of((10**12, 10**12))
    line = x * 1000003 - y * 999983
    point = find_point([Bound(line, Interval(1, 1))])
    assert point[x] * 1000003 - point[y] * 999983 == 1
    assert find_point([Bound(x - y, Interval(0, 0)), Bound((x + y) % 2, Interval(1, 1))]) is None


def test_variables_that_differ_only_in_bounds_stay_apart():
    a, b = Var(Kind.DIM, 0, 0, 10**9), Var(Kind.DIM, 0, 0, 10**8)
    inside = [Bound(v, Interval(500, 501)) for v in (a, b)]
    assert find_nonzero([a - b], inside) is not None


def test_an_empty_box_has_no_point():
    x, y = dims_of((0, 5))
    assert find_nonzero([x + y + 1]) is None
    assert tight_bounds(x + y) is None


def test_a_hard_question_is_unknown_once_the_effort_is_spent():
    x, y = Var(Kind.DIM, 0, 2, 2**60), Var(Kind.DIM, 1, 2, 2**60)
    prime = 2**89 - 1
    with pytest.raises(UndecidedError, match=r"within 100,000 steps"):
        find_point([Bound(x * y, Interval(prime, prime))], Effort(100_000))


def test_a_small_box_is_decided_without_any_effort():
    x, y = Var(Kind.DIM, 0, 2, 2000), Var(Kind.DIM, 1, 2, 2000)
    assert find_point([Bound(x * y, Interval(1000003, 1000003))], Effort(0)) is None


@pytest.mark.parametrize("seconds", [-1, "2", float("nan")])
def test_bad_time_limits(seconds):
    with pytest.raises(ArgumentError):
        IndexingMap.identity([4]).is_empty(seconds=seconds)


def test_evaluate_box_never_overflows():
    x, y = Var(Kind.DIM, 0, 2**62, 2**62 + 2), Var(Kind.DIM, 1, -1, 0)
    big, constant = evaluate_box([(x * 4 + y) // 3, x * 0 + 5], [x, y])
    assert big.tolist() == [[((2**62 + i) * 4 + j) // 3 for j in (-1, 0)] for i in range(3)]
    assert constant.tolist() == [[5, 5]] * 3
    assert evaluate_box([y % 2**70], [y])[0].tolist() == [2**70 - 1, 0]
    assert evaluate_box([x + y], [x, y])[0].dtype == np.int64


def test_evaluate_box_refuses_a_huge_box():
    with pytest.raises(LimitError):
        evaluate_box([], dims_of((2**20, 2**20)))
