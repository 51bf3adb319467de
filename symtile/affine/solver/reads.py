"""`ReadSet`: the elements that some results read, listed if they are few and else solved for."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, islice, product

import numpy as np

from symtile.affine.domain import NEVER, Bound
from symtile.affine.expr import Expr, Interval, substitution, weighted_sum
from symtile.affine.grid import count_points, evaluate_box, mask_of_box, variables_of
from symtile.affine.groups import independent_parts
from symtile.affine.indexing_map import IndexingMap
from symtile.affine.simplifier import simplify
from symtile.affine.solver.counting import FEW_POINTS, count_domain
from symtile.affine.solver.effort import Attempt, Effort
from symtile.affine.solver.inverse import untidy_inverse
from symtile.affine.solver.points import (
    MAX_ENUMERATION,
    find_point,
    find_violation,
    gcd_of_values,
    tight_bounds,
)
from symtile.arguments import Shape
from symtile.dtypes import Array
from symtile.errors import UndecidedError
from symtile.integers import ceil_div

_STEPS_BEFORE_LISTING = 100_000
_FEW_OPERATIONS = 16  # with more, inverting a map can take longer than any listing
_MAX_GUESSES = 256
_MAX_CORNERS = 64


class ReadSet:
    """The values that `results` take together, at the points that meet the `constraints`.

    >>> reads = ReadSet.of(IndexingMap.parse("(i, j) -> (i * 6 + j * 2)", (3, 2)))
    >>> reads.count(Effort()), reads.hull(Effort()), reads.contains((8,))
    (6, [range(0, 15, 2)], True)
    >>> reads.missing([range(0, 15, 2)], Effort())
    (4,)
    """

    def __init__(self, results: Iterable[Expr], constraints: Iterable[Bound] = ()) -> None:
        self.results = tuple(results)
        self.constraints = tuple(constraints)
        self._exprs = [*self.results, *[bound.expr for bound in self.constraints]]
        self.variables = variables_of(self._exprs)
        self.box_size = count_points(self.variables)
        self._contained: dict[Shape, bool] = {}
        self._by_prefix: dict[Shape, Array] = {}

    @staticmethod
    def of(m: IndexingMap) -> ReadSet:
        """What `m` reads, at any value of its runtime variables."""
        return ReadSet(map(simplify, m.results), [NEVER] if m.is_known_empty else m.constraints)

    @cached_property
    def parts(self) -> list[tuple[Shape, ReadSet]]:
        """Sets that share no variable and whose product is this one, each after its axes."""
        return [
            (axes, ReadSet([self.results[axis] for axis in axes], constraints))
            for _, axes, constraints in independent_parts(self.results, self.constraints)
        ]

    def with_results(self, results: Sequence[Expr]) -> ReadSet:
        """What other results read, under only those constraints that are linked to them."""
        parts = independent_parts(results, self.constraints) if self.constraints else []
        return ReadSet(results, [b for part in parts if part.positions for b in part.constraints])

    def as_map(self) -> IndexingMap:
        """A map that reads this set, with all the variables as its dims."""
        constraints = [bound for bound in self.constraints if not bound.always]
        return IndexingMap(self.variables, self.results, constraints=constraints)

    def points(self, effort: Effort, exprs: Sequence[Expr] | None = None) -> list[Array]:
        """For each result, or each of `exprs`, its value at every point of the domain."""
        exprs = self.results if exprs is None else exprs
        effort.charge_listing([*exprs, *self._exprs], self.box_size)
        constraints = [bound for bound in self.constraints if not bound.always]
        axes = [v for v in self.variables if v.extent != 1]
        if len(axes) < len(self.variables):  # numpy allows only 64 axes
            fix = substitution({v: v.lower for v in self.variables if v.extent == 1})
            exprs, constraints = list(map(fix, exprs)), [Bound(fix(e), i) for e, i in constraints]
        values = evaluate_box(exprs, axes)
        if not constraints:
            return [x.ravel() for x in values]
        inside = mask_of_box(constraints, axes)
        return [x[inside] for x in values]

    def codes(self, effort: Effort) -> Array:
        """At each point of the domain, a number that tells its element apart from all others."""
        code = flat_position(self.results, [e.bounds.size for e in self.results])
        return self.points(effort, [code])[0]

    def count(self, effort: Effort) -> int:
        """The number of elements. Raises `UndecidedError`."""
        return math.prod(part._count_linked(effort) for _, part in self.parts)

    def _count_linked(self, effort: Effort) -> int:
        is_listable = self.box_size <= MAX_ENUMERATION
        is_intricate = sum(e.cost for e in self.results) > _FEW_OPERATIONS
        if not is_listable or (self.box_size > FEW_POINTS and not is_intricate):
            # The elements that are read are the domain of the inverse.
            m = self.as_map()
            inverse = untidy_inverse(m, [e.bounds for e in m.results], effort)
            if not (m.constraints or inverse.ranges):
                return self.box_size
            if not is_listable:
                return count_domain(inverse.variables, inverse.constraints, effort)
            with Attempt():
                share = effort.share(_STEPS_BEFORE_LISTING)
                return count_domain(inverse.variables, inverse.constraints, share)
        codes = np.sort(self.codes(effort))
        return 1 + int(np.count_nonzero(codes[1:] != codes[:-1])) if len(codes) else 0

    def hull(self, effort: Effort) -> list[range] | None:
        """For each result, the shortest progression that holds its values; None if it has none."""
        axes = []
        for e in self.results:
            if (axis := self._progression(e, effort)) is None:
                return None
            axes.append(axis)
        unlinked = [part for _, part in self.parts if not part.results] if self.constraints else []
        is_empty = any(find_point(part.constraints, effort) is None for part in unlinked)
        return None if is_empty else axes

    def _progression(self, e: Expr, effort: Effort) -> range | None:
        own = self.with_results([e]) if self.constraints or not e.is_affine else None
        if own is None or (e.is_affine and not own.constraints):
            stride = math.gcd(*[k for v, k in e.terms if v.lower < v.upper])
            return range(e.lower, e.upper + 1, stride or 1)
        if own.box_size <= FEW_POINTS:
            (values,) = own.points(effort)
            if not values.size:
                return None
            lower, upper = int(values.min()), int(values.max())
            stride = int(np.gcd.reduce(values - lower))
        else:
            if (bounds := tight_bounds(e, own.constraints, effort)) is None:
                return None
            lower, upper = bounds
            stride = gcd_of_values(e - lower, own.constraints, effort, (upper - lower) or 1)
        return range(lower, upper + 1, stride or 1)

    def readers(self, element: Shape) -> list[Bound]:
        """The constraints on the points that read `element`."""
        equal = [Bound(e, Interval(i, i)) for e, i in zip(self.results, element, strict=True)]
        return [*equal, *self.constraints]

    def contains(self, element: Shape) -> bool:
        """Whether `element` is read. Answers are kept, as a picture asks about many neighbours."""
        return all(
            part._contains_linked(tuple([element[axis] for axis in axes]))
            for axes, part in self.parts
        )

    def _contains_linked(self, element: Shape) -> bool:
        if element not in self._contained:
            readers = self.readers(element)
            if any(bound.never for bound in readers):
                self._contained[element] = False
            elif self.box_size > MAX_ENUMERATION or not element:
                self._contained[element] = find_point(readers) is not None
            else:
                self._contained[element] = self._beginning_with(element).shape[1] > 0
        return self._contained[element]

    def _beginning_with(self, prefix: Shape) -> Array:
        """The rest of each read that begins with `prefix`, as a column."""
        if prefix not in self._by_prefix:
            if prefix:
                reads = self._beginning_with(prefix[:-1])
                self._by_prefix[prefix] = reads[1:, np.flatnonzero(reads[0] == prefix[-1])]
            else:
                self._by_prefix[prefix] = np.array(self.points(Effort()))
        return self._by_prefix[prefix]

    def missing(self, hull: Sequence[range], effort: Effort) -> Shape | None:
        """An element of the hull that is never read, or None. Raises `UndecidedError`."""
        if self.box_size > FEW_POINTS:
            share = effort.share() if self.box_size <= MAX_ENUMERATION else effort
            for guess in islice(self._likely_holes(hull), _MAX_GUESSES):
                if find_point(self.readers(guess), share) is None:
                    return guess
        if self.box_size <= 4 * MAX_ENUMERATION:
            return self._first_unread(hull, effort)
        if len(self._exprs) == 1 and _skips_nothing(self.results[0], hull[0].step, effort):
            return None
        raise UndecidedError(
            "it is unknown whether the first tile is a strided box",
            cause=f"no formula covers it, and its {self.box_size:,} points are too many to list",
            fix="try a smaller tile, or the same map on smaller extents",
        )

    def _likely_holes(self, hull: Sequence[range]) -> Iterator[Shape]:
        """The hull's corners, then the neighbours of what is read near the variables' bounds."""
        near_ends = [sorted({v.lower, min(v.lower + 1, v.upper), v.upper}) for v in self.variables]
        reads = []
        for point in islice(product(*near_ends), _MAX_CORNERS):
            values = dict(zip(self.variables, point, strict=True))
            reads.append(tuple([e.evaluate(values) for e in self.results]))
        guesses = chain(corners(hull, _MAX_CORNERS), *[neighbours(read, hull) for read in reads])
        return (guess for guess in dict.fromkeys(guesses) if guess not in reads)

    def _first_unread(self, hull: Sequence[range], effort: Effort) -> Shape | None:
        """The first missing element in row-major order, by listing every read."""
        sizes = list(map(range_size, hull))
        volume = math.prod(sizes)
        steps = [(e - axis.start) // axis.step for e, axis in zip(self.results, hull, strict=True)]
        (ranks,) = self.points(effort, [flat_position(steps, sizes)])
        # With n reads, one of the first n + 1 elements is unread, unless the hull is smaller.
        is_read = np.zeros(min(volume, ranks.size + 1), bool)
        is_read[ranks[ranks < is_read.size].astype(np.int64)] = True
        if is_read.all():
            return None
        rank, element = int(is_read.argmin()), []
        for axis, size in zip(reversed(hull), reversed(sizes), strict=True):
            rank, position = divmod(rank, size)
            element.append(axis[position])
        return tuple(reversed(element))


def flat_position(index: Sequence[Expr], shape: Sequence[int]) -> Expr:
    """The flat position of `index` in an array of `shape`."""
    return weighted_sum([(e, math.prod(shape[axis + 1 :])) for axis, e in enumerate(index)])


def range_size(axis: range) -> int:
    """`len(axis)`, which Python refuses past 2**63."""
    return ceil_div(axis.stop - axis.start, axis.step)


def corners(box: Sequence[range], count: int) -> Iterator[Shape]:
    """The first `count` corners of a box."""
    return islice(product(*[dict.fromkeys((axis[0], axis[-1])) for axis in box]), count)


def neighbours(element: Shape, box: Sequence[range]) -> Iterator[Shape]:
    """The elements of a box that are one step from `element`."""
    for j, axis in enumerate(box):
        for i in (element[j] + axis.step, element[j] - axis.step):
            if i in axis:
                yield (*element[:j], i, *element[j + 1 :])


def _skips_nothing(e: Expr, stride: int, effort: Effort) -> bool:
    """Whether no step of a variable moves `e` by more than `stride`, as under a clamp."""
    for v in variables_of([e]):
        short = Bound(e.substitute({v: v + 1}) - e, Interval(-stride, stride))
        if find_violation([short], [Bound(v, Interval(v.lower, v.upper - 1))], effort) is not None:
            return False
    return True
