"""Exact searches over the box of the variables' bounds. Every exact question comes down to these.

The cheap ways come first: the normal form, probes, independent groups apart, and listing one
period. Then case splits take turns with isl until one of them answers, or the effort is spent.
"""

import math
from collections.abc import Iterable, Sequence

from symtile.affine.domain import Bound
from symtile.affine.expr import Expr, ExprLike, Interval, Var, as_expr, weighted_sum
from symtile.affine.grid import count_points, variables_of
from symtile.affine.groups import independent_groups
from symtile.affine.normal import normal_form
from symtile.affine.simplifier import simplify
from symtile.affine.solver.cases import Assignment, Case
from symtile.affine.solver.effort import Attempt, Effort
from symtile.affine.solver.isl import isl_sample
from symtile.errors import UnsupportedError

MAX_ENUMERATION = 1 << 22  # a box of this many points is always decided, whatever the effort

QUICK_ENUMERATION = 1 << 14  # listing this many points costs about as much as one case split
_FIRST_SPLITS = 24
_FIRST_ISL_OPERATIONS = 2000
_SHORT_ISL_STEPS = 100_000


def find_nonzero(
    exprs: Iterable[ExprLike], constraints: Iterable[Bound] = (), effort: Effort | None = None
) -> Assignment | None:
    """A point that meets the constraints and where some expression is not zero, or None.

    The point has a value for each variable that is mentioned. Raises `UndecidedError`.

    >>> from symtile.affine import dims_of
    >>> k, i = dims_of((2**50, 4))
    >>> find_nonzero([(k * 4 + i) // 6 - k * 4 // 6])
    {d0: 1, d1: 3}
    >>> find_nonzero([(k * 4 + i) // 8 - k * 4 // 8]) is None
    True
    """
    goals, constraints = list(map(as_expr, exprs)), list(constraints)
    variables = variables_of([*goals, *[bound.expr for bound in constraints]])
    if not count_points(variables):
        return None
    origin: dict[Var, Expr] = {v: v for v in variables}
    effort, undecided = effort or Effort(), None
    cases = [Case(goal, constraints, origin) for goal in goals if normal_form(goal) != 0]
    hard = []
    for case in cases:
        is_small = count_points(case.variables) <= QUICK_ENUMERATION
        point = case.enumerate(effort) if is_small else case.probe(effort)
        if point is not None:
            return point
        if not is_small:
            hard.append(case)
    for case in hard:
        with Attempt() as attempt:  # another expression may still settle it
            if (point := _solve_by_groups(case, effort)) is not None:
                return point
        undecided = attempt.error or undecided
    if undecided:
        raise undecided
    return None


def find_point(constraints: Iterable[Bound], effort: Effort | None = None) -> Assignment | None:
    """A point that meets the constraints, or None. Raises `UndecidedError`."""
    return find_nonzero([1], constraints, effort)


def find_violation(
    required: Iterable[Bound], constraints: Sequence[Bound], effort: Effort | None = None
) -> Assignment | None:
    """A point that meets the constraints but not all that is `required`, or None."""
    effort = effort or Effort()
    for e, (lower, upper) in [bound for bound in required if bound not in constraints]:
        for outside in (Interval(e.lower, lower - 1), Interval(upper + 1, e.upper)):
            point = find_point([*constraints, Bound(e, outside)], effort) if outside.size else None
            if point is not None:
                return point
    return None


def tight_bounds(
    e: Expr, constraints: Iterable[Bound] = (), effort: Effort | None = None
) -> Interval | None:
    """The least and the greatest value of `e` under the constraints, or None if they fail.

    >>> from symtile.affine import dims_of
    >>> (x,) = dims_of((2**50,))
    >>> print((x * 4 % 6).bounds, tight_bounds(x * 4 % 6))
    [0, 5] [0, 4]
    """
    if not count_points(e.variables):
        return None
    e, effort = simplify(e), effort or Effort()
    lower = upper = e.constant
    for group in independent_groups(e, constraints):
        part = weighted_sum(group.terms)
        if group.constraints or not part.is_affine:
            point = find_point([*group.constraints, Bound(part, part.bounds)], effort)
            if point is None:
                return None
            value = part.evaluate(point)
            lower += _least(part, value, group.constraints, effort)
            upper -= _least(-part, -value, group.constraints, effort)
        else:
            lower, upper = lower + part.lower, upper + part.upper
    return Interval(lower, upper)


def gcd_of_values(e: Expr, constraints: Sequence[Bound], effort: Effort, multiple: int = 0) -> int:
    """The greatest divisor of `multiple` that divides `e` wherever the constraints hold.

    Each point where the divisor so far fails at least halves it, so few points are needed.
    """
    while multiple != 1:
        point = find_nonzero([e % multiple if multiple else e], constraints, effort)
        if point is None:
            break
        multiple = math.gcd(multiple, e.evaluate(point))
    return multiple


def _least(e: Expr, best: int, constraints: Sequence[Bound], effort: Effort) -> int:
    """The least value of `e`, given one that it takes."""
    floor, attempt = e.lower, 0
    while floor < best:
        # The minimum is usually at the floor or already in hand, so those are tried first. After
        # that, bisection takes turns with asking whether the best so far can be beaten at all.
        middle = (floor + best - 1) // 2 if attempt else floor
        limit = best - 1 if attempt % 2 else middle
        point = find_point([*constraints, Bound(e, Interval(floor, limit))], effort)
        if point is None:
            floor = limit + 1
        else:
            best = e.evaluate(point)
        attempt += 1
    return best


def _solve_by_groups(given: Case, effort: Effort) -> Assignment | None:
    case = given.renumbered().reduced(effort)
    if case is None:
        return None
    groups = independent_groups(case.goal, case.constraints)
    if len(groups) <= 1:
        return _search(case, effort)
    origin: dict[Var, Expr] = {v: v for v in case.variables}
    base = {v: v.lower for v in origin}
    for group in groups:
        point = find_point(group.constraints, effort)
        if point is None:
            return None
        base |= point
    if case.goal.evaluate(dict(base)):
        return case.answer(base)
    # The sum is zero at `base`, so it is zero everywhere just if each part is constant.
    for group in groups:
        part = weighted_sum(group.terms)
        point = find_nonzero([part - part.evaluate(dict(base))], group.constraints, effort)
        if point is not None:
            return case.answer(base | point)
    return None


def _search(case: Case, effort: Effort) -> Assignment | None:
    """Decides a reduced case whose variables are all linked."""
    pending, size = [case], count_points(case.variables)
    if size <= MAX_ENUMERATION:
        point = _split(pending, 1 + size // QUICK_ENUMERATION // 8, effort.share(math.inf))
        return case.enumerate(effort) if point is None and pending else point
    splits, operations = _FIRST_SPLITS, _FIRST_ISL_OPERATIONS
    while (point := _split(pending, splits, effort)) is None and pending:
        splits *= 2
        steps = _isl_steps(operations, case.atom_count)
        # isl cannot be interrupted, so a long run waits until other work has taken a while.
        affordable = min(effort.steps - effort.spent, _SHORT_ISL_STEPS + 2 * effort.spent)
        if operations and steps <= affordable:
            effort.spend(steps)
            try:
                with Attempt():
                    point = isl_sample(case.goal, case.constraints, case.variables, operations)
                    return None if point is None else case.answer(point)
                operations *= 2
            except UnsupportedError:
                operations = 0
    return point


def _isl_steps(operations: int, atoms: int) -> int:
    """A rough fit to isl's time: its first operations only parse, and later ones get slower."""
    solving = max(0, operations - 1000 * atoms)
    return operations // 2 + solving**2 * atoms // 5000


def _split(pending: list[Case], steps: int, effort: Effort) -> Assignment | None:
    """Works on the pending cases for some steps, or until it finds a point or runs out of them."""
    for _ in range(steps):
        if not pending:
            break
        effort.check()
        case = pending.pop().reduced(effort)
        if case is not None:
            is_small = count_points(case.variables) <= QUICK_ENUMERATION * 4
            point = case.enumerate(effort) if is_small else case.probe(effort)
            if point is not None:
                return point
            if not is_small:
                pending += reversed(case.split())
    return None
