"""Solves equations between index expressions for some of their variables.

In normal form, every expression is linear in the unknowns and their quotients. The integer
solutions of linear equations are a lattice, so anything else that is linear in those symbols is a
known part plus any multiple of some step. If its bounds are narrower than that step, they pin it
down, which is one more equation. When nothing can be pinned, the quantity with the fewest
possible values gets a range variable that counts them.
"""

import random
from collections.abc import Iterable, Iterator, Sequence
from math import gcd
from typing import Any, NamedTuple

from symtile.affine.domain import Bound
from symtile.affine.expr import (
    Atom,
    Expr,
    FloorDiv,
    Interval,
    Kind,
    Var,
    from_terms,
    substitution,
    weighted_sum,
)
from symtile.affine.grid import variables_of
from symtile.affine.normal import normal_form
from symtile.affine.simplifier import simplify
from symtile.affine.solver.effort import Attempt, Effort
from symtile.affine.solver.points import find_nonzero
from symtile.integers import ceil_div

_IDENTITY_STEPS = 500_000
_STEPS_PER_PAIR = 3  # of an equation and a symbol in it


class Solution(NamedTuple):
    """As `ranges` sweep the points that meet the `conditions`, `values` is each solution once."""

    values: list[Expr]
    ranges: list[Var]
    conditions: list[Bound]


def solve_for(unknowns: Sequence[Var], constraints: Sequence[Bound], effort: Effort) -> Solution:
    """The unknowns that meet their bounds and the constraints, in terms of the other variables.

    Neither the unknowns nor the others may be among the first range variables: those are the
    solution's.
    """
    lattice = _Lattice(unknowns, constraints)
    effort.charge(_STEPS_PER_PAIR * len(lattice.limits) * len(lattice.symbols))
    solution = lattice.solve()
    if solution.ranges and len(lattice.symbols) > len(unknowns) + 1:
        # Quotients that are spelled differently may be equal, and knowing that may pin more.
        identities = _linear_identities(lattice.symbols, effort.share(_IDENTITY_STEPS))
        return _Lattice(unknowns, constraints, identities).solve() if identities else solution
    return solution


class _Lattice:
    def __init__(
        self, unknowns: Sequence[Var], constraints: Sequence[Bound], identities: Sequence[Expr] = ()
    ) -> None:
        self.unknowns = unknowns
        self.hidden = frozenset(unknowns)
        given = [Bound(simplify(e), interval) for e, interval in constraints]
        self.required = [*given, *[Bound(v, v.bounds) for v in unknowns]]
        implied = [Bound(e, e.bounds) for e in self._digits([bound.expr for bound in given])]
        forms = [normal_form(bound.expr) for bound in [*given, *implied]]
        implied += [Bound(e, Interval(0, 0)) for e in identities]
        self.symbols = self._hidden_atoms([*forms, *unknowns])
        for atom in self.symbols:
            implied.append(Bound(atom, atom.bounds))
            if isinstance(atom, FloorDiv):
                n = atom.divisor
                self.required.append(Bound(atom.dividend - atom * n, Interval(0, n - 1)))
        self.limits: dict[Expr, Interval] = {}
        for e, interval in [*self.required, *implied]:
            form = normal_form(e)
            self.limits[form] = interval & self.limits.get(form, interval)
        self.open = {e: e for e in self.limits}  # each in terms of the lattice's coordinates
        self.opaque = {e for e in self.limits if not e.is_affine and self._is_opaque(e)}
        self.values: dict[Expr, Expr] = {}
        self.ranges: list[Var] = []
        self.conditions: list[Bound] = []

    def _hidden_atoms(self, exprs: Iterable[Expr]) -> list[Atom]:
        seen: set[Atom] = set()
        return [atom for e in exprs for atom in e.atoms(seen) if atom.inputs & self.hidden]

    def _is_opaque(self, e: Expr) -> bool:
        """Whether `e` has an operation, such as `min`, that linear facts do not define."""
        return any(not isinstance(atom, Var | FloorDiv) for atom in self._hidden_atoms([e]))

    def _digits(self, sums: Sequence[Expr]) -> Iterator[Expr]:
        """The digits of each sum and its runs of low digits, whose bounds the normal form loses."""
        for e in [*sums, *[x for atom in self._hidden_atoms(sums) for x in atom.operands]]:
            terms = sorted(self._split(e)[0].terms, key=lambda term: abs(term[1]))
            for length, (atom, _) in enumerate(terms, 1):
                yield atom
                yield weighted_sum(terms[:length])

    def _split(self, e: Expr) -> tuple[Expr, Expr]:
        """`e` as an unknown part and a known one."""
        unknown = tuple([term for term in e.terms if not self.hidden.isdisjoint(term[0].inputs)])
        known = tuple([term for term in e.terms if self.hidden.isdisjoint(term[0].inputs)])
        return from_terms(unknown), from_terms(known, e.constant)

    def solve(self) -> Solution:
        while True:
            steps = self._steps()
            counts = {e: ceil_div(self.limits[e].size, step) for e, step in steps.items()}
            usable = [e for e in steps if counts[e] <= 1 or e not in self.opaque]
            if not usable:
                break
            e = min(usable, key=lambda e: (counts[e], self.limits[e].size > 1))
            self._pin(e, steps[e], counts[e])
        values = [self.values[v] for v in self.unknowns]
        apply = substitution(dict(zip(self.unknowns, values, strict=True)))
        for e, interval in self.required:
            form = normal_form(e)
            value = apply(e) if form in self.opaque else self.values[form]
            self.conditions.append(Bound(value, interval))
        return Solution(values, self.ranges, self.conditions)

    def _steps(self) -> dict[Expr, int]:
        """The gap between the possible values of each quantity. Closes those that have just one."""
        steps = {}
        for e, form in list(self.open.items()):
            if step := gcd(*[k for atom, k in form.terms if atom.inputs & self.hidden]):
                steps[e] = step
            else:
                self.values[e] = simplify(self.open.pop(e))
        return steps

    def _pin(self, e: Expr, step: int, count: int) -> None:
        """Fixes `e` at one of `count` values, which lie `step` apart."""
        unknown, known = self._split(self.open.pop(e))
        # Solving for -e instead keeps `-(-y // n)` and `-s` out of the answer.
        lead = known if step > 1 and known.terms else unknown
        sign = 1 if lead.terms[0][1] > 0 else -1
        start = self.limits[e].lower if sign > 0 else -self.limits[e].upper
        offset = simplify(known * sign - start)
        quotient, remainder = simplify(offset // step), simplify(offset % step)
        choice: Expr | int = 0
        if count > 1:
            choice = Var(Kind.RANGE, len(self.ranges), 0, count - 1)
            self.ranges.append(choice)
        self.values[e] = (remainder + choice * step + start) * sign
        self.conditions.append(Bound(self.values[e], self.limits[e]))
        row = from_terms(tuple([(atom, k * sign // step) for atom, k in unknown.terms]))
        self._equate(row, choice - quotient)
        # Writing what is known in its two digits keeps the answers sums of digits.
        for atom, k in offset.terms:
            if abs(k) == 1:
                self._shift(atom, (quotient * step + remainder - offset) * k)
                break

    def _equate(self, row: Expr, value: Expr) -> None:
        """Keeps the lattice points where `row == value`. Euclid's algorithm makes a pivot 1."""
        while True:
            pivot, k = min(reversed(row.terms), key=lambda term: abs(term[1]))
            if abs(k) == 1:
                self._shift(pivot, (value - row) * k)
                return
            shift = weighted_sum([(atom, -(j // k)) for atom, j in row.terms if atom is not pivot])
            self._shift(pivot, shift)
            row += shift * k

    def _shift(self, coordinate: Atom, change: Expr) -> None:
        for e, form in self.open.items():
            if k := form.coefficient(coordinate):
                self.open[e] = weighted_sum(((form, 1), (change, k)))


def _linear_identities(atoms: Sequence[Atom], effort: Effort) -> list[Expr]:
    """Sums of the atoms that are zero all over the box: those that can be proved with `effort`.

    Random points narrow the candidates down. Each that is left is proved, or gives another point.
    """
    variables, rng = variables_of(atoms), random.Random(0)
    origin: dict[Any, int] = {v: v.lower for v in variables}
    candidates = [atom - atom.evaluate(origin) for atom in atoms]
    for _ in range(2 * len(atoms)):
        candidates = _zero_at(candidates, {v: rng.randint(*v.bounds) for v in variables})
    proved: list[Expr] = []
    with Attempt():
        while candidates:
            effort.check()
            point = find_nonzero(candidates[-1:], (), effort)
            if point is None:
                proved.append(candidates.pop())
            else:
                candidates = _zero_at(candidates, {v: v.lower for v in variables} | point)
    return proved


def _zero_at(basis: list[Expr], point: dict[Var, int]) -> list[Expr]:
    """A basis of the integer combinations that are zero at `point`, by Euclid's algorithm."""
    values = {e: e.evaluate(point) for e in basis}
    while len(nonzero := [e for e in values if values[e]]) > 1:
        pivot = min(nonzero, key=lambda e: abs(values[e]))
        for e in nonzero:
            if e is not pivot:
                quotient, remainder = divmod(values.pop(e), values[pivot])
                values[e - pivot * quotient] = remainder
    return [e for e in values if not values[e]]
