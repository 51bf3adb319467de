"""Lists the sizes that meet a constraint in order of cost, lazily and without omitting any.

The cost is a sum of products, and so are limits such as that on memory. Most factors concern one
group of axes, so each product is a column whose value is the product of one row from each group.
The search is A* over the groups in turn. Its bound comes from the Pareto front of the groups that
are still to choose, and is exact unless a front or a long axis had to be coarsened. Factors and
conditions that span groups are bounded by intervals when a choice is taken from the queue.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count, product
from typing import NamedTuple

import numpy as np

from symtile.affine import Interval, Var, connected
from symtile.arguments import Shape
from symtile.dtypes import Array
from symtile.errors import UndecidedError
from symtile.tiling import AllOf, Box, Condition, Constraint, Within, check_time, timed, undecided
from symtile.tuning.cells import AxisGroup, Cell, Cut
from symtile.tuning.footprint import Fits
from symtile.tuning.pareto import front
from symtile.tuning.terms import Factor, Sweep, Term, as_terms

MAX_STEPS_PER_TILING = 200_000

_FRONT_ROWS = 2048
_FIRST_CELLS = 640  # for all groups together
_FEWEST_FIRST_CELLS = 64
_LATER_CELLS = 24
_SLACK = 1 + 1e-12  # floats only prune; the conditions have the last word


class _Ceiling(NamedTuple):
    terms: list[Term]
    limit: int


class _Choice(NamedTuple):
    """Cells for the first few groups, of which only the last may hold several sizes."""

    cost: float
    largest_first: tuple[int, ...]
    serial: int
    cells: tuple[Cell, ...]
    before: Array  # the columns' products over all cells but the last
    row: Array  # and with the last
    weights: Array  # of the columns in the cost, as far as they were known
    siblings: Iterator[_Choice]  # which cost no less, so they can wait for this one


def cheapest_first(
    constraint: Constraint,
    cost: Sequence[Term],
    links: Sequence[frozenset[Var]],
) -> Iterator[Shape]:
    """`links` are sets of sizes that depend on each other too much to be searched apart."""
    conditions = (clause.condition for clause in constraint.clauses)
    options = [c.cases() if isinstance(c, Fits) else [[c]] for c in conditions]
    searches = [
        _Search(constraint.sizes, [part for c in chain(*case) for part in _parts(c)], cost, links)
        for case in product(*options)
    ]
    seen = set()
    for _, sizes in heapq.merge(*(s.run() for s in searches), key=lambda found: found[0]):
        if sizes not in seen:
            seen.add(sizes)
            yield sizes


def _parts(condition: Condition) -> Sequence[Condition]:
    return condition.parts if isinstance(condition, AllOf) else [condition]


class _Search:
    def __init__(
        self,
        sizes: Sequence[Var],
        conditions: Sequence[Condition],
        cost: Sequence[Term],
        links: Sequence[frozenset[Var]],
    ) -> None:
        check_time()
        self._sizes = sizes
        ceilings = list(filter(None, map(_as_ceiling, timed(conditions))))
        sweeps = [f.variables for term in cost for f in term.factors if isinstance(f, Sweep)]
        self._axes = _grouped([*(t.variables for t in self._sizes), *links, *sweeps], cost)
        self._owners = {t: n for n, axes in enumerate(self._axes) for t in axes}
        self._loose = [c for c in conditions if self._owner(c.variables) is None]
        self._whole = {t: t.bounds for t in self._sizes}
        self._whole = {t: _capped(t, self._whole, self._loose) for t in timed(self._sizes)}

        self._columns: dict[tuple[Factor, ...], int] = {(): 0}
        self._cost = [self._tabulated(term) for term in cost]
        sums = [[self._tabulated(term) for term in ceiling.terms] for ceiling in timed(ceilings)]
        self._loads = [self._weights(terms, self._whole) for terms in timed(sums)]
        self._limits = [ceiling.limit * _SLACK for ceiling in ceilings]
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
        if undecided(self._loose, self._whole) is None:
            return
        cuts = [group.cut(group.whole, _first_cells(self._axes)) for group in self._groups]
        if not all(cut.cells for cut in cuts):
            return
        self._fronts = self._build_fronts(cuts)
        ones = np.ones(len(self._columns))
        weights = self._weights(self._cost, self._whole)
        self._queue = [_Choice(0, (), 0, (), ones, ones, weights, iter(()))]
        steps = 0
        while self._queue:
            check_time()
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

    def _build_fronts(self, cuts: Sequence[Cut]) -> list[Array]:
        """For each group, the front of the products of all groups after it."""
        least = np.array([np.ones(len(self._columns)), *(cut.rows.min(axis=0) for cut in cuts)])
        least_before = np.cumprod(least, axis=0)
        limited = np.any(self._loads, axis=0) if self._loads else np.ones(len(self._columns), bool)
        fronts = [least[:1]]
        for number in timed(reversed(range(1, len(cuts)))):
            own = front(cuts[number].rows, _FRONT_ROWS, limited)
            rows = (own[:, None] * fronts[-1]).reshape(-1, len(self._columns))
            for load, limit in timed(zip(self._loads, self._limits, strict=True)):
                rows = rows[rows @ (load * least_before[number]) <= limit]
            fronts.append(front(rows, _FRONT_ROWS, limited))
        return fronts[::-1]

    def _step(self, choice: _Choice) -> Shape | None:
        """Refines a choice. Gives its sizes instead, if it is complete and the cheapest."""
        cells, box = choice.cells, dict(self._whole)
        for cell in cells:
            box |= cell.box
        if undecided(self._loose, box) is None:
            return None
        weights, depth = self._weights(self._cost, box), len(cells)
        if (weights != choice.weights).any():
            self._offer(cells[:-1], choice.before, Cut([cells[-1]], choice.row[None]), weights)
        elif cells and cells[-1].spread:
            parts = self._groups[depth - 1].cut(cells[-1], _LATER_CELLS)
            self._extend(cells[:-1], choice.before, parts, weights)
        elif depth < len(self._groups):
            group = self._groups[depth]
            self._extend(cells, choice.row, group.cut(group.whole, 0), weights)
        else:
            return tuple(box[t].lower for t in self._sizes)
        return None

    def _extend(self, cells: tuple[Cell, ...], before: Array, cut: Cut, weights: Array) -> None:
        self._offer(cells, before, Cut(cut.cells, cut.rows * before), weights)

    def _offer(self, cells: tuple[Cell, ...], before: Array, cut: Cut, weights: Array) -> None:
        """Queues `cells` with each cell of `cut`, whose rows are products over all of those."""
        rest = self._fronts[len(cells)].T
        costs = (cut.rows * weights) @ rest
        for load, limit in zip(self._loads, self._limits, strict=True):
            costs[(cut.rows * load) @ rest > limit] = np.inf
        bounds = costs.min(axis=1, initial=np.inf)
        feasible = np.flatnonzero(bounds < np.inf)
        bounds = _rounded(bounds[feasible])
        prefix = tuple(size for cell in cells for size in cell.largest_first)

        def choices() -> Iterator[_Choice]:
            for n in np.argsort(bounds, kind="stable"):
                cell, row = cut.cells[feasible[n]], cut.rows[feasible[n]]
                key = float(bounds[n]), prefix + cell.largest_first, next(self._serials)
                yield _Choice(*key, (*cells, cell), before, row, weights, siblings)

        siblings = choices()
        self._queue_next(siblings)

    def _queue_next(self, siblings: Iterator[_Choice]) -> None:
        if choice := next(siblings, None):
            heapq.heappush(self._queue, choice)


def _rounded(costs: Array) -> Array:
    """Costs without the digits that rounding may have touched, so that equal ones tie."""
    unit = 10 ** np.floor(np.log10(costs + 1) - 12).clip(0)
    return np.asarray(np.round(costs / unit) * unit)


def _as_ceiling(condition: Condition) -> _Ceiling | None:
    """The upper limit that `condition` puts on a sum of products, if it does."""
    if not isinstance(condition, Within) or len(condition.variables) < 2:
        return None
    terms = as_terms(condition.expr)
    return _Ceiling(terms, condition.interval.upper) if terms else None


def _first_cells(groups: Sequence[object]) -> int:
    return max(_FEWEST_FIRST_CELLS, _FIRST_CELLS // len(groups))


def _grouped(links: Sequence[frozenset[Var]], cost: Sequence[Term]) -> list[list[Var]]:
    """The groups of axes, in the order of the search."""
    parts = connected(filter(None, links), lambda link: link)
    groups = [sorted(frozenset().union(*part), key=lambda t: -t.index) for part in parts]
    sweeps = [f for term in cost for f in term.factors if isinstance(f, Sweep)]
    spanning = [
        f.variables
        for term in cost
        for f in term.factors
        if not any(f.variables <= set(group) for group in groups)
    ]

    def priority(group: list[Var]) -> tuple[object, ...]:
        own = set(group)
        is_coarse = np.prod([float(t.upper) for t in group]) > _first_cells(groups)
        narrowest = min((len(link) for link in spanning if link & own), default=np.inf)
        # Axes that play the same part in the cost have short fronts when they stay together.
        role = [len(f.term.factors) for f in sweeps if f.variables & own]
        return narrowest, not is_coarse, role, -group[0].index

    return sorted(groups, key=priority)


def _capped(t: Var, box: Box, conditions: Sequence[Condition]) -> Interval:
    """The bounds of `t`, less the large sizes that the conditions rule out by intervals."""
    fits, too_large = 1, t.upper + 1
    while too_large - fits > 1:
        middle = (fits + too_large) // 2
        if undecided(conditions, box | {t: Interval(middle, t.upper)}) is None:
            too_large = middle
        else:
            fits = middle
    return Interval(1, fits)
