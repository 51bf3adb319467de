"""The map from what is read to what reads it."""

from collections.abc import Sequence

from symtile.affine.domain import NEVER, Bound
from symtile.affine.expr import Expr, Interval, Kind, Var, renumbered, substitution
from symtile.affine.grid import count_points
from symtile.affine.indexing_map import IndexingMap
from symtile.affine.solver.effort import Attempt, Effort
from symtile.affine.solver.lattice import solve_for
from symtile.affine.solver.points import find_violation, tight_bounds

_HIDDEN = 1 << 16  # unknowns are numbered from here, clear of the inverse's own variables
TIDYING_STEPS = 500_000


def inverted(m: IndexingMap) -> IndexingMap:
    """The inverse, with the tightest bounds and fewest constraints that a fixed effort finds."""
    effort, m = Effort(TIDYING_STEPS), m.simplify()
    boxes = [_reach(m, e, effort) for e in m.results]
    if m.is_known_empty or not all(box.size for box in boxes):
        dims = [Var(Kind.DIM, axis, 0, -1) for axis in range(len(boxes))]
        return IndexingMap(dims, [0] * len(m.dims), runtime=m.runtime, constraints=[NEVER])
    inverse = untidy_inverse(m, boxes, effort)
    is_one_to_one = not (m.constraints or m.ranges or m.runtime or inverse.ranges)
    if is_one_to_one and count_points(m.dims) == count_points(inverse.dims):
        return inverse.replace(constraints=()).simplify()
    return tidied(inverse, effort)


def untidy_inverse(m: IndexingMap, boxes: Sequence[Interval], effort: Effort) -> IndexingMap:
    """The inverse on `boxes`, which hold the results. Many of its constraints are redundant."""
    sources = renumbered(m.dims + m.ranges, Kind.RANGE)
    m = m.rebind(sources)
    dims = [Var(Kind.DIM, axis, *box) for axis, box in enumerate(boxes)]
    equations = [Bound(e - d, Interval(0, 0)) for e, d in zip(m.results, dims, strict=True)]
    constraints = [*equations, *m.constraints]
    ranges = sources.values()
    relation = IndexingMap(dims, m.dims, ranges=ranges, runtime=m.runtime, constraints=constraints)
    return solve_ranges(relation, effort)


def solve_ranges(m: IndexingMap, effort: Effort) -> IndexingMap:
    """A map that reads the same as `m`, without the range variables that its constraints fix."""
    m = m.rebind(renumbered(m.ranges, Kind.RANGE, _HIDDEN))
    values, ranges, conditions = solve_for(m.ranges, m.constraints, effort)
    results = map(substitution(dict(zip(m.ranges, values, strict=True))), m.results)
    return m.replace(results=results, ranges=ranges, constraints=conditions, names=())


def tidied(m: IndexingMap, effort: Effort) -> IndexingMap:
    """`m` without the constraints that the others imply, and with its ranges in order of use."""
    m = m.simplify()
    constraints = list(m.constraints)
    with Attempt():
        for bound in sorted(constraints, key=lambda bound: -bound.expr.cost):
            effort.check()
            others = [other for other in constraints if other is not bound]
            if find_violation([bound], others, effort) is None:
                constraints = others
        m = m.replace(constraints=constraints).simplify()
    first_use = {v: axis for axis, e in reversed(list(enumerate(m.results))) for v in e.variables}
    used = m.used_variables
    order = sorted(used.intersection(m.ranges), key=lambda s: (first_use.get(s, _HIDDEN), s.index))
    ranges = renumbered(order, Kind.RANGE)
    return m.substitute(ranges, ranges=ranges.values(), names=())


def _reach(m: IndexingMap, e: Expr, effort: Effort) -> Interval:
    """The tight bounds of a result, or its plain ones if the effort is spent."""
    with Attempt():
        effort.check()
        return tight_bounds(e, m.constraints, effort) or NEVER.interval
    return e.bounds
