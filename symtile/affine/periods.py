"""Where divisions wrap, and how expressions repeat, as one variable grows."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from math import gcd, lcm
from typing import Any, NamedTuple

from symtile.affine.expr import Atom, Division, Expr, FloorDiv, Var

_MAX_STAIRS = 12


class Periodicity(NamedTuple):
    """Adding `period` to a variable adds `change` to an expression, wherever it starts."""

    period: int
    change: int


def periodicity(e: Expr, v: Var, known: dict[Atom, Periodicity | None]) -> Periodicity | None:
    """How `e` repeats along `v`, or None if it may not. `known` is a cache for this `v`."""
    period, change = 1, 0
    for atom, k in e.terms:
        if v in atom.inputs:
            if atom not in known:
                known[atom] = _atom_periodicity(atom, v, known)
            inner = known[atom]
            if inner is None:
                return None
            joint = lcm(period, inner.period)
            change = change * (joint // period) + k * inner.change * (joint // inner.period)
            period = joint
    return Periodicity(period, change)


def _atom_periodicity(
    atom: Atom, v: Var, known: dict[Atom, Periodicity | None]
) -> Periodicity | None:
    if atom is v:
        return Periodicity(1, 1)
    operands = [found for operand in atom.operands if (found := periodicity(operand, v, known))]
    if len(operands) < len(atom.operands):
        return None
    if isinstance(atom, Division):
        period, change = operands[0]
        repeats = atom.divisor // gcd(change, atom.divisor)
        quotient = change * repeats // atom.divisor
        return Periodicity(period * repeats, quotient if isinstance(atom, FloorDiv) else 0)
    if any(found.change for found in operands):
        return None
    return Periodicity(lcm(*[found.period for found in operands]), 0)


def common_period(exprs: Iterable[Expr], v: Var) -> int | None:
    """A step along `v` that changes none of the expressions, or None if there may be none."""
    known: dict[Atom, Periodicity | None] = {}
    period = 1
    for e in exprs:
        found = periodicity(e, v, known)
        if found is None or found.change:
            return None
        period = lcm(period, found.period)
    return period


def steps_to_wrap(start: int, step: int, n: int) -> int:
    """The least `j` for which `(start + j * step) // n` differs from `start // n`."""
    return (n - 1 - start % n if step > 0 else start % n) // abs(step) + 1


class _Stair(NamedTuple):
    """An atom changes by about `rise` when `variable` reaches `first`, then every `width`."""

    variable: Var
    first: int
    width: int
    rise: int


def probe_values(exprs: Iterable[Expr], variables: Sequence[Var]) -> dict[Var, list[int]]:
    """For each variable, its ends and both sides of each division's first wrap.

    Random values would miss the one place where a division by a large number steps.
    """
    origin: dict[Any, int] = {v: v.lower for v in variables}
    stairs: dict[Atom, list[_Stair]] = {v: [_Stair(v, v.lower + 1, 1, 1)] for v in variables}
    marks: dict[Var, set[int]] = defaultdict(set)
    seen: set[Atom] = set(variables)
    for e in exprs:
        for atom in e.atoms(seen):
            inner = [
                _Stair(v, first, width, rise * k)
                for operand in atom.operands
                for part, k in operand.terms
                for v, first, width, rise in stairs[part]
            ]
            if isinstance(atom, Division):
                start = atom.dividend.evaluate(origin)
                wraps = [_wrap(stair, start, atom.divisor) for stair in inner]
                for stair in wraps:
                    marks[stair.variable].update((stair.first - 1, stair.first))
                inner = wraps if isinstance(atom, FloorDiv) else inner
            stairs[atom] = inner[:_MAX_STAIRS]
    return {
        v: sorted([x for x in marks[v] | {v.lower, v.lower + 1} if x < v.upper] + [v.upper])
        for v in variables
    }


def _wrap(stair: _Stair, start: int, n: int) -> _Stair:
    """The stair of the quotient by `n` of something that climbs `stair` from `start`."""
    v, first, width, rise = stair
    first += (steps_to_wrap(start, rise, n) - 1) * width
    height = max(1, abs(rise) // n)
    return _Stair(v, first, width * max(1, n // abs(rise)), height if rise > 0 else -height)
