"""Puts a composed map in a standard form, so that paths which read alike get equal maps."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from symtile.affine import (
    Atom,
    Bound,
    Expr,
    FloorDiv,
    IndexingMap,
    Interval,
    Kind,
    Var,
    weighted_sum,
)


def renumbered(m: IndexingMap) -> tuple[IndexingMap, list[int]]:
    """The map without unused variables, and with the rest in order of first use.

    Also gives the old number of each runtime variable that remains.
    """
    exprs = (*m.results, *(bound.expr for bound in m.constraints))
    order: dict[Var, tuple[int, int, int]] = {}
    for position, e in enumerate(exprs):
        for v in e.variables:
            order.setdefault(v, (position, -abs(e.coefficient(v)), v.extent))
    old_ranges, old_runtime = (
        sorted([v for v in group if v in order], key=order.__getitem__)
        for group in (m.ranges, m.runtime)
    )
    ranges = [Var(Kind.RANGE, n, 0, v.extent - 1) for n, v in enumerate(old_ranges)]
    runtime = [Var(Kind.RUNTIME, n, *v.bounds) for n, v in enumerate(old_runtime)]
    is_in_order = old_ranges + old_runtime == [*m.ranges, *m.runtime]
    if not (is_in_order and old_ranges == ranges and old_runtime == runtime):
        replacements: dict[Var, Expr] = dict(zip(old_runtime, runtime, strict=True))
        replacements |= {v: s + v.lower for v, s in zip(old_ranges, ranges, strict=True)}
        m = m.substitute(replacements, ranges=ranges, runtime=runtime)
        m = m.simplify() if any(v.lower for v in old_ranges) else m
    return m, [v.index for v in old_runtime]


def condensed(m: IndexingMap) -> IndexingMap:
    """A map with the same results from fewer variables, whose mask may let more through.

    Without this, a stack of n windows would leave n range variables and n masks.
    """
    given = m
    while simpler := _undivided(m) or _merged(m):
        m = simpler
    shown = set(m.dims + m.runtime).union(*(e.variables for e in m.results))
    if not all(bound.expr.variables <= shown for bound in m.constraints):
        m = m.replace(constraints=[_projected(bound, shown) for bound in m.constraints])
    return m if m is given else m.simplify()


def as_ranges(m: IndexingMap, runtime: Iterable[Var]) -> IndexingMap:
    """The map in which some runtime variables sweep all of their values."""
    swept = {v: Var(Kind.RANGE, n, *v.bounds) for n, v in enumerate(runtime, len(m.ranges))}
    return m.substitute(swept, ranges=(*m.ranges, *swept.values())) if swept else m


def _undivided(m: IndexingMap) -> IndexingMap | None:
    """(s + c) // n is a range variable of its own, if the results hold s nowhere else."""
    sums = _sums(m)
    for atom in dict.fromkeys(atom for e in sums for atom, _ in e.terms):
        if isinstance(atom, FloorDiv):
            (s, k), *others = atom.dividend.terms
            is_plain = s in m.ranges and abs(k) == 1 and not others
            if is_plain and sum(1 for e in sums if e.coefficient(s)) == 1:
                quotient = Var(Kind.RANGE, len(m.ranges), *atom.bounds)
                replacement: dict[Any, Var] = {atom: quotient}
                return m.substitute(replacement, ranges=(*m.ranges, quotient))
    return None


def _sums(m: IndexingMap) -> list[Expr]:
    """The results, and the operands of each distinct operation in them."""
    seen: set[Atom] = set()
    return [*m.results, *(x for e in m.results for atom in e.atoms(seen) for x in atom.operands)]


def _merged(m: IndexingMap) -> IndexingMap | None:
    """a + k * b is one range variable, if a spans k and the results hold no other sum of them."""
    if len(m.ranges) < 2:
        return None
    sums = _sums(m)
    columns = {s: [e.coefficient(s) for e in sums] for s in m.ranges}
    for a, b in itertools.permutations(m.ranges, 2):
        k = _ratio(columns[b], columns[a])
        if 0 < abs(k) <= a.extent:
            joint = a.within(*(a + k * b).bounds)
            ranges = [joint if s is a else s for s in m.ranges]
            return m.substitute({a: joint - k * b}, ranges=ranges)
    return None


def _ratio(multiple: Sequence[int], base: Sequence[int]) -> int:
    """The integer k with `multiple == k * base`, or 0."""
    k = next((x // y for x, y in zip(multiple, base, strict=True) if y), 0)
    return k if all(x == k * y for x, y in zip(multiple, base, strict=True)) else 0


def _projected(bound: Bound, shown: set[Var]) -> Bound:
    """What a constraint still says when the variables outside `shown` may take any value."""
    hidden = weighted_sum([term for term in bound.expr.terms if not term[0].inputs <= shown])
    lower, upper = bound.interval
    return Bound(bound.expr - hidden, Interval(lower - hidden.upper, upper - hidden.lower))
