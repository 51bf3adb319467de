"""Counts the elements that a map reads, without listing them where the map is regular."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from symtile.affine.domain import Bound, simplify_domain
from symtile.affine.expr import Atom, Interval, Kind, Var, as_expr, ceildiv
from symtile.affine.grid import count_points, evaluate_box, linked_groups, mask_of_box, variables_of
from symtile.affine.inverse import untidy_inverse
from symtile.affine.periods import Drift, drift
from symtile.affine.simplifier import simplify
from symtile.affine.solve import MAX_ENUMERATION, Budget, find_point
from symtile.arguments import Ints, as_ints
from symtile.dtypes import Array
from symtile.errors import UndecidedError

if TYPE_CHECKING:
    from symtile.affine.indexing_map import IndexingMap

_QUICK_ENUMERATION = 1 << 15
_SECONDS_BEFORE_LISTING = 0.1
_FEW_OPERATIONS = 16  # with more, inverting a map can take longer than any listing


def independent_parts(m: IndexingMap) -> list[IndexingMap]:
    """Maps that share no variable, and whose product is `m`. Each has only dims."""
    items: list[Any] = [*m.results, *m.domain]
    pairs = [((item.expr if isinstance(item, Bound) else item).variables, item) for item in items]
    return [
        type(m)(
            variables_of(variables),
            [item for item in members if not isinstance(item, Bound)],
            constraints=[item for item in members if isinstance(item, Bound) and not item.always],
        )
        for variables, members in linked_groups(pairs)
    ]


def listed_reads(part: IndexingMap) -> tuple[Array, Array]:
    """Each point of the domain as a row-major position in the box, and a code for what it reads."""
    axes = [v for v in part.dims if v.extent > 1]
    part = part.substitute({v: v.lower for v in part.dims if v.extent == 1})
    code = sum(
        e * math.prod(later.bounds.size for later in part.results[axis + 1 :])
        for axis, e in enumerate(part.results)
    )
    positions = np.flatnonzero(mask_of_box(part.constraints, axes))
    return positions, evaluate_box([code], axes)[0].ravel()[positions]


def count_elements(m: IndexingMap, budget: Budget, runtime: Ints | None = None) -> int:
    """The number of distinct results, with the runtime variables fixed if `runtime` is given."""
    if runtime is not None:
        values = zip(m.runtime, as_ints(runtime, "runtime", length=len(m.runtime)), strict=True)
        m = m.replace(constraints=[*m.constraints, *[(v, (x, x)) for v, x in values]])
    m = m.simplify()
    if m.is_known_empty:
        return 0
    return math.prod(_count_part(part, budget) for part in independent_parts(m))


def _count_part(part: IndexingMap, budget: Budget) -> int:
    size = count_points(part.dims)
    is_intricate = sum(e.cost for e in part.results) > _FEW_OPERATIONS
    if size > (MAX_ENUMERATION if is_intricate else _QUICK_ENUMERATION):
        inverse = untidy_inverse(part, [e.bounds for e in part.results])
        if not (part.constraints or inverse.ranges):
            return size
        try:
            time = Budget(_SECONDS_BEFORE_LISTING) if size <= MAX_ENUMERATION else budget
            return _count(inverse.variables, inverse.constraints, time)
        except UndecidedError:
            if size > MAX_ENUMERATION:
                raise
    codes = np.sort(listed_reads(part)[1])
    return min(len(codes), 1) + int(np.count_nonzero(codes[1:] != codes[:-1]))


def _count(variables: Sequence[Var], constraints: Sequence[Bound], budget: Budget) -> int:
    """The number of values of the dims for which some range variables meet the constraints."""
    budget.check()
    domain = simplify_domain(variables, constraints, simplify)
    if domain is None:
        return 0
    variables, constraints = domain
    linked = variables_of([bound.expr for bound in constraints])
    total = count_points([v for v in variables if v.kind is Kind.DIM and v not in linked])
    for group, bounds in linked_groups([(bound.expr.variables, bound) for bound in constraints]):
        total = total and total * _count_linked(variables_of(group), bounds, budget)
    return total


def _count_linked(variables: list[Var], constraints: list[Bound], budget: Budget) -> int:
    dims = [v for v in variables if v.kind is Kind.DIM]
    if count_points(variables) <= _QUICK_ENUMERATION:
        mask = mask_of_box(constraints, variables)
        return int(mask.reshape(count_points(dims), -1).any(axis=1).sum())

    def count_within(v: Var, lower: int, upper: int) -> int:
        return _count(variables, [*constraints, Bound(v, v.within(lower, upper).bounds)], budget)

    for v in dims:
        if (period := _period(v, constraints)) and v.extent >= 2 * period:
            whole, rest = divmod(v.extent, period)
            first = count_within(v, v.lower, v.lower + period - 1)
            return whole * first + count_within(v, v.lower, v.lower + rest - 1)
    for s in variables[len(dims) :]:
        if (projected := _eliminate(s, constraints)) is not None:
            return _count([v for v in variables if v is not s], projected, budget)
    if count_points(dims) == 1:
        return int(find_point(constraints, budget) is not None)
    v = max(dims, key=lambda v: v.extent)
    middle = (v.lower + v.upper) // 2
    return count_within(v, v.lower, middle) + count_within(v, middle + 1, v.upper)


def _eliminate(s: Var, constraints: Sequence[Bound]) -> list[Bound] | None:
    """Constraints that hold just where some `s` meets these, if it occurs only linearly."""
    floors, ceilings, projected = [as_expr(s.lower)], [as_expr(s.upper)], []
    for e, (lower, upper) in constraints:
        k = e.coefficient(s)
        rest = e - s * k
        if s in rest.variables:
            return None
        if k:
            floors.append(ceildiv((lower if k > 0 else upper) - rest, k))
            ceilings.append(((upper if k > 0 else lower) - rest) // k)
        else:
            projected.append(Bound(e, Interval(lower, upper)))
    gaps = [simplify(ceiling - floor) for floor in floors for ceiling in ceilings]
    return projected + [Bound(gap, Interval(0, gap.upper)) for gap in gaps]


def _period(v: Var, constraints: Sequence[Bound]) -> int | None:
    known: dict[Atom, Drift | None] = {}
    drifts = [drift(bound.expr, v, known) for bound in constraints]
    periods = [found.period for found in drifts if found and not found.change]
    return math.lcm(*periods) if len(periods) == len(drifts) else None
