import itertools
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from symtile import IndexingMap
from symtile.affine import Bound, Interval, dims_of, maximum, minimum, select, weighted_sum
from symtile.arrays import row_major
from symtile.plan.lowering import over_result
from symtile.plan.pieces import OutputBox, affine_pieces
from tests.tiling.random_maps import random_text


def box_of(extents, value, *mask):
    variables = dims_of(extents)
    position = weighted_sum(zip(variables, row_major(extents, 1), strict=True))
    bounds = [Bound(e(*variables), Interval(lower, upper)) for e, lower, upper in mask]
    return OutputBox(variables, position, value(*variables), tuple(bounds))


def listed(pieces):
    """Each position and its value, or None where it is masked."""
    for piece in pieces:
        for point in itertools.product(*[range(loop.extent) for loop in piece.loops]):
            moves = list(zip(point, piece.loops, strict=True))
            position = piece.target + sum(i * loop.target_stride for i, loop in moves)
            moved = sum(i * loop.source_stride for i, loop in moves)
            yield position, None if piece.source is None else piece.source + moved


def check(box):
    expected = []
    for point in itertools.product(*[range(v.extent) for v in box.variables]):
        values = dict(zip(box.variables, point, strict=True))
        inside = all(lower <= e.evaluate(values) <= upper for e, (lower, upper) in box.mask)
        value = box.source.evaluate(values) if inside else None
        expected.append((box.target.evaluate(values), value))
    assert sorted(listed(affine_pieces(box, 10_000)), key=lambda pair: pair[0]) == expected


@given(st.integers(0, 2**32))
def test_pieces_cover_each_point_once_with_its_value(seed):
    rng = random.Random(seed)
    m = IndexingMap.parse(random_text(rng))
    m = m.substitute({r: r.upper for r in m.runtime}, runtime=(), names=())
    m = over_result(m, tuple(d.upper + rng.randint(0, 2) for d in m.dims))
    edge = rng.choice(m.results) - rng.choice(m.dims)
    mask = [*m.constraints, Bound(edge, Interval(edge.lower + 1, edge.upper - rng.randint(0, 2)))]
    box = box_of([d.extent for d in m.dims], lambda *_: weighted_sum((e, 7) for e in m.results))
    check(OutputBox(box.variables, box.target, box.source, tuple(mask)))


@pytest.mark.parametrize(
    "value",
    [
        lambda a, b: minimum(a * 2, b + 3),
        lambda a, b: maximum(a - 4, 0) + maximum(b, a) // 3,
        lambda a, b: select(a - b - 2, a // 2, b % 3),
        lambda a, b: a * b + (a * (b % 2)) // 3,
    ],
)
def test_every_kind_of_operation_is_split(value):
    check(box_of((9, 7), value))


@pytest.mark.parametrize("n", [100, 10**6, 10**15])
@pytest.mark.parametrize(
    ("extents", "value", "mask", "count"),
    [
        (lambda n: [6 * n], lambda d: d // 6 + d % 6 * 99, [], 1),
        (lambda n: [6 * n + 2], lambda d: d // 6 + d % 6 * 99, [], 2),
        (lambda n: [6 * n], lambda d: (d + 2) // 6 + (d + 2) % 6 * 99, [], 3),  # head, body, tail
        (lambda n: [n, n], lambda a, b: (a + 7) % (a.upper + 1) + b, [], 2),  # a roll
        (lambda n: [2 * n], lambda d: d // 2, [(lambda d: d % 2, 0, 0)], 2),  # interior padding
        (lambda n: [n, 5, 8], lambda o, c, i: o + c, [(lambda o, _, i: o * 8 + i, 0, 402)], 4),
        (lambda n: [n, 3], lambda d, s: d + s, [(lambda d, s: d + s, 1, 50)], 8),  # a window
    ],
)
def test_the_count_of_pieces_does_not_grow(n, extents, value, mask, count):
    assert len(affine_pieces(box_of(extents(n), value, *mask), 32)) == count


def test_axes_that_form_one_index_are_merged_before_they_are_split():
    box = box_of((1000, 999), lambda a, b: (a * 999 + b) // 1000 + (a * 999 + b) % 1000 * 999)
    (piece,) = affine_pieces(box, 4)
    assert sorted(loop.extent for loop in piece.loops) == [999, 1000]


@pytest.mark.parametrize(
    "box",
    [
        box_of((10**9, 10**9), lambda a, b: a, (lambda a, b: a - b, 0, 10**10)),
        box_of((10**9, 10**9), lambda a, b: a * b),
        box_of((10**9,), lambda d: d * 1009 % 10007),
    ],
)
def test_it_gives_up_past_the_limit(box):
    assert affine_pieces(box, 64) is None
