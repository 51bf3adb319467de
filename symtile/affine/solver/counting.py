"""Counts the points of a domain by its periods and projections, without listing them."""

from collections.abc import Sequence

from symtile.affine.domain import Bound, simplify_domain
from symtile.affine.expr import Interval, Kind, Var, as_expr, ceildiv
from symtile.affine.grid import count_points, mask_of_box, variables_of
from symtile.affine.groups import independent_parts
from symtile.affine.periods import common_period
from symtile.affine.simplifier import simplify
from symtile.affine.solver.effort import Effort, distinct_atoms
from symtile.affine.solver.points import find_point

FEW_POINTS = 1 << 15  # listing this many points is quicker than reasoning about them

_STEPS_PER_ATOM = 110


def count_domain(variables: Sequence[Var], constraints: Sequence[Bound], effort: Effort) -> int:
    """The number of values of the dims for which some range variables meet the constraints."""
    effort.spend(_STEPS_PER_ATOM * (1 + len(distinct_atoms(bound.expr for bound in constraints))))
    domain = simplify_domain(variables, constraints, simplify)
    if domain is None:
        return 0
    variables, constraints = domain
    linked = variables_of([bound.expr for bound in constraints])
    total = count_points([v for v in variables if v.kind is Kind.DIM and v not in linked])
    for group, _, bounds in independent_parts((), constraints):
        if total:
            total *= _count_linked(variables_of(group), bounds, effort)
    return total


def _count_linked(variables: list[Var], constraints: Sequence[Bound], effort: Effort) -> int:
    dims = [v for v in variables if v.kind is Kind.DIM]
    exprs = [bound.expr for bound in constraints]
    if count_points(variables) <= FEW_POINTS:
        effort.charge_listing(exprs, count_points(variables))
        mask = mask_of_box(constraints, variables)
        return int(mask.reshape(count_points(dims), -1).any(axis=1).sum())

    def count_within(v: Var, lower: int, upper: int) -> int:
        return count_domain(variables, [*constraints, Bound(v, Interval(lower, upper))], effort)

    for v in dims:
        if (period := common_period(exprs, v)) and v.extent >= 2 * period:
            whole, rest = divmod(v.extent, period)
            first = count_within(v, v.lower, v.lower + period - 1)
            return whole * first + count_within(v, v.lower, v.lower + rest - 1)
    for s in variables[len(dims) :]:
        if (projected := _eliminate(s, constraints)) is not None:
            return count_domain([v for v in variables if v is not s], projected, effort)
    if count_points(dims) == 1:
        return int(find_point(constraints, effort) is not None)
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
