"""The smallest box around what some results read, and the elements of it that they miss."""

from collections.abc import Iterator, Sequence
from itertools import islice, product
from math import gcd

import numpy as np

from symtile.affine import (
    MAX_ENUMERATION,
    Bound,
    Budget,
    Expr,
    IndexingMap,
    Interval,
    connected,
    count_points,
    evaluate_box,
    find_nonzero,
    find_point,
    find_violation,
    tight_bounds,
    variables_of,
)
from symtile.arguments import Shape
from symtile.errors import UndecidedError
from symtile.tiling.box import tile_of

# Listing this many points is quicker than reasoning about them.
FEW_POINTS = 1 << 15

_MAX_GUESSES = 256


def smallest_operand(m: IndexingMap) -> Shape:
    """The shape of the smallest array that holds every read of `m`."""
    bounds = m.result_bounds()
    return (0,) * len(m.results) if bounds is None else tuple(max(0, b.upper + 1) for b in bounds)


def narrowed(m: IndexingMap, first: Shape, last: Shape, runtime: Shape) -> IndexingMap:
    """`m` on the points from `first` to `last`, with its runtime variables fixed."""
    ends = zip(m.dims + m.runtime, first + runtime, last + runtime, strict=True)
    return m.rebind({v: v.within(max(v.lower, a), min(v.upper, b)) for v, a, b in ends})


def smallest_box(
    results: Sequence[Expr], constraints: Sequence[Bound], budget: Budget
) -> list[range] | None:
    """For each result, the shortest progression that holds its values; None if there are none."""
    parts = connected(constraints, lambda bound: bound.expr.variables)
    axes, unchecked = [], list(parts)
    for e in results:
        linked = [p for p in parts if any(bound.expr.variables & e.variables for bound in p)]
        axis = _progression(e, [bound for part in linked for bound in part], budget)
        if axis is None:
            return None
        axes.append(axis)
        unchecked = [part for part in unchecked if part not in linked]
    return None if any(find_point(part, budget) is None for part in unchecked) else axes


def _progression(e: Expr, constraints: Sequence[Bound], budget: Budget) -> range | None:
    if e.is_affine and not constraints:
        stride = gcd(*[k for v, k in e.terms if v.lower < v.upper])
        return range(e.lower, e.upper + 1, stride or 1)
    exprs = [e, *[bound.expr for bound in constraints]]
    variables = variables_of(exprs)
    if count_points(variables) <= FEW_POINTS:
        values, *tested = evaluate_box(exprs, variables)
        inside = np.ones(values.shape, bool)
        for value, (_, (lower, upper)) in zip(tested, constraints, strict=True):
            inside &= (lower <= value) & (value <= upper)
        values = values[inside]
        if not values.size:
            return None
        lower = int(values.min())
        return range(lower, int(values.max()) + 1, int(np.gcd.reduce(values - lower)) or 1)
    bounds = tight_bounds(e, constraints, budget)
    if bounds is None:
        return None
    stride = bounds.size - 1
    while stride > 1 and (
        point := find_nonzero([(e - bounds.lower) % stride], constraints, budget)
    ):
        stride = gcd(stride, e.evaluate(point) - bounds.lower)
    return range(bounds.lower, bounds.upper + 1, stride or 1)


def missing_element(
    results: Sequence[Expr], axes: Sequence[range], budget: Budget
) -> tuple[int, ...] | None:
    """An element of the box `axes` that the results never read, or None if they read them all."""
    points = count_points(variables_of(results))
    if points > FEW_POINTS:
        must_finish = Budget() if points <= MAX_ENUMERATION else budget
        for guess in islice(_likely_gaps(results, axes), _MAX_GUESSES):
            reads_it = [Bound(e, Interval(i, i)) for e, i in zip(results, guess, strict=True)]
            if find_point(reads_it, must_finish) is None:
                return guess
    if points > 4 * MAX_ENUMERATION:
        if len(results) == 1 and _skips_nothing(results[0], axes[0].step, budget):
            return None
        raise UndecidedError(
            "it is unknown whether the first tile is a strided box",
            cause=f"no formula covers it, and its {points:,} points are too many to list",
            fix="try a smaller tile, or the same map on smaller extents",
        )
    return _first_unread(results, axes)


def _skips_nothing(e: Expr, stride: int, budget: Budget) -> bool:
    """Whether no step of a variable moves `e` by more than `stride`, as under a clamp."""
    for v in e.variables:
        short = Bound(e.substitute({v: v + 1}) - e, Interval(-stride, stride))
        if find_violation([short], [Bound(v, Interval(v.lower, v.upper - 1))], budget) is not None:
            return False
    return True


def _likely_gaps(results: Sequence[Expr], axes: Sequence[range]) -> Iterator[tuple[int, ...]]:
    """The box's corners, then the neighbours of what is read at and next to the tile's corners."""
    seen = set()
    variables = variables_of(results)
    guesses: list[tuple[int, ...]] = list(islice(product(*[(a[0], a[-1]) for a in axes]), 64))
    near_ends = [sorted({v.lower, min(v.lower + 1, v.upper), v.upper}) for v in variables]
    for point in islice(product(*near_ends), 64):
        values = dict(zip(variables, point, strict=True))
        read = [e.evaluate(values) for e in results]
        seen.add(tuple(read))
        for j, axis in enumerate(axes):
            for i in (read[j] + axis.step, read[j] - axis.step):
                guesses += [(*read[:j], i, *read[j + 1 :])] if i in axis else []
    return (guess for guess in dict.fromkeys(guesses) if guess not in seen)


def _first_unread(results: Sequence[Expr], axes: Sequence[range]) -> tuple[int, ...] | None:
    box = tile_of(axes)
    ranks = np.zeros((), object if box.volume >> 62 else np.int64)
    reads = evaluate_box(results, variables_of(results))
    for read, axis, size in zip(reads, axes, box.sizes, strict=True):
        ranks = ranks * size + ((read - axis.start) // axis.step).astype(ranks.dtype)
        ranks = np.asarray(ranks)
    # With n reads, one of the first n + 1 elements is unread, unless the box is smaller.
    is_read = np.zeros(min(box.volume, ranks.size + 1), bool)
    is_read[ranks[ranks < is_read.size].astype(np.int64)] = True
    if is_read.all():
        return None
    rank, element = int(is_read.argmin()), []
    for axis, size in zip(reversed(axes), reversed(box.sizes), strict=True):
        rank, position = divmod(rank, size)
        element.append(axis[position])
    return tuple(reversed(element))
