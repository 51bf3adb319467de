"""Rules out whole boxes of sizes for a pattern with no closed form, so a search need not try each.

A step is the change in the results when one variable grows by 1. Test 1 says that a step within
any tile equals the step at the same place in the first. All sizes from `least` to `most` fail if:

- a step of the least first tile recurs one tile further on for none of them; or
- a step that even the largest first tile lacks is not on a boundary between tiles for any; or
- the box around the least first tile has an element that even the largest does not read.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import chain, islice, product
from math import gcd, prod
from typing import NamedTuple, TypeAlias

from symtile.affine import (
    Assignment,
    Attempt,
    Bound,
    Effort,
    Expr,
    Interval,
    Kind,
    ReadSet,
    Var,
    cached_question,
    corners,
    distinct_atoms,
    find_nonzero,
    find_point,
    gcd_of_values,
    neighbours,
    normal_form,
    simplify,
    substitution,
)
from symtile.arguments import Shape
from symtile.tiling.conditions import has_divisor
from symtile.tiling.per_size.decide import Pattern
from symtile.tiling.tile import tile_of

Region: TypeAlias = Mapping[Var, Interval]

_STEPS = 50_000  # for one question; one that takes more rules nothing out
_STEPS_PER_REGION = 10
_STEPS_PER_READ = 15
_STEPS_PER_ATOM = 20
_REMEMBERED = 16
_MAX_CORNERS = 8


def refutes(pattern: Pattern, least: Shape, most: Shape) -> bool:
    """True only if all sizes from `least` to `most` are invalid.

    What is learned is kept for the current search only, as it decides which points are tried.
    """
    notes = Effort.current().notes
    if pattern not in notes:
        notes[pattern] = _Refuter(pattern)
    return bool(notes[pattern].refutes(least, most))


class _PointSet:
    """The points that meet some constraints. A search asks about many overlapping regions."""

    def __init__(self, constraints: Sequence[Bound]) -> None:
        self.constraints = constraints
        self._points: list[Assignment] = []
        self._empty: list[Region] = []

    def find(self, region: Region) -> Assignment | None:
        """One of the points in `region`. Raises `UndecidedError`."""
        effort = Effort.current().share(_STEPS)
        effort.charge(_STEPS_PER_REGION)
        for point in self._points:
            if all(lower <= point[v] <= upper for v, (lower, upper) in region.items()):
                return point
        for empty in self._empty:
            if all(side & empty[v] == side for v, side in region.items()):
                return None
        if not all(side.size for side in region.values()):
            return None
        effort.charge(_STEPS_PER_ATOM * len(distinct_atoms(e for e, _ in self.constraints)))
        narrowed = {v: v.within(*side) for v, side in region.items()}
        apply = simplify.substitution(narrowed)
        found = find_point([Bound(apply(e), i) for e, i in self.constraints], effort)
        if found is None:
            self._empty = [*self._empty[-_REMEMBERED:], region]
            return None
        point = {v: found.get(w, w.lower) for v, w in narrowed.items()}
        self._points = [*self._points[-_REMEMBERED:], point]
        return point


class _StepValue(NamedTuple):
    """One value of the step along `variable`, and the `places` from which it is taken.

    Only a tile size that divides `spacing` makes them all lead from one tile into the next.
    """

    variable: Var
    places: _PointSet
    spacing: int


class _Refuter:
    """The three arguments for one pattern."""

    def __init__(self, pattern: Pattern) -> None:
        self._pattern = pattern
        self._readers = lru_cache(256)(self._find_readers)
        self._repeats = lru_cache(256)(self._find_repeats)

    def refutes(self, least: Shape, most: Shape) -> bool:
        low, high = self._pattern.tile_sizes(least), self._pattern.tile_sizes(most)
        for argument in (self._misses_a_boundary, self._never_recurs, self._has_a_hole):
            with Attempt():
                if argument(low, high):
                    return True
        return False

    @cached_property
    def _steps(self) -> list[_StepValue]:
        steps: list[_StepValue] = []
        for v in self._pattern.variables:
            with Attempt():
                found = _steps_along(self._pattern, v) if v.kind is not Kind.RUNTIME else []
                steps += [_StepValue(v, _PointSet(places), spacing) for places, spacing in found]
        return steps

    def _misses_a_boundary(self, low: Assignment, high: Assignment) -> bool:
        spacings: dict[Var, int] = defaultdict(int)
        for v, places, spacing in self._steps:
            if places.find(_first_tile(high, v)) is None:
                spacings[v] = gcd(spacings[v], spacing)
                if not has_divisor(spacings[v], Interval(low[v], high[v])):
                    return True
        return False

    def _never_recurs(self, low: Assignment, high: Assignment) -> bool:
        taken = [(step, step.places.find(_first_tile(low, step.variable))) for step in self._steps]
        for v in self._pattern.variables:
            fitting = tuple(
                (step, tuple(point.values()))
                for step, point in taken
                if point and point[v] + (v is step.variable) + high[v] <= v.upper
            )
            if fitting and self._repeats(v, fitting).find({v: Interval(low[v], high[v])}) is None:
                return True
        return False

    def _find_repeats(self, v: Var, taken: tuple[tuple[_StepValue, Shape], ...]) -> _PointSet:
        """The distances along `v` at which each of some steps is taken again."""
        constraints = []
        for step, place in taken:
            point = dict(zip(self._pattern.variables, place, strict=True))
            shifted = substitution({**point, v: v + point[v]})
            constraints += [Bound(shifted(e), value) for e, value in step.places.constraints]
        return _PointSet(constraints)

    def _has_a_hole(self, low: Assignment, high: Assignment) -> bool:
        near_ends = [sorted({0, min(1, n - 1), n - 1}) for n in low.values()]
        points = [dict(zip(low, p, strict=True)) for p in islice(product(*near_ends), 81)]
        for step in self._steps:
            if point := step.places.find(_first_tile(low, step.variable)):
                points += [point, point | {step.variable: point[step.variable] + 1}]
        Effort.current().charge(_STEPS_PER_READ * len(points))
        reads = dict.fromkeys(map(self._pattern.read, points))
        axes = [_progression(values) for values in zip(*reads, strict=True)]
        if tile_of(axes).volume > prod(high.values()):
            return True
        likely_holes = chain(neighbours(next(iter(reads)), axes), corners(axes, _MAX_CORNERS))
        guesses = (guess for guess in likely_holes if guess not in reads)
        return any(self._readers(guess).find(_first_tile(high)) is None for guess in guesses)

    def _find_readers(self, element: Shape) -> _PointSet:
        return _PointSet(ReadSet(self._pattern.results).readers(element))


def _first_tile(sizes: Assignment, stepping: Var | None = None) -> Region:
    """The points of the first tile, or those from which a variable can step within it."""
    return {v: Interval(0, n - 1 - (v is stepping)) for v, n in sizes.items()}


@cached_question
def _steps_along(effort: Effort, pattern: Pattern, v: Var) -> list[tuple[list[Bound], int]]:
    """The places and spacing of the step from the origin, and of one at each quotient's wrap."""
    forward = substitution({v: v + 1})
    origin, can_step = dict.fromkeys(pattern.variables, 0), Bound(v, Interval(0, v.upper - 1))

    def change(e: Expr) -> Expr:
        return normal_form(forward(e) - e)

    changes = [e for e in map(change, pattern.results) if e.terms]
    if not changes:
        return []
    points = [origin]
    for atom in dict.fromkeys(a for e in pattern.results for a in normal_form(e).atoms()):
        if atom.operands and v in atom.inputs:
            unusual = change(atom) - change(atom).evaluate(dict(origin))
            found = find_nonzero([unusual], [can_step], effort.share(_STEPS))
            points.append(origin | (found or {}))
    by_value = {tuple([e.evaluate(dict(point)) for e in changes]): point for point in points}
    steps = []
    for values, point in by_value.items():
        constraints = [Bound(e, Interval(n, n)) for e, n in zip(changes, values, strict=True)]
        with Attempt():
            spacing = gcd_of_values(
                v + 1, [*constraints, can_step], effort.share(2 * _STEPS), point[v] + 1
            )
            steps.append((constraints, spacing))
    return steps


def _progression(values: Sequence[int]) -> range:
    lowest = min(values)
    return range(lowest, max(values) + 1, gcd(*[value - lowest for value in values]) or 1)
