"""`Constraint`: which tile sizes are allowed, as an AND of small clauses that know their cause."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import zip_longest
from typing import Any

from symtile.affine import Attempt, Effort, Interval, Var, connected, minimum, substitution, timed
from symtile.arguments import Ints, Shape, as_ints, as_shape
from symtile.errors import ArgumentTypeError, UndecidedError
from symtile.tiling.clause import Clause, parse_clause
from symtile.tiling.conditions import (
    ALWAYS,
    LARGEST_SIZE,
    Box,
    Condition,
    all_of,
    any_of,
    equals,
    size_variable,
)
from symtile.tiling.redundancy import without_redundancy
from symtile.tiling.search import closest, feasible_values, is_feasible, whole_box

_NEAREST_STEPS = 700_000


class Constraint:
    """The tile sizes that are allowed for an output of shape `extents`.

    A size above its extent means the whole axis, and is judged as that. Combine constraints with
    `&` and `|`, and iterate to get the allowed sizes in ascending order, lazily.

    >>> from symtile import IndexingMap, SymbolicTile, require
    >>> m = IndexingMap.parse("(d0) -> (d0 floordiv 6, d0 mod 6), domain: d0 in [0, 23]")
    >>> constraints = SymbolicTile.from_indexing_map(m).constraints
    >>> print(constraints)
    t0 divides 6 or 6 divides t0
    >>> list(constraints & require.at_least(0, 4))
    [(6,), (12,), (18,), (24,)]
    """

    def __init__(self, extents: Ints, clauses: Iterable[Clause] = ()) -> None:
        self.extents: Shape = tuple([max(1, n) for n in as_shape(extents, "extents")])
        self.sizes = tuple(map(size_variable, range(len(self.extents)), self.extents))
        clauses = list(clauses) if isinstance(clauses, Iterable) else [clauses]
        if not all(isinstance(clause, Clause) for clause in clauses):
            raise ArgumentTypeError(f"clauses must be Clause objects, not {clauses!r:.60}")
        # Of equal clauses the first stays, as that is where the condition comes in.
        self.clauses = tuple(dict.fromkeys(c for c in clauses if c.condition != ALWAYS))

    def bind(self, sizes: Ints) -> dict[Any, int]:
        """The value of each size variable, with sizes above the extent cut down to it."""
        # A requirement by itself does not know the rank, and allows further sizes.
        exact_rank = None if LARGEST_SIZE in self.extents else len(self.extents)
        given = as_ints(sizes, "the tile sizes", length=exact_rank, minimum=1)
        if len(given) < len(self.extents):
            as_ints(given, "the tile sizes", length=len(self.extents))  # which raises
        return dict(zip(self.sizes, map(min, given, self.extents), strict=False))

    def failure(self, values: dict[Any, int]) -> Clause | None:
        """The first clause that `values` break. Undecided clauses matter only if none does."""
        undecided = None
        for clause in self.clauses:
            try:
                if not clause.condition.holds(values):
                    return clause
            except UndecidedError as error:
                undecided = error
        if undecided:
            raise undecided
        return None

    def holds(self, sizes: Ints) -> bool:
        """Whether `sizes` are allowed. Raises `UndecidedError` if the effort runs out."""
        return self.failure(self.bind(sizes)) is None

    @cached_property
    def parts(self) -> list[list[Clause]]:
        """The clauses, in groups that share no size."""
        return connected(self.clauses, lambda clause: clause.condition.variables)

    @cached_property
    def is_satisfiable(self) -> bool:
        return all(_is_satisfiable(part, Effort()) for part in self.parts)

    def conflict(self, effort: Effort | None = None) -> list[Clause]:
        """Clauses that cannot hold together, none of them spare. Empty if the sizes can be met."""
        whole = effort or Effort(math.inf)

        def is_satisfiable(clauses: list[Clause]) -> bool:
            whole.check()
            return _is_satisfiable(clauses, whole)

        for part in timed(self.parts):
            if not is_satisfiable(part):
                return without_spares(part, is_satisfiable)
        return []

    def __iter__(self) -> Iterator[Shape]:
        if self.is_satisfiable:
            yield from self._complete({v: v.bounds for v in self.sizes}, 0)

    def _complete(self, box: Box, axis: int) -> Iterator[Shape]:
        if axis == len(self.sizes):
            yield tuple(interval.lower for interval in box.values())
            return
        v = self.sizes[axis]
        parts = [p for p in self.parts if any(v in c.condition.variables for c in p)]
        for size in feasible_values(_conditions(*parts), box, v):
            yield from self._complete(box | {v: Interval(size, size)}, axis + 1)

    def nearest(self, sizes: Ints) -> list[Shape]:
        """The closest allowed sizes, the closest smaller ones and the closest larger ones."""
        target = self.bind(sizes)
        candidates = [dict(target) for _ in range(3)]
        for part in timed(self.parts):
            found = [_closest(_conditions(part), target, direction) for direction in (0, -1, 1)]
            best = next((point for point in found if point is not None), None)
            if best is None:
                return []
            for candidate, point in zip(candidates, found, strict=True):
                candidate |= point or best
        ordered = sorted(
            (sum(abs(c[v] - target[v]) for v in self.sizes), tuple(c[v] for v in self.sizes))
            for c in candidates
        )
        return list(dict.fromkeys(sizes for _, sizes in ordered))

    def on(self, extents: Shape) -> Constraint:
        """The same constraint, as part of one with more axes or other extents."""
        changed = {
            old: new if old.upper >= new.upper else minimum(new, old.upper)
            for old, new in zip(self.sizes, Constraint(extents).sizes, strict=False)
            if old is not new
        }
        if not changed:
            return Constraint(extents, self.clauses)
        apply = substitution(changed)
        clauses = [replace(c, condition=c.condition.rewrite(apply)) for c in self.clauses]
        return Constraint(extents, clauses)

    def __and__(self, other: Constraint | str) -> Constraint:
        other = self._operand(other)
        extents = _common_extents(self, other)
        return Constraint(extents, self.on(extents).clauses + other.on(extents).clauses)

    def __or__(self, other: Constraint | str) -> Constraint:
        other = self._operand(other)
        extents = _common_extents(self, other)
        a, b = self.on(extents).clauses, other.on(extents).clauses
        shared = [clause for clause in a if clause in b]
        sides = [all_of(c.condition for c in side if c not in shared) for side in (a, b)]
        return Constraint(extents, [*shared, Clause(any_of(sides), "one alternative must hold")])

    def _operand(self, other: Constraint | str) -> Constraint:
        """`other`, parsed if it is the text of a requirement."""
        if not isinstance(other, str):
            return other
        if LARGEST_SIZE in self.extents:  # its rank is not known
            return Constraint(*parse_clause(other))
        return Constraint(*parse_clause(other, len(self.extents)))

    @cached_property
    def essential(self) -> list[Clause]:
        """The clauses for people to read: without those, or the options, that others imply."""
        return [
            replace(clause, condition=condition)
            for part in self.parts
            for clause, condition in zip(part, without_redundancy(_conditions(part)), strict=True)
            if condition != ALWAYS
        ]

    def to_sympy(self) -> Any:
        """A sympy formula in the integer symbols `t0`, `t1`, ..., for sizes up to the extents."""
        return all_of(_conditions(self.essential)).to_sympy()

    def __str__(self) -> str:
        return str(all_of(_conditions(self.essential)))

    def __repr__(self) -> str:
        return f"<Constraint: {self}>"


def without_spares(
    conflict: Sequence[Clause], is_satisfiable: Callable[[list[Clause]], bool]
) -> list[Clause]:
    """Drops each clause of a conflict in turn, unless the others could then be met."""
    needed = list(conflict)
    for clause in timed(conflict):
        others = [other for other in needed if other is not clause]
        needed = needed if is_satisfiable(others) else others
    return needed


def _conditions(*parts: Iterable[Clause]) -> list[Condition]:
    return [clause.condition for part in parts for clause in part]


def _common_extents(a: Constraint, b: object) -> Shape:
    if not isinstance(b, Constraint):
        raise ArgumentTypeError(
            f"a Constraint combines with another, not with {b!r:.60}",
            fix="use a tile's `.constraints`, or one from `symtile.require`",
        )
    pairs = zip_longest(a.extents, b.extents, fillvalue=LARGEST_SIZE)
    return tuple(min(pair) if LARGEST_SIZE in pair else max(pair) for pair in pairs)


def _is_satisfiable(clauses: Sequence[Clause], effort: Effort) -> bool:
    conditions = _conditions(clauses)
    box = whole_box(conditions)
    if not all(condition.is_closed for condition in conditions):
        lowest = {v: v.lower for v in box}
        if _fallback(conditions, box, lowest, effort) is not None:
            return True
    return is_feasible(conditions, box, effort.share())


def _closest(
    conditions: list[Condition], target: dict[Var, int], direction: int
) -> dict[Var, int] | None:
    """The closest solution that is no larger (-1), no smaller (1) or anywhere (0)."""
    box = {
        v: Interval(target[v] if direction > 0 else lower, target[v] if direction < 0 else upper)
        for v, (lower, upper) in whole_box(conditions).items()
    }
    effort = Effort(_NEAREST_STEPS)
    with Attempt():
        return closest(conditions, box, target, effort)
    return _fallback(conditions, box, target, effort)


def _fallback(
    conditions: list[Condition], box: Box, target: dict[Var, int], effort: Effort
) -> dict[Var, int] | None:
    """A solution for when trying size after size is too slow: by formula, or at the box's ends."""
    at_an_end = [equals(v, lower) | equals(v, upper) for v, (lower, upper) in box.items()]
    for attempt in ([c.formula() for c in conditions], [*at_an_end, *conditions]):
        with Attempt():
            if (found := closest(attempt, box, target, effort.share(_NEAREST_STEPS))) is not None:
                return found
    return None
