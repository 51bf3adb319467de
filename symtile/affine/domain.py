"""Simplifies a map's domain: the bounds of its variables, and its constraints."""

from collections.abc import Iterable, Sequence
from math import gcd, lcm
from typing import Any, NamedTuple

from symtile.affine.expr import (
    Atom,
    Division,
    Expr,
    FloorDiv,
    Interval,
    Mod,
    Var,
    as_expr,
    from_terms,
    substitution,
)
from symtile.affine.normal import split_multiples
from symtile.affine.piecewise import Max, Min
from symtile.affine.simplifier import Simplifier
from symtile.integers import ceil_div


class Bound(NamedTuple):
    """The constraint that `expr` lies in `interval`."""

    expr: Expr
    interval: Interval

    @property
    def always(self) -> bool:
        """Whether the expression's own bounds show that this holds."""
        return self.interval.lower <= self.expr.lower and self.expr.upper <= self.interval.upper

    @property
    def never(self) -> bool:
        """Whether the expression's own bounds show that this fails."""
        e, (lower, upper) = self
        return lower > upper or lower > e.upper or e.lower > upper or e.lower > e.upper

    def admits(self, value: Any) -> Any:
        """Whether a value of the expression, or each of an array of them, is in the interval."""
        return (self.interval.lower <= value) & (value <= self.interval.upper)

    def __str__(self) -> str:
        return f"{self.expr} in {self.interval}"


NEVER = Bound(as_expr(0), Interval(1, 0))


def peel(bound: Bound) -> Bound:
    """The same constraint on a simpler expression: `x // 4 + 1 in [1, 2]` is `x in [0, 7]`."""
    while not (bound.always or bound.never):
        e, (lower, upper) = bound.expr, bound.interval & bound.expr.bounds
        inner = _peel_atom(e, lower, upper) if isinstance(e, Atom) else _peel_sum(e, lower, upper)
        if inner is None:
            return Bound(e, Interval(lower, upper))
        bound = inner
    return bound


def _peel_atom(e: Atom, lower: int, upper: int) -> Bound | None:
    match e:
        case FloorDiv(dividend=x, divisor=n):
            return Bound(x, Interval(lower * n, upper * n + n - 1))
        case Mod(dividend=x, divisor=n):
            first, last = ceil_div(x.lower - upper, n), (x.upper - lower) // n
            if first >= last:  # at most one period of x reaches the interval
                return Bound(x, Interval(first * n + lower, last * n + upper))
            return _solve_congruence(x, n, lower) if lower == upper else None
        case Min(operands=(x, limit)) if not limit.terms:
            return Bound(x, Interval(lower, x.upper if upper >= limit.constant else upper))
        case Max(operands=(x, limit)) if not limit.terms:
            return Bound(x, Interval(x.lower if lower <= limit.constant else lower, upper))
    return None


def _solve_congruence(x: Expr, n: int, residue: int) -> Bound | None:
    """`(k * y + c) % n == residue` as a constraint on `y % n`, so that equal ones look alike."""
    k = gcd(*[j for _, j in x.terms]) * (1 if x.terms[0][1] > 0 else -1)
    if k == 1 and not x.constant:
        return None
    g, residue = gcd(k, n), residue - x.constant
    if residue % g:
        return NEVER
    residue = residue // g * pow(k // g, -1, n // g) % (n // g)
    return Bound(split_multiples(x - x.constant, k)[0] % (n // g), Interval(residue, residue))


def _peel_sum(e: Expr, lower: int, upper: int) -> Bound | None:
    if e.constant:
        return Bound(e - e.constant, Interval(lower - e.constant, upper - e.constant))
    if e.terms[0][1] < 0:
        return Bound(-e, Interval(-upper, -lower))
    # In g * a + b, b drops out when no value of a is allowed for only some values of b.
    factors = {abs(k) for _, k in e.terms} | {gcd(*[k for _, k in e.terms])}
    for g in sorted(factors - {1}, reverse=True):
        a, b = split_multiples(e, g)
        for_some = Interval(ceil_div(lower - b.upper, g), (upper - b.lower) // g) & a.bounds
        for_all = Interval(ceil_div(lower - b.lower, g), (upper - b.upper) // g) & a.bounds
        if for_some == for_all:
            return Bound(a, for_all)
    return None


def simplify_domain(
    variables: Sequence[Var], constraints: Iterable[Bound], simplify: Simplifier
) -> tuple[list[Var], list[Bound]] | None:
    """Narrower variables and fewer constraints for the same points, or None if there are none."""
    variables = list(variables)
    while True:
        merged = _merge(constraints, simplify)
        if merged is None:
            return None
        narrowed = {v: _narrow(v, merged, simplify) for v in variables}
        if not all(v.extent for v in narrowed.values()):
            return None
        constraints = [Bound(e, interval) for e, interval in merged.items()]
        if list(narrowed.values()) == variables:
            return variables, constraints
        variables, rebind = list(narrowed.values()), substitution(narrowed)
        constraints = [Bound(rebind(e), interval) for e, interval in constraints]


def _merge(constraints: Iterable[Bound], simplify: Simplifier) -> dict[Expr, Interval] | None:
    """One interval for each constrained expression, or None if a constraint cannot hold."""
    merged: dict[Expr, Interval] = {}
    pending = list(constraints)
    while pending:
        given = pending.pop()
        bound = peel(Bound(simplify(given.expr), given.interval))
        if bound.never:
            simplify.record("detect_empty_domain", given, "false")
            return None
        if bound.always:
            simplify.record("drop_true_constraint", given, "true")
        elif simplify(bound.expr) != bound.expr:
            pending.append(bound)
        elif (joint := _absorb(bound, merged)) is not None:
            simplify.record("merge_constraints", given, joint)
            pending.append(joint)
        else:
            merged[bound.expr] = bound.interval
    return merged


def _absorb(bound: Bound, merged: dict[Expr, Interval]) -> Bound | None:
    """Takes a constraint out of `merged` that combines with `bound`, and returns the two as one."""
    e, interval = bound
    if e in merged:
        return Bound(e, interval & merged.pop(e))
    if isinstance(e, Mod) and interval.size == 1:
        for other, known in merged.items():
            if isinstance(other, Mod) and known.size == 1 and other.dividend == e.dividend:
                del merged[other]
                return _chinese_remainder(e, interval.lower, other.divisor, known.lower)
    return None


def _chinese_remainder(e: Mod, a: int, n: int, b: int) -> Bound:
    """`x % m == a and x % n == b` as one constraint, where `e` is `x % m`."""
    m, g = e.divisor, gcd(e.divisor, n)
    if (b - a) % g:
        return NEVER
    residue = (a + m * ((b - a) // g * pow(m // g, -1, n // g))) % lcm(m, n)
    return Bound(e.dividend % lcm(m, n), Interval(residue, residue))


def congruence(e: Expr, interval: Interval) -> tuple[Var, int, int] | None:
    """`(v, n, r)`, if the constraint says that the variable `v` is `r` modulo `n`."""
    if isinstance(e, Mod) and interval.size == 1:
        v = e.dividend - e.dividend.constant
        if isinstance(v, Var):
            return v, e.divisor, (interval.lower - e.dividend.constant) % e.divisor
    return None


def _narrow(v: Var, merged: dict[Expr, Interval], simplify: Simplifier) -> Var:
    """`v` within the bounds that its constraints imply. Takes a plain bound out of `merged`."""
    lower, upper = v.bounds & merged.pop(v, v.bounds)
    for e, interval in merged.items():
        if (found := congruence(e, interval)) and found[0] is v:
            _, n, residue = found
            lower, upper = lower + (residue - lower) % n, upper - (upper - residue) % n
            break  # two that disagree would push the bounds inwards one step at a time
    narrowed = v.within(lower, upper)
    if narrowed is not v:
        simplify.record("fold_into_bounds", Bound(v, v.bounds), Bound(v, narrowed.bounds))
    return narrowed


def assume(e: Expr, constraints: Sequence[Bound], simplify: Simplifier) -> Expr:
    """`e` without the divisions whose quotient the constraints fix."""
    known = dict(constraints)
    replacements: dict[Atom, Expr | int] = {}
    for atom in e.atoms():
        if atom in known and known[atom].size == 1:
            replacements[atom] = known[atom].lower
        elif isinstance(atom, Mod) and (residue := _residue(atom, constraints)) is not None:
            replacements[atom] = residue
        elif isinstance(atom, Division):
            x, n = atom.dividend, atom.divisor
            if interval := known.get(from_terms(x.terms)):
                first, last = ((end + x.constant) // n for end in interval)
                if first == last:
                    replacements[atom] = first if isinstance(atom, FloorDiv) else x - first * n
    if not replacements:
        return e
    result = e.substitute(replacements)
    simplify.record("use_constraints", e, result)
    return assume(simplify(result), constraints, simplify)


def _residue(e: Mod, constraints: Sequence[Bound]) -> int | None:
    """The value of `e`, if a constraint fixes its dividend modulo a multiple of its divisor."""
    for other, interval in constraints:
        if isinstance(other, Mod) and interval.size == 1 and other.divisor % e.divisor == 0:
            gap = e.dividend - other.dividend
            if not gap.terms:
                return (interval.lower + gap.constant) % e.divisor
    return None
