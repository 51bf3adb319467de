"""One case of a search for a point: how to probe it, list it, shrink it and split it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from symtile.affine.domain import Bound, assume, simplify_domain
from symtile.affine.expr import Atom, Division, Expr, ExprLike, Interval, Kind, Var, substitution
from symtile.affine.grid import all_within, safe_dtype, sparse_grid, variables_of
from symtile.affine.normal import normal_form
from symtile.affine.periods import common_period, periodicity, probe_values, steps_to_wrap
from symtile.affine.simplifier import simplify
from symtile.affine.solver.effort import Effort, distinct_atoms
from symtile.integers import ceil_div

Assignment: TypeAlias = dict[Var, int]

_STEPS_TO_PROBE = 20  # for each atom
_STEPS_TO_REDUCE = 40
_PROBES = 2048
_BLOCK = 1 << 15  # points evaluated at once, so that the arrays stay in the cache


class Case(NamedTuple):
    """Is there a point where `goal` is not zero and the constraints hold?

    `origin` gives the variables that were asked about, in terms of this case's own.
    """

    goal: Expr
    constraints: Sequence[Bound]
    origin: Mapping[Var, Expr]

    @property
    def exprs(self) -> list[Expr]:
        return [self.goal, *[bound.expr for bound in self.constraints]]

    @property
    def variables(self) -> list[Var]:
        return variables_of(self.exprs)

    @property
    def atom_count(self) -> int:
        return len(distinct_atoms(self.exprs))

    def answer(self, point: Assignment) -> Assignment:
        """A point of this case, in the variables that were asked about."""
        values = {v: v.lower for v in variables_of(self.origin.values())} | point
        return {v: e.evaluate(values) for v, e in self.origin.items()}

    def substitute(self, replacements: Mapping[Var, ExprLike]) -> Case:
        apply = substitution(replacements)
        return Case(
            apply(self.goal),
            [Bound(apply(e), interval) for e, interval in self.constraints],
            {v: apply(e) for v, e in self.origin.items()},
        )

    def renumbered(self) -> Case:
        """The same case, with variables that stay distinct whatever their bounds become."""
        variables = variables_of(self.origin.values())
        return self.substitute(
            {v: Var(Kind.RANGE, i, v.lower, v.upper) for i, v in enumerate(variables)}
        )

    def probe(self, effort: Effort) -> Assignment | None:
        """A solution among a few likely points."""
        effort.charge(_STEPS_TO_PROBE * self.atom_count)
        axes = probe_values(self.exprs, self.variables)
        dtype = safe_dtype(self.exprs)
        if math.prod(map(len, axes.values())) <= _PROBES:
            return self._first_among(axes, dtype)
        choose = np.random.default_rng(0).choice
        return self._first({v: choose(np.array(a, dtype), _PROBES) for v, a in axes.items()})

    def enumerate(self, effort: Effort) -> Assignment | None:
        """A solution, if there is one: tries every point of the box."""
        dtype = safe_dtype(self.exprs)
        for block in _blocks({v: range(v.lower, v.upper + 1) for v in self.variables}):
            effort.charge_listing(self.exprs, math.prod(map(len, block.values())))
            if (point := self._first_among(block, dtype)) is not None:
                return point
        return None

    def _first_among(self, axes: Mapping[Var, Sequence[int]], dtype: type) -> Assignment | None:
        fixed = {v: axis[0] for v, axis in axes.items() if len(axis) == 1}
        grid = sparse_grid({v: axis for v, axis in axes.items() if v not in fixed}, dtype)
        return self._first(grid | fixed)

    def _first(self, points: dict[Var, Any]) -> Assignment | None:
        values = dict(points)
        goal, *bounded = [e.evaluate(values) for e in self.exprs]
        hits = np.asarray(all_within(bounded, self.constraints, goal != 0))
        first = hits.argmax()
        if not hits.flat[first]:
            return None
        index = np.unravel_index(first, hits.shape)
        return self.answer({v: _element(array, index) for v, array in points.items()})

    def reduced(self, effort: Effort) -> Case | None:
        """A simpler case with a solution if this one has, or None if it plainly has none."""
        case = self
        while True:
            effort.charge(_STEPS_TO_REDUCE * case.atom_count)
            variables = case.variables
            domain = simplify_domain(variables, case.constraints, simplify)
            if domain is None:
                return None
            narrowed, constraints = domain
            if narrowed != variables:
                case = case._replace(constraints=())
                case = case.substitute(dict(zip(variables, narrowed, strict=True)))
            goal = assume(simplify(case.goal), constraints, simplify)
            if normal_form(goal) == 0:
                return None
            case = Case(goal, constraints, case.origin)
            shorter = case._implied_bounds() or {
                v: w for v in case.variables if (w := case._one_period(v)) is not v
            }
            if not shorter:
                return case
            if not all(v.extent for v in shorter.values()):
                return None
            case = case.substitute(shorter)

    def _implied_bounds(self) -> dict[Var, Var]:
        """Variables cut to what a constrained sum allows, whatever its other terms are.

        Only a cut by half or more counts: two sums could trim each other one value at a time.
        """
        narrowed = {}
        for e, (lower, upper) in self.constraints:
            for v, k in e.terms:
                if isinstance(v, Var):
                    least, most = sorted((k * v.lower, k * v.upper))
                    ends = lower - (e.upper - most), upper - (e.lower - least)
                    first, last = ends if k > 0 else reversed(ends)
                    allowed = v.bounds & Interval(ceil_div(first, k), last // k)
                    if 2 * allowed.size <= v.extent:
                        narrowed[v] = v.within(*allowed)
        return narrowed

    def _one_period(self, v: Var) -> Var:
        """`v` cut to the values after which the case repeats."""
        goal = periodicity(self.goal, v, {})
        if not goal or not (period := common_period([e for e, _ in self.constraints], v)):
            return v
        # A goal that changes over a period cannot be zero at both of two points a period apart.
        length = math.lcm(goal.period, period) * (2 if goal.change else 1)
        return v.within(v.lower, min(v.upper, v.lower + length - 1))

    def split(self) -> list[Case]:
        """Cases that together cover this one. None of them merges variables, so splitting ends."""
        seen: set[Atom] = set()
        atoms = [atom for e in self.exprs for atom in e.atoms(seen)]
        innermost = [a for a in atoms if isinstance(a, Division) and a.dividend.is_affine]
        for division in innermost:
            for v in variables_of([division]):
                if pieces := self._cut_at_wraps(division, v):
                    return [self.substitute({v: piece}) for piece in pieces]
        v = max(self.variables, key=lambda v: v.extent)
        middle = (v.lower + v.upper) // 2
        halves = v.within(v.lower, middle), v.within(middle + 1, v.upper)
        return [self.substitute({v: half}) for half in halves]

    def _cut_at_wraps(self, division: Division, v: Var) -> list[Expr]:
        """The values of `v` as its whole periods, written as two digits, and the ragged ends."""
        x, n = division.dividend, division.divisor
        k = x.coefficient(v)
        period = n // math.gcd(k, n)
        wrap = v.lower + steps_to_wrap(x.evaluate({w: w.lower for w in x.variables}), k, n)
        if period == 1 or v.extent < 2 * period:
            is_cut = len(x.terms) == 1 and x.upper // n - x.lower // n <= 2 and wrap <= v.upper
            return [v.within(v.lower, wrap - 1), v.within(wrap, v.upper)] if is_cut else []
        start = v.lower + (wrap - v.lower) % period if n % k == 0 else v.lower
        count = (v.upper + 1 - start) // period
        unused = 1 + max(w.index for w in variables_of(self.origin.values()))
        body = v.within(0, count - 1) * period + Var(Kind.RANGE, unused, 0, period - 1) + start
        ends = v.within(v.lower, start - 1), v.within(start + count * period, v.upper)
        return [body, *[end for end in ends if end.extent]]


def _element(array: Any, index: tuple[Any, ...]) -> int:
    """`array[index]`, where the array broadcasts against the one that `index` is for."""
    if isinstance(array, int):
        return array
    own = index[len(index) - array.ndim :]
    return int(array[tuple([i % n for i, n in zip(own, array.shape, strict=True)])])


def _blocks(axes: dict[Var, range]) -> Iterator[dict[Var, range]]:
    if math.prod(map(len, axes.values())) <= _BLOCK:
        yield axes
        return
    v = max(axes, key=lambda v: len(axes[v]))
    half = len(axes[v]) // 2
    yield from _blocks(axes | {v: axes[v][:half]})
    yield from _blocks(axes | {v: axes[v][half:]})
