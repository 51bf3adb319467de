"""Whether a map reads an element, for the hundreds of neighbouring elements in a picture."""

from collections.abc import Sequence

import numpy as np

from symtile.affine import (
    MAX_ENUMERATION,
    Bound,
    Expr,
    IndexingMap,
    Interval,
    connected,
    count_points,
    evaluate_box,
    find_point,
    mask_of_box,
    simplify,
    variables_of,
)
from symtile.arguments import Shape
from symtile.dtypes import Array


class ReadSet:
    """The elements that a map reads. Results that share no variable are asked about apart."""

    def __init__(self, m: IndexingMap) -> None:
        self._is_empty = m.is_known_empty
        self._parts: list[tuple[list[int], _Part]] = []
        count = len(m.results)
        exprs = [*map(simplify, m.results), *[bound.expr for bound in m.constraints]]
        for members in connected(range(len(exprs)), lambda n: exprs[n].variables):
            axes = [n for n in members if n < count]
            constraints = [m.constraints[n - count] for n in members if n >= count]
            self._parts.append((axes, _Part([exprs[n] for n in axes], constraints)))

    def holds(self, element: Shape) -> bool:
        return not self._is_empty and all(
            part.holds(tuple([element[axis] for axis in axes])) for axes, part in self._parts
        )


class _Part:
    """Linked results. Their reads are listed once if they are few, or else solved for."""

    def __init__(self, results: Sequence[Expr], constraints: Sequence[Bound]) -> None:
        self._results = results
        self._constraints = constraints
        self._variables = variables_of([*results, *[bound.expr for bound in constraints]])
        self._answers: dict[Shape, bool] = {}
        self._listed: dict[Shape, Array] = {}

    def holds(self, element: Shape) -> bool:
        if element not in self._answers:
            self._answers[element] = self._decide(element)
        return self._answers[element]

    def _decide(self, element: Shape) -> bool:
        equal = [Bound(e, Interval(i, i)) for e, i in zip(self._results, element, strict=True)]
        if any(bound.never for bound in equal):
            return False
        if count_points(self._variables) > MAX_ENUMERATION:
            return find_point([*equal, *self._constraints]) is not None
        return bool(self._beginning_with(element).shape[1])

    def _beginning_with(self, prefix: Shape) -> Array:
        """The rest of each read that begins with `prefix`, as a column."""
        if prefix not in self._listed:
            if prefix:
                reads = self._beginning_with(prefix[:-1])
                self._listed[prefix] = reads[1:, np.flatnonzero(reads[0] == prefix[-1])]
            else:
                inside = mask_of_box(self._constraints, self._variables)
                rows = [x[inside] for x in evaluate_box(self._results, self._variables)]
                self._listed[prefix] = np.reshape(rows, (len(rows), np.count_nonzero(inside)))
        return self._listed[prefix]
