"""A program's constraint under targets and limits, which may couple too many axes to bisect."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from symtile.affine import Attempt, Effort, Var
from symtile.arguments import Ints, Shape
from symtile.tiling import Box, Clause, Constraint, time_limit, without_spares
from symtile.tuning.search import cheapest_first
from symtile.tuning.terms import Factor, Term

_FEW_AXES = 3
_NEAREST_STEPS = 10_000_000
_BISECTION_STEPS = 10_000_000
_RESOLUTION = 10**6  # the search rounds costs to integers


class TargetConstraint(Constraint):
    """The constraint of a program's maps, `of_maps`, with further clauses."""

    def __init__(self, of_maps: Constraint, clauses: Iterable[Clause]) -> None:
        super().__init__(of_maps.extents, [*of_maps.clauses, *clauses])
        self._links = [clause.condition.variables for clause in of_maps.clauses]

    def cheapest_first(self, cost: Sequence[Term]) -> Iterator[Shape]:
        """All allowed sizes, in order of `cost`."""
        return cheapest_first(self, cost, self._links)

    def nearest(self, sizes: Ints) -> list[Shape]:
        """Past a few coupled axes, the two sizes whose ratios to `sizes` have the least product."""
        if all(len(clause.condition.variables) <= _FEW_AXES for clause in self.clauses):
            return super().nearest(sizes)
        ratios = tuple(_Ratio(t, wanted) for t, wanted in self.bind(sizes).items())
        cost = [Term(_RESOLUTION, ratios)]
        with Attempt():
            return list(islice(cheapest_first(self, cost, self._links, Effort(_NEAREST_STEPS)), 2))
        return []

    @time_limit()
    def conflict(self, effort: Effort | None = None) -> list[Clause]:
        """By bisection if `effort` is enough for that, and else by the ranking's search."""
        with Attempt():
            return super().conflict(effort or Effort(_BISECTION_STEPS))
        if next(self.cheapest_first([]), None) is not None:
            return []
        return without_spares(self.clauses, self._may_be_satisfiable)

    def _may_be_satisfiable(self, clauses: list[Clause]) -> bool:
        with Attempt():
            solutions = cheapest_first(Constraint(self.extents, clauses), [], self._links, Effort())
            return next(solutions, None) is not None
        return True


@dataclass(frozen=True)
class _Ratio(Factor):
    """How many times larger or smaller than `wanted` a size is."""

    size: Var
    wanted: int

    @property
    def variables(self) -> frozenset[Var]:
        return self.size.variables

    def least(self, box: Box) -> float:
        lower, upper = box[self.size]
        return max(1, lower / self.wanted, self.wanted / upper)
