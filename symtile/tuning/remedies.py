"""Nearest sizes and conflicts under limits that couple too many axes for bisection."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from symtile.affine import Var
from symtile.arguments import Ints, Shape
from symtile.errors import UndecidedError
from symtile.tiling import Box, Clause, Constraint, time_limit
from symtile.tuning.search import cheapest_first
from symtile.tuning.terms import Factor, Term

_FEW_AXES = 3
_NEAREST_SECONDS = 10
_BISECTION_SECONDS = 10
_SECONDS_PER_CLAUSE = 2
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
        with suppress(UndecidedError), time_limit(_NEAREST_SECONDS):
            if all(len(clause.condition.variables) <= _FEW_AXES for clause in self.clauses):
                return super().nearest(sizes)
            ratios = tuple(_Ratio(t, wanted) for t, wanted in self.bind(sizes).items())
            return list(islice(self.cheapest_first([Term(_RESOLUTION, ratios)]), 2))
        return []

    @time_limit()
    def conflict(self) -> list[Clause]:
        with suppress(UndecidedError), time_limit(_BISECTION_SECONDS):
            return super().conflict()
        if next(self.cheapest_first([]), None) is not None:
            return []
        needed = list(self.clauses)
        for clause in self.clauses:
            others = Constraint(self.extents, [other for other in needed if other is not clause])
            # A clause that may be needed stays.
            with suppress(UndecidedError), time_limit(_SECONDS_PER_CLAUSE):
                if next(cheapest_first(others, [], self._links), None) is None:
                    needed.remove(clause)
        return needed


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
