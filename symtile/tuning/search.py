"""Lists the sizes that meet a constraint in order of cost, lazily and without omitting any.

The cost is a sum of products, and so are limits such as that on memory. Most factors depend on one
group of axes. So each group gets a table, with a column for each product and a row for each box of
its sizes, and the products at some sizes come from multiplying one row of each table.

The search is A* over the groups in turn. Its bound comes from the Pareto front of the groups that
are still to choose, and is exact unless a front or a long axis had to be coarsened. Factors and
conditions that span groups are bounded by intervals when a choice is taken from the queue.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count, product
from typing import NamedTuple

import numpy as np

from symtile.affine import Effort, Interval, Var, connected
from symtile.arguments import Shape
from symtile.dtypes import Array
from symtile.errors import UndecidedError
from symtile.tiling import AllOf, Box, Branch, Condition, Constraint, Within, check_time, timed
from symtile.tuning.footprint import Fits
from symtile.tuning.pareto import front
from symtile.tuning.size_boxes import AxisGroup, SizeBox, Subdivision
from symtile.tuning.terms import CoveredElements, Factor, Term, as_terms

MAX_STEPS_PER_TILING = 200_000

_FRONT_ROWS = 2048
_FIRST_BOXES = 640  # for all groups together
_FEWEST_FIRST_BOXES = 64
_LATER_BOXES = 24
_STEPS_PER_CHOICE = 100
_SLACK = 1 + 1e-12  # floats only prune; the conditions have the last word


class _UpperLimit(NamedTuple):
    terms: list[Term]
    limit: int


class _Choice(NamedTuple):
    """Boxes for the first few groups, of which only the last may hold several sizes."""

    cost: float
    largest_first: tuple[int, ...]
    serial: int
    boxes: tuple[SizeBox, ...]
    before: Array  # the columns' products over all boxes but the last
    row: Array  # and with the last
    weights: Array  # of the columns in the cost, as far as they were known
    siblings: Iterator[_Choice]  # which cost no less, so they can wait for this one


def cheapest_first(
    constraint: Constraint,
    cost: Sequence[Term],
    links: Sequence[frozenset[Var]],
    effort: Effort | None = None,
) -> Iterator[Shape]:
    """`links` are sets of sizes that depend on each other too much to be searched apart."""
    effort = effort or Effort(math.inf)
    conditions = (clause.condition for clause in constraint.clauses)
    options = [c.cases() if isinstance(c, Fits) else [[c]] for c in conditions]
    searches = [
        _Search(constraint.sizes, _flattened(chain(*case)), cost, links, effort)
        for case in product(*options)
    ]
    seen = set()
    for _, sizes in heapq.merge(*(s.run() for s in searches), key=lambda found: found[0]):
        if sizes not in seen:
            seen.add(sizes)
            yield sizes


def _flattened(conditions: Iterable[Condition]) -> list[Condition]:
    return [part for c in conditions for part in (c.parts if isinstance(c, AllOf) else [c])]


class _Search:
    def __init__(
        self,
        sizes: Sequence[Var],
        conditions: Sequence[Condition],
        cost: Sequence[Term],
        links: Sequence[frozenset[Var]],
        effort: Effort,
    ) -> None:
        check_time()
        self._sizes, self._effort = sizes, effort
        upper_limits = list(filter(None, map(_as_upper_limit, timed(conditions))))
        self._axes = _grouped([*(t.variables for t in self._sizes), *links], cost)
        self._owners = {t: n for n, axes in enumerate(self._axes) for t in axes}
        self._spanning = [c for c in conditions if self._owner(c.variables) is None]
        self._whole = {t: t.bounds for t in self._sizes}
        self._whole = {t: self._capped(t) for t in timed(self._sizes)}

        # A column is the factors of a product that each lie within one group.
        self._columns: dict[tuple[Factor, ...], int] = {(): 0}
        self._cost = [self._tabulated(term) for term in cost]
        sums = [[self._tabulated(term) for term in upper.terms] for upper in timed(upper_limits)]
        # For each upper limit, the least weight of each column in its sum.
        self._limited_sums = [self._weights(terms, self._whole) for terms in timed(sums)]
        self._limits = [upper.limit * _SLACK for upper in upper_limits]
        self._groups = [
            AxisGroup(
                {t: self._whole[t] for t in axes},
                [c for c in conditions if self._owner(c.variables) == n],
                [[f for f in column if self._owner(f.variables) == n] for column in self._columns],
            )
            for n, axes in enumerate(timed(self._axes))
        ]
        self._queue: list[_Choice] = []
        self._serials = count()

    def _owner(self, variables: frozenset[Var]) -> int | None:
        """The group that holds all of `variables`, if one does."""
        owners = {self._owners[t] for t in variables}
        return owners.pop() if len(owners) == 1 else None

    def _is_ruled_out(self, box: Box) -> bool:
        """Whether a condition that spans groups fails all over `box`."""
        with self._effort:
            return not Branch(box, self._spanning).prune(self._effort)

    def _capped(self, t: Var) -> Interval:
        """The bounds of `t`, less the large sizes that are ruled out whatever the others are."""
        fits, too_large = 1, t.upper + 1
        while too_large - fits > 1:
            middle = (fits + too_large) // 2
            if self._is_ruled_out(self._whole | {t: Interval(middle, t.upper)}):
                too_large = middle
            else:
                fits = middle
        return Interval(1, fits)

    def _tabulated(self, term: Term) -> tuple[int, Term]:
        """A term as a column, and what is left of it."""
        own = [f for f in term.factors if self._owner(f.variables) is not None]
        column = self._columns.setdefault(tuple(own), len(self._columns))
        return column, Term(term.weight, tuple(f for f in term.factors if f not in own))

    def _weights(self, terms: Iterable[tuple[int, Term]], box: Box) -> Array:
        weights, scratch = np.zeros(len(self._columns)), dict(box)
        for column, rest in terms:
            weights[column] += rest.least(scratch)
        return weights

    def run(self) -> Iterator[tuple[float, Shape]]:
        if self._is_ruled_out(self._whole):
            return
        box_count = _first_box_count(self._axes)
        subdivisions = [group.cut(group.whole, box_count, self._effort) for group in self._groups]
        if not all(cut.boxes for cut in subdivisions):
            return
        self._fronts = self._build_fronts(subdivisions)
        ones = np.ones(len(self._columns))
        weights = self._weights(self._cost, self._whole)
        self._queue = [_Choice(0, (), 0, (), ones, ones, weights, iter(()))]
        steps = 0
        while self._queue:
            check_time()
            self._effort.spend(_STEPS_PER_CHOICE)
            steps += 1
            if steps > MAX_STEPS_PER_TILING:
                raise UndecidedError(
                    "it is unknown which tiling comes next",
                    cause=f"the limit is {MAX_STEPS_PER_TILING:,} steps",
                    fix="narrow it with a target, or with requirements such as powers of two",
                )
            choice = heapq.heappop(self._queue)
            self._queue_next(choice.siblings)
            if (sizes := self._step(choice)) is not None:
                yield choice.cost, sizes
                steps = 0

    def _build_fronts(self, subdivisions: Sequence[Subdivision]) -> list[Array]:
        """For each group, the front of the products of all groups after it."""
        ones = np.ones(len(self._columns))
        least = np.array([ones, *(cut.rows.min(axis=0) for cut in subdivisions)])
        least_before = np.cumprod(least, axis=0)
        limited = np.any(self._limited_sums or [ones], axis=0)  # with no limit, all columns
        fronts = [least[:1]]
        for number in timed(reversed(range(1, len(subdivisions)))):
            own = front(subdivisions[number].rows, _FRONT_ROWS, limited, self._effort)
            rows = (own[:, None] * fronts[-1]).reshape(-1, len(self._columns))
            for weights_in_sum, limit in timed(zip(self._limited_sums, self._limits, strict=True)):
                rows = rows[rows @ (weights_in_sum * least_before[number]) <= limit]
            fronts.append(front(rows, _FRONT_ROWS, limited, self._effort))
        return fronts[::-1]

    def _step(self, choice: _Choice) -> Shape | None:
        """Refines a choice. Gives its sizes instead, if it is complete and the cheapest."""
        boxes, box = choice.boxes, dict(self._whole)
        for part in boxes:
            box |= part.branch.box
        if self._is_ruled_out(box):
            return None
        weights, depth = self._weights(self._cost, box), len(boxes)
        if (weights != choice.weights).any():
            same = Subdivision([boxes[-1]], choice.row[None])
            self._enqueue(boxes[:-1], choice.before, same, weights)
        elif boxes and boxes[-1].spread:
            parts = self._groups[depth - 1].cut(boxes[-1], _LATER_BOXES, self._effort)
            self._extend(boxes[:-1], choice.before, parts, weights)
        elif depth < len(self._groups):
            group = self._groups[depth]
            self._extend(boxes, choice.row, group.cut(group.whole, 0, self._effort), weights)
        else:
            return tuple(box[t].lower for t in self._sizes)
        return None

    def _extend(
        self, boxes: tuple[SizeBox, ...], before: Array, cut: Subdivision, weights: Array
    ) -> None:
        self._enqueue(boxes, before, Subdivision(cut.boxes, cut.rows * before), weights)

    def _enqueue(
        self, boxes: tuple[SizeBox, ...], before: Array, cut: Subdivision, weights: Array
    ) -> None:
        """Queues `boxes` with each part of `cut`, whose rows are products over all of those."""
        rest = self._fronts[len(boxes)].T
        costs = (cut.rows * weights) @ rest
        for weights_in_sum, limit in zip(self._limited_sums, self._limits, strict=True):
            costs[(cut.rows * weights_in_sum) @ rest > limit] = np.inf
        bounds = costs.min(axis=1, initial=np.inf)
        feasible = np.flatnonzero(bounds < np.inf)
        bounds = _rounded(bounds[feasible])
        prefix = tuple(size for part in boxes for size in part.largest_first)

        def choices() -> Iterator[_Choice]:
            for n in np.argsort(bounds, kind="stable"):
                part, row = cut.boxes[feasible[n]], cut.rows[feasible[n]]
                key = float(bounds[n]), prefix + part.largest_first, next(self._serials)
                yield _Choice(*key, (*boxes, part), before, row, weights, siblings)

        siblings = choices()
        self._queue_next(siblings)

    def _queue_next(self, siblings: Iterator[_Choice]) -> None:
        if choice := next(siblings, None):
            heapq.heappush(self._queue, choice)


def _rounded(costs: Array) -> Array:
    """Costs without the digits that rounding may have touched, so that equal ones tie."""
    unit = 10 ** np.floor(np.log10(costs + 1) - 12).clip(0)
    return np.asarray(np.round(costs / unit) * unit)


def _as_upper_limit(condition: Condition) -> _UpperLimit | None:
    """The upper limit that `condition` puts on a sum of products, if it does."""
    if not isinstance(condition, Within) or len(condition.variables) < 2:
        return None
    terms = as_terms(condition.expr)
    return _UpperLimit(terms, condition.interval.upper) if terms else None


def _first_box_count(groups: Sequence[object]) -> int:
    return max(_FEWEST_FIRST_BOXES, _FIRST_BOXES // max(1, len(groups)))


def _grouped(links: Sequence[frozenset[Var]], cost: Sequence[Term]) -> list[list[Var]]:
    """The groups of axes, in the order of the search."""
    factors = [f for term in cost for f in term.factors]
    covers = [f for f in factors if isinstance(f, CoveredElements)]
    parts = connected(filter(None, [*links, *(f.variables for f in covers)]), lambda link: link)
    groups = [sorted(frozenset().union(*part), key=lambda t: -t.index) for part in parts]
    spanning = [f.variables for f in factors if not any(map(f.variables.issubset, groups))]

    def priority(group: list[Var]) -> tuple[object, ...]:
        own = set(group)
        is_coarse = np.prod([float(t.upper) for t in group]) > _first_box_count(groups)
        narrowest = min((len(link) for link in spanning if link & own), default=np.inf)
        # Axes that play the same part in the cost have short fronts when they stay together.
        role = [len(f.term.factors) for f in covers if f.variables & own]
        return narrowest, not is_coarse, role, -group[0].index

    return sorted(groups, key=priority)
